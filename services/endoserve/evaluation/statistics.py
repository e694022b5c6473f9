"""Classification statistics, vectorized over bootstrap resamples or thresholds."""

import numpy as np

from endoserve.arrays import Array


def compute_f_score(tp: Array, fp: Array, fn: Array, beta: float = 1) -> Array:
    """Compute the F-beta score from counts."""
    return np.asarray((1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp))


def compute_mcc(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    """Compute the Matthews correlation coefficient from counts.

    It is 0 for a constant prediction, and NaN where the ground truth has only one class.
    """
    predicted_product = np.maximum((tp + fp) * (tn + fn), 1)
    return np.asarray((tp * tn - fp * fn) / np.sqrt(predicted_product * (tp + fn) * (tn + fp)))


def compute_auc(scores: Array, is_positive: Array, weights: Array) -> Array:
    """Compute the area under the ROC curve for each row of `weights`. A tie counts as half."""
    order = np.argsort(scores)
    tie_starts = np.unique(scores[order], return_index=True)[1]
    positives, negatives = (
        np.add.reduceat((weights * is_selected)[:, order], tie_starts, axis=1)
        for is_selected in (is_positive, ~is_positive)
    )
    negatives_below = negatives.cumsum(axis=1) - negatives / 2
    pair_counts = positives.sum(axis=1) * negatives.sum(axis=1)
    return np.asarray((positives * negatives_below).sum(axis=1) / pair_counts)
