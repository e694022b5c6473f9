"""Distinguishes a change of scene from noise, to detect a frozen image."""

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.frames.quality import VIEW_SIZE_WH

# Root-mean-square differences, in 8-bit levels.
MAX_FINE_DIFFERENCE = 8.0
NEGLIGIBLE_COARSE_DIFFERENCE = 0.35
# Averaging 4x4 cells scales uncorrelated noise by 0.25, and a displacement by much less.
MAX_COARSE_TO_FINE_RATIO = 0.3
_FINE_SIZE_WH, _COARSE_SIZE_WH = (80, 80), (20, 20)


def is_same_image(reference: Frame, frame: Frame) -> bool:
    """Returns whether two frames differ only by sensor or compression noise.

    Both are cropped to the fields of view of `reference`, because noise also shifts the detected
    outline. A clock elsewhere on the screen is therefore ignored.
    """
    if reference.rgb.shape != frame.rgb.shape:
        return False
    return all(_is_noise(_subtract_views(view, frame)) for view in reference.split_views())


def _subtract_views(reference: Frame, frame: Frame) -> Array:
    views = reference, frame.with_fields_of_view([reference.field_of_view])
    first, second = (cv2.extractChannel(view.get_view(VIEW_SIZE_WH), 1) for view in views)
    return cv2.subtract(first, second, dtype=cv2.CV_32F)


def _is_noise(difference: Array) -> bool:
    fine_rms, coarse_rms = (
        np.sqrt(np.square(cv2.resize(difference, size_wh, interpolation=cv2.INTER_AREA)).mean())
        for size_wh in (_FINE_SIZE_WH, _COARSE_SIZE_WH)
    )
    max_coarse_rms = max(NEGLIGIBLE_COARSE_DIFFERENCE, MAX_COARSE_TO_FINE_RATIO * fine_rms)
    return bool(fine_rms <= MAX_FINE_DIFFERENCE and coarse_rms <= max_coarse_rms)
