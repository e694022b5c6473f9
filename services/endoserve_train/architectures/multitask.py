"""The interface of the localizers that also classify the scene."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from endoserve.models.card import Role

# The neoplastic map is only an auxiliary training task.
MAP_CHANNELS = ("polyp", "neoplastic", "blood")
_INITIAL_MAP_BIAS = (-3.0, 0.0, -3.0)
_FLIP_AXES = ((1,), (2,), (1, 2))


class MultitaskOutput(NamedTuple):
    """One forward pass's logits and features."""

    maps: Tensor  # batch x a prefix of `MAP_CHANNELS` x rows x columns
    frame_logits: Tensor  # batch x `FRAME_LABELS`
    features: Tensor  # NCHW, for distillation


class MultitaskLocalizer(nn.Module):
    """Takes NHWC RGB in [0, 255], as uint8 or float. Calling it returns only the polyp logits."""

    # Relative learning rates by parameter name prefix. Parameters without a match get 1.
    rate_factors: dict[str, float]
    feature_channels: int

    def compute_outputs(self, rgb: Tensor) -> MultitaskOutput:
        """Runs every head."""
        raise NotImplementedError

    def compute_role_logits(self, rgb: Tensor) -> dict[Role, Tensor]:
        """Returns the logits of each role that the network can serve."""
        maps, frame_logits, _ = self.compute_outputs(rgb)
        blood_logits = maps[:, MAP_CHANNELS.index("blood")]
        return {"localizer": maps[:, 0], "bleeding": blood_logits, "scene": frame_logits}

    def forward(self, rgb: Tensor) -> Tensor:
        return self.compute_outputs(rgb).maps[:, 0]


class MultitaskProbabilities(nn.Module):
    """A multitask localizer as served: the polyp map, then an output for each of `extra_roles`.

    With `flips`, the logits are averaged over the image and its three mirror images.
    """

    def __init__(
        self, network: MultitaskLocalizer, extra_roles: Sequence[Role], *, flips: bool
    ) -> None:
        super().__init__()
        self.network, self._extra_roles, self._flips = network, extra_roles, flips

    def forward(self, rgb: Tensor) -> Tensor | tuple[Tensor, ...]:
        roles: list[Role] = ["localizer", *self._extra_roles]
        if self._flips:
            rgb = rgb.float()
            rgb = torch.cat([rgb, *(rgb.flip(axes) for axes in _FLIP_AXES)])
        logits = self.network.compute_role_logits(rgb)
        outputs = tuple(
            (_average_flips(logits[role]) if self._flips else logits[role]).sigmoid()
            for role in roles
        )
        return outputs if self._extra_roles else outputs[0]


def _average_flips(logits: Tensor) -> Tensor:
    """Averages the four equal parts of a batch of maps or labels, flipping the maps back."""
    upright, *flipped = logits.reshape(1 + len(_FLIP_AXES), -1, *logits.shape[1:]).unbind()
    if upright.ndim == 3:
        flipped = [part.flip(axes) for part, axes in zip(flipped, _FLIP_AXES, strict=True)]
    return sum(flipped, upright) / (1 + len(_FLIP_AXES))


def build_map_head(in_channels: int) -> nn.Conv2d:
    """Builds a 1x1 convolution to `MAP_CHANNELS` that initially predicts background."""
    head = nn.Conv2d(in_channels, len(MAP_CHANNELS), 1)
    head.get_parameter("bias").data = torch.tensor(_INITIAL_MAP_BIAS)
    return head
