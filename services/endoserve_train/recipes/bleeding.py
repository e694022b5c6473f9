"""The recipe for the lite bleeding segmenter."""

import copy
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.errors import BadInputError
from endoserve_train.architectures.bleeding import BleedingSegmenter
from endoserve_train.data.augmentation import draw_synthetic_blood, jitter_color
from endoserve_train.data.bleeding_weights import (
    categorize_frames,
    compute_frame_weights,
)
from endoserve_train.data.selection import select_bleeding_rows
from endoserve_train.data.views import ViewDataset, load_views, subsample_images, wrap_image
from endoserve_train.export.quantization import QuantizationScope
from endoserve_train.training.bleeding_thresholds import (
    choose_bleeding_thresholds,
    score_bleeding_map,
)
from endoserve_train.training.loop import TrainingStep, train_network
from endoserve_train.training.losses import compute_blood_loss
from endoserve_train.training.run import TrainingResult, TrainingRun

BATCH_SIZE = 24
FOLD_COUNT = 3
LIMITS = [
    "It uses color and smoothness, not shape. Red mucosa can be taken for blood. Old, dark or "
    "diluted blood, and spots under 1/15 of the view's width, can be missed.",
    "Its training data includes synthetic blood, and polyp frames assumed to have no blood.",
    "Its outlines are approximate, as its training masks are.",
    "It is trained on val as well as train, so only its test metrics are held out.",
]


def train_bleeding(network: BleedingSegmenter, run: TrainingRun) -> TrainingResult:
    """Trains on both train and val, since there are few recordings.

    The thresholds come from cross-validation: training frames underestimate false positives.
    """
    rows = select_bleeding_rows(run.rows)
    # Red polyps are the most common false positive. Few polyp frames show blood, so a third of
    # them are used as negatives, with a low weight.
    polyp_rows = [
        row
        for row in run.rows
        if (row.polyp, row.split) == ("present", "train") and row.blood != "present"
    ]
    rows += [row.drop_locations() for row in polyp_rows[::3]]
    folds = _assign_folds(rows)
    views = load_views(rows, run.config.input_size)
    weights, scores = compute_frame_weights(views), np.zeros(len(rows))
    for fold in range(FOLD_COUNT):
        fold_network, fold_weights = copy.deepcopy(network), weights * (folds != fold)
        _optimize_segmenter(fold_network, views, fold_weights, run, run.get_checkpoint_path(fold))
        for index in np.flatnonzero(folds == fold):
            scores[index] = _score_view(fold_network, views.rgbm[index, ..., :3].copy())
    _optimize_segmenter(network, views, weights, run, run.checkpoint_path)
    method = f"in {FOLD_COUNT}-fold cross-validation over train and val"
    thresholds, frame_mcc = choose_bleeding_thresholds(scores, rows, weights, method)
    return TrainingResult(
        rows=rows,
        description="Outlines blood: a small network on each pixel's color ratios.",
        limits=LIMITS,
        choose_thresholds=lambda _: thresholds,
        quantization_scope=QuantizationScope(r"judge\.[23]"),
        calibration_samples=subsample_images(views.rgbm),
        metrics={"cross_validation/bleeding_frame_mcc": frame_mcc},
    )


def _assign_folds(rows: list[ManifestRow]) -> Array:
    """Assigns each category's groups to folds in rotation, so that every fold has some of each."""
    categories = np.argmax(categorize_frames(rows), axis=0)
    groups = np.array([row.group_key for row in rows])
    if (group_count := len(set(groups[categories == 0]))) < FOLD_COUNT:
        raise BadInputError(
            f"bleeding must appear in at least {FOLD_COUNT} groups of train and val; "
            f"got {group_count}"
        )
    ordered_groups = dict.fromkeys(
        group for _, group in sorted(zip(categories, groups, strict=True))
    )
    fold_by_group = {group: index % FOLD_COUNT for index, group in enumerate(ordered_groups)}
    return np.array([fold_by_group[group] for group in groups])


def _optimize_segmenter(
    network: BleedingSegmenter,
    views: ViewDataset,
    weights: Array,
    run: TrainingRun,
    checkpoint_path: Path,
) -> None:
    is_unlocated = torch.tensor(
        [row.blood == "present" and not row.has_locations for row in views.rows]
    )

    def compute_batch_loss(step: TrainingStep) -> Tensor:
        rng = step.rng
        indices = rng.choice(len(weights), BATCH_SIZE, p=weights / weights.sum())
        batch = views.rgbm[indices]
        for rgbm, index in zip(batch, indices, strict=True):
            if views.rows[index].label != "bleeding" and rng.random() < 0.2:
                draw_synthetic_blood(rgbm, rng)
        images = [jitter_color(cv2.cvtColor(rgbm, cv2.COLOR_RGBA2RGB), rng, 0.5) for rgbm in batch]
        logits = network(torch.from_numpy(np.stack(images)).to(run.device))
        masks = torch.from_numpy(batch[..., 3] / np.float32(255)).to(run.device)
        targets, unlocated = functional.avg_pool2d(masks, 2), is_unlocated[indices].to(run.device)
        pixel_weights = torch.ones_like(targets) * ~unlocated[:, None, None]
        return compute_blood_loss(logits, targets, pixel_weights, unlocated)

    train_network(
        network.to(run.device),
        compute_batch_loss,
        step_count=max(1, run.epochs * len(weights) // BATCH_SIZE),
        learning_rate=0.015,
        seed=run.seed,
        checkpoint_path=checkpoint_path,
    )
    network.cpu()


@torch.inference_mode()
def _score_view(network: BleedingSegmenter, rgb: Array) -> float:
    probabilities = network(torch.from_numpy(rgb[None]))[0].sigmoid().numpy()
    return score_bleeding_map(probabilities, wrap_image(rgb))
