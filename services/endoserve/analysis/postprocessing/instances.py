"""Decodes `instances` outputs, rows of a box, a score and an optional mask, into regions."""

import cv2
import numpy as np

from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.postprocessing.region import (
    GRID_SIZE_WH,
    MIN_MATCH_OVERLAP,
    Region,
    compute_grid_transform,
    select_largest_component,
)
from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.models.card import ModelCard

# The paper puts the marker on the pixels at a mask's maximum, which rounding errors would scatter.
PEAK_TOLERANCE = 0.02
_BOX_COLUMNS, _SCORE_COLUMN, _MASK_COLUMNS = slice(0, 4), 4, slice(5, None)


def decode_instances(output: ModelOutput, frame: Frame, min_score: float) -> list[Region]:
    """Returns the instances that score at least `min_score`, highest score first, after
    non-maximum suppression."""
    card, rows = output
    scores = rows[:, _SCORE_COLUMN]
    rows = rows[(scores >= min_score) & (scores > 0)]
    regions: list[Region] = []
    for row in sorted(rows, key=lambda row: -row[_SCORE_COLUMN]):
        region = _decode_row(card, row, frame)
        if all(region.compute_overlap(kept) < MIN_MATCH_OVERLAP for kept in regions):
            regions.append(region)
    return regions


def _decode_row(card: ModelCard, row: Array, frame: Frame) -> Region:
    corners_xy = np.rint(np.sort(row[_BOX_COLUMNS].reshape(2, 2), axis=0) * GRID_SIZE_WH)
    corner_xy, end_xy = corners_xy.astype(int)
    corner_xy = np.minimum(corner_xy, np.array(GRID_SIZE_WH) - 1)
    width, height = np.maximum(end_xy - corner_xy, 1).tolist()
    score, marker_xy = float(row[_SCORE_COLUMN]), None
    mask = _draw_inscribed_ellipse(width, height)
    probabilities: Array = mask * np.float32(score)
    if card.output.has_masks:
        pixel_threshold = card.get_threshold("pixel")
        soft_mask = row[_MASK_COLUMNS].reshape(card.output.height, card.output.width)
        soft_mask = cv2.resize(soft_mask, (width, height))
        # If no mask value exceeds `pixel_threshold`, keep the inscribed ellipse: a low-probability
        # mask must not suppress a confident box.
        if soft_mask.max() > pixel_threshold:
            probabilities, mask = soft_mask, select_largest_component(soft_mask > pixel_threshold)
            masked = mask * soft_mask
            marker_xy = np.argwhere(masked >= masked.max() - PEAK_TOLERANCE).mean(axis=0)[::-1]
    origin_xy, scale_xy = compute_grid_transform(frame)
    region = Region(score, mask, probabilities, corner_xy, origin_xy, scale_xy, marker_xy)
    return region.crop_to_mask()


def _draw_inscribed_ellipse(width: int, height: int) -> Array:
    y, x = np.ogrid[:height, :width]
    is_inside = np.hypot((2 * x + 1) / width - 1, (2 * y + 1) / height - 1) <= 1
    return np.asarray(is_inside, np.uint8)
