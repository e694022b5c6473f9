"""Estimates camera motion between frames, and detects a frozen image."""

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames import quality
from endoserve.frames.frame import Frame
from endoserve.frames.motion import is_same_image

FREEZE_DELAY_MS = 2000
_THUMBNAIL_SIZE = 80
_HANN_WINDOW = cv2.createHanningWindow((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), cv2.CV_32F)


class MotionEstimator:
    """Compares each frame with the last frame that differed from its predecessor."""

    def __init__(self) -> None:
        self._previous: Frame | None = None
        self._current: Frame | None = None
        self._last_change_ms = 0.0

    def detect_change(self, frame: Frame, time_ms: float) -> bool:
        """Returns whether `frame` differs from the reference, and if so makes it the reference."""
        if self._current and is_same_image(self._current, frame):
            return False
        self._previous, self._current, self._last_change_ms = self._current, frame, time_ms
        return True

    def estimate_shift_xy(self) -> Array:
        """Returns the image's translation at the last change, in fractions of the field of view."""
        if self._previous is None or self._current is None:
            return np.zeros(2)
        shift_xy, _ = cv2.phaseCorrelate(
            _build_thumbnail(self._previous), _build_thumbnail(self._current)
        )
        return np.asarray(np.divide(shift_xy, _THUMBNAIL_SIZE))

    def is_frozen(self, time_ms: float) -> bool:
        """Returns whether the image has not changed for `FREEZE_DELAY_MS`."""
        return time_ms - self._last_change_ms >= FREEZE_DELAY_MS


def _build_thumbnail(frame: Frame) -> Array:
    green = cv2.extractChannel(frame.get_view(quality.VIEW_SIZE_WH), 1)
    size_wh = _THUMBNAIL_SIZE, _THUMBNAIL_SIZE
    thumbnail = cv2.resize(green, size_wh, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray((thumbnail - thumbnail.mean()) * _HANN_WINDOW)
