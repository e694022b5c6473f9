import numpy as np
import pytest

from endoserve.evaluation.statistics import compute_auc, compute_mcc


def test_mcc_matches_known_counts():
    assert compute_mcc(*np.array([6.0, 1, 2, 3])) == pytest.approx(16 / np.sqrt(1120))


def test_auc_counts_tie_as_half():
    scores, is_positive = np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1], bool)
    assert compute_auc(scores, is_positive, np.ones((1, 4))) == [0.875]
