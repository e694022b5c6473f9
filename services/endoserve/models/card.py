"""The model card schema: the metadata from which the pipeline runs a model.

Field names are the keys of `card.json`, a stored format. The field descriptions generate the card
reference in the documentation.
"""

import hashlib
import math
import operator
from collections.abc import Collection, Iterable
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from endoserve.models.modality import Modality

Role = Literal["localizer", "detector", "pathology", "bleeding", "scene"]
ExtraRole = Literal["bleeding", "scene"]
OutputKind = Literal["map", "instances", "score", "labels"]
SceneLabel = Literal["outside_body", "wrong_colors", "capsule", "obscured", "upper_gi", "cecum"]

POLYP_ROLES: tuple[Role, ...] = ("localizer", "detector")
MAX_BATCH_SIZE = 16
MIN_NPV_LOWER_BOUND = 0.90  # the ASGE PIVI criterion for leaving a polyp unresected
FEATURE_CELL_SIZE = 3
FEATURE_CHANNEL_COUNT = 29
CARD_FILENAME = "card.json"
GRAPH_FILENAME = "model.onnx"
WEIGHTS_FILENAME = "weights.safetensors"

_ImageDimension = Annotated[int, Field(gt=0, le=2048)]
_TensorName = Annotated[str, Field(pattern=r"^[\w.:/-]+$")]
_Filename = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
# The least common multiple of the feature extractor's cell, window and block sizes.
_FEATURE_INPUT_MULTIPLE = 48
_OUTPUT_KINDS_BY_ROLE: dict[Role, tuple[OutputKind, ...]] = {
    "localizer": ("map", "instances"),
    "detector": ("instances",),
    "pathology": ("score",),
    "bleeding": ("map",),
    "scene": ("labels",),
}
_ORDERED_THRESHOLD_NAMES = ("non_adenoma", "adenoma"), ("outside_body", "outside_body_certain")


class _CardSchema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class InputSpec(_CardSchema):
    """Describes the input tensor: uint8 RGB of shape (batch, height, width, 3), or float32
    `features` of such an image."""

    name: _TensorName = Field(description="Name of the graph's input tensor.")
    width: _ImageDimension = Field(description="Width to which the image is resized, in pixels.")
    height: _ImageDimension = Field(description="Height to which the image is resized, in pixels.")
    margin: float = Field(
        1.0,
        ge=1,
        le=10,
        description="For a pathology model, the size of the square crop divided by the longer "
        "side of the polyp's box.",
    )
    features: Literal["colour_and_texture"] | None = Field(
        None,
        description="For a bleeding model, handcrafted features that replace the RGB image: "
        "float32 of shape (batch, height / 3, width / 3, 29). Requires a width and height that "
        "are multiples of 48.",
    )

    @model_validator(mode="after")
    def _validate_feature_size(self) -> Self:
        if self.features and any(size % _FEATURE_INPUT_MULTIPLE for size in self.size_wh):
            raise ValueError(
                f"with features={self.features!r}, width and height must be multiples of "
                f"{_FEATURE_INPUT_MULTIPLE}; got {self.width}x{self.height}"
            )
        return self

    @property
    def item_shape(self) -> tuple[int, int, int]:
        """The tensor's shape without the batch dimension."""
        if self.features:
            row_count = self.height // FEATURE_CELL_SIZE
            return row_count, self.width // FEATURE_CELL_SIZE, FEATURE_CHANNEL_COUNT
        return self.height, self.width, 3

    @property
    def dtype(self) -> str:
        """The tensor's NumPy dtype name."""
        return "float32" if self.features else "uint8"

    @property
    def size_wh(self) -> tuple[int, int]:
        """The image's width and height."""
        return self.width, self.height


