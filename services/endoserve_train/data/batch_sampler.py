"""Draws augmented batches from a `FrameStore`."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve_train.data import batch_augmentation as augmentation
from endoserve_train.data.frame_store import DEMO_FRAME_COUNT, FrameStore
from endoserve_train.data.targets import FRAME_LABELS, POLYP, has_polyp_locations

PASTED_FRACTION = 0.3  # of a batch
LESION_DONOR_FRACTION = 0.62
MAX_DONOR_RADIUS = 0.55
FEATURE_STRIDE = 16
_NOT_MUCOSA = [FRAME_LABELS.index(name) for name in ("outside_body", "wrong_colors")]


@dataclass(frozen=True)
class Batch:
    """Augmented images and their targets."""

    rgb: Tensor  # float NHWC in [0, 255]
    map_targets: Tensor
    frame_targets: Tensor
    is_unlocated: Tensor
    teacher_features: Tensor | None = None
    feature_weights: Tensor | None = None  # 0 where augmentation has replaced the frame's content


class BatchSampler:
    """Samples frames by category, then by set, then by group, using torch's global generator.

    `category_weights` gives the fraction of a batch for "synthetic", "demo" and each result of
    `_categorize_row`. A category without frames is left out.
    """

    def __init__(
        self, store: FrameStore, device: str, category_weights: Mapping[str, float]
    ) -> None:
        self._store, self._device = store, device
        synthetic_count = len(store.images) - len(store.rows) - DEMO_FRAME_COUNT
        synthetic_weights = np.full(
            synthetic_count, category_weights["synthetic"] / synthetic_count
        )
        demo_weights = np.full(DEMO_FRAME_COUNT, category_weights["demo"] / DEMO_FRAME_COUNT)
        weights = np.r_[
            compute_row_weights(store.rows, category_weights), synthetic_weights, demo_weights
        ]
        is_clean = [row.polyp == "none" and not row.outside_body for row in store.rows]
        is_compact = store.lesions_xyr[:, 2].numpy() < MAX_DONOR_RADIUS
        lesion_donors = _normalize_weights(weights * store.has_lesion * is_compact)
        clean_donors = (
            weights * np.pad(is_clean, (0, len(weights) - len(is_clean))) * ~store.has_lesion
        )
        self._weights = torch.from_numpy(weights)
        self._donor_weights = torch.from_numpy(
            LESION_DONOR_FRACTION * lesion_donors
            + (1 - LESION_DONOR_FRACTION) * _normalize_weights(clean_donors)
        )
        self._has_donors = bool(lesion_donors.any())

    @torch.no_grad()
    def sample_batch(self, batch_size: int, size: int) -> Batch:
        """Returns `batch_size` augmented images of `size` pixels."""
        store, indices = self._store, torch.multinomial(self._weights, batch_size, True)
        images, targets, source_grid = augmentation.warp_batch(*self._load_frames(indices), size)
        frame_targets = store.frame_targets[indices].to(self._device)
        is_unlocated = store.is_unlocated[indices].to(self._device)
        is_mucosa = select_mucosa(frame_targets)
        pasted_alpha = torch.zeros_like(targets[:, :1])
        if count := int(batch_size * PASTED_FRACTION) * self._has_donors:
            donors = self._load_frames(torch.multinomial(self._donor_weights, count, True))
            pasted = augmentation.paste_lesions(images[:count], targets[:count], *donors)
            is_host = is_mucosa[:count].view(-1, 1, 1, 1)
            for original, replacement in zip((images, targets, pasted_alpha), pasted, strict=True):
                original[:count] = torch.where(is_host, replacement, original[:count])
        is_clean = (targets[:, POLYP].amax((1, 2)) < 0.1) & ~is_unlocated.any(1)
        augmentation.draw_blood_pools(images, targets, is_mucosa & is_clean)
        images = augmentation.degrade_images(augmentation.jitter_colors(images, is_mucosa))

        features = feature_weights = None
        if store.teacher_features is not None:
            grid = augmentation.resize_batch(
                source_grid.permute(0, 3, 1, 2), size // FEATURE_STRIDE
            )
            features = self._load_array(store.teacher_features, indices)
            features = augmentation.resample_grid(features, grid.permute(0, 2, 3, 1))
            is_lit = (images.amax(1, keepdim=True) > 0.04).float()
            is_original = 1 - functional.max_pool2d(pasted_alpha, FEATURE_STRIDE // 2)
            feature_weights = (functional.avg_pool2d(is_lit, FEATURE_STRIDE) * is_original)[:, 0]
        rgb = (255 * images).permute(0, 2, 3, 1).contiguous()
        return Batch(rgb, targets, frame_targets, is_unlocated, features, feature_weights)

    def _load_frames(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        store = self._store
        return (
            self._load_array(store.images, indices).permute(0, 3, 1, 2).contiguous() / 255,
            self._load_array(store.map_targets, indices) / 255,
            store.lesions_xyr[indices].to(self._device),
        )

    def _load_array(self, array: Array, indices: Tensor) -> Tensor:
        return torch.from_numpy(array[indices.numpy()]).to(self._device).float()


def select_mucosa(frame_targets: Tensor) -> Tensor:
    """Returns which frames show the inside of the body in its true colors."""
    return frame_targets[:, _NOT_MUCOSA].amax(1) < 0.5


def compute_row_weights(rows: list[ManifestRow], category_weights: Mapping[str, float]) -> Array:
    """Returns each row's sampling probability.

    Within a category, a set's weight grows with the square root of its size, so that a small set
    from another hospital is still seen. Within a set, a long video's frames weigh less.
    """
    group_sizes = Counter(row.group_key for row in rows)
    weights = np.array([group_sizes[row.group_key] ** -0.3 for row in rows])
    categories: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, row in enumerate(rows):
        categories[_categorize_row(row)][row.set].append(index)
    for category, sets in categories.items():
        set_weights = _normalize_weights(np.sqrt([len(indices) for indices in sets.values()]))
        for indices, set_weight in zip(sets.values(), set_weights, strict=True):
            total = category_weights[category] * set_weight
            weights[indices] = total * _normalize_weights(weights[indices])
    return _normalize_weights(weights)


def _categorize_row(row: ManifestRow) -> str:
    if row.polyp == "present":
        return "located_polyp" if has_polyp_locations(row) else "unlocated_polyp"
    if row.outside_body:
        return "outside_body"
    if row.modality == "capsule":
        return "capsule"
    if row.blood == "present":
        return "bleeding"
    if row.upper_gi:
        return "upper_gi"
    return "clean" if row.polyp == "none" else "other"


def _normalize_weights(weights: Array) -> Array:
    return np.asarray(weights / (weights.sum() or 1))
