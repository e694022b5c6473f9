"""Feature extractors. Each takes NHWC RGB in [0, 255] and returns four levels of features."""

from itertools import pairwise

from torch import Tensor, nn

from endoserve_train.architectures.backbones import create_backbone
from endoserve_train.architectures.layers import Normalize, Stages

# The ONNX nodes of a `MobileTrunk`'s layers up to stride 4. They take a small fraction of its time,
# and would cause most of its int8 rounding error.
STEM_NODE_PATTERN = "/trunk/frozen/"


class MobileTrunk(nn.Module):
    """A timm MobileNet or EfficientNet that returns features at strides 4, 8, 16 and 32.

    If `pretrained`, the layers up to stride 4 are frozen: they detect only edges and colors, and
    would take much of the training time.
    """

    def __init__(self, backbone: str, pretrained: bool) -> None:
        super().__init__()
        network = create_backbone(backbone, pretrained)
        stages = list(network.get_submodule("blocks").children())
        feature_info = network.feature_info[-4:]  # type: ignore[index]
        ends = [int(level["module"].split(".")[1]) + 1 for level in feature_info]
        self.channels: list[int] = [level["num_chs"] for level in feature_info]
        stem = [network.get_submodule(name) for name in ("conv_stem", "bn1")]
        self.frozen = nn.Sequential(Normalize(), *stem, *stages[: ends[0]])
        self.frozen.requires_grad_(not pretrained)
        self._pretrained = pretrained
        self.stages = Stages(nn.Sequential(*stages[start:end]) for start, end in pairwise(ends))

    def train(self, mode: bool = True) -> MobileTrunk:
        super().train(mode)
        self.frozen.train(mode and not self._pretrained)
        return self

    def forward(self, rgb: Tensor) -> list[Tensor]:
        stride4 = self.frozen(rgb)
        return [stride4, *self.stages(stride4)]


class GenericTrunk(nn.Module):
    """Any timm CNN, returning its four deepest levels of features."""

    def __init__(self, backbone: str, pretrained: bool) -> None:
        super().__init__()
        self.levels = create_backbone(backbone, pretrained, features_only=True)
        self.channels: list[int] = self.levels.feature_info.channels()[-4:]  # type: ignore[union-attr, operator]
        statistics = self.levels.pretrained_cfg
        self.normalise = Normalize(statistics["mean"], statistics["std"])  # type: ignore[index, arg-type]

    def forward(self, rgb: Tensor) -> list[Tensor]:
        return self.levels(self.normalise(rgb))[-4:]  # type: ignore[no-any-return]
