"""The bleeding paper's two classifiers as tensor operations, which every runtime can load."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from endoserve.analysis.features.bleeding import COLOR_CHANNELS, NON_EDGE_CHANNEL, WELL_LIT_CHANNEL

MIN_BLEEDING_FRACTION = 280 / 288**2  # the paper's 280 pixels of its 288x288 frame
BACKGROUND_MARGIN = -100.0


class _DynamicBuffers(nn.Module):
    """Creates its buffers from the loaded state dict, since their shapes depend on the data."""

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        for name, value in state.items():
            if name.startswith(prefix):
                self.register_buffer(name.removeprefix(prefix), value.clone())


class RbfSvm(_DynamicBuffers):
    """Computes an RBF SVM's margin. `scale` combines the feature scaling and the kernel width."""

    mean: Tensor
    scale: Tensor
    vectors: Tensor
    coefficients: Tensor
    bias: Tensor

    def forward(self, colors: Tensor) -> Tensor:
        points = (colors - self.mean) * self.scale
        point_norms = (points * points).sum(-1, keepdim=True)
        # `left @ right.T` is the negative squared distance to each support vector.
        left = torch.cat([points, point_norms, torch.ones_like(point_norms)], -1)
        vector_norms = (self.vectors * self.vectors).sum(1, keepdim=True)
        right = torch.cat([2 * self.vectors, -torch.ones_like(vector_norms), -vector_norms], 1)
        # The lower bound keeps the kernel out of the slow, denormal range.
        kernel = (left @ right.T).clamp(min=-30).exp()
        return (kernel @ self.coefficients[:, None])[..., 0] + self.bias


class TreeEnsemble(_DynamicBuffers):
    """Computes the mean probability of decision trees whose nodes are rows of one table.

    A node compares feature `tested` with `limits`. A leaf is its own child. Its logit is
    `intercepts`, plus `slopes` times the features in a logistic model tree.
    """

    roots: Tensor
    tested: Tensor
    limits: Tensor
    children_: Tensor
    intercepts: Tensor
    slopes: Tensor
    depth: Tensor

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state, prefix, *args)
        # torch.export cannot unroll a loop whose length is a tensor's value.
        self._step_count = int(self.depth)

    def forward(self, features: Tensor) -> Tensor:
        nodes = torch.zeros_like(features[:, :1]).long() + self.roots
        for _ in range(self._step_count):
            is_right = features.gather(1, self.tested[nodes]) > self.limits[nodes]
            nodes = self.children_[2 * nodes + is_right.long()]
        logits = self.intercepts[nodes]
        if self.slopes.numel():
            logits = logits + (self.slopes[nodes] * features[:, None]).sum(2)
        return logits.sigmoid().mean(1)


class TwoPhaseBleedingModel(nn.Module):
    """Returns blood probabilities. The SVM classifies the frame, and the trees segment it."""

    def __init__(self) -> None:
        super().__init__()
        self.svm, self.trees = RbfSvm(), TreeEnsemble()

    def compute_margins(self, features: Tensor) -> Tensor:
        """Returns the first phase's margin for each cell, after erosion. Positive means blood."""
        is_valid = features[..., WELL_LIT_CHANNEL] * features[..., NON_EDGE_CHANNEL]
        margins = self.svm(features[..., COLOR_CHANNELS]) * is_valid + BACKGROUND_MARGIN * (
            1 - is_valid
        )
        padded = functional.pad(-margins[:, None], (0, 1, 0, 1), value=-BACKGROUND_MARGIN)
        return -functional.max_pool2d(padded, 2, 1)[:, 0]

    def forward(self, features: Tensor) -> Tensor:
        svm_mask = (self.compute_margins(features) > 0).float()
        is_bleeding = svm_mask.mean((1, 2), keepdim=True) >= MIN_BLEEDING_FRACTION
        cells = (
            self.trees(features.flatten(0, 2)).view_as(svm_mask) * features[..., WELL_LIT_CHANNEL]
        )
        # If the trees find too little, add the SVM's cells: a bleeding frame must have a region.
        trees_agree = (cells > 0.6).float().mean((1, 2), keepdim=True) >= MIN_BLEEDING_FRACTION
        return torch.where(trees_agree, cells, cells.maximum(svm_mask)) * is_bleeding
