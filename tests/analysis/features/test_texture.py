"""Compares the texture features with scikit-image, and with the paper's unvectorized formulas."""

import numpy as np
import pytest
from skimage.feature import graycomatrix, graycoprops

from endoserve.analysis.features.texture import GRAY_LEVEL_COUNT, compute_texture_features


def make_windows():
    rng = np.random.default_rng(0)
    level_ranges = (0, 16), (3, 5), (6, 10), (12, 16)
    random_windows = [
        rng.integers(low, high, (12, 12)) for low, high in level_ranges for _ in range(3)
    ]
    ramp = np.tile(np.arange(12), (12, 1))
    return np.array([*random_windows, ramp, ramp.T, ramp % 2 * 15, np.full((12, 12), 7)], np.uint8)


def compute_entropy(probabilities):
    return -sum(p * np.log(p) for p in np.ravel(probabilities) if p)


def compute_reference_features(window):
    p = graycomatrix(window, [1], [0], GRAY_LEVEL_COUNT, normed=True)[..., 0, 0]
    i, j = np.indices(p.shape) + 1
    p_x, p_y = p.sum(1), p.sum(0)
    sums, differences = np.arange(2, 2 * GRAY_LEVEL_COUNT + 1), np.arange(GRAY_LEVEL_COUNT)
    p_sum = np.array([p[i + j == k].sum() for k in sums])
    p_diff = np.array([p[abs(i - j) == k].sum() for k in differences])
    mean_x, mean_y = (i * p).sum(), (j * p).sum()
    deviations = np.sqrt(((i - mean_x) ** 2 * p).sum() * ((j - mean_y) ** 2 * p).sum())
    p_independent = np.outer(p_x, p_y)
    hxy, hxy1, hxy2 = (
        compute_entropy(p),
        -(p[p > 0] * np.log(p_independent[p > 0])).sum(),
        compute_entropy(p_independent),
    )
    p_nonzero = p[p_x > 0][:, p_y > 0]
    q = (p_nonzero / p_nonzero.sum(1)[:, None]) @ (p_nonzero / p_nonzero.sum(0)).T
    is_constant = deviations < 1e-9
    return [
        (p**2).sum(),
        hxy,
        (abs(i - j) * p).sum(),
        ((i - j) ** 2 * p).sum(),
        (p / (1 + abs(i - j))).sum(),
        (p / (1 + (i - j) ** 2)).sum(),
        1 if is_constant else ((i * j * p).sum() - mean_x * mean_y) / deviations,
        (i * j * p).sum(),
        ((i + j - mean_x - mean_y) ** 3 * p).sum(),
        ((i + j - mean_x - mean_y) ** 4 * p).sum(),
        p.max(),
        ((i - mean_x) ** 2 * p).sum(),
        sums @ p_sum,
        (sums - sums @ p_sum) ** 2 @ p_sum,
        compute_entropy(p_sum),
        (differences - differences @ p_diff) ** 2 @ p_diff,
        compute_entropy(p_diff),
        0 if is_constant else (hxy - hxy1) / max(compute_entropy(p_x), compute_entropy(p_y)),
        np.sqrt(max(0, 1 - np.exp(-2 * (hxy2 - hxy)))),
        0 if is_constant else np.sqrt(np.sort(np.linalg.eigvals(q).real)[-2]),
        (p / (1 + abs(i - j) / GRAY_LEVEL_COUNT)).sum(),
        (p / (1 + (i - j) ** 2 / GRAY_LEVEL_COUNT**2)).sum(),
    ]


def test_features_match_reference_formulas():
    expected = [compute_reference_features(window) for window in make_windows()]
    assert compute_texture_features(make_windows()) == pytest.approx(np.array(expected), abs=1e-6)


def test_features_match_scikit_image():
    feature_numbers = {"ASM": 1, "entropy": 2, "dissimilarity": 3, "contrast": 4, "homogeneity": 6}
    for window, actual in zip(
        make_windows(), compute_texture_features(make_windows()), strict=True
    ):
        matrix = graycomatrix(window, [1], [0], GRAY_LEVEL_COUNT, normed=True)
        for name, number in (feature_numbers | {"correlation": 7, "variance": 12}).items():
            assert actual[number - 1] == pytest.approx(graycoprops(matrix, name).item(), abs=1e-6)
