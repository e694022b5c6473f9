"""The bleeding paper's color and texture features, for each cell of 3x3 pixels."""

import cv2
import numpy as np
import pywt

from endoserve.analysis.features.texture import GRAY_LEVEL_COUNT, compute_texture_features
from endoserve.arrays import Array
from endoserve.models.card import FEATURE_CELL_SIZE, FEATURE_CHANNEL_COUNT

COLOR_CHANNELS = slice(0, 5)
TEXTURE_CHANNELS = slice(5, 27)
WELL_LIT_CHANNEL = 27
NON_EDGE_CHANNEL = 28
BLOCK_SIZE = 16  # illumination is tested for each block, and then for each cell
WINDOW_SIZE = 4 * FEATURE_CELL_SIZE  # texture is computed for each window
# Equation 1's luminance is in [0, 442]. The paper gives no limits; dark blood is about 60.
MIN_LUMINANCE, MAX_LUMINANCE = 45, 400


def compute_bleeding_features(rgb: Array) -> Array:
    """Returns (rows, columns, 29) cell features: C1 to C5, T1 to T22, and two flags.

    The width and height of `rgb` must be multiples of 48.
    """
    row_count, column_count = (size // FEATURE_CELL_SIZE for size in rgb.shape[:2])
    grid_wh = column_count, row_count
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    cells = _downsample_image(denoise_image(rgb), FEATURE_CELL_SIZE)
    well_lit_blocks = _is_well_lit(_downsample_image(rgb, BLOCK_SIZE)).view(np.uint8)
    features = np.empty((row_count, column_count, FEATURE_CHANNEL_COUNT), np.float32)
    features[..., COLOR_CHANNELS] = compute_color_features(cells)
    features[..., TEXTURE_CHANNELS] = _upsample_grid(_compute_window_textures(gray), grid_wh)
    features[..., WELL_LIT_CHANNEL] = _upsample_grid(well_lit_blocks, grid_wh) & _is_well_lit(cells)
    features[..., NON_EDGE_CHANNEL] = _downsample_image(detect_edges(gray), FEATURE_CELL_SIZE) < 128
    return features


def compute_color_features(rgb: Array) -> Array:
    """Returns the five color ratios of equations 3 to 7."""
    red, green, blue = np.moveaxis(np.maximum(rgb, 1, dtype=np.float32), -1, 0)
    return np.dstack(
        [
            red / green,
            red / blue,
            red / (red + green + blue),
            red / np.hypot(green, blue),
            1 - np.minimum(green, blue) / red,
        ]
    )


def detect_edges(gray: Array) -> Array:
    """Returns dilated Canny edges as 255. The paper's thresholds are fractions of the maximum
    gradient magnitude."""
    dx, dy = cv2.spatialGradient(cv2.GaussianBlur(gray, (3, 3), 0.35))
    max_gradient = float(cv2.magnitude(dx.astype(np.float32), dy.astype(np.float32)).max())
    edges = cv2.Canny(dx, dy, 0.3 * max_gradient, 0.7 * max_gradient, L2gradient=True)
    return cv2.dilate(edges, np.ones((3, 3), np.uint8))


def denoise_image(rgb: Array) -> Array:
    """Soft-thresholds a three-level db2 wavelet transform at Donoho's universal threshold."""
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32)
    approximation, *details = pywt.wavedec2(planes, "db2", "periodization", 3)
    finest_diagonal = details[-1][2][:, ::4, ::4]
    noise_sigma = np.median(np.abs(finest_diagonal), axis=(1, 2), keepdims=True) / 0.6745
    threshold = noise_sigma * np.float32(np.sqrt(2 * np.log(planes[0].size)))
    details = [
        tuple(band - band.clip(-threshold, threshold) for band in level) for level in details
    ]
    denoised = pywt.waverec2([approximation, *details], "db2", "periodization")
    return np.asarray(cv2.merge(list(denoised)))


def split_gray_windows(gray: Array) -> Array:
    """Quantizes `gray` to GRAY_LEVEL_COUNT levels, and returns (rows, columns) square windows."""
    quantized = gray // (256 // GRAY_LEVEL_COUNT)
    column_count = gray.shape[1] // WINDOW_SIZE
    return quantized.reshape(-1, WINDOW_SIZE, column_count, WINDOW_SIZE).swapaxes(1, 2)


def _compute_window_textures(gray: Array) -> Array:
    windows = split_gray_windows(gray)
    textures = compute_texture_features(windows.reshape(-1, WINDOW_SIZE, WINDOW_SIZE))
    return textures.astype(np.float32).reshape(*windows.shape[:2], -1)


def _is_well_lit(rgb: Array) -> Array:
    luminance = np.sqrt(np.einsum("yxc,yxc->yx", rgb, rgb, dtype=np.float32))
    return np.asarray((luminance > MIN_LUMINANCE) & (luminance < MAX_LUMINANCE))


def _downsample_image(image: Array, factor: int) -> Array:
    size_wh = image.shape[1] // factor, image.shape[0] // factor
    return cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA)


def _upsample_grid(grid: Array, size_wh: tuple[int, int]) -> Array:
    return cv2.resize(grid, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
