"""The rule that decides whether a finding hits a ground-truth polyp."""

from collections.abc import Iterable, Sequence

import numpy as np

from endoserve.arrays import Array
from endoserve.v1.findings_pb2 import Point


def match_markers(markers: Iterable[Point], polyp_masks: Sequence[Array]) -> Array:
    """Return a boolean matrix, markers x polyps: whether each marker lies inside each polyp.

    This is the localizer paper's rule. A column with any match is one true positive, a column
    with none is a false negative, and a row with none is a false positive.
    """
    matches = [[mask[int(marker.y), int(marker.x)] for mask in polyp_masks] for marker in markers]
    return np.array(matches, bool).reshape(len(matches), len(polyp_masks))
