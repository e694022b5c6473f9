"""Per-image augmentation that simulates other endoscopes, video processors and distances.

`rgbm` is a uint8 image of height x width x 4: RGB, and the finding's mask.
"""

import cv2
import numpy as np
from numpy.random import Generator

from endoserve.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])


def sample_linear_transform(rng: Generator) -> Array:
    """Returns the 2x2 matrix of a random rotation, reflection and stretch."""
    angle = 90 * rng.integers(4) + (rng.uniform(-45, 45) if rng.random() < 0.4 else 0)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    stretch = np.exp(rng.normal(0, 0.08))
    scales = [stretch * rng.choice([-1, 1]), 1 / stretch]
    return np.asarray(np.array([[cos, -sin], [sin, cos]]) * scales)


def apply_paper_augmentation(rgbm: Array, size: int, rng: Generator) -> Array:
    """Applies the localizer paper's augmentation to half of the images: a flip, a rotation, a
    scale of 0.8 to 1.2, a shear of up to 4 degrees, and sometimes a blur."""
    if rng.random() < 0.5:
        return cv2.resize(rgbm, (size, size))
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(-180, 180), rng.uniform(0.8, 1.2))[:, :2]
    linear = rotation @ [[rng.choice([-1, 1]), np.tan(np.radians(rng.uniform(-4, 4)))], [0, 1]]
    rgbm = warp_image(rgbm, size, linear, np.full(2, 0.5))
    if rng.random() < 0.5:
        rgbm[..., :3] = cv2.GaussianBlur(rgbm[..., :3], (0, 0), rng.uniform(0.01, 1))
    return rgbm


def warp_image(pixels: Array, size: int, linear: Array, center_xy: Array) -> Array:
    """Applies the 2x2 matrix `linear` about `center_xy`, given as fractions of the image."""
    linear = linear * size / len(pixels)
    shift = (size - 1) / 2 - linear @ (center_xy * (len(pixels) - 1))
    return cv2.warpAffine(pixels, np.c_[linear, shift], (size, size))


def compute_mean_color(rgb: Array) -> Array:
    """Returns the mean RGB of the pixels that are not black, plus 1."""
    samples = rgb[::8, ::8, :3].reshape(-1, 3)
    tissue = samples[samples.max(axis=1) > 20]
    return np.asarray(tissue.mean(axis=0) + 1 if len(tissue) else np.ones(3))


def jitter_color(
    rgb: Array, rng: Generator, strength: float, reference: Array | None = None
) -> Array:
    """Randomizes white balance, saturation, exposure and gamma. Black stays black.

    If `reference` is given, the result also takes that image's mean hue.
    """
    gains = np.exp(rng.normal(0, 0.07 * strength, 3) + rng.normal(0, 0.16 * strength))
    if reference is not None:
        ratio = compute_mean_color(reference) / compute_mean_color(rgb)
        gains *= (ratio / (ratio @ _LUMA)).clip(0.5, 2)
    saturation = np.exp(rng.normal(0, 0.22 * strength))
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.18 * strength))
    return cv2.LUT(cv2.transform(rgb, gains[:, None] * mix), np.rint(curve).astype(np.uint8))


def flatten_polyps(rgbm: Array, rng: Generator) -> None:
    """Attenuates the shading and color in and around each polyp, and keeps its fine texture."""
    inside = rgbm[..., 3] > 127
    if not 0.002 < inside.mean() < 0.2:
        return
    radius = max(3, int(0.25 * inside.sum() ** 0.5))
    window = (2 * radius + 1,) * 2
    proximity = cv2.blur(cv2.dilate(inside.astype(np.float32), np.ones(window)), window)
    rgb = rgbm[..., :3].astype(np.float32)
    small = cv2.resize(rgb, (64, 64), interpolation=cv2.INTER_AREA)
    lit, sigma = (small[..., [0] * 3] > 25).astype(np.float32), max(1, 83 * radius / len(rgbm))
    total, weight = (cv2.GaussianBlur(image, (0, 0), sigma) for image in (small * lit, lit))
    flat = cv2.resize(total / (weight + 1e-3), inside.shape)
    relief = (cv2.GaussianBlur(rgb, (0, 0), 2) + 4) / (flat + 4)
    is_mucosa = (rgb[..., 0] > 25) & (rgb[..., 2] < 215)  # neither border nor specular highlight
    strength = rng.uniform(0.25, 0.6) * proximity * is_mucosa
    rgbm[..., :3] = (rgb / relief ** strength[..., None]).clip(0, 255)


