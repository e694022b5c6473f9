"""Frame size limits, and resizing."""

import cv2

from endoserve.arrays import Array
from endoserve.errors import BadInputError

MAX_PIXELS = 50_000_000
MIN_SIZE = 16
WORKING_SIZE = 512  # no model needs more pixels than this along the frame's short side


def validate_frame_size(width: int, height: int) -> None:
    """Raises BadInputError if the frame is too large to decode or too small to analyze."""
    if width * height > MAX_PIXELS:
        raise BadInputError(f"frame size must be at most 50 megapixels; got {width}x{height}")
    if min(width, height) < MIN_SIZE:
        raise BadInputError(
            f"frame width and height must be at least {MIN_SIZE} pixels; got {width}x{height}"
        )


def reduce_to_working_size(pixels: Array) -> Array:
    """Halves an image while its short side stays at or above `WORKING_SIZE`.

    A JPEG decoder scales the same way, so every format gives the models the same input.
    """
    while min(pixels.shape[:2]) >= 2 * WORKING_SIZE:
        pixels = _halve_image(pixels)
    return pixels


def resize_image(pixels: Array, size_wh: tuple[int, int]) -> Array:
    """Resizes bilinearly, after halving as often as needed to avoid aliasing."""
    while pixels.shape[1] >= 2.2 * size_wh[0] and pixels.shape[0] >= 2.2 * size_wh[1]:
        pixels = _halve_image(pixels)
    return cv2.resize(pixels, size_wh, interpolation=cv2.INTER_LINEAR)


def _halve_image(pixels: Array) -> Array:
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
