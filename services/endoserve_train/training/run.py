"""The input and the output of a training recipe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.models.card import ExtraRole, RoleSpec, Threshold
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.multitask import MultitaskLocalizer
from endoserve_train.export.quantization import QuantizationScope
from endoserve_train.training.predictor import Predictor


@dataclass(frozen=True)
class Teacher:
    """A trained localizer to distill."""

    network: MultitaskLocalizer
    config: ModelConfig


@dataclass(frozen=True, kw_only=True)
class TrainingRun:
    """The data and hyperparameters that a recipe is given. `rows` excludes the test split."""

    rows: list[ManifestRow]
    config: ModelConfig
    epochs: int
    batch_size: int  # of a multitask localizer
    seed: int
    max_flagged: float  # the fraction of val's clean frames that a polyp threshold may flag
    checkpoint_path: Path
    teacher: Teacher | None = None
    is_fine_tuning: bool = False  # the network starts from a trained model

    @property
    def device(self) -> str:
        return "cuda" if torch.cuda.is_available() else "cpu"

    def get_checkpoint_path(self, stage: str | int) -> Path:
        """Returns the checkpoint path of one of several stages or folds."""
        return self.checkpoint_path.with_stem(f"{self.checkpoint_path.stem}-{stage}")


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """What is needed, besides the network, to write a model directory."""

    rows: list[ManifestRow]  # those that it trained on
    description: str
    limits: list[str]
    # These two are given the exported model.
    choose_thresholds: Callable[[Predictor], dict[str, Threshold]]
    choose_extra_roles: Callable[[Predictor], dict[ExtraRole, RoleSpec]] = lambda _: {}
    npv_lower_bound: float | None = None
    quantization_scope: QuantizationScope | None = None  # None serves the model in float
    calibration_samples: list[Array] = field(default_factory=list)
    crop_margin: float = 1.0
    metrics: dict[str, float] = field(default_factory=dict)
