"""An R-CNN's inference with static shapes, for export.

torchvision's own export branches on the number of detections, and takes one frame per call. Here a
rejected box keeps its row with a score of 0, so any number of polyps takes the same path.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.image_list import ImageList

from endoserve_train.architectures.rcnn import MAX_INSTANCES, MIN_SCORE, Rcnn

NMS_ITERATIONS = 8  # even, so that a longer chain of overlaps keeps extra boxes and loses none


class StaticShapeRcnn(nn.Module):
    """Returns batch x `MAX_INSTANCES` rows of a normalized box, a score and an optional mask."""

    def __init__(self, network: Rcnn, input_size: int) -> None:
        super().__init__()
        self.network, self._size = network.eval(), input_size
        blank = torch.zeros(1, input_size, input_size, 3, dtype=torch.uint8)
        with torch.no_grad():
            levels = list(network.compute_levels(blank).values())
        generator = network.rpn.anchor_generator
        (anchors,) = generator(ImageList(blank[..., 0], [(input_size, input_size)]), levels)
        per_cell = generator.num_anchors_per_location()[0]
        self._anchors = anchors.split([per_cell * level[0, 0].numel() for level in levels])

    def forward(self, rgb: Tensor) -> Tensor:
        heads, size = self.network.roi_heads, self._size
        levels = list(self.network.compute_levels(rgb).values())
        proposals, is_proposal = self._propose_boxes(levels)
        count = int(proposals.shape[1])
        pooled = heads.box_roi_pool.pool_boxes(levels, proposals, size).flatten(0, 1)
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        boxes = self._decode_boxes(heads.box_coder, deltas[:, 4:], proposals)
        scores = logits.softmax(1)[:, 1].view(-1, count) * is_proposal
        scores, boxes = _select_top_boxes(scores, boxes, count)
        # Unlike a selection, a product propagates NaN to the pipeline's output validation.
        scores = scores * (scores > MIN_SCORE) * _compute_nms_mask(boxes / size, heads.nms_thresh)
        count = min(count, MAX_INSTANCES)
        scores, boxes = _select_top_boxes(scores, boxes, count)
        columns = [boxes / size, scores[..., None]]
        if heads.has_mask():
            pooled = heads.mask_roi_pool.pool_boxes(levels, boxes, size).flatten(0, 1)
            masks = heads.mask_predictor(heads.mask_head(pooled))[:, 1].sigmoid().flatten(1)
            columns.append(masks.view(-1, count, int(masks.shape[1])))
        return functional.pad(torch.cat(columns, 2), (0, 0, 0, MAX_INSTANCES - count))

    def _propose_boxes(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the proposals, and 1 for each that is not padding."""
        rpn, scores, boxes = self.network.rpn, [], []
        for logits, deltas, anchors in zip(*rpn.head(levels), self._anchors, strict=True):
            top = logits.permute(0, 2, 3, 1).flatten(1).topk(min(rpn.pre_nms_top_n(), len(anchors)))
            deltas = deltas.permute(0, 2, 3, 1).reshape(-1, len(anchors), 4)
            deltas = _gather_boxes(deltas, top.indices)
            # Unlike `to`, `type_as` does not bind a trace to the device that it was made on.
            top_anchors = functional.embedding(top.indices, anchors.type_as(deltas))
            boxes.append(self._decode_boxes(rpn.box_coder, deltas, top_anchors))
            scores.append(
                top.values.sigmoid() * _compute_nms_mask(boxes[-1] / self._size, rpn.nms_thresh)
            )
        all_scores = torch.cat(scores, 1)
        count = min(rpn.post_nms_top_n(), int(all_scores.shape[1]))
        top_scores, proposals = _select_top_boxes(all_scores, torch.cat(boxes, 1), count)
        return proposals, top_scores.sign()

    def _decode_boxes(self, coder: nn.Module, deltas: Tensor, boxes: Tensor) -> Tensor:
        decoded: Tensor = coder.decode_single(deltas.reshape(-1, 4), boxes.reshape(-1, 4))  # type: ignore[operator]
        return decoded.view(-1, int(boxes.shape[1]), 4).clamp(0, self._size)


def _gather_boxes(boxes: Tensor, indices: Tensor) -> Tensor:
    return boxes.gather(1, indices[..., None].repeat(1, 1, 4))


def _select_top_boxes(scores: Tensor, boxes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    top = scores.topk(count)
    return top.values, _gather_boxes(boxes, top.indices)


def _compute_nms_mask(boxes: Tensor, max_iou: float) -> Tensor:
    """Returns 1 for each box that non-maximum suppression keeps.

    `boxes` are sorted by score, and normalized: areas in pixels would overflow half precision.
    """
    left, top, right, bottom = (boxes[..., column, None] for column in range(4))
    intersection = _intersect_intervals(left, right) * _intersect_intervals(top, bottom)
    area = (right - left) * (bottom - top)
    order = torch.arange(int(boxes.shape[1]))
    is_later = (order[None] > order[:, None]).type_as(boxes)
    suppresses = (intersection > max_iou * (area + area.transpose(1, 2) - intersection)) * is_later
    kept = torch.ones_like(area).transpose(1, 2)
    for _ in range(NMS_ITERATIONS):
        kept = (1 - kept @ suppresses).relu()
    return kept[:, 0]


def _intersect_intervals(start: Tensor, end: Tensor) -> Tensor:
    return (end.minimum(end.transpose(1, 2)) - start.maximum(start.transpose(1, 2))).relu()
