"""Trains the two R-CNNs: by their papers' schedules, or with most of the backbone frozen."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.datasets.masks import split_polyp_masks
from endoserve.frames.resolution import resize_image
from endoserve_train.architectures.rcnn import Rcnn
from endoserve_train.data import augmentation
from endoserve_train.data.views import (
    ViewDataset,
    allocate_on_disk,
    compute_size_weights,
    load_views,
    subsample_images,
)
from endoserve_train.training.frozen_features import compile_frozen_stages
from endoserve_train.training.loop import BatchLoss, EarlyStopping, TrainingStep, train_network
from endoserve_train.training.run import TrainingRun

EARLY_STOPPING_EPOCHS = 20
CACHED_EXAMPLES_PER_FRAME = 1.5
_GOLDEN_RATIO = 0.6180339887498949
_Example = tuple[Array, list[Tensor]]  # an augmented `rgbm`, and its frozen stages' features


@dataclass(frozen=True)
class _Phase:
    epoch_fraction: float
    learning_rate: float
    heads_only: bool = False


# By role, and whether the backbone is frozen. The unfrozen rates are the papers', for SGD.
_PHASES = {
    ("localizer", True): [_Phase(0.1, 1.5e-3, heads_only=True), _Phase(0.9, 8e-4)],
    ("localizer", False): [_Phase(0.1, 0.005, heads_only=True), _Phase(0.9, 0.001)],
    ("detector", True): [_Phase(1, 3e-4)],
    ("detector", False): [_Phase(1, 0.001)],
}


def optimize_rcnn(
    network: Rcnn, rows: list[ManifestRow], val_rows: list[ManifestRow], run: TrainingRun
) -> list[Array]:
    """Trains `network` in place, and returns images for int8 calibration."""
    config, size = run.config, run.config.input_size
    views = load_views(rows, size * 11 // 10)  # oversized, for zoom augmentation
    calibration = [resize_image(rgb, (size, size)) for rgb in subsample_images(views.rgbm, 64)]
    objective = _Objective(network.to(run.device), views, calibration, run)
    # The loop copies and checkpoints every module that it is given, so frozen ones are left out.
    modules = {"pyramid": network.pyramid, "rpn": network.rpn}
    heads = nn.ModuleDict(
        {
            name: module
            for name, module in (modules | dict(network.roi_heads.named_children())).items()
            if module is not None and any(weight.requires_grad for weight in module.parameters())
        }
    )
    steps_per_epoch = max(1, len(rows) // objective.batch_size)
    early_stopping = None
    if config.role == "localizer":
        val_views = load_views(val_rows[:: max(1, len(val_rows) // 96)], size)
        validate = partial(objective.compute_validation_loss, val_views)
        early_stopping = EarlyStopping(validate, steps_per_epoch, EARLY_STOPPING_EPOCHS)
    for number, phase in enumerate(_PHASES[config.role, config.frozen], 1):
        network.train().trunk.train(not phase.heads_only).requires_grad_(not phase.heads_only)
        train_network(
            heads if phase.heads_only else nn.ModuleDict({"trunk": network.trunk, "heads": heads}),
            objective.create_batch_loss(),
            step_count=max(1, round(phase.epoch_fraction * run.epochs * steps_per_epoch)),
            learning_rate=phase.learning_rate,
            seed=run.seed + number,
            checkpoint_path=run.get_checkpoint_path(number),
            use_sgd=not config.frozen,
            early_stopping=early_stopping if number == 2 else None,
        )
    network.cpu().eval()
    return calibration


class _Objective:
    """Samples and augments batches, and computes an R-CNN's loss on them."""

    def __init__(
        self, network: Rcnn, views: ViewDataset, calibration: list[Array], run: TrainingRun
    ) -> None:
        self._network, self._views, self._run, config = network, views, run, run.config
        # The detector paper's batch is one frame's 128 regions; the localizer paper's is 32 frames.
        self.batch_size = 8 if config.frozen else 1 if config.role == "detector" else 32
        self._run_frozen_stages = (
            compile_frozen_stages(network.frozen, calibration[::2], int8=True)
            if config.frozen
            else None
        )
        group_sizes = Counter(row.group_key for row in views.rows)
        weights = compute_size_weights(views.compute_area_fractions())
        # The frames of one short clip are nearly duplicates.
        weights *= [0.6 if 8 < group_sizes[row.group_key] < 100 else 1 for row in views.rows]
        self._cumulative_weights = (weights / weights.sum()).cumsum()

    def create_batch_loss(self) -> BatchLoss:
        config, row_count = self._run.config, len(self._views.rows)
        # VGG's frozen stages cost as much as the rest of a step, so their outputs are reused.
        is_cached = config.frozen and config.role == "detector"
        example_count = round(CACHED_EXAMPLES_PER_FRAME * row_count) if is_cached else 2**31

        def create_example(number: int) -> _Example:
            rng = np.random.default_rng([self._run.seed, number])
            # A low-discrepancy sequence, so that a few examples still cover the frames.
            quantile = (number * _GOLDEN_RATIO) % 1
            index = min(int(np.searchsorted(self._cumulative_weights, quantile)), row_count - 1)
            rgbm = self._augment_view(self._views.rgbm[index], rng)
            return rgbm, self._compute_frozen_levels(rgbm)

        get_example = _cache_on_disk(create_example, example_count) if is_cached else create_example

        def compute_batch_loss(step: TrainingStep) -> Tensor:
            numbers = step.rng.integers(example_count, size=self.batch_size)
            return self._compute_loss([get_example(number) for number in numbers])

        return compute_batch_loss

    @torch.no_grad()
    def compute_validation_loss(self, views: ViewDataset) -> float:
        # torchvision returns losses only in training mode, which must not reach the inner layers.
        modes = [(module, module.training) for module in self._network.modules()]
        self._network.eval()
        self._network.rpn.training = self._network.roi_heads.training = True
        torch.manual_seed(self._run.seed)
        examples = ((rgbm, self._compute_frozen_levels(rgbm)) for rgbm in views.rgbm)
        losses = [self._compute_loss([example]).item() for example in examples]
        for module, is_training in modes:
            module.training = is_training
        return float(np.mean(losses))

    def _compute_frozen_levels(self, rgbm: Array) -> list[Tensor]:
        return self._run_frozen_stages(rgbm[..., :3]) if self._run_frozen_stages else []

    def _augment_view(self, rgbm: Array, rng: Generator) -> Array:
        config, size = self._run.config, self._run.config.input_size
        if config.role == "detector" and not config.frozen:
            flipped = np.ascontiguousarray(rgbm[:, :: rng.choice([-1, 1])])
            return resize_image(flipped, (size, size))
        rgbm = augmentation.apply_paper_augmentation(rgbm, size, rng)
        if config.frozen:  # a frozen backbone cannot learn color invariance
            other = self._views.rgbm[rng.integers(len(self._views.rows))]
            if rng.random() < 0.2 and other[..., 3].mean() < 25:
                augmentation.paste_lesion(rgbm, other, rng, subtle=rng.random() < 0.4)
            rgb = cv2.cvtColor(rgbm, cv2.COLOR_RGBA2RGB)
            reference = other if rng.random() < 0.25 else None
            rgbm[..., :3] = augmentation.jitter_color(rgb, rng, 0.6, reference)
        return rgbm

    def _compute_loss(self, examples: list[_Example]) -> Tensor:
        device = self._run.device
        images, levels = zip(*examples, strict=True)
        _, losses = self._network(
            torch.from_numpy(np.stack(images)[..., :3]).to(device),
            [_build_target(rgbm[..., 3] > 127, device) for rgbm in images],
            [
                torch.stack(level).to(device).float().permute(0, 3, 1, 2)
                for level in zip(*levels, strict=True)
            ],
        )
        return torch.stack(list(losses.values())).sum()


def _cache_on_disk(
    create_example: Callable[[int], _Example], count: int
) -> Callable[[int], _Example]:
    """Memoizes examples 0 to `count` - 1, with half-precision features. They can take gigabytes."""
    first_rgbm, first_levels = create_example(0)
    images = allocate_on_disk((count, *first_rgbm.shape))
    features = [allocate_on_disk((count, *level.shape), np.float16) for level in first_levels]
    is_stored = np.zeros(count, bool)

    def get_example(number: int) -> _Example:
        if not is_stored[number]:
            images[number], levels = create_example(number)
            for array, level in zip(features, levels, strict=True):
                array[number] = level.numpy()
            is_stored[number] = True
        return images[number], [torch.from_numpy(array[number]) for array in features]

    return get_example


def _build_target(mask: Array, device: str) -> dict[str, Tensor]:
    masks = np.array(split_polyp_masks(mask), np.uint8).reshape(-1, *mask.shape)
    boxes = np.array([cv2.boundingRect(polyp) for polyp in masks], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    target = {"boxes": boxes, "labels": np.ones(len(boxes), np.int64), "masks": masks}
    return {name: torch.from_numpy(array).to(device) for name, array in target.items()}
