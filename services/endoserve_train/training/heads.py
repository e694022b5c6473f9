"""Fits a scene pyramid's scene and blood heads on cached features of its frozen trunk.

The trunk runs once for each augmented view, so the heads get many more steps than joint training
could give them, and cannot cost any polyp accuracy.
"""

import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional

from endoserve.arrays import Array
from endoserve_train.architectures.blood_head import STRIDE, BloodHead
from endoserve_train.architectures.scene_pyramid import (
    ScenePyramidLocalizer,
    build_frame_head,
    pool_levels,
)
from endoserve_train.data.batch_sampler import BatchSampler, select_mucosa
from endoserve_train.data.frame_store import FrameStore
from endoserve_train.data.targets import BLOOD, BLOOD_WEIGHT
from endoserve_train.data.views import allocate_on_disk
from endoserve_train.training.frozen_features import compile_trunk
from endoserve_train.training.loop import TrainingStep, train_network
from endoserve_train.training.losses import compute_blood_loss, compute_frame_label_loss
from endoserve_train.training.run import TrainingRun

# The heads need more of the rare scenes than the localizer does.
CATEGORY_WEIGHTS = {
    "located_polyp": 0.195,
    "unlocated_polyp": 0.025,
    "clean": 0.255,
    "capsule": 0.2,
    "bleeding": 0.055,
    "upper_gi": 0.065,
    "outside_body": 0.075,
    "other": 0.02,
    "synthetic": 0.115,
    "demo": 0.006,
}
VIEWS_PER_FRAME = 8
MAX_VIEW_COUNT = 12_000  # 0.3 MB each, on disk
CACHE_BATCH_SIZE = 8
_LEVEL_NAMES = ("stride8", "stride16", "stride32")
type _FeatureCache = dict[str, Tensor]  # each value has one item for each view


def fit_heads(network: ScenePyramidLocalizer, store: FrameStore, run: TrainingRun) -> None:
    """Replaces the network's frame head, and trains its blood head if it has one."""
    torch.manual_seed(run.seed)
    cache = _cache_features(network.to(run.device), store, run)
    network.frame_head = _fit_frame_head(cache, run)
    if network.blood_head:
        _fit_blood_head(network.blood_head, cache, run)
    network.cpu()


@torch.no_grad()
def _cache_features(
    network: ScenePyramidLocalizer, store: FrameStore, run: TrainingRun
) -> _FeatureCache:
    sampler = BatchSampler(store, run.device, CATEGORY_WEIGHTS)
    batch_count = min(VIEWS_PER_FRAME * len(store.rows), MAX_VIEW_COUNT) // CACHE_BATCH_SIZE
    arrays: dict[str, Array] = {}
    run_trunk = compile_trunk(network, run.config.input_size, run.device)
    for index in track(range(batch_count), "Extracting features"):
        batch = sampler.sample_batch(CACHE_BATCH_SIZE, run.config.input_size)
        levels = run_trunk(batch.rgb)
        values = {"pooled": pool_levels(levels), "frame_targets": batch.frame_targets}
        if network.blood_head:
            targets = batch.map_targets[:, [BLOOD, BLOOD_WEIGHT]]
            values |= {
                name: level.half() for name, level in zip(_LEVEL_NAMES, levels[1:], strict=True)
            }
            values |= {
                "color": network.color_features(batch.rgb).half(),
                "blood_targets": functional.avg_pool2d(targets, STRIDE // 2),
                "is_unlocated": batch.is_unlocated[:, 1],
            }
        for name, tensor in values.items():
            array = tensor.cpu().numpy()
            if name not in arrays:
                arrays[name] = allocate_on_disk((batch_count, *array.shape), array.dtype.type)
            arrays[name][index] = array
    return {name: torch.from_numpy(array).flatten(0, 1) for name, array in arrays.items()}


def _fit_frame_head(cache: _FeatureCache, run: TrainingRun) -> torch.nn.Sequential:
    pooled, targets = cache["pooled"], cache["frame_targets"]
    mean, deviation = pooled.mean(0), pooled.std(0) + 1e-3
    features, head = (pooled - mean) / deviation, build_frame_head(pooled.shape[1])

    def compute_batch_loss(_: TrainingStep) -> Tensor:
        indices = torch.randint(len(features), (256,))
        noisy = features[indices] + 0.3 * torch.randn_like(features[indices])
        return compute_frame_label_loss(head(functional.dropout(noisy, 0.15)), targets[indices])

    train_network(
        head,
        compute_batch_loss,
        step_count=len(features) // 4,
        learning_rate=3e-3,
        seed=run.seed,
        checkpoint_path=run.get_checkpoint_path("scene"),
    )
    with torch.no_grad():  # folds the standardization into the first layer
        weight = head.get_parameter("0.weight").div_(deviation)
        head.get_parameter("0.bias").sub_(weight @ mean)
    return head


def _fit_blood_head(head: BloodHead, cache: _FeatureCache, run: TrainingRun) -> None:
    is_unlocated, pixel_weights = cache["is_unlocated"], cache["blood_targets"][:, 1]
    is_labeled = (pixel_weights.amax((1, 2)) > 0) | is_unlocated
    sampling_weights = select_mucosa(cache["frame_targets"]) * is_labeled * (1 + 0.5 * is_unlocated)

    def compute_batch_loss(_: TrainingStep) -> Tensor:
        indices = torch.multinomial(sampling_weights, 32, replacement=True)
        names = "blood_targets", "is_unlocated", "color", *_LEVEL_NAMES
        targets, unlocated, color, *levels = (
            cache[name][indices].to(run.device).float() for name in names
        )
        logits = head(color, levels)[:, 0]
        return compute_blood_loss(logits, targets[:, 0], targets[:, 1], unlocated > 0)

    train_network(
        head,
        compute_batch_loss,
        step_count=len(is_unlocated) // 4,
        learning_rate=6e-3,
        seed=run.seed,
        checkpoint_path=run.get_checkpoint_path("blood"),
    )
