"""Distills a teacher into a student: its features, and its predictions where labels are unknown.

The teacher is too slow to run on every augmented image. It runs once on each frame, and its
features are warped with the frame.
"""

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn

from endoserve_train.architectures.layers import resize_bilinear
from endoserve_train.architectures.multitask import MAP_CHANNELS, MultitaskOutput
from endoserve_train.data.batch_sampler import Batch
from endoserve_train.data.frame_store import FrameStore
from endoserve_train.data.targets import (
    BLOOD,
    BLOOD_WEIGHT,
    NEOPLASTIC,
    NEOPLASTIC_WEIGHT,
    POLYP,
    POLYP_WEIGHT,
)
from endoserve_train.data.views import allocate_on_disk
from endoserve_train.training.frozen_features import compile_forward_pass
from endoserve_train.training.run import Teacher

FEATURE_CHANNEL_COUNT = 96
FEATURE_LOSS_WEIGHT = 2
PCA_FRAME_COUNT = 256
BATCH_SIZE = 16
MIN_POLYP_PROBABILITY = 0.8
MAX_BACKGROUND_PROBABILITY = 0.1


class FeatureProjectionHead(nn.Sequential):
    """Predicts the teacher's reduced features from the student's. Only training uses it."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(
            nn.Conv2d(in_channels, 384, 1), nn.ReLU(), nn.Conv2d(384, FEATURE_CHANNEL_COUNT, 1)
        )

    def compute_loss(self, features: Tensor, batch: Batch) -> Tensor:
        """Returns the weighted cosine distance to the batch's teacher features."""
        assert batch.teacher_features is not None and batch.feature_weights is not None
        similarity = torch.cosine_similarity(self(features.float()), batch.teacher_features)
        return FEATURE_LOSS_WEIGHT * ((1 - similarity) * batch.feature_weights).mean()


@torch.no_grad()
def label_with_teacher(teacher: Teacher, store: FrameStore, device: str) -> None:
    """Stores the teacher's features for each frame, and fills in the unknown targets."""
    network = teacher.network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    compute_outputs = compile_forward_pass(network, teacher.config, device)
    indices = np.arange(len(store.images))

    def run_teacher(batch: np.ndarray) -> MultitaskOutput:
        """Averages the outputs for the frames and for their rotations by 180 degrees."""
        images = torch.from_numpy(store.images[batch]).to(device).permute(0, 3, 1, 2).float()
        rgb = resize_bilinear(images, teacher.config.input_size).permute(0, 2, 3, 1)
        upright, rotated = map(compute_outputs, (rgb, rgb.flip(1, 2)))
        restored = rotated.maps.flip(2, 3), rotated.frame_logits, rotated.features.flip(2, 3)
        pairs = zip(upright, restored, strict=True)
        return MultitaskOutput(*((first.float() + second.float()) / 2 for first, second in pairs))

    def split_batches(selected: np.ndarray) -> list[np.ndarray]:
        return np.split(selected, range(BATCH_SIZE, len(selected), BATCH_SIZE))

    subset = indices[:: max(1, len(indices) // PCA_FRAME_COUNT)]
    sample = torch.cat([run_teacher(batch).features for batch in split_batches(subset)])
    mean, basis = _fit_projection(sample.permute(0, 2, 3, 1).flatten(0, 2))
    shape = len(indices), FEATURE_CHANNEL_COUNT, *sample.shape[2:]
    store.teacher_features = allocate_on_disk(shape, np.float16)
    for batch in track(split_batches(indices), "Running the teacher"):
        maps, frame_logits, features = run_teacher(batch)
        reduced = (features.permute(0, 2, 3, 1) - mean) @ basis
        store.teacher_features[batch, : basis.shape[1]] = reduced.permute(0, 3, 1, 2).cpu().numpy()
        targets = torch.from_numpy(store.map_targets[batch]).to(device) / 255
        predicted = resize_bilinear(maps, targets.shape[-1]).sigmoid()
        fill_unknown_targets(targets, predicted, store.is_unlocated[batch, 0].to(device))
        store.map_targets[batch] = (255 * targets).round().byte().cpu().numpy()
        # Only the polyp's flag: blood targets are filled in even where the teacher finds none.
        store.is_unlocated[batch, 0] &= targets[:, POLYP].amax((1, 2)).cpu() == 0
        for index in batch:
            store.locate_lesions(index)
        known = store.frame_targets[batch]
        store.frame_targets[batch] = torch.where(known < 0, frame_logits.sigmoid().cpu(), known)
    network.cpu()


def fill_unknown_targets(targets: Tensor, predicted: Tensor, is_unlocated: Tensor) -> None:
    """Replaces the unknown pixels of `targets` with the teacher's probabilities, in place.

    `is_unlocated` marks the frames that are labeled as showing a polyp, with no location.
    """
    polyp, known = predicted[:, 0], targets[:, POLYP_WEIGHT]
    has_locations = targets[:, POLYP].amax((1, 2), keepdim=True) > 0
    boxes = targets[:, POLYP].maximum(1 - known) * has_locations
    finds_boxes = (polyp * boxes).sum((1, 2)) > 0.25 * boxes.sum((1, 2))
    finds_unlocated = is_unlocated & (polyp.amax((1, 2)) > MIN_POLYP_PROBABILITY)
    is_confirmed = (finds_boxes | finds_unlocated)[:, None, None]
    # A teacher's errors must not become targets. Unless a label confirms its polyp, only its
    # background is used; and nothing is, where it misses a labeled polyp.
    is_unlabeled = ~has_locations & ~is_unlocated[:, None, None]
    is_background = is_unlabeled & (polyp < MAX_BACKGROUND_PROBABILITY)
    targets[:, POLYP] = torch.where(
        is_confirmed, torch.lerp(polyp, targets[:, POLYP], known), targets[:, POLYP]
    )
    targets[:, POLYP_WEIGHT] = known.maximum(is_confirmed | is_background)
    if predicted.shape[1] < len(MAP_CHANNELS):
        return

    _, neoplastic, blood = predicted.unbind(1)
    weight = targets[:, NEOPLASTIC_WEIGHT]
    is_labeled = weight.amax((1, 2), keepdim=True) > 0
    softened = torch.lerp(neoplastic, targets[:, NEOPLASTIC], 0.7)
    targets[:, NEOPLASTIC] = torch.where(is_labeled, softened, neoplastic)
    targets[:, NEOPLASTIC_WEIGHT] = torch.where(is_labeled, weight, 0.6 * targets[:, POLYP])

    targets[:, BLOOD] = torch.lerp(blood, targets[:, BLOOD], targets[:, BLOOD_WEIGHT])
    targets[:, BLOOD_WEIGHT] = 1


def _fit_projection(features: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean and the principal axes of `features`, which is samples x channels."""
    mean = features.mean(0)
    variances, axes = torch.linalg.eigh((features - mean).T @ (features - mean) / len(features))
    # Half whitened: otherwise the student would learn only the first few axes.
    scales = variances[-FEATURE_CHANNEL_COUNT:].clamp(min=1e-6) ** 0.25
    return mean, axes[:, -FEATURE_CHANNEL_COUNT:] / scales
