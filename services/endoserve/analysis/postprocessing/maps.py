"""Decodes `map` outputs, a probability for each pixel, into regions."""

from collections.abc import Iterator

import cv2
import numpy as np

from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.postprocessing.region import GRID_SIZE_WH, Region, compute_grid_transform
from endoserve.arrays import Array
from endoserve.frames.frame import Frame


def decode_map(output: ModelOutput, frame: Frame) -> list[Region]:
    """Extracts regions with the card's `pixel` and `min_area` thresholds, highest score first."""
    card, probabilities = output
    return extract_regions(
        probabilities, frame, card.get_threshold("pixel"), card.get_threshold("min_area")
    )


def extract_regions(
    probabilities: Array, frame: Frame, pixel_threshold: float, min_area_fraction: float
) -> list[Region]:
    """Returns the connected components above `pixel_threshold` that cover at least
    `min_area_fraction` of the tissue, highest score first.

    A region's score is its k-th highest probability, where k is the minimum area. Neither one
    outlier pixel nor a wide, low-probability border can then determine it.
    """
    if probabilities.max() <= pixel_threshold:
        return []
    grid = cv2.resize(probabilities, GRID_SIZE_WH)
    tissue_mask = frame.get_tissue_mask(GRID_SIZE_WH)
    foreground = cv2.bitwise_and((grid > pixel_threshold).view(np.uint8), tissue_mask)
    min_area = max(1, round(min_area_fraction * cv2.countNonZero(tissue_mask)))
    if cv2.countNonZero(foreground) < min_area:
        return []
    # Labeling time is proportional to area, and most findings are small: crop first.
    left, top, width, height = cv2.boundingRect(foreground)
    bounds = np.s_[top : top + height, left : left + width]
    grid, foreground = grid[bounds], foreground[bounds]
    origin_xy, scale_xy = compute_grid_transform(frame)
    regions = []
    for (x, y), mask in _find_components(foreground, min_area):
        window = np.s_[y : y + mask.shape[0], x : x + mask.shape[1]]
        regions.append(
            Region(
                score=float(np.partition(grid[window][mask], -min_area)[-min_area]),
                mask=mask.view(np.uint8),
                probabilities=grid[window],
                corner_xy=np.array([left + x, top + y]),
                origin_xy=origin_xy,
                scale_xy=scale_xy,
            )
        )
    return sorted(regions, key=lambda region: -region.score)


def _find_components(foreground: Array, min_area: int) -> Iterator[tuple[tuple[int, int], Array]]:
    """Yields the top-left corner and boolean mask of each component of at least `min_area`."""
    # Labels and contours together are faster than connectedComponentsWithStats.
    _, labels = cv2.connectedComponents(foreground)
    contours, hierarchy = cv2.findContours(foreground, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer_contours = {
        labels[contour[0, 0, 1], contour[0, 0, 0]]: contour
        for contour, parent_index in zip(contours, hierarchy[0, :, 3], strict=True)
        if parent_index < 0
    }
    for label, contour in sorted(outer_contours.items()):
        x, y, width, height = cv2.boundingRect(contour)
        if width * height < min_area:
            continue
        mask = labels[y : y + height, x : x + width] == label
        if np.count_nonzero(mask) >= min_area:
            yield (x, y), mask
