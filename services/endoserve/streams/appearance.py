"""Describes a polyp's appearance, to recognize it when it returns to the view.

A descriptor is the texture of the polyp and its surrounding mucosa in polar coordinates, so it
does not depend on position, distance, exposure or the endoscope's roll. Each ring is normalized,
which removes the round shape that all polyps share.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames.frame import Frame

# On validation frames, fewer than 1 in 10,000 pairs of different polyps reach this.
MIN_SIMILARITY = 0.7
_CROP_MARGIN = 2.0
_CROP_SIZE = 48
_RING_COUNT, _ANGLE_COUNT = 12, 48
_SHADING_SIGMA = 4.0  # in crop pixels; coarser structure is mostly illumination


def compute_descriptor(frame: Frame, box_xyxy: Array) -> Array:
    """Returns the descriptor of the polyp in `box_xyxy`, which is in source pixels."""
    view = frame.select_view(box_xyxy)
    region_xyxy, size_wh = view.compute_square_region(box_xyxy, _CROP_MARGIN), (_CROP_SIZE,) * 2
    green = view.crop_region(region_xyxy, size_wh)[..., 1].astype(np.float32)
    # The edge of the field of view is the same for every polyp, so it must not count as texture.
    is_tissue = cv2.erode(view.field_of_view.draw_mask(region_xyxy, size_wh), np.ones((3, 3))) > 0
    weights = is_tissue.astype(np.float32)
    fine, shading = (
        cv2.GaussianBlur(green * weights, (0, 0), sigma)
        / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6)
        for sigma in (1.0, _SHADING_SIGMA)
    )
    radius = (_CROP_SIZE - 1) / 2
    rings = cv2.warpPolar(
        (fine - shading) * weights,
        (_RING_COUNT, _ANGLE_COUNT),
        (radius, radius),
        radius,
        cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS,
    )[:, 2:]  # the innermost rings cover only a few pixels
    rings = rings - rings.mean(axis=0)
    # A ring whose contrast is under one gray level contributes less.
    rings /= np.sqrt(np.square(rings).mean(axis=0) + 1) * np.sqrt(rings.size)
    return np.fft.rfft(rings, axis=0)


def compute_similarity(descriptor: Array, references: Sequence[Array]) -> float:
    """Returns the highest correlation with any of `references` at any rotation, or 0 if none."""
    if not references:
        return 0.0
    cross_spectra = (np.array(references) * descriptor.conj()).sum(axis=2)
    return float(np.fft.irfft(cross_spectra, axis=1).max())