class OutputSpec(_CardSchema):
    """Describes an output tensor: float32, with every value in [0, 1]."""

    name: _TensorName = Field(description="Name of the graph's output tensor.")
    kind: OutputKind = Field(
        description="Layout of the tensor. `map` is (batch, height, width) probabilities, for a "
        "localizer or bleeding model. `instances` is (batch, count) rows of x_min, y_min, x_max "
        "and y_max as fractions of the image, a score, and an optional flattened mask, for a "
        "localizer or detector. `score` is (batch, 1) adenoma probabilities, for a pathology model."
        " `labels` is (batch, number of labels) independent probabilities, for a scene model."
    )
    width: _ImageDimension = Field(
        1, description="Width of the map, or of each instance's mask. A 1x1 mask means no mask."
    )
    height: _ImageDimension = Field(1, description="Height of the map, or of each instance's mask.")
    count: int = Field(
        1,
        gt=0,
        le=1000,
        description="Number of `instances` rows for each image. Unused rows have a score of 0.",
    )
    labels: tuple[SceneLabel | None, ...] = Field(
        (),
        exclude_if=operator.not_,
        description="The label of each column of a `labels` output, or null to ignore the column.",
    )

    @model_validator(mode="after")
    def _validate_labels(self) -> Self:
        names = list(filter(None, self.labels))
        if self.kind != "labels" and self.labels:
            raise ValueError(f"labels requires the kind labels; got {self.kind}")
        if self.kind == "labels" and not 0 < len(names) == len(set(names)):
            raise ValueError(f"labels must name at least one label, and none twice; got {names}")
        return self

    @property
    def has_masks(self) -> bool:
        """Whether each `instances` row ends with a mask."""
        return self.width * self.height > 1

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The tensor's shape without the batch dimension."""
        if self.kind == "instances":
            return self.count, 5 + self.has_masks * self.width * self.height
        if self.kind == "labels":
            return (len(self.labels),)
        return (self.height, self.width) if self.kind == "map" else (1,)

    @property
    def threshold_names(self) -> set[str]:
        """The thresholds that postprocessing requires for this output."""
        if self.kind == "instances":
            return {"score", "pixel"} if self.has_masks else {"score"}
        if self.kind == "labels":
            names: set[str] = set(filter(None, self.labels))
            return names | {"outside_body_certain"} if "outside_body" in names else names
        return {"pixel", "score", "min_area"} if self.kind == "map" else {"non_adenoma", "adenoma"}


class Threshold(_CardSchema):
    """Holds a decision threshold and its provenance."""

    value: float = Field(ge=0, le=1, description="Value of the threshold.")
    chosen: str = Field(description="How the value was selected, and on which data.")


class MergeRule(_CardSchema):
    """Combines a detector's and one localizer's scores into a polyp probability, by logistic
    regression."""

    least_detector_score: float = Field(
        ge=0, le=1, description="Minimum score of a detector box that enters the merge."
    )
    least_localizer_score: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Minimum score of a localizer region that enters the merge. Defaults to the "
        "localizer's `score` threshold.",
    )
    weights: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] = Field(
        description="Coefficients of four features: found by the localizer (0 or 1), found by the "
        "detector (0 or 1), the localizer's log-odds, and the detector's log-odds."
    )
    bias: FiniteFloat = Field(description="Intercept of the regression, in log-odds.")
    threshold: Threshold = Field(description="Minimum merged probability of a reported polyp.")

    def compute_probability(self, features: Iterable[float]) -> float:
        """Returns the polyp probability of a candidate's four `features`."""
        log_odds = self.bias + sum(
            weight * feature for weight, feature in zip(self.weights, features, strict=True)
        )
        return (1 + math.tanh(log_odds / 2)) / 2  # a sigmoid that cannot overflow


class RoleSpec(_CardSchema):
    """Describes a further role that a model serves, from the same input and inference."""

    output: OutputSpec = Field(description="The graph's output tensor for this role.")
    thresholds: dict[str, Threshold] = Field(
        description="Decision thresholds for this role, named as in the card's `thresholds`."
    )
    tested_modalities: list[Modality] = Field(
        description="Modalities on which this role was validated."
    )


