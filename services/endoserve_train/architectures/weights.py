"""A model's float weights. Frozen pretrained layers are omitted, and restored on loading."""

from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from endoserve.errors import ConfigurationError
from endoserve.models.card import WEIGHTS_FILENAME
from endoserve.models.store import Model
from endoserve_train.architectures.backbones import download_backbone
from endoserve_train.architectures.config import ModelConfig


def serialize_weights(network: nn.Module, config: ModelConfig) -> bytes:
    """Returns the trained layers as safetensors, with kernels in half precision.

    `network` is rounded likewise, in place, so that every export starts from the same values.
    """
    stored = {
        name: (value.half() if name.endswith("weight") and value.ndim > 1 else value).contiguous()
        for name, value in _get_trained_state(network, config).items()
    }
    network.load_state_dict(stored, strict=False)
    return save(stored)


def load_network(model: Model, input_size: int | None = None) -> nn.Module:
    """Returns a model's trained network in eval mode, by default for its own input size."""
    config, path = ModelConfig.from_card(model.card), model.verify_file(WEIGHTS_FILENAME)
    config = replace(config, input_size=input_size or config.input_size)
    if config.needs_backbone:
        download_backbone(config.backbone, str(model.card.training.get("backbone_sha256")))
    # fc6 and fc7 have VGG's width only in a detector that is built with pretrained weights.
    network = config.build_network(config.needs_backbone or (config.is_rcnn and config.pretrained))
    load_weights(network, config, path)
    return network.eval()


def load_weights(network: nn.Module, config: ModelConfig, path: Path) -> None:
    """Loads a safetensors file into `network`. It must have every trained layer."""
    try:
        stored = load_file(path)
    except SafetensorError as error:
        raise ConfigurationError(f"{path} is not a safetensors file: {error}") from None
    for name, expected in _get_trained_state(network, config).items():
        if name not in stored:
            raise ConfigurationError(f"{path} has no tensor {name!r}")
        if stored[name].shape != expected.shape:
            raise ConfigurationError(
                f"{path}: tensor {name!r} must have shape {tuple(expected.shape)}; "
                f"got {tuple(stored[name].shape)}"
            )
    network.load_state_dict(stored, strict=False)


def _get_trained_state(network: nn.Module, config: ModelConfig) -> dict[str, Tensor]:
    state = network.state_dict()
    if not config.needs_backbone:
        return state
    frozen_names = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    frozen_prefixes = tuple(  # these modules' buffers are the backbone's too
        f"{name}."
        for name, module in network.named_modules()
        if {weight.requires_grad for weight in module.parameters()} == {False}
    )
    return {
        name: value
        for name, value in state.items()
        if name not in frozen_names and not name.startswith(frozen_prefixes)
    }
