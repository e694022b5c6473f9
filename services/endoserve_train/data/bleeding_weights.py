"""Per-frame weights for training and scoring both bleeding models."""

import statistics
from typing import NamedTuple

import numpy as np

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.evaluation.statistics import compute_mcc
from endoserve_train.data.augmentation import compute_mean_color
from endoserve_train.data.views import ViewDataset

CATEGORY_WEIGHTS = (0.42, 0.33, 0.11, 0.14)  # in the order of `FrameCategories`


class FrameCategories(NamedTuple):
    """Boolean masks that partition the rows."""

    bleeding: Array
    clean: Array  # of the modality with the most bleeding frames
    other_clean: Array
    polyp: Array


def categorize_frames(rows: list[ManifestRow]) -> FrameCategories:
    """Partitions `rows` by label and modality."""
    blood, modalities = np.array([(row.blood, row.modality) for row in rows]).T
    bleeding, clean = blood == "present", blood == "none"
    is_main = modalities == statistics.mode(modalities[bleeding])
    return FrameCategories(bleeding, clean & is_main, clean & ~is_main, ~bleeding & ~clean)


def compute_frame_weights(views: ViewDataset) -> Array:
    """Returns weights that sum to 1, and are lower where many frames have a similar color."""
    red, green, blue = np.log([compute_mean_color(rgbm) for rgbm in views.rgbm]).T
    colors = np.c_[red - green, green - blue, 0.3 * red] / 0.06
    weights = np.zeros(len(colors))
    for category, total in zip(categorize_frames(views.rows), CATEGORY_WEIGHTS, strict=True):
        peers = colors[category]
        density = np.array([np.exp(-np.square(peers - color).sum(1) / 2).sum() for color in peers])
        weights[category] = total * density**-0.7 / np.sum(density**-0.7)
    return np.asarray(weights / weights.sum())


def compute_frame_mcc(predicted: Array, weights: Array, bleeding: Array, clean: Array) -> Array:
    """Returns the weighted MCC of each column of `predicted`, which is frames x thresholds."""
    tp, fp, fn, tn = (
        1e4 * (weights * category) @ outcome
        for outcome in (predicted, ~predicted)
        for category in (bleeding, clean)
    )
    return compute_mcc(tp, fp, fn, tn)
