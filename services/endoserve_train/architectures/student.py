"""The student: a localizer for live video on a CPU."""

import torch
from torch import Tensor, nn

from endoserve.errors import ConfigurationError
from endoserve_train.architectures.backbones import create_backbone
from endoserve_train.architectures.layers import Normalize, build_conv_block, repeat_2x, upsample_2x
from endoserve_train.architectures.multitask import (
    MAP_CHANNELS,
    MultitaskLocalizer,
    MultitaskOutput,
    build_map_head,
)
from endoserve_train.data.targets import FRAME_LABELS


class ContextBlock(nn.Module):
    """A residual inverted bottleneck whose input includes the mean over the whole frame."""

    def __init__(self, channels: int, expansion: int = 3) -> None:
        super().__init__()
        self.depthwise = build_conv_block(channels, channels, 5, groups=channels, activation=False)
        self.global_context = nn.Conv2d(channels, channels, 1)
        self.expand = build_conv_block(channels, expansion * channels, 1)
        self.project = build_conv_block(expansion * channels, channels, 1, activation=False)
        nn.init.constant_(self.project.get_parameter("1.weight"), 0.1)

    def forward(self, features: Tensor) -> Tensor:
        mixed = self.depthwise(features) + self.global_context(features.mean((2, 3), keepdim=True))
        return features + self.project(self.expand(mixed))  # type: ignore[no-any-return]


class StudentLocalizer(MultitaskLocalizer):
    """A timm MobileNet or EfficientNet, context blocks and a narrow feature pyramid.

    Its maps have a quarter of the input's width and height.
    """

    feature_channels = 128

    def __init__(self, backbone: str, pretrained: bool) -> None:
        super().__init__()
        self.rate_factors = dict.fromkeys(("conv_stem", "bn1", "blocks"), 0.5)
        self.normalize = Normalize(persistent=False)
        trunk = create_backbone(backbone, pretrained)
        if not all(hasattr(trunk, name) for name in self.rate_factors):
            raise ConfigurationError(
                f"--backbone of a student must be a timm MobileNet or EfficientNet; got {backbone}"
            )
        stages = list(trunk.get_submodule("blocks").children())
        if backbone.startswith("mobilenet"):
            stages.pop()  # the classifier's channel expansion
        self.conv_stem, self.bn1 = trunk.get_submodule("conv_stem"), trunk.get_submodule("bn1")
        self.blocks = nn.ModuleList(stages)
        with torch.no_grad():  # in eval mode, so that the pretrained statistics are not updated
            levels = self.eval()._compute_levels(torch.zeros(1, 3, 64, 64))
        self.train()
        stride4, stride8, stride16, stride32 = (level.shape[1] for level in levels)
        self.context32 = nn.Sequential(
            build_conv_block(stride32, 192, 1, activation=False),
            *(ContextBlock(192) for _ in range(3)),
        )
        self.reduce32 = build_conv_block(192, 128, 1, activation=False)
        self.lateral16 = build_conv_block(stride16, 128, 1, activation=False)
        self.context16 = nn.Sequential(ContextBlock(128, 2), ContextBlock(128, 2))
        self.reduce16 = build_conv_block(128, 48, 1)
        self.lateral8 = build_conv_block(stride8, 48, 1)
        self.fuse8 = build_conv_block(48, 48, 3)
        self.reduce8 = build_conv_block(48, 16, 1)
        self.lateral4 = build_conv_block(stride4, 16, 1)
        self.fuse4 = build_conv_block(16, 16, 3)
        self.coarse_head = build_map_head(48)
        self.fine_head = nn.Conv2d(16, len(MAP_CHANNELS), 1)
        self.frame_head = nn.Linear(192, len(FRAME_LABELS))

    def freeze_stem(self) -> None:
        """Stops training the stem and the first stage, whose gradients take a fifth of a step."""
        for layer in (self.conv_stem, self.bn1, self.blocks[0]):
            layer.requires_grad_(False)

    def train(self, mode: bool = True) -> StudentLocalizer:
        """Keeps the batch normalization statistics of frozen layers fixed."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()
        return self

    def compute_outputs(self, rgb: Tensor) -> MultitaskOutput:
        stride4, stride8, stride16, stride32 = self._compute_levels(self.normalize(rgb))
        top = self.context32(stride32)
        features = self.context16(repeat_2x(self.reduce32(top)) + self.lateral16(stride16))
        middle = self.fuse8(repeat_2x(self.reduce16(features)) + self.lateral8(stride8))
        fine = self.fuse4(repeat_2x(self.reduce8(middle)) + self.lateral4(stride4))
        maps = self.fine_head(fine) + upsample_2x(self.coarse_head(middle))
        return MultitaskOutput(maps, self.frame_head(top.mean((2, 3))), features)

    def _compute_levels(self, image: Tensor) -> list[Tensor]:
        """Returns the trunk's last features at strides 4, 8, 16 and 32."""
        features, levels_by_width = self.bn1(self.conv_stem(image)), {}
        for stage in self.blocks:
            features = stage(features)
            levels_by_width[int(features.shape[-1])] = features
        return list(levels_by_width.values())[-4:]
