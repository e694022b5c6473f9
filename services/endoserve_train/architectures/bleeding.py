"""The lite bleeding segmenter."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from endoserve_train.architectures.layers import upsample_2x


class BleedingSegmenter(nn.Module):
    """Classifies each pixel by its color ratios, their offset from the view's mean, their standard
    deviation over the view, and their local variation: blood is smooth.

    It has no shape or border features, so it cannot learn a frame's recording or device. Returns a
    map of logits with half the input's width and height.
    """

    def __init__(self) -> None:
        super().__init__()
        # Applied to logarithms: red / green, green / blue and brightness, each scaled to about ±1.
        self.ratios = nn.Conv2d(3, 3, 1).requires_grad_(False)
        weight = torch.tensor([[3.0, -3, 0], [0, 4, -4], [1.5, 0, 0]]).view(3, 3, 1, 1)
        self.ratios.load_state_dict({"weight": weight, "bias": torch.tensor([-1.5, -1, -7])})
        self.judge = nn.Sequential(
            nn.Conv2d(12, 24, 1), nn.ReLU(), nn.Conv2d(24, 24, 1), nn.ReLU(), nn.Conv2d(24, 1, 1)
        )

    def forward(self, rgb: Tensor) -> Tensor:
        pixels = functional.avg_pool2d(rgb.float().permute(0, 3, 1, 2), 2)
        is_lit = ((pixels[:, :1] - 10) / 4).clamp(0, 1)
        color = self.ratios(torch.log(pixels + 8))
        lit_fraction = is_lit.mean((2, 3), keepdim=True) + 1e-3
        offset = color - (color * is_lit).mean((2, 3), keepdim=True) / lit_fraction
        deviation = (offset * offset * is_lit).mean((2, 3), keepdim=True).sqrt()

        coarse = functional.avg_pool2d(color, 2)
        is_interior = -functional.max_pool2d(-functional.avg_pool2d(is_lit, 2), 3, 1, 1)
        detail = (coarse - functional.avg_pool2d(coarse, 3, 1, 1)).abs() * is_interior
        texture = upsample_2x(torch.log(functional.avg_pool2d(detail, 5, 1, 2) + 0.02) + 2.5)

        features = [color, 1.5 * offset, (3 * deviation - 1).expand_as(color), texture]
        logits = self.judge(torch.cat(features, 1))
        return (logits + 20 * (is_lit - 1))[:, 0]  # type: ignore[no-any-return]
