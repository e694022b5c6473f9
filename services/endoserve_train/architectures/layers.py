"""Layers that several architectures share."""

from collections.abc import Sequence

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional


class Normalize(nn.Module):
    """Converts NHWC RGB in [0, 255] to normalized NCHW, so that no server needs the statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = IMAGENET_DEFAULT_STD,
        persistent: bool = True,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1), persistent)
        self.register_buffer("scale", 1 / 255 / torch.tensor(std).view(1, 3, 1, 1), persistent)

    def forward(self, rgb: Tensor) -> Tensor:
        return (rgb.float().permute(0, 3, 1, 2) - self.mean) * self.scale


class Stages(nn.ModuleList):
    """Applies its layers in sequence, and returns every layer's output."""

    def forward(self, features: Tensor) -> list[Tensor]:
        levels = [features]
        for stage in self:
            levels.append(stage(levels[-1]))
        return levels[1:]


class SigmoidOutput(nn.Module):
    """Wraps a network that returns logits, and returns probabilities."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        return torch.sigmoid(self.network(rgb))


def build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    *,
    dilation: int = 1,
    groups: int = 1,
    activation: bool = True,
) -> nn.Sequential:
    """Builds a padded convolution, batch normalization and an optional ReLU."""
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if activation else nn.Identity(),
    )


def upsample_2x(features: Tensor) -> Tensor:
    """Doubles the height and width by bilinear interpolation."""
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


def repeat_2x(features: Tensor) -> Tensor:
    """Doubles the height and width by nearest neighbor, which OpenVINO runs in int8."""
    return functional.interpolate(features, scale_factor=2.0, mode="nearest")


def resize_bilinear(features: Tensor, size: int) -> Tensor:
    """Resizes NCHW features to `size` x `size`."""
    return functional.interpolate(features, (size, size), mode="bilinear")
