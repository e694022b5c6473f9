"""Detects computer-drawn backgrounds of any color, flat or with a gradient."""

from functools import lru_cache

import cv2
import numpy as np

from endoserve.arrays import Array

MIN_AREA_FRACTION = 0.03  # of the screen
MAX_SMOOTH_GRADIENT = 5  # range of levels within 3x3 pixels
MAX_RAMP_GRADIENT = 12
MIN_STEP_GRADIENT = 20
MAX_FIT_ERROR = 8
_POLYNOMIAL_DEGREE = 4
_FIT_SAMPLE_COUNT = 600
_KERNEL_3X3 = np.ones((3, 3), np.uint8)
_LINE_KERNELS = np.ones((1, 5), np.uint8), np.ones((5, 1), np.uint8)
_KERNEL_5X5 = np.ones((5, 5), np.uint8)


def find_backgrounds(thumbnail: Array, is_lit: Array) -> list[Array]:
    """Returns a boolean mask for each drawn background or panel that is not black.

    Such a region is smooth, runs along the sides of its bounding box, and ends in step edges or
    black. Defocused tissue is also smooth, but fades into its surroundings. The mask holds the
    pixels that match the region's fitted colors, including those between lines of text.
    """
    if not _might_have_background(thumbnail, is_lit):
        return []
    denoised = cv2.medianBlur(thumbnail, 3)
    red, green, blue = cv2.split(cv2.morphologyEx(denoised, cv2.MORPH_GRADIENT, _KERNEL_3X3))
    gradient = cv2.max(red, cv2.max(green, blue))
    # A steep color gradient is smooth too, provided that it is constant along rows or columns.
    gray = cv2.cvtColor(denoised, cv2.COLOR_RGB2GRAY)
    axis_gradient = cv2.min(*(cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, k) for k in _LINE_KERNELS))
    is_ramp = (gradient <= MAX_RAMP_GRADIENT) & (axis_gradient <= 1)
    is_smooth = is_lit & ((gradient <= MAX_SMOOTH_GRADIENT) | is_ramp)
    is_edge = ~is_lit | (cv2.dilate(gradient, _KERNEL_3X3) >= MIN_STEP_GRADIENT)
    masks = _select_drawn_regions(thumbnail, denoised, is_smooth, is_edge)
    is_unexplained = is_smooth & ~np.any([np.zeros_like(is_lit), *masks], axis=0)
    border = is_unexplained[0], is_unexplained[-1], is_unexplained[:, 0], is_unexplained[:, -1]
    if np.concatenate(border).mean() > 0.4:
        # A background merges with smooth tissue of the same color. A stricter test separates them.
        is_uniform = is_smooth & (axis_gradient == 0)
        is_uniform = cv2.morphologyEx(is_uniform.view(np.uint8), cv2.MORPH_OPEN, _KERNEL_3X3) > 0
        is_near_edge = cv2.dilate(is_edge.view(np.uint8), _KERNEL_5X5) > 0
        masks += _select_drawn_regions(thumbnail, denoised, is_uniform, is_near_edge)
    return masks


def measure_side_coverage(mask: Array) -> list[float]:
    """Returns the fraction of nonzero pixels along each of the four sides of `mask`."""
    sides = mask[0], mask[-1], mask[:, 0], mask[:, -1]
    return [int(np.count_nonzero(side)) / len(side) for side in sides]


def _might_have_background(thumbnail: Array, is_lit: Array) -> bool:
    """A cheap test that spares the full search on the usual screen, a view on black."""
    if max(measure_side_coverage(is_lit)) > 0.6:
        return True
    # A panel that floats on black is constant along rows or columns, and is not vivid green.
    red, green = thumbnail[::2, ::2, 0].copy(), thumbnail[::2, ::2, 1].copy()
    ranges = (cv2.morphologyEx(green, cv2.MORPH_GRADIENT, kernel) for kernel in _LINE_KERNELS)
    is_constant = (cv2.min(*ranges) == 0) & is_lit[::2, ::2] & (cv2.subtract(green, red) < 70)
    return bool(np.count_nonzero(is_constant) >= MIN_AREA_FRACTION * is_constant.size)


def _select_drawn_regions(
    thumbnail: Array, denoised: Array, is_smooth: Array, is_edge: Array
) -> list[Array]:
    _, labels = cv2.connectedComponents(is_smooth.view(np.uint8), connectivity=4, ltype=cv2.CV_16U)
    areas = 4 * np.bincount(labels[::2, ::2].astype(int).ravel())
    candidates, is_drawn = [], np.zeros_like(is_smooth)
    for label in np.flatnonzero(areas[1:] >= MIN_AREA_FRACTION * labels.size) + 1:
        region = labels == np.uint16(label)
        if not _is_bounded_by(region, is_edge):
            continue
        x, y, width, height = cv2.boundingRect(region.view(np.uint8))
        window = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
        error = cv2.absdiff(_fit_colors(denoised[window], region[window]), thumbnail[window])
        mask = np.zeros_like(region)
        mask[window] = cv2.inRange(error, (0,) * 3, (MAX_FIT_ERROR,) * 3)
        if np.count_nonzero(mask & region) >= 0.75 * np.count_nonzero(region):
            candidates.append((mask, np.s_[y : y + height, x : x + width]))
            is_drawn |= mask
    # Another panel may cover part of a background's side.
    return [mask for mask, box in candidates if _has_straight_sides(is_drawn[box])]


def _is_bounded_by(region: Array, is_edge: Array) -> bool:
    boundary = cv2.dilate(region.view(np.uint8), _KERNEL_3X3).view(bool) & ~region
    return bool(np.count_nonzero(boundary & is_edge) > 0.8 * np.count_nonzero(boundary))


def _has_straight_sides(mask: Array) -> bool:
    """Returns whether `mask` runs along at least three of its four sides."""
    dilated = cv2.dilate(mask.astype(np.uint8), _KERNEL_5X5)
    return sum(coverage > 0.8 for coverage in measure_side_coverage(dilated)) >= 3


@lru_cache(maxsize=256)
def _build_polynomial_basis(size: int) -> Array:
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, size), _POLYNOMIAL_DEGREE)


def _fit_colors(rgb: Array, region: Array) -> Array:
    """Returns the polynomial image that best fits the colors of `region`."""
    y_basis, x_basis = map(_build_polynomial_basis, region.shape)
    # Evenly spaced samples would alias with the row length.
    samples = np.random.default_rng(0).choice(np.flatnonzero(region), _FIT_SAMPLE_COUNT)
    y, x = np.unravel_index(samples, region.shape)
    terms = (y_basis[y, :, None] * x_basis[x, None, :]).reshape(len(y), -1)
    # The ridge term keeps the fit flat where the region has no samples.
    degrees = np.add.outer(*[np.arange(_POLYNOMIAL_DEGREE + 1)] * 2).ravel()
    ridge = np.diag(0.001 * degrees**2)
    coefficients = np.linalg.solve(terms.T @ terms + ridge, terms.T @ rgb[y, x])
    planes = y_basis @ coefficients.T.reshape(3, _POLYNOMIAL_DEGREE + 1, -1) @ x_basis.T
    return np.asarray(cv2.merge([cv2.convertScaleAbs(plane) for plane in planes]))
