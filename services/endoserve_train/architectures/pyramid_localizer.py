"""Release 0.4.0's lite localizer: a narrow feature pyramid on a mobile trunk."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from endoserve_train.architectures.layers import build_conv_block, upsample_2x
from endoserve_train.architectures.trunks import MobileTrunk


class PyramidLocalizer(nn.Module):
    """Returns a map of polyp logits with half the input's width and height."""

    def __init__(self, backbone: str, pretrained: bool) -> None:
        super().__init__()
        self.trunk = MobileTrunk(backbone, pretrained)
        stride4, stride8, stride16, stride32 = self.trunk.channels
        self.top = build_conv_block(stride32, 96, 1)
        self.surroundings = build_conv_block(96, 96, 3, dilation=2)
        self.whole_view = nn.Conv2d(96, 96, 1)
        self.laterals = nn.ModuleList(
            build_conv_block(*channels, 1)
            for channels in ((stride16, 96), (stride8, 64), (stride4, 32))
        )
        self.blends = nn.ModuleList(
            build_conv_block(*channels, 3) for channels in ((96, 64), (64, 32), (32, 16))
        )
        self.coarse_head = nn.Conv2d(64, 1, 1)
        self.head = nn.Conv2d(16, 1, 1)
        for head in (self.head, self.coarse_head):
            nn.init.constant_(head.get_parameter("bias"), -2.5)  # most pixels are background

    def decode_features(self, features: list[Tensor]) -> Tensor:
        """Returns the map of logits for the trunk's four levels of features."""
        *skips, top = features
        top = self.top(top)
        levels = [top + self.surroundings(top) + self.whole_view(top.mean((2, 3), keepdim=True))]
        for lateral, blend, skip in zip(self.laterals, self.blends, skips[::-1], strict=True):
            levels.append(blend(upsample_2x(levels[-1]) + lateral(skip)))
        coarse = self.coarse_head(levels[1])[:, 0]
        fine = self.head(levels[-1])[:, 0] + _upsample_map_2x(_upsample_map_2x(coarse))
        return _upsample_map_2x(fine)

    def forward(self, rgb: Tensor) -> Tensor:
        return self.decode_features(self.trunk(rgb))


def _upsample_map_2x(square: Tensor) -> Tensor:
    """Bilinear upsampling as two matrix products: runtimes resize a single channel slowly."""
    size = int(square.shape[-1])
    weights = cv2.resize(np.eye(size, dtype=np.float32), (2 * size, size))
    left, right = (torch.tensor(matrix).type_as(square) for matrix in (weights.T.copy(), weights))
    return left @ square @ right
