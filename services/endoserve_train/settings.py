"""The options of `endoserve-train fit`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from endoserve.settings import Settings

System = Literal["lite", "paper", "teacher"]
DEFAULT_MAX_FLAGGED = 0.05


class TrainingSettings(Settings):
    """Which network to train, and how."""

    system: System | None = Field(
        None,
        description="Architecture family: compact (lite), the role's paper's (paper), or a "
        "localizer on DINOv2 (teacher). Defaults to lite, or to paper for a detector.",
    )
    unfrozen: bool = Field(
        False, description="Train every layer of a paper's network, by that paper's schedule."
    )
    epochs: int | None = Field(
        None, ge=1, description="Number of training epochs. The default depends on the role."
    )
    seed: int = Field(0, ge=0, description="Random seed. The same seed gives the same model.")
    side: int | None = Field(None, ge=32, description="Input width and height, in pixels.")
    backbone: str | None = Field(None, description="Name of a timm model to use as the backbone.")
    width: int | None = Field(None, ge=8, description="Number of channels in an R-CNN's heads.")
    proposals: int | None = Field(
        None, ge=1, le=1000, description="Number of region proposals per frame in an R-CNN."
    )
    pretrained: bool = Field(True, description="Download the backbone's pretrained weights.")
    architecture: Literal["student", "scene-pyramid"] | None = Field(
        None,
        description="Network of a lite localizer. Defaults to that of --start-from, or to student.",
    )
    batch_size: int = Field(
        16, ge=2, description="Number of images per step, for a lite or teacher localizer."
    )
    start_from: Path | None = Field(
        None, description="Model directory of a localizer or detector to fine-tune."
    )
    teacher: Path | None = Field(
        None, description="Model directory of a lite or teacher localizer to distill into this one."
    )
    weights: Path | None = Field(
        None,
        description="Safetensors file of a lite or teacher localizer that was trained on these "
        "labels. Training is skipped; the model is quantized, calibrated and measured.",
    )
    scene: bool = Field(
        True,
        description="Let a lite or teacher localizer also classify the scene, with the labels "
        "that meet their requirement on val.",
    )
    bleeding: bool = Field(
        False, description="Let a lite or teacher localizer also serve the bleeding role."
    )
    flips: bool = Field(
        False,
        description="Let a lite or teacher localizer average its outputs over each view and its "
        "three mirror images. Inference takes four times as long.",
    )
    max_flagged: float = Field(
        DEFAULT_MAX_FLAGGED,
        gt=0,
        le=1,
        description="Maximum fraction of val's clean frames that the polyp threshold may flag.",
    )
    allow_missing_masks: bool = Field(
        False, description="Treat a finding without a mask or box as a label of the whole frame."
    )


class CardSettings(Settings):
    """What the new model's card says."""

    name: str | None = Field(None, description="Model name. Defaults to the directory's name.")
    model_version: int = Field(1, ge=1, description="Model version. Increase it for each release.")
    intended_use: str = Field(
        "Research only; not a medical device.",
        description="Statement of intended use, shown with every finding.",
    )
    terms: str = Field("Those of its training data.", description="Terms of use of the weights.")
    credit: list[str] | None = Field(
        None, description="Attribution of the training data. May be repeated."
    )
    figures_on: Literal["val", "test"] = Field(
        "test",
        description="Split on which the card's metrics are measured. Use val for experiments; "
        "the card then lists no validated modality.",
    )
