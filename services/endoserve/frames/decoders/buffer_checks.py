"""Detects uncompressed pixel buffers that are incomplete, or laid out differently than declared.

Such a buffer has no checksum and the expected size, so only its statistics reveal the error.
Every check reads a small sample, because it runs on each frame.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.errors import BadInputError

MIN_CHECKED_SIZE = 96  # a smaller image has too few samples
MIN_UNFILLED_FRACTION = 0.1  # of the height, beyond the black margin at the top
_SAMPLE_COUNT = 2000
_SAMPLE_ROW_COUNT = 16
_MAX_BLACK_LEVEL = 32


def validate_row_length(pixels: Array, candidate_widths: Iterable[int]) -> None:
    """Raises BadInputError if rows align much better at one of `candidate_widths`."""
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_CHECKED_SIZE or not pixels.flags.c_contiguous:
        return
    flat = pixels.reshape(height * width, -1)

    def measure_row_difference(row_length: int) -> float:
        indices = np.linspace(0, len(flat) - row_length - 1, _SAMPLE_COUNT).astype(int)
        upper, lower = flat.take(indices, axis=0), flat.take(indices + row_length, axis=0)
        return _compute_mean_difference(upper[:, :3].T, lower[:, :3].T)

    declared_difference = measure_row_difference(width)
    for candidate in candidate_widths:
        if declared_difference > 2 + 2 * measure_row_difference(candidate):
            raise BadInputError(
                f"the pixel rows do not align at the declared size {width}x{height}: they align "
                f"at width {candidate}, so width and height are swapped or wrong"
            )


def validate_interleaving(pixels: Array) -> None:
    """Raises BadInputError if planar RGB data was read as interleaved, or vice versa."""
    if min(pixels.shape[:2]) < MIN_CHECKED_SIZE:
        return
    red, green, blue, *_ = cv2.split(_sample_rows(pixels))
    # Planar data read as interleaved: the channels are consecutive samples of one plane, so even
    # blue and the next pixel's red are closer in value than two consecutive reds.
    within_pixel = _compute_mean_difference(red, green)
    across_pixels = _compute_mean_difference(blue[:, :-1], red[:, 1:])
    neighbor_difference = _compute_mean_difference(red[:, :-1], red[:, 1:])
    is_planar = max(within_pixel, across_pixels) + 0.2 < 0.8 * neighbor_difference
    if is_planar or _has_period(red, 3):
        raise BadInputError("the color planes are not interleaved as the pixel format declares")


def validate_chroma_planes(u_plane: Array, v_plane: Array) -> None:
    """Raises BadInputError if the chroma planes are unfilled, or in another YUV layout."""
    if not (u_plane[-1].any() and v_plane[-1].any()):
        raise BadInputError("the raw buffer is partly unfilled: its last chroma row is all zeros")
    if 2 * min(u_plane.shape) < MIN_CHECKED_SIZE:
        return
    u_rows, v_rows = _sample_rows(u_plane), _sample_rows(v_plane)
    # If U and V are adjacent samples of one plane, they are nearly equal without being neutral.
    saturation = _compute_mean_difference(u_rows, np.full_like(u_rows, 128))
    is_one_plane = saturation > 4 and _compute_mean_difference(u_rows, v_rows) < 0.15 * saturation
    if is_one_plane or _has_period(u_rows, 2):
        raise BadInputError("the chroma planes are not laid out as the pixel format declares")


def validate_filled(pixels: Array) -> None:
    """Raises BadInputError if the image stops abruptly, and only zeros follow.

    A black margin is accepted if the top of the image has a similar one.
    """
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_CHECKED_SIZE or pixels[-1].any():
        return
    brightness = pixels[:, :: width // 32, :3].max(axis=2)
    if not brightness.any():
        return
    is_lit_row = (brightness > _MAX_BLACK_LEVEL).mean(axis=1) > 0.2
    last_row = int(np.flatnonzero(brightness.any(axis=1))[-1])
    excess_margin = height - 1 - last_row - int(np.argmax(is_lit_row))
    is_abrupt = is_lit_row[max(last_row - 2, 0)]
    if is_abrupt and excess_margin >= MIN_UNFILLED_FRACTION * height:
        raise BadInputError(
            f"the raw buffer is partly unfilled: the last {1 - (last_row + 1) / height:.0%} of "
            "its rows are all zeros"
        )


def _sample_rows(pixels: Array) -> Array:
    return pixels[:: len(pixels) // _SAMPLE_ROW_COUNT]


def _has_period(rows: Array, period: int) -> bool:
    """Returns whether samples `period` apart are much closer in value than adjacent ones."""
    adjacent = _compute_mean_difference(rows[:, 1:], rows[:, :-1])
    return adjacent > 3 + 2 * _compute_mean_difference(rows[:, period:], rows[:, :-period])


def _compute_mean_difference(first: Array, second: Array) -> float:
    return cv2.norm(first, second, cv2.NORM_L1) / first.size
