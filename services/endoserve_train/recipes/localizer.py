"""The recipe for the multitask localizers: the student, the teacher and the scene pyramid."""

import numpy as np
from rich.progress import track
from torch import Tensor, nn

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.models.card import ExtraRole, RoleSpec, Threshold
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.multitask import MultitaskLocalizer
from endoserve_train.architectures.scene_pyramid import ScenePyramidLocalizer
from endoserve_train.architectures.student import StudentLocalizer
from endoserve_train.architectures.trunks import STEM_NODE_PATTERN
from endoserve_train.data.batch_sampler import BatchSampler
from endoserve_train.data.bleeding_weights import compute_frame_weights
from endoserve_train.data.frame_store import FrameStore
from endoserve_train.data.selection import (
    require_rows,
    select_bleeding_rows,
    select_threshold_rows,
)
from endoserve_train.data.views import load_views
from endoserve_train.export.quantization import QuantizationScope
from endoserve_train.recipes.limits import POLYP_LIMITS
from endoserve_train.training.bleeding_thresholds import (
    choose_bleeding_thresholds,
    score_bleeding_map,
)
from endoserve_train.training.distillation import FeatureProjectionHead, label_with_teacher
from endoserve_train.training.frozen_features import compile_forward_pass
from endoserve_train.training.heads import fit_heads
from endoserve_train.training.loop import TrainingStep, train_network
from endoserve_train.training.losses import PEAK_AREA_FRACTION, compute_multitask_loss
from endoserve_train.training.predictor import Predictor
from endoserve_train.training.run import TrainingResult, TrainingRun
from endoserve_train.training.scene_thresholds import choose_scene_spec, score_scenes
from endoserve_train.training.score_thresholds import choose_score_threshold

PIXEL_THRESHOLD = 0.5
LIMITS = [*POLYP_LIMITS, "Two polyps that touch are reported as one."]
CATEGORY_WEIGHTS = {
    "located_polyp": 0.505,
    "unlocated_polyp": 0.045,
    "clean": 0.23,
    "capsule": 0.035,
    "bleeding": 0.006,
    "upper_gi": 0.028,
    "outside_body": 0.025,
    "other": 0.016,
    "synthetic": 0.04,
    "demo": 0.002,
}
# Progressive resizing: a student's early steps use smaller images, which take less time.
_SCALES_BY_END_PROGRESS = {0.45: 0.64, 0.8: 0.82, 1: 1}
MIN_RESIZED_INPUT_SIZE = 192
_LEARNING_RATES = {"student": 1.5e-3, "scene-pyramid": 1e-3, "teacher": 1e-3}
_DESCRIPTIONS = {
    "student": "Outlines polyps: context blocks and a narrow feature pyramid on {}.",
    "scene-pyramid": "Outlines polyps: a narrow feature pyramid on {}.",
    "teacher": "Outlines polyps: a convolutional decoder on {}, adapted with LoRA.",
}
# The heads stay in float: an int8 logit would be clipped at the calibration frames' typical range.
# So do the layers on pooled features, whose small values would be rounded away.
_INT8_SCOPE = QuantizationScope(
    exclude=f"{STEM_NODE_PATTERN}|/(whole_view|global_context)/|^/concat",
    heads=r"/((\w+_)?head|color_features)/",
)


