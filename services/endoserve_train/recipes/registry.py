"""The recipe and default hyperparameters of each role and system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from endoserve.errors import ConfigurationError
from endoserve.models.card import POLYP_ROLES, ExtraRole, Role
from endoserve.models.store import Model
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.recipes.bleeding import train_bleeding
from endoserve_train.recipes.bleeding_paper import train_bleeding_paper
from endoserve_train.recipes.localizer import train_localizer
from endoserve_train.recipes.pathology import train_pathology
from endoserve_train.recipes.rcnn import train_rcnn
from endoserve_train.settings import TrainingSettings
from endoserve_train.training.run import TrainingResult, TrainingRun

# Trains, in place, the network that the run's `ModelConfig` builds.
Recipe = Callable[[Any, TrainingRun], TrainingResult]


@dataclass(frozen=True)
class _Defaults:
    recipe: Recipe
    input_size: int
    size_multiple: int
    epochs: int
    backbone: str = ""
    width: int = 0
    proposals: int = 0


_LITE, _RESNET, _VGG = "efficientnet_lite0.ra_in1k", "resnet50.tv_in1k", "vgg16.tv_in1k"
_INCEPTION, _DINO = "inception_resnet_v2.tf_in1k", "vit_base_patch14_dinov2.lvd142m"
_MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
# By role and variant: a multitask localizer's architecture, "unfrozen", or else the system.
_DEFAULTS = {
    ("localizer", "student"): _Defaults(train_localizer, 352, 32, 60, _MOBILENET),
    ("localizer", "scene-pyramid"): _Defaults(train_localizer, 320, 32, 10, _LITE),
    ("localizer", "teacher"): _Defaults(train_localizer, 448, 28, 10, _DINO),
    ("localizer", "paper"): _Defaults(train_rcnn, 320, 64, 4, _RESNET, 64, 50),
    ("localizer", "unfrozen"): _Defaults(train_rcnn, 384, 64, 1000, _RESNET, 256, 300),
    ("detector", "paper"): _Defaults(train_rcnn, 320, 64, 4, _VGG, 128, 25),
    ("detector", "unfrozen"): _Defaults(train_rcnn, 384, 64, 20, _VGG, 512, 300),
    ("pathology", "lite"): _Defaults(train_pathology, 128, 32, 8, _LITE),
    ("pathology", "paper"): _Defaults(train_pathology, 160, 1, 4, _INCEPTION),
    ("pathology", "unfrozen"): _Defaults(train_pathology, 299, 1, 30, _INCEPTION),
    ("bleeding", "lite"): _Defaults(train_bleeding, 160, 32, 4),
    ("bleeding", "paper"): _Defaults(train_bleeding_paper, 288, 48, 1),
}


def resolve_recipe(
    role: Role, settings: TrainingSettings, parent: Model | None = None
) -> tuple[ModelConfig, int, Recipe]:
    """Returns the model configuration, epoch count and recipe that `settings` select.

    The network's options default to those of `parent`, the model that training starts from.
    """
    if parent:
        settings = _inherit_network_options(role, settings, parent)
    system = settings.system or ("paper" if role == "detector" or settings.unfrozen else "lite")
    architecture = ""
    if role == "localizer" and system != "paper":
        architecture = (settings.architecture or "student") if system == "lite" else "teacher"
    variant = "unfrozen" if settings.unfrozen else architecture or system
    if (role, variant) not in _DEFAULTS or (settings.unfrozen and system != "paper"):
        options = f"--system {system}" + " --unfrozen" * settings.unfrozen
        raise ConfigurationError(f"role {role} does not support {options}")
    defaults = _DEFAULTS[role, variant]
    restrictions = (
        ("--width and --proposals", settings.width or settings.proposals, defaults.width),
        ("--architecture", settings.architecture, architecture and system == "lite"),
        ("--weights", settings.weights, architecture),
        ("--bleeding", settings.bleeding, architecture),
        ("--flips", settings.flips, architecture),
    )
    for option, is_given, is_supported in restrictions:
        if is_given and not is_supported:
            raise ConfigurationError(f"a {variant} {role} model does not support {option}")
    if architecture == "scene-pyramid" and not (parent or settings.weights):
        raise ConfigurationError("--architecture scene-pyramid requires --start-from or --weights")
    requested_roles: dict[ExtraRole, bool] = {
        "bleeding": settings.bleeding,
        "scene": settings.scene,
    }
    config = ModelConfig(
        role,
        settings.side or defaults.input_size,
        system,
        backbone=defaults.backbone and (settings.backbone or defaults.backbone),
        pretrained=bool(defaults.backbone) and settings.pretrained,
        frozen=bool(defaults.backbone) and variant in ("paper", "teacher"),
        width=settings.width or defaults.width,
        proposals=settings.proposals or defaults.proposals,
        centred=(role, system) == ("pathology", "lite"),
        architecture=architecture,
        flips=settings.flips,
        extra_roles=tuple(
            name for name, is_on in requested_roles.items() if is_on and architecture
        ),
    )
    if config.input_size % defaults.size_multiple:
        raise ConfigurationError(
            f"--side must be a multiple of {defaults.size_multiple}; got {config.input_size}"
        )
    return config, settings.epochs or defaults.epochs, defaults.recipe


def _inherit_network_options(
    role: Role, settings: TrainingSettings, parent: Model
) -> TrainingSettings:
    config = ModelConfig.from_card(parent.card)
    if role not in POLYP_ROLES:
        raise ConfigurationError(f"--start-from applies to a localizer or detector; got {role}")
    if config.role != role:
        raise ConfigurationError(f"--start-from: expected a {role}; got a {config.role} model")
    if config.system == "teacher" and not config.architecture:
        raise ConfigurationError(
            f"--start-from: {parent.directory} is a teacher of release 0.4.0, which can be served "
            "but no longer trained"
        )
    fixed = {
        "system": config.system,
        "architecture": (config.architecture or "scene-pyramid")
        if config.system == "lite"
        else None,
        "backbone": config.backbone,
        "width": config.width or None,
        "unfrozen": config.is_rcnn and not config.frozen,
    }
    for name, value in fixed.items():
        if (given := getattr(settings, name)) and given != value:
            raise ConfigurationError(
                f"--{name} must be {value}, as in {parent.directory}; got {given}"
            )
    defaults = {
        "pretrained": bool(config.pretrained),
        "side": settings.side or config.input_size,
        "proposals": settings.proposals or config.proposals or None,
        "flips": settings.flips if "flips" in settings.model_fields_set else bool(config.flips),
    }
    return settings.model_copy(update=fixed | defaults)
