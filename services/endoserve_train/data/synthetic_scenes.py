"""Generates the scenes that data sets lack: misdecoded and degraded frames, and screens."""

import string
from typing import SupportsIndex

import cv2
import numpy as np
from numpy.random import Generator

from endoserve.arrays import Array

SCREEN_SIZE = 448
_CHARACTERS = list(string.ascii_letters + string.digits + "     :/")
_COLOR_BARS = np.array(
    [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]
)


def corrupt_colors(rgb: Array, rng: Generator) -> Array:
    """Returns `rgb` as it appears under a wrong channel order, color space, layout or stride."""
    height, width, _ = rgb.shape
    variants = [
        rgb[..., ::-1],
        cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]],
        cv2.cvtColor(np.ascontiguousarray(rgb[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB),
        rgb.reshape(3, height, width).transpose(1, 2, 0),
        rgb.transpose(2, 0, 1).reshape(height, width, 3),
        np.resize(rgb.ravel(), (height, width + int(rng.integers(2, 40)), 3)),
    ]
    return np.ascontiguousarray(variants[rng.choice(6, p=np.array([6, 3, 2, 1, 1, 2]) / 15)])


def degrade_view(rgb: Array, rng: Generator) -> Array:
    """Returns a magnified, blurred, badly exposed or reddened copy: still inside the body."""
    margin_y, margin_x = (np.array(rgb.shape[:2]) * rng.choice([0, 0.22, 0.38])).astype(int)
    crop = rgb[margin_y : len(rgb) - margin_y, margin_x : rgb.shape[1] - margin_x]
    resized = cv2.resize(crop, rgb.shape[1::-1])
    blurred = cv2.GaussianBlur(resized, (0, 0), len(rgb) * rng.uniform(0.002, 0.03))
    absorbance = (rng.random() < 0.3) * rng.uniform(0.5, 2.4) * np.array([0.1, 1, 0.9])
    return np.asarray((blurred * np.exp(rng.uniform(-2, 0.9) - absorbance)).clip(0, 255), np.uint8)


def render_screen(rng: Generator) -> Array:
    """Returns color bars, a menu or a gray scan, as a video processor shows outside the body."""
    rgb = (_render_color_bars, _render_menu, _render_menu, _render_scan)[rng.integers(4)](rng)
    _draw_text(rgb, rng, rng.integers(4))
    return rgb


def _draw_text(rgb: Array, rng: Generator, line_count: SupportsIndex) -> None:
    for _ in range(line_count):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(4, 28)))
        color = (255, 255, 255) if rng.random() < 0.5 else rng.integers(0, 256, 3).tolist()
        origin = (rng.uniform((0, 0.05), (0.6, 1)) * SCREEN_SIZE).astype(int).tolist()
        font, scale, thickness = (
            int(rng.integers(4)),
            rng.uniform(0.4, 1.3),
            int(rng.integers(1, 3)),
        )
        cv2.putText(rgb, text, origin, font, scale, color, thickness, cv2.LINE_AA)


def _render_color_bars(rng: Generator) -> Array:
    bars = (_COLOR_BARS[: rng.integers(6, 9)] * rng.choice([191, 235, 255])).astype(np.uint8)
    rgb: Array = cv2.resize(bars[None], (SCREEN_SIZE, SCREEN_SIZE), interpolation=cv2.INTER_NEAREST)
    for top in sorted(rng.uniform(0.55, 0.9, rng.integers(3))):
        shape = 1, rng.integers(4, 12), rng.choice([1, 3])
        band = rng.integers(0, 256, shape, np.uint8) * np.ones(3, np.uint8)
        band = cv2.resize(band, (SCREEN_SIZE, 1), interpolation=cv2.INTER_NEAREST)
        rgb[int(top * SCREEN_SIZE) :] = band
    return rgb


def _render_menu(rng: Generator) -> Array:
    background = rng.integers(0, 256, 3) * rng.choice([0.15, 0.5, 1])
    corners = background + rng.normal(0, rng.choice([0, 25]), (2, 2, 3))
    rgb = cv2.resize(corners.clip(0, 255).astype(np.uint8), (SCREEN_SIZE, SCREEN_SIZE))
    for _ in range(rng.integers(12)):
        start = rng.integers(0, SCREEN_SIZE * 3 // 4, 2)
        end, color = start + rng.integers(12, SCREEN_SIZE // 2, 2), rng.integers(0, 256, 3)
        thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 2]))
        cv2.rectangle(rgb, start.tolist(), end.tolist(), color.tolist(), thickness)
    _draw_text(rgb, rng, rng.integers(5, 25))
    return rgb


def _render_scan(rng: Generator) -> Array:
    """An ultrasound sector with speckle, or a tomographic slice of overlapping ellipses."""
    size, cell_count = SCREEN_SIZE, rng.integers(5, 20)
    y, x = np.mgrid[:size, :size] / size
    cells = rng.uniform(0.05, 0.7, (cell_count, cell_count))
    gray: Array = cv2.resize(cells, (size, size), interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.5:
        gray *= cv2.resize(rng.rayleigh(0.8, (size // 2, size // rng.integers(3, 8))), (size, size))
        gray *= np.abs(np.arctan2(x - 0.5, y + 0.05)) < rng.uniform(0.5, 1.4)
        gray *= np.hypot(x - 0.5, y) < 0.95
    else:
        gray = 0.3 * gray + 0.25
        for _ in range(rng.integers(5, 18)):
            center, axes = (size * rng.uniform([[0.25], [0.03]], [[0.75], [0.35]], (2, 2))).tolist()
            thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 5]))
            cv2.ellipse(gray, (center, axes, rng.uniform(0, 180)), rng.random(), thickness)
        gray += rng.normal(0, 0.02, gray.shape)
        gray *= np.hypot(x - 0.5, (y - 0.5) * rng.uniform(1, 1.4)) < 0.48
    return np.dstack([(255 * gray.clip(0, 1)).astype(np.uint8)] * 3)
