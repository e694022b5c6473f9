"""RoIAlign as two matrix products, which batch, run on any runtime, and are faster on a CPU."""

import torch
from torch import Tensor
from torchvision.ops import MultiScaleRoIAlign

SAMPLES_PER_BIN = 2
CANONICAL_BOX_SIZE = 96  # a box of this size is pooled from the pyramid's stride-16 level


class MatmulRoIAlign(MultiScaleRoIAlign):  # type: ignore[misc]
    """Pools each box from one of `level_count` levels into `bin_count` x `bin_count` features."""

    def __init__(self, level_count: int, bin_count: int) -> None:
        names = [str(index) for index in range(level_count)]
        super().__init__(names, bin_count, SAMPLES_PER_BIN, canonical_scale=CANONICAL_BOX_SIZE)

    def forward(
        self, levels: dict[str, Tensor], boxes: list[Tensor], shapes: list[tuple[int, int]]
    ) -> Tensor:
        if not self.training:  # torchvision's implementation is the reference for the exports
            return super().forward(levels, boxes, shapes)  # type: ignore[no-any-return]
        padded = torch.nn.utils.rnn.pad_sequence(boxes, batch_first=True)
        pooled = self.pool_boxes(list(levels.values()), padded, shapes[0][0])
        return torch.cat(
            [rows[: len(frame_boxes)] for rows, frame_boxes in zip(pooled, boxes, strict=True)]
        )

    def pool_boxes(self, levels: list[Tensor], boxes: Tensor, input_size: int) -> Tensor:
        """Returns batch x boxes x channels x bins x bins, for boxes in a square image."""
        levels = levels[: len(self.featmap_names)]
        bin_count = self.output_size[0]
        extent = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3) / CANONICAL_BOX_SIZE
        box_level = (2 + torch.log2(extent).mean(-1) + 1e-6).floor().clamp(0, len(levels) - 1)
        pooled = []
        for index, level in enumerate(levels):
            channels, cell_count = int(level.shape[1]), int(level.shape[2])
            x_weights, y_weights = (
                _compute_bin_weights(
                    boxes[..., axis::2] * (cell_count / input_size), bin_count, cell_count
                )
                for axis in (0, 1)
            )
            y_weights = y_weights * (box_level == index)[..., None, None]
            rows = y_weights.flatten(1, 2) @ level.permute(0, 2, 3, 1).flatten(2)
            rows = rows.reshape(*boxes.shape[:2], bin_count, cell_count, channels)
            pooled.append(x_weights[:, :, None] @ rows)
        return sum(pooled[1:], pooled[0]).permute(0, 1, 4, 2, 3)


def _compute_bin_weights(spans: Tensor, bin_count: int, cell_count: int) -> Tensor:
    """Returns the bilinear weight of each cell in each bin, along one axis."""
    start, length = spans[..., :1], (spans[..., 1:] - spans[..., :1]).clamp(min=1)
    sample_count = bin_count * SAMPLES_PER_BIN
    fractions = (torch.arange(sample_count) + 0.5).view(bin_count, -1) / sample_count
    points = start[..., None] + length[..., None] * fractions.type_as(spans)
    points = points.clamp(0, cell_count - 1)
    return (1 - (points[..., None] - torch.arange(cell_count).type_as(spans)).abs()).relu().mean(-2)