class ModelCard(_CardSchema):
    """Describes one model: its roles, tensors, thresholds, files and provenance."""

    format_version: Literal[1] = Field(description="Version of the card format.")
    name: str = Field(
        pattern=r"^[a-z0-9][a-z0-9-]*$",
        description="Name of the model in findings and metrics. Model servers load it under this "
        "name followed by a hash, its served name.",
    )
    version: int = Field(gt=0, description="Version of the model, in findings and model servers.")
    role: Role = Field(description="Task that the model performs in the pipeline.")
    description: str = Field(description="Summary of the model's architecture and purpose.")
    intended_use: str = Field(
        min_length=1, description="Statement of intended use, included in every findings message."
    )
    terms: str = Field(description="License terms of the weights and their training data.")
    input: InputSpec = Field(description="The graph's input tensor.")
    output: OutputSpec = Field(description="The graph's output tensor for `role`.")
    thresholds: dict[str, Threshold] = Field(
        description="Decision thresholds, by name. A `map` output requires `pixel` (probability "
        "above which a pixel is in a region), `min_area` (minimum region area, as a fraction of "
        "the tissue in view) and `score` (minimum score of a reported region). `instances` "
        "requires `score`, and with masks `pixel`. A `score` output requires `non_adenoma` and "
        "`adenoma`, between which the label is uncertain. A bleeding model may override `score` "
        "with `score_colonoscopy` or `score_capsule`. `labels` requires a threshold named after "
        "each label, and with `outside_body` also `outside_body_certain`, from which a frame's "
        "findings are removed."
    )
    npv_lower_bound: float | None = Field(
        None,
        ge=0,
        le=1,
        exclude_if=operator.is_none,
        description="For a pathology model, the one-sided lower 90% confidence bound of the "
        "negative predictive value at the `non_adenoma` threshold. If it is absent or below "
        f"{MIN_NPV_LOWER_BOUND:.2f}, the label is uncertain instead of non-adenoma.",
    )
    merges: dict[str, MergeRule] = Field(
        {},
        description="A detector's merge rules, by the localizer's served name. With a localizer "
        "that has no rule, every polyp that either model would report alone is reported.",
    )
    tested_modalities: list[Modality] = Field(
        description="Modalities on which the model was validated. On any other, its status is "
        "`NOT_VALIDATED`, and a scene model removes no findings."
    )
    extra_roles: dict[ExtraRole, RoleSpec] = Field(
        {},
        exclude_if=operator.not_,
        description="Further roles that the model serves, each from its own output tensor. The "
        "model runs once for each frame. Another model of the profile can take over such a role.",
    )
    sha256: dict[_Filename, str] = Field(
        description="SHA-256 digest of each file in the model directory, by filename. Must "
        f"include `{GRAPH_FILENAME}`, or `{WEIGHTS_FILENAME}` to build it from."
    )
    training: dict[str, str | int | float] = Field(
        {},
        description="Free-form record of the training parameters. If `sha256` has no "
        f"`{GRAPH_FILENAME}`, every entry is hashed into the served name.",
    )
    data: list[str] = Field([], description="Datasets on which the model was trained.")
    figures: dict[str, float] = Field({}, description="Evaluation metrics, by name.")
    limits: list[str] = Field([], description="Known limitations of the model.")

    @model_validator(mode="after")
    def _validate_roles(self) -> Self:
        if self.input.features and self.role != "bleeding":
            raise ValueError(f"input.features requires the role bleeding; got {self.role}")
        if self.extra_roles and (self.input.features or self.role == "pathology"):
            raise ValueError(
                "extra_roles requires the whole RGB image as input, so it is not allowed with "
                "input.features or the role pathology"
            )
        if self.role in self.extra_roles:
            raise ValueError(f"extra_roles must not repeat the model's role, {self.role}")
        output_names = [output.name for output in self.outputs]
        if len(set(output_names)) < len(output_names):
            raise ValueError(f"each output must have a unique name; got {output_names}")
        for role, spec in self._get_role_specs().items():
            _validate_role_spec(role, spec)
        return self

    @model_validator(mode="after")
    def _validate_files(self) -> Self:
        if GRAPH_FILENAME not in self.sha256 and WEIGHTS_FILENAME not in self.sha256:
            raise ValueError(
                f"sha256 must include {GRAPH_FILENAME}, or {WEIGHTS_FILENAME} to build it from; "
                f"got {sorted(self.sha256)}"
            )
        return self

    @property
    def roles(self) -> tuple[Role, ...]:
        """`role`, followed by the extra roles."""
        return self.role, *self.extra_roles

    @property
    def outputs(self) -> list[OutputSpec]:
        """The output tensor of each of `roles`."""
        return [self.output, *(spec.output for spec in self.extra_roles.values())]

    @property
    def supports_non_adenoma(self) -> bool:
        """Whether the negative predictive value is high enough to label a polyp non-adenoma."""
        return (self.npv_lower_bound or 0) >= MIN_NPV_LOWER_BOUND

    def select_roles(self, roles: Collection[Role]) -> Self:
        """Returns a card with the same served name that has only `roles`, a nonempty subset of
        this card's. The first of them, in this card's order, becomes its `role`."""
        if not roles or not set(roles) <= set(self.roles):
            raise ValueError(
                f"roles of model {self.name} must be among {list(self.roles)}; got {list(roles)}"
            )
        specs = {role: spec for role, spec in self._get_role_specs().items() if role in roles}
        role = next(iter(specs))
        return self.model_copy(update={"role": role, **dict(specs.pop(role)), "extra_roles": specs})

    def _get_role_specs(self) -> dict[Role, RoleSpec]:
        own_spec = RoleSpec(
            output=self.output, thresholds=self.thresholds, tested_modalities=self.tested_modalities
        )
        return dict(zip(self.roles, [own_spec, *self.extra_roles.values()], strict=True))

    def get_threshold(self, name: str, modality: Modality | None = None) -> float:
        """Returns the value of threshold `name`, or of its override for `modality`."""
        return self.thresholds.get(f"{name}_{modality}", self.thresholds[name]).value

    @property
    def served_name(self) -> str:
        """The model's name on a model server.

        It includes a hash of the weights, so a rollout cannot apply a card's thresholds to other
        weights, even if `version` was not incremented. Merge rules and deployed repositories store
        this name, so the hashed text must not change.
        """
        build_inputs = repr(sorted((self.sha256 | self.training).items()))
        digest = hashlib.sha256(self.sha256.get(GRAPH_FILENAME, build_inputs).encode()).hexdigest()
        return f"{self.name}-{digest[:8]}"


def _validate_role_spec(role: Role, spec: RoleSpec) -> None:
    output_kinds = _OUTPUT_KINDS_BY_ROLE[role]
    if spec.output.kind not in output_kinds:
        raise ValueError(
            f"output.kind of a {role} model must be {' or '.join(output_kinds)}; "
            f"got {spec.output.kind}"
        )
    required = spec.output.threshold_names
    optional = {f"score_{name}" for name in get_args(Modality) if role == "bleeding"}
    if set(spec.thresholds) - optional != required:
        raise ValueError(
            f"thresholds of this {role} model must be {sorted(required)}; "
            f"got {sorted(spec.thresholds)}"
        )
    values = {name: threshold.value for name, threshold in spec.thresholds.items()}
    for lower, upper in _ORDERED_THRESHOLD_NAMES:
        if lower in values and values[lower] > values[upper]:
            raise ValueError(
                f"threshold {lower} must not exceed threshold {upper} ({values[upper]}); "
                f"got {values[lower]}"
            )
