"""The bleeding paper's 22 gray-level co-occurrence matrix (GLCM) features, vectorized over windows.

As in the paper, `p` is the normalized matrix, `p_x` and `p_y` are its marginals, and `p_sum` and
`p_diff` are the distributions of i + j and |i - j|.
"""

import numpy as np

from endoserve.arrays import Array

GRAY_LEVEL_COUNT = 16
_LEVELS = np.arange(1, GRAY_LEVEL_COUNT + 1.0)  # the paper's levels start at 1
_LEVEL_PRODUCTS = np.outer(_LEVELS, _LEVELS).ravel()
_SUMS = np.arange(2, 2 * GRAY_LEVEL_COUNT + 1.0)
_DIFFERENCES = np.arange(float(GRAY_LEVEL_COUNT))


def compute_texture_features(windows: Array) -> Array:
    """Returns T1 to T22 of (count, height, width) gray levels, pairing horizontal neighbors.

    Where Table 1 has errors, the standard definition is used: T14 is the variance about the sum
    average, T17 is the entropy of the differences, and T21 does not square the differences.
    """
    window_count = len(windows)
    left = windows[..., :-1].reshape(window_count, -1).astype(np.intp)
    right = windows[..., 1:].reshape(window_count, -1).astype(np.intp)
    p = _compute_histograms(left * GRAY_LEVEL_COUNT + right, GRAY_LEVEL_COUNT**2)
    p_x = _compute_histograms(left, GRAY_LEVEL_COUNT)
    p_y = _compute_histograms(right, GRAY_LEVEL_COUNT)
    p_sum = _compute_histograms(left + right, len(_SUMS))
    p_diff = _compute_histograms(np.abs(left - right), GRAY_LEVEL_COUNT)

    mean_x, mean_y = p_x @ _LEVELS, p_y @ _LEVELS
    mean_sum, mean_diff = p_sum @ _SUMS, p_diff @ _DIFFERENCES
    variance_x = _compute_central_moment(p_x, _LEVELS, mean_x, 2)
    variance_y = _compute_central_moment(p_y, _LEVELS, mean_y, 2)
    autocorrelation = p @ _LEVEL_PRODUCTS
    covariance = autocorrelation - mean_x * mean_y
    entropy, entropy_x, entropy_y = map(_compute_entropy, (p, p_x, p_y))
    # Equations 16 and 17 both equal the sum of the marginal entropies.
    mutual_information = np.maximum(entropy_x + entropy_y - entropy, 0)
    return np.column_stack(
        [
            np.einsum("nk,nk->n", p, p),
            entropy,
            mean_diff,
            p_diff @ _DIFFERENCES**2,
            p_diff @ (1 / (1 + _DIFFERENCES)),
            p_diff @ (1 / (1 + _DIFFERENCES**2)),
            _divide_or_default(covariance, np.sqrt(variance_x * variance_y), default=1),
            autocorrelation,
            _compute_central_moment(p_sum, _SUMS, mean_sum, 3),
            _compute_central_moment(p_sum, _SUMS, mean_sum, 4),
            p.max(axis=1),
            variance_x,
            mean_sum,
            _compute_central_moment(p_sum, _SUMS, mean_sum, 2),
            _compute_entropy(p_sum),
            _compute_central_moment(p_diff, _DIFFERENCES, mean_diff, 2),
            _compute_entropy(p_diff),
            _divide_or_default(-mutual_information, np.maximum(entropy_x, entropy_y), default=0),
            np.sqrt(1 - np.exp(-2 * mutual_information)),
            _compute_maximal_correlation(p, p_x, p_y),
            p_diff @ (1 / (1 + _DIFFERENCES / GRAY_LEVEL_COUNT)),
            p_diff @ (1 / (1 + _DIFFERENCES**2 / GRAY_LEVEL_COUNT**2)),
        ]
    )


def _compute_histograms(bin_indices: Array, bin_count: int) -> Array:
    """Returns the normalized histogram of each row of `bin_indices`."""
    row_count, row_length = bin_indices.shape
    flat_indices = bin_indices + bin_count * np.arange(row_count)[:, None]
    counts: Array = np.bincount(flat_indices.ravel(), minlength=row_count * bin_count)
    return np.asarray(counts.reshape(row_count, bin_count) / row_length)


def _compute_central_moment(histograms: Array, values: Array, mean: Array, order: int) -> Array:
    deviations = values - mean[:, None]
    # Repeated multiplication is many times faster than NumPy's general power.
    subscripts = ",".join(["nk"] * (order + 1)) + "->n"
    return np.asarray(np.einsum(subscripts, histograms, *[deviations] * order))


def _compute_entropy(histograms: Array) -> Array:
    logarithms = np.log(histograms, out=np.zeros_like(histograms), where=histograms > 0)
    return np.asarray(-np.einsum("nk,nk->n", histograms, logarithms))


def _divide_or_default(numerator: Array, denominator: Array, default: float) -> Array:
    """Divides elementwise, giving `default` where `denominator` is 0, as for a constant window."""
    quotient = np.full(len(numerator), float(default))
    return np.asarray(np.divide(numerator, denominator, out=quotient, where=denominator > 1e-9))


def _compute_maximal_correlation(p: Array, p_x: Array, p_y: Array) -> Array:
    """Returns the square root of the second largest eigenvalue of the paper's matrix Q.

    Windows are grouped by the range of gray levels that they span, which is rarely more than four,
    so that each eigenproblem is small.
    """
    p = p.reshape(len(p), GRAY_LEVEL_COUNT, GRAY_LEVEL_COUNT)
    is_present = p_x + p_y > 0
    min_levels = is_present.argmax(axis=1)
    spans = GRAY_LEVEL_COUNT - is_present[:, ::-1].argmax(axis=1) - min_levels
    correlations = np.zeros(len(p))
    for span in np.unique(spans[spans > 1]):
        indices = np.flatnonzero(spans == span)[:, None]
        levels = min_levels[indices] + np.arange(span)
        scale = np.sqrt(p_x[indices, levels][:, :, None] * p_y[indices, levels][:, None])
        block = p[indices[..., None], levels[:, :, None], levels[:, None]]
        normalized = block / np.maximum(scale, 1e-12)
        eigenvalues = np.linalg.eigvalsh(normalized @ normalized.transpose(0, 2, 1))
        correlations[indices[:, 0]] = np.sqrt(np.maximum(eigenvalues[:, -2], 0))
    return correlations
