"""The pyramid localizer, with heads for the scene and for bleeding."""

import torch
from torch import Tensor, nn

from endoserve.models.card import Role
from endoserve_train.architectures.blood_head import BloodHead, ColorFeatures
from endoserve_train.architectures.layers import Stages, upsample_2x
from endoserve_train.architectures.multitask import MultitaskLocalizer, MultitaskOutput
from endoserve_train.architectures.pyramid_localizer import PyramidLocalizer
from endoserve_train.data.targets import FRAME_LABELS


class ScenePyramidLocalizer(MultitaskLocalizer):
    """Adds heads to a trained `PyramidLocalizer`.

    `compute_outputs` has only the polyp map: the blood head is trained later, on the frozen trunk.
    """

    def __init__(self, localizer: PyramidLocalizer, has_blood_head: bool) -> None:
        super().__init__()
        self.rate_factors = {"localizer.trunk": 0.12, "localizer": 0.3}
        self.localizer, channels = localizer, localizer.trunk.channels
        # On a CPU, these layers' gradients would take half of a step.
        self.get_frozen_stages().requires_grad_(False)
        for layer in localizer.trunk.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(False)
        self.feature_channels = channels[2] + channels[3]
        self.frame_head = build_frame_head(sum(channels))
        self.color_features = ColorFeatures()
        self.blood_head = BloodHead(channels[1:]) if has_blood_head else None

    def train(self, mode: bool = True) -> ScenePyramidLocalizer:
        """Keeps the batch normalization statistics fixed: it is fine-tuned on small batches."""
        return super().train(False)

    def get_frozen_stages(self) -> Stages:
        """Returns the layers that compute the features at strides 4 and 8."""
        return Stages([self.localizer.trunk.frozen, self.localizer.trunk.stages[0]])

    def compute_levels(self, frozen_levels: list[Tensor]) -> list[Tensor]:
        """Returns the trunk's four levels, given the outputs of `get_frozen_stages`."""
        return [*frozen_levels, *self.localizer.trunk.stages[1:](frozen_levels[-1])]

    def compute_outputs(self, rgb: Tensor) -> MultitaskOutput:
        return self.decode_levels(self.localizer.trunk(rgb))

    def decode_levels(self, levels: list[Tensor]) -> MultitaskOutput:
        """Runs the heads that train jointly, on the trunk's four levels."""
        polyp_logits = self.localizer.decode_features(levels)
        features = torch.cat([levels[2], upsample_2x(levels[3])], 1)
        return MultitaskOutput(
            polyp_logits[:, None], self.frame_head(pool_levels(levels)), features
        )

    def compute_role_logits(self, rgb: Tensor) -> dict[Role, Tensor]:
        levels = self.localizer.trunk(rgb)
        logits: dict[Role, Tensor] = {
            "localizer": self.localizer.decode_features(levels),
            "scene": self.frame_head(pool_levels(levels)),
        }
        if self.blood_head:
            blood_logits = self.blood_head(self.color_features(rgb), levels[1:])
            logits["bleeding"] = upsample_2x(blood_logits)[:, 0]
        return logits


def build_frame_head(in_features: int) -> nn.Sequential:
    """Builds the classifier from `pool_levels` to the frame labels' logits."""
    return nn.Sequential(nn.Linear(in_features, 128), nn.ReLU(), nn.Linear(128, len(FRAME_LABELS)))


def pool_levels(levels: list[Tensor]) -> Tensor:
    """Concatenates the spatial means of a trunk's levels."""
    return torch.cat([level.mean((2, 3)) for level in levels], 1)