def train_localizer(network: MultitaskLocalizer, run: TrainingRun) -> TrainingResult:
    """Trains on the train split, from masks, boxes and whole-frame labels together."""
    result, size = describe_localizer(run), run.config.input_size  # fails early on unusable data
    store_size = 2 * round(size * 7 / 12)  # oversized, for zoom augmentation
    store = FrameStore(result.rows, store_size, np.random.default_rng(run.seed))
    if isinstance(network, StudentLocalizer) and run.config.pretrained:
        network.freeze_stem()
    modules = nn.ModuleDict({"network": network})
    projection = None
    if run.teacher:
        label_with_teacher(run.teacher, store, run.device)
        modules["projection"] = projection = FeatureProjectionHead(network.feature_channels)
    sampler = BatchSampler(store, run.device, CATEGORY_WEIGHTS)
    compute_outputs = compile_forward_pass(network, run.config, run.device)

    def compute_batch_loss(step: TrainingStep) -> Tensor:
        batch = sampler.sample_batch(run.batch_size, get_training_size(run.config, step.progress))
        output = compute_outputs(batch.rgb)
        loss = compute_multitask_loss(output, batch)
        return loss + projection.compute_loss(output.features, batch) if projection else loss

    train_network(
        modules.to(run.device),
        compute_batch_loss,
        step_count=max(1, run.epochs * len(result.rows) // run.batch_size),
        learning_rate=_LEARNING_RATES[run.config.architecture],
        rate_factors={f"network.{name}": factor for name, factor in network.rate_factors.items()},
        seed=run.seed,
        checkpoint_path=run.checkpoint_path,
    )
    if isinstance(network, ScenePyramidLocalizer):
        fit_heads(network, store, run)
    network.cpu()
    return result


def get_training_size(config: ModelConfig, progress: float) -> int:
    """Returns a step's image size. Only a student can train at several sizes."""
    if config.architecture != "student" or config.input_size < MIN_RESIZED_INPUT_SIZE:
        return config.input_size
    scale = next(scale for end, scale in _SCALES_BY_END_PROGRESS.items() if progress < end)
    return 32 * round(scale * config.input_size / 32)


def describe_localizer(run: TrainingRun) -> TrainingResult:
    """Returns how to quantize and calibrate a multitask localizer, wherever it was trained."""
    config, rows = run.config, [row for row in run.rows if row.split == "train"]
    polyp_rows = require_rows([row for row in rows if row.polyp == "present"], "polyps in train")
    val_rows = [row for row in run.rows if row.split == "val"]
    threshold_rows = select_threshold_rows(val_rows)
    bleeding_rows = select_bleeding_rows(val_rows) if "bleeding" in config.extra_roles else []

    def choose_thresholds(predictor: Predictor) -> dict[str, Threshold]:
        fixed = {
            "pixel": Threshold(value=PIXEL_THRESHOLD, chosen="Fixed."),
            "min_area": Threshold(
                value=PEAK_AREA_FRACTION, chosen="Fixed: a spot of 1/40 of the view's width."
            ),
        }
        predictor.card = predictor.card.model_copy(update={"thresholds": fixed})
        score = choose_score_threshold(predictor, threshold_rows, PIXEL_THRESHOLD, run.max_flagged)
        return fixed | {"score": score}

    def choose_extra_roles(predictor: Predictor) -> dict[ExtraRole, RoleSpec]:
        drafts, specs = predictor.card.extra_roles, dict[ExtraRole, RoleSpec]()
        if "bleeding" in drafts:
            thresholds = _choose_bleeding_thresholds(predictor, bleeding_rows)
            specs["bleeding"] = drafts["bleeding"].model_copy(update={"thresholds": thresholds})
        if "scene" in drafts and (
            scene := choose_scene_spec(drafts["scene"], score_scenes(predictor, val_rows))
        ):
            specs["scene"] = scene
        return specs

    is_int8 = config.system == "lite"
    # Mostly polyp frames: ranges from clean frames would clip the activations of a polyp.
    calibration_rows = _subsample_rows(polyp_rows, 112) + _subsample_rows(rows, 48)
    return TrainingResult(
        rows=rows,
        description=_DESCRIPTIONS[config.architecture].format(config.backbone)
        + " It averages four mirror images of the view." * config.flips,
        limits=LIMITS,
        choose_thresholds=choose_thresholds,
        choose_extra_roles=choose_extra_roles,
        quantization_scope=_INT8_SCOPE if is_int8 else None,
        calibration_samples=_read_views(calibration_rows, config.input_size) if is_int8 else [],
    )


def _choose_bleeding_thresholds(
    predictor: Predictor, rows: list[ManifestRow]
) -> dict[str, Threshold]:
    frames = (row.read_frame() for row in track(rows, "Choosing bleeding thresholds"))
    scores = [
        score_bleeding_map(predictor.predict_frame(frame, "bleeding").values, frame)
        for frame in frames
    ]
    weights = compute_frame_weights(load_views(rows, 64))
    return choose_bleeding_thresholds(np.array(scores), rows, weights, "on val, as served")[0]


def _subsample_rows(rows: list[ManifestRow], count: int) -> list[ManifestRow]:
    return rows[:: max(1, len(rows) // count)]


def _read_views(rows: list[ManifestRow], size: int) -> list[Array]:
    return [row.read_frame().get_view((size, size)) for row in rows]
