"""Loads the trained models that a run starts from (`--start-from`) or distills (`--teacher`)."""

from pathlib import Path

from torch import nn

from endoserve.errors import ConfigurationError
from endoserve.models.card import WEIGHTS_FILENAME
from endoserve.models.store import Model, load_model
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.multitask import MultitaskLocalizer
from endoserve_train.architectures.pyramid_localizer import PyramidLocalizer
from endoserve_train.architectures.scene_pyramid import ScenePyramidLocalizer
from endoserve_train.architectures.weights import load_network
from endoserve_train.training.run import Teacher


def load_parent(directory: Path | None) -> Model | None:
    """Loads a model directory, which must have float weights."""
    model = load_model(directory) if directory else None
    if model and WEIGHTS_FILENAME not in model.card.sha256:
        raise ConfigurationError(f"{directory} has no float weights ({WEIGHTS_FILENAME})")
    return model


def build_initial_network(config: ModelConfig, parent: Model | None) -> nn.Module:
    """Builds the network that training starts from."""
    if parent is None:
        return config.build_network(config.pretrained)
    network = load_network(parent, config.input_size)
    if isinstance(network, ScenePyramidLocalizer):
        network = network.localizer  # the heads are fitted again
    if isinstance(network, PyramidLocalizer):
        return ScenePyramidLocalizer(network, "bleeding" in config.extra_roles)
    return network


def load_teacher(model: Model, config: ModelConfig) -> Teacher:
    """Loads the network of `model`, to distill it into the one that `config` describes."""
    if (config.role, config.system) != ("localizer", "lite"):
        raise ConfigurationError(
            f"--teacher applies only to a lite localizer; got a {config.system} {config.role} model"
        )
    teacher_config = ModelConfig.from_card(model.card)
    if not teacher_config.architecture:
        raise ConfigurationError(
            f"--teacher: {model.directory} must be a lite or teacher localizer of release 0.5.0 "
            "or later"
        )
    network = load_network(model)
    assert isinstance(network, MultitaskLocalizer)
    return Teacher(network, teacher_config)


def inherit_terms(terms: str, parents: list[Model]) -> str:
    """Appends each parent's terms to `terms`: they also bind what is derived from its weights."""
    for parent in parents:
        if parent.card.terms not in terms:
            terms += f" Inherited from {parent.card.name}: {parent.card.terms}"
    return terms


def inherit_data(data: list[str], parents: list[Model]) -> list[str]:
    """Appends the lines of each parent's `data` that `data` lacks, under that parent's name."""
    return data + [
        f"{parent.card.name} version {parent.card.version}: {line}"
        for parent in parents
        for line in parent.card.data
        if line not in data
    ]
