import numpy as np

from endoserve.evaluation.matching import match_markers
from endoserve.v1.findings_pb2 import Point


def test_marker_matches_only_the_polyp_that_contains_it():
    polyp_masks = np.zeros((2, 10, 20), bool)
    polyp_masks[0, 2, 15] = polyp_masks[1, 8, 3] = True
    markers = [Point(x=15.9, y=2.5), Point(x=2, y=2), Point(x=3, y=8)]
    assert match_markers(markers, list(polyp_masks)).tolist() == [[1, 0], [0, 0], [0, 1]]


def test_empty_inputs_keep_both_dimensions():
    assert match_markers([], [np.ones((4, 4), bool)]).shape == (0, 1)
    assert match_markers([Point()], []).shape == (1, 0)
