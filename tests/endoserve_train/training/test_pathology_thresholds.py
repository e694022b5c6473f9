import numpy as np
import pytest

from endoserve_train.training.pathology_thresholds import (
    choose_pathology_thresholds,
    compute_lower_bound,
)


def choose_thresholds(*groups):
    """Takes (probability, non-neoplastic count, neoplastic count) for each group of polyps."""
    probabilities = [p for p, negatives, positives in groups for _ in range(negatives + positives)]
    labels = [label for _, *counts in groups for label in np.repeat([False, True], counts)]
    thresholds, bound = choose_pathology_thresholds(np.array(probabilities), np.array(labels), "")
    return thresholds["non_adenoma"].value, thresholds["adenoma"].value, bound


def test_lower_bound_matches_the_closed_form_without_errors():
    counts = np.array([0, 1, 21, 22])
    expected = [0, 0.1, 0.1 ** (1 / 21), 0.1 ** (1 / 22)]
    assert compute_lower_bound(counts, counts) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "is_sufficient"), [(21, False), (22, True)])
def test_perfect_npv_needs_22_polyps(count, is_sufficient):
    *_, bound = choose_thresholds((0.05, count, 0), (0.9, 0, 50))
    assert (bound >= 0.9) == is_sufficient


def test_threshold_excludes_polyps_that_keep_only_the_point_estimate_above_the_target():
    groups = (0.0505, 40, 0), (0.2, 10, 4), (0.7, 20, 20), (0.95, 1, 60)  # NPV 50/54 below 0.21
    non_adenoma, adenoma, bound = choose_thresholds(*groups)
    assert non_adenoma == 0.051 and bound == 0.944
    assert 0.7 <= adenoma < 0.95


def test_chance_classifier_has_an_insufficient_bound():
    *_, bound = choose_thresholds((0.1, 100, 100), (0.9, 100, 100))
    assert bound < 0.5
