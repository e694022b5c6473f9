"""The description of a network from which it can be rebuilt. A card stores it under `training`."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self, get_args

from torch import nn

from endoserve.models.card import ExtraRole, InputSpec, ModelCard, OutputSpec, Role, SceneLabel
from endoserve_train.architectures import rcnn
from endoserve_train.architectures.bleeding import BleedingSegmenter
from endoserve_train.architectures.bleeding_paper import TwoPhaseBleedingModel
from endoserve_train.architectures.layers import SigmoidOutput
from endoserve_train.architectures.multitask import (
    MAP_CHANNELS,
    MultitaskLocalizer,
    MultitaskProbabilities,
)
from endoserve_train.architectures.pathology import PathologyClassifier
from endoserve_train.architectures.pyramid_localizer import PyramidLocalizer
from endoserve_train.architectures.scene_pyramid import ScenePyramidLocalizer
from endoserve_train.architectures.static_rcnn import StaticShapeRcnn
from endoserve_train.architectures.student import StudentLocalizer
from endoserve_train.architectures.teacher import TeacherLocalizer
from endoserve_train.architectures.transformer_localizer import TransformerLocalizer
from endoserve_train.architectures.trunks import GenericTrunk, MobileTrunk
from endoserve_train.data.targets import FRAME_LABELS
from endoserve_train.settings import System

INPUT_NAME, OUTPUT_NAME = "rgb", "probability"


@dataclass(frozen=True)
class ModelConfig:
    """A network's hyperparameters. Most fields are keys of a card's `training`."""

    role: Role
    input_size: int
    system: System = "lite"
    backbone: str = ""
    pretrained: bool = False
    frozen: bool = False
    width: int = 0  # R-CNNs only
    proposals: int = 0  # R-CNNs only
    centred: bool = False  # pathology only: pool the crop's center
    # A multitask localizer's: "student", "scene-pyramid" or "teacher". Other networks have none.
    architecture: str = ""
    flips: bool = False  # multitask localizers only: average over mirror images when serving
    extra_roles: tuple[ExtraRole, ...] = ()  # stored as the card's `extra_roles`

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        """Reads the configuration that `to_training_fields` stored in `card`."""
        names = {field.name for field in fields(cls)} & set(card.training)
        stored: dict[str, Any] = {name: card.training[name] for name in names}
        return cls(card.role, card.input.width, **stored, extra_roles=tuple(card.extra_roles))

    def to_training_fields(self) -> dict[str, str | int | float]:
        """Returns the entries for a card's `training`, without the empty ones."""
        values = {name: value for name, value in asdict(self).items() if value}
        del values["role"], values["input_size"]
        values.pop("extra_roles", None)
        return {name: 1 if value is True else value for name, value in values.items()}

    @property
    def is_rcnn(self) -> bool:
        return self.system == "paper" and self.role in ("localizer", "detector")

    @property
    def needs_backbone(self) -> bool:
        """Whether the stored weights omit the frozen layers of the pretrained backbone."""
        return bool(self.frozen and self.pretrained)

    @property
    def map_count(self) -> int:
        """How many of `MAP_CHANNELS` are trained."""
        return len(MAP_CHANNELS) if "bleeding" in self.extra_roles else 1

    @property
    def input(self) -> InputSpec:
        size = self.input_size
        if self.system == "paper" and self.role == "bleeding":
            return InputSpec(
                name="features", width=size, height=size, features="colour_and_texture"
            )
        return InputSpec(name=INPUT_NAME, width=size, height=size)

    @property
    def output(self) -> OutputSpec:
        if self.role == "pathology":
            return OutputSpec(name=OUTPUT_NAME, kind="score")
        if self.is_rcnn:
            size, count = rcnn.MASK_SIZE if self.role == "localizer" else 1, rcnn.MAX_INSTANCES
            return OutputSpec(
                name=OUTPUT_NAME, kind="instances", count=count, width=size, height=size
            )
        stride = 4 if self.architecture == "student" else 2
        size = self.input.item_shape[0] if self.input.features else self.input_size // stride
        return OutputSpec(name=OUTPUT_NAME, kind="map", width=size, height=size)

    @property
    def extra_outputs(self) -> dict[ExtraRole, OutputSpec]:
        """The output of each of `extra_roles`, with every label that a scene can report."""
        labels = [label if label in get_args(SceneLabel) else None for label in FRAME_LABELS]
        size = self.input_size // (2 if self.architecture == "teacher" else 4)
        outputs = {
            "bleeding": OutputSpec(name="blood", kind="map", width=size, height=size),
            "scene": OutputSpec.model_validate(
                {"name": "scene", "kind": "labels", "labels": labels}
            ),
        }
        return {role: outputs[role] for role in self.extra_roles}

    @property
    def outputs(self) -> list[OutputSpec]:
        """The graph's outputs, in order."""
        return [self.output, *self.extra_outputs.values()]

    def build_network(self, load_pretrained: bool) -> nn.Module:
        """Builds the network. `load_pretrained` downloads and loads the backbone's weights."""
        if self.is_rcnn:
            build = rcnn.build_mask_rcnn if self.role == "localizer" else rcnn.build_faster_rcnn
            network = build(self.backbone, load_pretrained, bool(self.frozen), self.width)
            network.set_proposal_count(self.proposals)
            return network
        if self.architecture == "student":
            return StudentLocalizer(self.backbone, load_pretrained)
        if self.architecture == "scene-pyramid":
            localizer = PyramidLocalizer(self.backbone, load_pretrained)
            return ScenePyramidLocalizer(localizer, "bleeding" in self.extra_roles)
        if self.architecture == "teacher":
            return TeacherLocalizer(self.backbone, load_pretrained, self.input_size)
        if self.system == "teacher":
            return TransformerLocalizer(self.backbone, load_pretrained, self.input_size)
        if self.role == "bleeding":
            return TwoPhaseBleedingModel() if self.system == "paper" else BleedingSegmenter()
        if self.role == "localizer":
            return PyramidLocalizer(self.backbone, load_pretrained)
        if self.system == "lite":
            mobile_trunk = MobileTrunk(self.backbone, load_pretrained)
            return PathologyClassifier(mobile_trunk, center_pooling=bool(self.centred))
        trunk = GenericTrunk(self.backbone, load_pretrained).requires_grad_(not self.frozen)
        return PathologyClassifier(trunk, rotation_count=2 if self.frozen else 4)

    def wrap_for_serving(self, network: nn.Module) -> nn.Module:
        """Returns a module, in eval mode, whose output is the one that the card describes."""
        if isinstance(network, rcnn.Rcnn):
            return StaticShapeRcnn(network, self.input_size).eval()
        if isinstance(network, MultitaskLocalizer):
            return MultitaskProbabilities(network, self.extra_roles, flips=self.flips).eval()
        if isinstance(network, TwoPhaseBleedingModel):
            return network.eval()
        return SigmoidOutput(network).eval()
