"""timm's pretrained backbones, pinned by hash where a model depends on their exact weights."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from torch import nn

from endoserve.errors import ConfigurationError
from endoserve.models.store import compute_sha256


def download_backbone(backbone: str, expected_sha256: str | None = None) -> Path:
    """Returns the path of a backbone's pretrained weights, downloading them if not cached."""
    try:
        path = Path(hf_hub_download(f"timm/{backbone}", "model.safetensors"))
    except (OSError, ValueError) as error:
        raise ConfigurationError(
            f"cannot download timm/{backbone} ({type(error).__name__})"
        ) from None
    if expected_sha256 and (sha256 := compute_sha256(path)) != expected_sha256:
        raise ConfigurationError(
            f"timm/{backbone}: expected sha256 {expected_sha256} (the card's backbone_sha256); "
            f"got {sha256}"
        )
    return path


def create_backbone(backbone: str, pretrained: bool, **options: Any) -> nn.Module:
    """Creates a timm model. `options` are passed to `timm.create_model`."""
    if not timm.is_model(backbone):
        raise ConfigurationError(f"--backbone must be a timm model name; got {backbone!r}")
    source = {"file": str(download_backbone(backbone))} if pretrained else None
    return timm.create_model(backbone, pretrained, pretrained_cfg_overlay=source, **options)
