"""Renders a synthetic frame with a polyp and blood that the shipped models detect."""

import cv2
import numpy as np

from endoserve.arrays import Array

POLYP_XY = 0.66, 0.40  # fractions of the field of view
BLOOD_XY = 0.34, 0.72
_VIEW_SIZE = 540


def render_synthetic_screen(
    size_wh: tuple[int, int] = (1920, 1080), *, polyp: bool = True, blood: bool = True
) -> Array:
    """Renders a video processor's screen: text on the left, the field of view on the right."""
    width, height = size_wh
    screen = np.zeros((height, width, 3), np.uint8)
    view_width = min(width, height * 5 // 4)
    view = cv2.resize(
        render_synthetic_view(polyp=polyp, blood=blood),
        (view_width, height),
        interpolation=cv2.INTER_CUBIC,
    )
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : view_width * 1j]
    screen[:, width - view_width :] = view * (abs(x) + abs(y) < 1.62)[..., None]
    for row, text in enumerate(("SYNTHETIC", "not a patient"), 1):
        origin = height // 40, row * height // 16
        cv2.putText(
            screen, text, origin, cv2.FONT_HERSHEY_SIMPLEX, height / 800, (230, 230, 230), 1
        )
    return screen


def render_synthetic_view(*, polyp: bool = True, blood: bool = True) -> Array:
    """Renders a square RGB image of mucosa, with a polyp and a pool of blood if requested."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[0 : 1 : _VIEW_SIZE * 1j, 0 : 1 : _VIEW_SIZE * 1j].astype(np.float32)

    def generate_noise(sigma: float) -> Array:
        field = cv2.GaussianBlur(rng.standard_normal(x.shape, np.float32), (0, 0), sigma)
        return np.asarray(field / field.std())

    def compute_distance(center_xy: tuple[float, float]) -> Array:
        return np.asarray(np.hypot(x - center_xy[0], y - center_xy[1]))

    def blend_color(color: Array | tuple[int, int, int], opacity: Array) -> None:
        rgb[:] += (np.asarray(color) - rgb) * opacity.clip(0, 1)[..., None]

    coarse, medium, fine = generate_noise(30), generate_noise(9), generate_noise(1.3)
    rgb = np.full((_VIEW_SIZE, _VIEW_SIZE, 3), (214, 138, 108), np.float32)
    blend_color((186, 96, 82), 0.4 * np.exp(-np.square((medium + 0.1 * fine) / 0.13)))  # vessels
    lumen = compute_distance((0.2, 0.22)) + 0.008 * coarse
    folds = 1 + 0.05 * np.sin(26 * lumen)
    rgb *= ((0.3 + 0.75 * np.tanh(3 * lumen)) * folds + 0.012 * fine)[..., None]
    if blood:
        pool = compute_distance(BLOOD_XY) + 0.014 * coarse + 0.004 * medium
        blend_color((128, 14, 16), (0.13 - pool) / 0.025)
    if polyp:
        radius = compute_distance(POLYP_XY) / 0.125 + 0.02 * coarse
        shadow = compute_distance((POLYP_XY[0] - 0.02, POLYP_XY[1] - 0.02)) / 0.125
        rgb *= (1 - 0.5 * np.clip((1.25 - shadow) / 0.3, 0, 1))[..., None]
        dome = np.sqrt(np.clip(1 - radius**2, 0, 1))
        pits = 0.05 * np.tanh(2 * generate_noise(2))
        blend_color((0.68 + 0.34 * dome + pits)[..., None] * (232, 132, 108), (1 - radius) / 0.03)
        glint = compute_distance((POLYP_XY[0] + 0.02, POLYP_XY[1] + 0.015)) + 0.005 * fine
        blend_color((255, 250, 245), (0.014 - glint) / 0.005)
    return rgb.clip(0, 255).astype(np.uint8)
