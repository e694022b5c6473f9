"""The pathology classifier."""

import torch
from torch import Tensor, nn

from endoserve_train.architectures.trunks import GenericTrunk, MobileTrunk


class PathologyClassifier(nn.Module):
    """A linear model on a trunk's pooled features. Returns one logit for each crop.

    In eval mode, the logit is averaged over `rotation_count` equal rotations of the crop. With
    `center_pooling`, only the crop's center is pooled, which shows the polyp's surface.
    """

    def __init__(
        self,
        trunk: MobileTrunk | GenericTrunk,
        rotation_count: int = 1,
        center_pooling: bool = False,
    ) -> None:
        super().__init__()
        self.trunk, self.rotation_count, self.center_pooling = trunk, rotation_count, center_pooling
        self.heads = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in self.trunk.channels[1:])

    def pool_features(self, rgb: Tensor) -> list[Tensor]:
        """Returns the spatial mean of each of the trunk's three deepest levels."""
        levels = self.trunk(rgb)[1:]
        if self.center_pooling:
            levels = map(_crop_center, levels)
        return [level.mean((2, 3), keepdim=True) for level in levels]

    def forward(self, rgb: Tensor) -> Tensor:
        rotation_count = 1 if self.training else self.rotation_count
        if rotation_count > 1:
            views = [rgb, rgb.flip(1, 2)]
            if rotation_count == 4:
                views += [view.transpose(1, 2).flip(1) for view in views]
            rgb = torch.cat(views)
        levels = self.pool_features(rgb)
        terms = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        logits = torch.flatten(terms[0] + terms[1] + terms[2], 1)
        return logits.view(rotation_count, -1, 1).mean(0) if rotation_count > 1 else logits


def _crop_center(square: Tensor) -> Tensor:
    size = int(square.shape[-1])
    inner = slice(size // 4, size - size // 4)
    return square[:, :, inner, inner]
