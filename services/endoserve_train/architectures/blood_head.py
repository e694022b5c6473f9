"""A bleeding segmenter on a localizer's trunk."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from endoserve_train.architectures.layers import repeat_2x

STRIDE = 8
_WIDTH = 24


class ColorFeatures(nn.Module):
    """Returns seven channels at `STRIDE`: log red / green, green / blue and brightness, each
    one's offset from the view's mean, and whether the cell is lit."""

    def forward(self, rgb: Tensor) -> Tensor:
        pixels = functional.avg_pool2d(rgb.float().permute(0, 3, 1, 2), STRIDE)
        red, green, blue = torch.log(pixels + 8).split(1, 1)  # type: ignore[no-untyped-call]
        is_lit = ((pixels[:, :1] - 10) / 4).clamp(0, 1)
        color = torch.cat([3 * (red - green) - 1.5, 4 * (green - blue) - 1, 1.5 * red - 7], 1)
        lit_fraction = is_lit.mean((2, 3), keepdim=True) + 1e-3
        offset = color - (color * is_lit).mean((2, 3), keepdim=True) / lit_fraction
        return torch.cat([color * is_lit, 1.5 * offset * is_lit, is_lit], 1)


class BloodHead(nn.Module):
    """Returns blood logits at `STRIDE`, from `ColorFeatures` and a trunk's three deepest levels."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(count), nn.Dropout2d(0.2), nn.Conv2d(count, _WIDTH, 1))
            for count in channels
        )
        self.color = nn.Sequential(nn.Conv2d(7, _WIDTH, 1), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 1))
        self.classifier = nn.Sequential(
            nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 1), nn.ReLU(), nn.Conv2d(_WIDTH, 1, 1)
        )
        nn.init.constant_(self.classifier.get_parameter("3.bias"), -3)

    def forward(self, color: Tensor, levels: list[Tensor]) -> Tensor:
        stride8, stride16, stride32 = (
            lateral(level) for lateral, level in zip(self.laterals, levels, strict=True)
        )
        context = stride8 + repeat_2x(stride16 + repeat_2x(stride32))
        logits: Tensor = self.classifier(self.color(color) + 0.5 * context)
        return logits + 20 * (color[:, -1:] - 1)  # an unlit cell is never blood
