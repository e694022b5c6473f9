"""Reuses a stream's fields of view for as long as the screen's layout stays the same.

A stale field of view would hide tissue from the models, or expose a patient panel to them. Every
frame is therefore checked, and a false alarm costs only a new search.
"""

from typing import NamedTuple

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames.field_of_view import FieldOfView
from endoserve.frames.frame import Frame

MAX_REUSE_COUNT = 30  # bounds the effect of a change that is too faint for the checks
# Lengths are in pixels of the thumbnail, and differences are in 8-bit levels.
THUMBNAIL_SIZE_WH = (256, 144)
MAX_NOISE_DIFFERENCE = 8
MAX_LOST_RIM_FRACTION = 0.02
MAX_FLAT_DIFFERENCE = 2
MIN_STEP_DIFFERENCE = 16
MIN_PANEL_EDGE_LENGTH = 18  # shorter than the side of the smallest panel that a search detects
_KERNEL_3X3 = np.ones((3, 3), np.uint8)
_KERNEL_5X5 = np.ones((5, 5), np.uint8)
_KERNEL_11X11 = np.ones((11, 11), np.uint8)
_ALONG_EDGE_KERNEL = np.ones((1, MIN_PANEL_EDGE_LENGTH), np.uint8)
_ACROSS_EDGE_KERNEL = np.ones((7, 1), np.uint8)  # reaches past compression ringing


class _Layout(NamedTuple):
    """Holds a frame's fields of view, and the pixels against which later frames are checked."""

    fields_of_view: list[FieldOfView]
    image_shape: tuple[int, ...]
    thumbnail: Array
    exterior_mask: Array
    interior_mask: Array
    rim_indices: Array  # flat indices of the pixels just inside the outlines
    rim_background_rgb: Array  # for each of them, the color just outside


class LayoutCache:
    """Holds the layout of a recent frame of one stream. Frames may be checked concurrently."""

    def __init__(self) -> None:
        self._layout: _Layout | None = None
        self._reuse_count = 0

    def assign_fields_of_view(self, frame: Frame) -> Frame:
        """Returns `frame` with the cached fields of view if they still fit, or else its own."""
        thumbnail = cv2.resize(frame.rgb, THUMBNAIL_SIZE_WH, interpolation=cv2.INTER_NEAREST)
        layout = self._layout  # read once, because another thread may replace it
        if (
            layout is None
            or self._reuse_count >= MAX_REUSE_COUNT
            or layout.image_shape != frame.rgb.shape
            or _has_outline_changed(layout, thumbnail)
        ):
            self._layout, self._reuse_count = _build_layout(frame, thumbnail), 0
            return frame
        self._reuse_count += 1
        if _has_panel_edge(thumbnail, layout.interior_mask):
            return frame
        return frame.with_fields_of_view(layout.fields_of_view)


def _build_layout(frame: Frame, thumbnail: Array) -> _Layout | None:
    """Returns None if no view has a visible outline, at which a change would show."""
    fields_of_view = [view.field_of_view for view in frame.split_views()]
    screen_xyxy = 0, 0, frame.rgb.shape[1], frame.rgb.shape[0]
    tissue = np.bitwise_or.reduce(
        [field.draw_mask(screen_xyxy, THUMBNAIL_SIZE_WH) for field in fields_of_view]
    )
    exterior = cv2.bitwise_not(cv2.dilate(tissue, _KERNEL_3X3))
    interior = cv2.erode(tissue, _KERNEL_5X5, borderValue=0)
    if not (frame.field_of_view.found and cv2.hasNonZero(exterior) and cv2.hasNonZero(interior)):
        return None
    rim_indices = np.flatnonzero(interior > cv2.erode(interior, _KERNEL_3X3))
    # The brightest exterior color nearby; black where the view reaches the screen's border.
    background = cv2.dilate(cv2.copyTo(thumbnail, exterior), _KERNEL_11X11)
    background_rgb = background.reshape(-1, 3)[rim_indices]
    return _Layout(
        fields_of_view, frame.rgb.shape, thumbnail, exterior, interior, rim_indices, background_rgb
    )


def _has_outline_changed(layout: _Layout, thumbnail: Array) -> bool:
    """Returns whether anything changed outside the views, or the background entered one."""
    exterior_difference = cv2.norm(thumbnail, layout.thumbnail, cv2.NORM_INF, layout.exterior_mask)
    if exterior_difference > MAX_NOISE_DIFFERENCE:
        return True
    rim_rgb = thumbnail.reshape(-1, 3).take(layout.rim_indices, axis=0)
    differences = cv2.absdiff(rim_rgb, layout.rim_background_rgb)
    is_background = _threshold_channels(differences[None], MAX_NOISE_DIFFERENCE)
    return cv2.countNonZero(is_background) > MAX_LOST_RIM_FRACTION * len(rim_rgb)


def _has_panel_edge(thumbnail: Array, mask: Array) -> bool:
    """Returns whether `mask` holds a straight, axis-aligned step with a flat color beside it.

    Tissue has straight folds and flat glare, but seldom both together.
    """
    left, top, width, height = cv2.boundingRect(mask)
    window = np.s_[top : top + height, left : left + width]
    rgb, mask = thumbnail[window], mask[window][1:, 1:]
    x_differences = cv2.absdiff(rgb[1:, 1:], rgb[1:, :-1])
    y_differences = cv2.absdiff(rgb[1:, 1:], rgb[:-1, 1:])
    for along, across, along_kernel, across_kernel in (
        (x_differences, y_differences, _ALONG_EDGE_KERNEL, _ACROSS_EDGE_KERNEL),
        (y_differences, x_differences, _ALONG_EDGE_KERNEL.T, _ACROSS_EDGE_KERNEL.T),
    ):
        steps = cv2.subtract(mask, _threshold_channels(across, MIN_STEP_DIFFERENCE - 1))
        step_runs = cv2.erode(steps, along_kernel, borderValue=0)
        if cv2.hasNonZero(step_runs):
            flat = cv2.bitwise_and(mask, _threshold_channels(along, MAX_FLAT_DIFFERENCE))
            flat_runs = cv2.erode(flat, along_kernel, borderValue=0)
            if cv2.hasNonZero(cv2.bitwise_and(step_runs, cv2.dilate(flat_runs, across_kernel))):
                return True
    return False


def _threshold_channels(differences: Array, max_difference: int) -> Array:
    """Returns a mask that is 255 where no channel of `differences` exceeds `max_difference`."""
    return cv2.inRange(differences, (0, 0, 0), (max_difference,) * 3)
