import numpy as np
import pytest

from endoserve.analysis.features import bleeding


def test_color_features_match_equations():
    ratios = bleeding.compute_color_features(np.uint8([[[200, 40, 30], [0, 0, 0]]]))
    assert ratios[0, 0] == pytest.approx([5, 200 / 30, 200 / 270, 4, 0.85])
    assert np.isfinite(ratios).all()


def test_dark_blocks_bright_blocks_and_edges_are_flagged():
    rgb = np.full((96, 96, 3), (170, 90, 60), np.uint8)
    rgb[:32, :32], rgb[64:, 64:] = 5, 250
    features = bleeding.compute_bleeding_features(rgb)
    well_lit = features[..., bleeding.WELL_LIT_CHANNEL]
    non_edge = features[..., bleeding.NON_EDGE_CHANNEL]
    assert (well_lit[4, 4], well_lit[27, 27], well_lit[4, 27]) == (0, 0, 1)
    assert not non_edge[26, 20:22].all() and non_edge[4:8, 14:].all()


def test_denoising_removes_noise_and_preserves_color():
    clean = np.full((96, 96, 3), (170, 90, 60), np.float32)
    noisy = (clean + np.random.default_rng(0).normal(0, 10, clean.shape)).round().astype(np.uint8)
    denoised = bleeding.denoise_image(noisy)
    assert np.abs(denoised - clean).mean() < 0.25 * np.abs(noisy - clean).mean()