def convert_to_gray(rgb: Array) -> Array:
    """Returns the luma in all three channels."""
    return cv2.transform(rgb, np.tile(_LUMA, (3, 1)))


def degrade_image(rgb: Array, rng: Generator) -> Array:
    """Randomly applies defocus, motion blur or sharpening, and JPEG compression."""
    choice = rng.random()
    if choice < 0.15:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 1.6))
    elif choice < 0.27:
        kernel = np.zeros((9, 9), np.float32)
        x, y = rng.integers(0, 9, 2).tolist()
        cv2.line(kernel, (x, y), (8 - x, 8 - y), 1)
        rgb = cv2.filter2D(rgb, -1, kernel / kernel.sum())
    elif choice < 0.42:
        amount = rng.uniform(0.3, 1.5)
        rgb = cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (0, 0), 1.2), -amount, 0)
    if rng.random() < 0.25:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 90))]
        rgb = np.asarray(cv2.imdecode(cv2.imencode(".jpg", rgb, quality)[1], cv2.IMREAD_COLOR))
    return rgb


def erase_corner(rgbm: Array, rng: Generator) -> None:
    """Blacks out a corner, as a removed inset does, so that insets do not predict the label."""
    height, width = (rng.uniform(0.1, 0.38, 2) * len(rgbm)).astype(int)
    np.rot90(rgbm, int(rng.integers(4)))[:height, :width] = 0


def paste_lesion(rgbm: Array, donor_rgbm: Array, rng: Generator, subtle: bool) -> None:
    """Blends a downscaled patch around the donor's lesion into `rgbm`, in place.

    The patch includes the surrounding mucosa, so the lesion keeps its real edge. If `subtle`, it
    takes the target's color and only part of the donor's shading, like a flat polyp.
    """
    x, y, width, height = cv2.boundingRect((donor_rgbm[..., 3] > 127).astype(np.uint8))
    # A donor without a lesion gives a negative example, so that the blend is no cue.
    center = (
        np.array([x + width / 2, y + height / 2]) / len(donor_rgbm) if width else np.full(2, 0.5)
    )
    extent = max(width, height) / len(donor_rgbm) or 0.25
    size = int(len(rgbm) * rng.uniform(0.11, 0.42 if subtle else 0.3))
    patch = warp_image(donor_rgbm, 2 * size, sample_linear_transform(rng) / (2.1 * extent), center)
    patch = cv2.resize(patch, (size, size), interpolation=cv2.INTER_AREA)
    top, left = rng.integers(0, len(rgbm) - size, 2)
    target = rgbm[top : top + size, left : left + size]
    if target[..., 3].any() or np.mean(target[..., 0] < 25) > 0.05:
        return
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, size)] * 2))
    tissue = cv2.blur(cv2.erode((patch[..., 0] > 12).astype(np.float32), np.ones((5, 5))), (5, 5))
    alpha = (np.clip((1 - radius) / 0.42, 0, 1) * tissue)[..., None]
    matched = patch[..., :3] * (compute_mean_color(target) / compute_mean_color(patch))
    if subtle:
        shading = (patch[..., :3] + 1.0) / compute_mean_color(patch)
        background = cv2.GaussianBlur(target[..., :3].astype(np.float32), (0, 0), size / 25)
        matched = background * shading ** rng.uniform(0.55, 1)
    target[..., :3] = (alpha * matched + (1 - alpha) * target[..., :3]).clip(0, 255)
    target[..., 3] = patch[..., 3] * (alpha[..., 0] > 0.4)


def draw_synthetic_blood(rgbm: Array, rng: Generator) -> None:
    """Draws a pool that absorbs green and blue as blood does, in place.

    Without it, no sharp training image would contain blood, and a model would learn that.
    """
    size = len(rgbm)
    y, x = np.mgrid[:size, :size] / size - rng.uniform(0.25, 0.75, (2, 1, 1))
    noise = cv2.resize(rng.normal(0, 0.25, (8, 8)), (size, size), interpolation=cv2.INTER_CUBIC)
    inside = 1 + noise - np.hypot(x, y) / rng.uniform(0.05, 0.2)
    coverage = np.clip(inside / rng.uniform(0.05, 0.6), 0, 1) * (rgbm[..., 0] > 70)
    depth = rng.uniform(1.0, 2.4)
    absorbance = depth * np.array([rng.uniform(0.08, 0.3), 1, rng.uniform(0.8, 1)])
    rgbm[..., :3] = rgbm[..., :3] * np.exp(-coverage[..., None] * absorbance)
    rgbm[..., 3] = 255 * (coverage > 0.5)
