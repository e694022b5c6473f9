"""Converts YUV planes to RGB, for raw buffers and video."""

from functools import cache

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.v1 import frame_pb2 as pb

# The weights of red and blue in luma.
_LUMA_WEIGHTS = {
    pb.COLOR_MATRIX_BT601: (0.299, 0.114),
    pb.COLOR_MATRIX_BT709: (0.2126, 0.0722),
    pb.COLOR_MATRIX_BT2020: (0.2627, 0.0593),
}


def get_default_matrix(height: int) -> pb.ColorMatrix.ValueType:
    """Returns the conventional matrix for untagged video: BT.601 for SD, BT.709 for HD."""
    return pb.COLOR_MATRIX_BT601 if height <= 576 else pb.COLOR_MATRIX_BT709


def convert_yuv_to_rgb(
    planes: list[Array], matrix: pb.ColorMatrix.ValueType, full_range: bool
) -> Array:
    """Converts 8- or 16-bit Y, U and V planes to an RGB image of the Y plane's size."""
    luma, *chroma = planes
    yuv = cv2.merge([luma, *(cv2.resize(plane, luma.shape[::-1]) for plane in chroma)])
    return cv2.transform(yuv, _compute_transform(matrix, full_range, luma.itemsize))


@cache
def _compute_transform(
    matrix: pb.ColorMatrix.ValueType, full_range: bool, sample_bytes: int
) -> Array:
    """Returns the 3x4 affine transform from YUV to RGB."""
    red, blue = _LUMA_WEIGHTS[matrix]
    to_luma = np.array([red, 1 - red - blue, blue])
    to_u, to_v = ([0, 0, 1] - to_luma) / (2 - 2 * blue), ([1, 0, 0] - to_luma) / (2 - 2 * red)
    spans = np.array([255, 255, 255] if full_range else [219, 224, 224])
    linear = np.linalg.inv([to_luma, to_u, to_v]) * 255 / spans
    if sample_bytes == 2 and not full_range:
        linear *= 257 / 256  # limited range scales by 256, whereas white is 255 * 257
    offsets = np.array([0 if full_range else 16, 128, 128]) << 8 * (sample_bytes - 1)
    return np.column_stack([linear, -linear @ offsets])
