"""Compares the findings of two backends, within the tolerances that docs/backends.md states."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from tests.support.samples import compute_iou

CROSS_PRECISION_MIN_BOX_IOU = 0.9
CROSS_PRECISION_PROBABILITY_TOLERANCE = 0.05


def assert_findings_agree(expected, actual, min_box_iou=0.98, probability_tolerance=0.01):
    """Assert equal statuses and labels, and boxes and probabilities within the tolerances."""

    def approx(probability):
        return pytest.approx(probability, abs=probability_tolerance)

    assert actual.polyp_status == expected.polyp_status
    assert actual.bleeding_status == expected.bleeding_status
    assert len(actual.polyps) == len(expected.polyps)
    ious = np.array([[compute_iou(a.box, b.box) for b in actual.polyps] for a in expected.polyps])
    ious = ious.reshape(len(expected.polyps), len(actual.polyps))
    for expected_index, actual_index in zip(*linear_sum_assignment(-ious), strict=True):
        expected_polyp, actual_polyp = expected.polyps[expected_index], actual.polyps[actual_index]
        assert ious[expected_index, actual_index] >= min_box_iou
        assert actual_polyp.score == approx(expected_polyp.score)
        assert actual_polyp.pathology.label == expected_polyp.pathology.label
        assert actual_polyp.pathology.adenoma_probability == approx(
            expected_polyp.pathology.adenoma_probability
        )
    assert actual.bleeding.detected == expected.bleeding.detected
    assert actual.bleeding.score == approx(expected.bleeding.score)


def assert_findings_agree_across_precisions(expected, actual):
    """Like `assert_findings_agree`, for two precisions, or int8 on two instruction sets.

    Rounding can move a box's edge by one cell of the localizer's map. That shifts the pathology
    crop, which changes its probability more than the rounding itself does.
    """
    assert_findings_agree(
        expected, actual, CROSS_PRECISION_MIN_BOX_IOU, CROSS_PRECISION_PROBABILITY_TOLERANCE
    )
