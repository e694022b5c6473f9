"""Chooses the pathology classifier's two thresholds from cross-validated probabilities."""

import numpy as np
from scipy.stats import beta

from endoserve.arrays import Array
from endoserve.models.card import MIN_NPV_LOWER_BOUND, Threshold

CONFIDENCE = 0.9
TARGET_PPV = 0.91


def compute_lower_bound(success_count: Array, trial_count: Array) -> Array:
    """Returns the one-sided Clopper-Pearson lower bound of a proportion, or 0 with no success."""
    bound = beta.ppf(1 - CONFIDENCE, success_count, trial_count - success_count + 1)
    return np.nan_to_num(bound)


def choose_pathology_thresholds(
    probabilities: Array, is_neoplastic: Array, method: str
) -> tuple[dict[str, Threshold], float]:
    """Returns the thresholds, and the lower bound of the NPV at `non_adenoma`.

    If no threshold reaches `MIN_NPV_LOWER_BOUND`, the one with the highest bound is returned, and
    the pipeline then gives no `NON_ADENOMA` label.
    """
    candidates = np.round(np.arange(0.001, 0.5005, 0.001), 3)
    is_negative = probabilities < candidates[:, None]
    bounds = compute_lower_bound((is_negative & ~is_neoplastic).sum(1), is_negative.sum(1))
    sufficient = np.flatnonzero(bounds >= MIN_NPV_LOWER_BOUND)
    index = sufficient[-1] if len(sufficient) else bounds.argmax()
    # No polyp lies between the tied candidates, so the data supports only the lowest of them.
    index = np.argmax(is_negative.sum(1) == is_negative[index].sum())
    criterion = f"one-sided lower {CONFIDENCE:.0%} bound of the NPV"
    chosen = (
        f"Clears the most polyps with a {criterion} of at least {MIN_NPV_LOWER_BOUND:.2f}"
        if len(sufficient)
        else f"Unused: none reaches {MIN_NPV_LOWER_BOUND:.2f}. It has the highest {criterion}"
    )

    is_positive = probabilities > 1 - candidates[:, None]
    is_precise = (is_positive & is_neoplastic).sum(1) >= TARGET_PPV * is_positive.sum(1)
    thresholds = {
        "non_adenoma": Threshold(value=candidates[index], chosen=f"{chosen}, {method}."),
        "adenoma": Threshold(
            value=round(1 - candidates[is_precise].max(initial=0), 3),
            chosen=f"The lowest with a PPV of {TARGET_PPV} {method}.",
        ),
    }
    return thresholds, float(np.floor(1000 * bounds[index]) / 1000)
