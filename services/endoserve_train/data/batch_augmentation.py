"""Batched augmentation in torch, with no host synchronization on a GPU.

Images are batch x 3 x size x size, in [0, 1]. Targets are batch x 6 x size/2 x size/2; see
`targets.py`. Coordinates are in [-1, 1], and `xyr` is a lesion's center and radius.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from endoserve_train.data.targets import BLOOD, NEOPLASTIC_WEIGHT, POLYP

PATCH_SIZE = 128
PATCH_MARGIN = 2.1  # a pasted patch's size over its lesion's


def resample_grid(values: Tensor, grid: Tensor, padding: str = "reflection") -> Tensor:
    """Samples NCHW `values` bilinearly at the coordinates in `grid`."""
    return functional.grid_sample(values, grid, padding_mode=padding, align_corners=False)


def resize_batch(values: Tensor, size: int) -> Tensor:
    """Resizes NCHW `values` to `size` x `size`."""
    return functional.interpolate(values, (size, size), mode="bilinear")


def warp_batch(
    images: Tensor, targets: Tensor, lesions_xyr: Tensor, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Applies an affine warp, and a local pinch that makes the lesion look distant.

    Returns images of `size` pixels, their targets, and the targets' source coordinates.
    """
    zoom = (_sample_bernoulli(images, 0.75) * _sample_uniform(images, -0.5, 0.35)).exp()
    linear = _sample_rotation(images, 0.35) * zoom[:, None, None]
    max_shift = (1 - zoom).abs()[:, None] + 0.15 * _sample_bernoulli(images, 0.5, 1)
    shift = max_shift * _sample_uniform(images, -1, 1, 2)
    grid = _build_affine_grid(size, linear, shift)
    # Outside the source frame, half of the images are black and half are reflected.
    is_inside = (torch.maximum(*grid.abs().unbind(-1)) <= 1).float()[:, None]
    visible = is_inside.maximum(_sample_bernoulli(images, 0.5, 1, 1, 1))

    pinched = _sample_indices(images, 0.35)
    center, radius = torch.split(lesions_xyr[pinched, None, None], 2, -1)
    strength, offset = _sample_uniform(center, 0.3, 1.5, 1, 1, 1), grid[pinched] - center
    distance = offset.norm(dim=-1, keepdim=True) / (0.25 + radius)
    grid[pinched] = center + offset * (1 + strength * (radius < 0.5) / (1 + distance**2) ** 1.25)

    visible = visible * _sample_border_mask(images, size)
    half_grid = functional.avg_pool2d(grid.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
    targets = resample_grid(targets, half_grid)
    half_visible = functional.avg_pool2d(visible, 2)
    for channel in (POLYP, NEOPLASTIC_WEIGHT, BLOOD):
        targets[:, channel] *= half_visible[:, 0]
    return resample_grid(images, grid) * visible, targets, half_grid


def paste_lesions(
    images: Tensor, targets: Tensor, donor_images: Tensor, donor_targets: Tensor, donor_xyr: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Blends a downscaled patch of each donor into each image, under that image's lighting.

    Returns the images, the targets, and the blend's alpha at the targets' size. A donor without a
    lesion gives a negative example, so that the blend is no cue.
    """
    device, size = images.device, images.shape[-1]
    shading, alpha, patch_targets = _extract_patches(donor_images, donor_targets, donor_xyr)
    radius = _sample_uniform(images, math.log(0.09), math.log(0.45), 1, 1, 1).exp()
    grid = (_build_grid(size, device) - _sample_uniform(images, -0.75, 0.75, 1, 1, 2)) / radius
    placed = resample_grid(torch.cat([shading, alpha], 1), grid, "zeros")
    shading, footprint = placed[:, :3], placed[:, 3:]
    coarse = functional.avg_pool2d(images, 8)
    lighting = resize_batch(functional.avg_pool2d(coarse, 5, 1, 2, count_include_pad=False), size)

    alpha = footprint * (images.amax(1, keepdim=True) > 0.06)
    half_alpha = functional.avg_pool2d(alpha, 2)
    overlap = (half_alpha[:, 0] * (targets[:, POLYP] + targets[:, BLOOD])).sum((1, 2))
    area = footprint.sum((1, 2, 3)).clamp(min=1)
    brightness = (lighting[:, :1] * footprint).sum((1, 2, 3)) / area
    is_allowed = ((overlap < 2) & (brightness > 0.25)).float().view(-1, 1, 1, 1)
    alpha, half_alpha = alpha * is_allowed, half_alpha * is_allowed

    images = torch.lerp(images, (lighting * shading).clamp(0, 1), alpha)
    placed_targets = resample_grid(patch_targets, grid[:, ::2, ::2] + 1 / size / radius, "zeros")
    placed_targets[:, NEOPLASTIC_WEIGHT] = 0  # pathology depends on size and color, which changed
    return images, torch.where(half_alpha > 0.4, placed_targets, targets), half_alpha


def draw_blood_pools(images: Tensor, targets: Tensor, is_host: Tensor) -> None:
    """Draws pools that absorb green and blue on a few of the host images, in place.

    Without these, only blurred capsule frames would have a blood mask.
    """
    if not len(indices := _sample_indices(images, 0.04)):
        return
    hosts, size = images[indices], images.shape[-1]
    offset = _build_grid(size, images.device) - _sample_uniform(hosts, -0.6, 0.6, 1, 1, 2)
    noise = resize_batch(_sample_normal(hosts, 0.3, 1, 9, 9), size)
    noise = noise + resize_batch(_sample_normal(hosts, 0.1, 1, 30, 30), size)
    inside = 1 + noise - offset.norm(dim=-1)[:, None] / _sample_uniform(hosts, 0.12, 0.6, 1, 1, 1)
    coverage = (inside / _sample_uniform(hosts, 0.05, 0.6, 1, 1, 1)).clamp(0, 1)
    coverage = coverage * (hosts[:, :1] > 0.25) * is_host[indices].view(-1, 1, 1, 1)
    channel_ranges = (0.08, 0.3), (1, 1), (0.8, 1)
    absorbance = torch.stack(
        [_sample_uniform(hosts, *limits, 1, 1) for limits in channel_ranges], 1
    )
    depth = _sample_uniform(hosts, 1, 2.4, 1, 1, 1)
    is_pool = functional.avg_pool2d(coverage, 2)[:, 0] > 0.5
    targets[indices, BLOOD] = targets[indices, BLOOD].maximum(is_pool)
    images[indices] = hosts * torch.exp(-coverage * depth * absorbance)


def jitter_colors(images: Tensor, is_mucosa: Tensor) -> Tensor:
    """Randomizes white balance, illumination, saturation and gamma.

    Some frames of mucosa also take the mean hue of the previous one in the batch.
    """
    mean = images.mean((2, 3), keepdim=True) + 0.02
    chroma = mean / mean.mean(1, keepdim=True)
    is_exchanged = _sample_bernoulli(images, 0.33) * is_mucosa * is_mucosa.roll(1, 0)
    exchange = (chroma.roll(1, 0) / chroma).clamp(0.6, 1.7) ** is_exchanged.view(-1, 1, 1, 1)
    strength = _sample_uniform(images, 0, 1.5, 1, 1, 1)
    log_gain = _sample_normal(images, 0.08, 3, 1, 1) + _sample_normal(images, 0.2, 1, 1, 1)
    lighting = resize_batch(strength * _sample_normal(images, 0.16, 1, 3, 3), images.shape[-1])
    images = (images * lighting.exp_()).mul_(exchange * (strength * log_gain).exp())
    gray = images.mean(1, keepdim=True)
    saturation = (strength * _sample_normal(images, 0.25, 1, 1, 1)).exp()
    is_gray = _sample_uniform(images, 0, 1) < torch.where(is_mucosa, 0.015, 0.08)
    images = torch.lerp(gray, images, saturation * ~is_gray.view(-1, 1, 1, 1))
    gamma = (strength * _sample_normal(images, 0.22, 1, 1, 1)).exp()
    return images.clamp_(1e-6, 1).log_().mul_(gamma).exp_()


def degrade_images(images: Tensor) -> Tensor:
    """Randomly applies blur, sharpening, low resolution, interlacing and noise, in place."""
    degradations = (
        (0.5, _blur_or_sharpen),
        (0.1, lambda x: resize_batch(functional.avg_pool2d(x, 2), x.shape[-1])),
        (0.04, _shift_odd_rows),
        (0.3, _add_shot_noise),
    )
    for probability, degrade in degradations:
        if len(indices := _sample_indices(images, probability)):
            images[indices] = degrade(images[indices]).clamp(0, 1)
    return images


def _blur_or_sharpen(images: Tensor) -> Tensor:
    """Applies defocus or motion blur, or sharpens by subtracting that blur."""
    x, y = (_build_grid(9, images.device) * 4.5).unbind(-1)
    angle = _sample_uniform(images, 0, math.pi, 1, 1)
    sigma_across = _sample_uniform(images, 0.4, 1.3, 1, 1)
    motion = _sample_bernoulli(images, 0.5, 1, 1) * _sample_uniform(images, 0, 2.5, 1, 1)
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    kernel = (-0.5 * ((along / (sigma_across + motion)) ** 2 + (across / sigma_across) ** 2)).exp()
    kernel = (kernel / kernel.sum((1, 2), keepdim=True)).repeat_interleave(3, 0)[:, None]
    planes = images.flatten(0, 1)[None]
    blurred = functional.conv2d(planes, kernel, padding=4, groups=len(kernel)).view_as(images)
    is_blurred = _sample_bernoulli(images, 0.6, 1, 1, 1)
    amount = is_blurred - (1 - is_blurred) * _sample_uniform(images, 0.3, 1.5, 1, 1, 1)
    return torch.lerp(images, blurred, amount)


def _shift_odd_rows(images: Tensor) -> Tensor:
    images[:, :, 1::2] = images[:, :, 1::2].roll(3, 3)
    return images


def _add_shot_noise(images: Tensor) -> Tensor:
    deviation = _sample_uniform(images, 0, 0.03, 1, 1, 1) * images.sqrt()
    return images + deviation * torch.randn_like(images)


def _sample_border_mask(images: Tensor, size: int) -> Tensor:
    """Returns random cut corners, circular borders and insets, so that none identifies a set."""
    x, y = _build_grid(size, images.device).unbind(-1)
    # Adding 9 moves a border outside the image.
    corner = _sample_uniform(images, 1.45, 1.95, 1, 1) + 9 * _sample_bernoulli(images, 0.7, 1, 1)
    circle = _sample_uniform(images, 1.0, 1.35, 1, 1) + 9 * _sample_bernoulli(images, 0.88, 1, 1)
    inset = _sample_uniform(images, 0.25, 0.8, 2, 1, 1)
    inset = inset + 9 * _sample_bernoulli(images, 0.88, 1, 1, 1)
    sign = 2 * _sample_bernoulli(images, 0.5, 2, 1, 1) - 1
    is_in_inset = (x * sign[:, 0] > inset[:, 0]) & (y * sign[:, 1] > inset[:, 1])
    return ((x.abs() + y.abs() < corner) & (x.hypot(y) < circle) & ~is_in_inset)[:, None]


def _extract_patches(
    images: Tensor, targets: Tensor, lesions_xyr: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each lesion's color relative to its surroundings, a soft alpha, and its targets."""
    linear = _sample_rotation(images, 1.0) * (PATCH_MARGIN * lesions_xyr[:, 2, None, None])
    grid = _build_affine_grid(2 * PATCH_SIZE, linear, lesions_xyr[:, :2])
    patch = functional.avg_pool2d(resample_grid(images, grid, "zeros"), 2)
    patch_targets = functional.avg_pool2d(resample_grid(targets, grid, "zeros"), 2)
    radius = _build_grid(PATCH_SIZE, images.device).norm(dim=-1)[:, None]
    is_black = functional.max_pool2d((patch.amax(1, keepdim=True) < 0.07).float(), 7, 1, 3)
    alpha = ((1 - radius) / 0.42).clamp(0, 1) * (1 - functional.avg_pool2d(is_black, 7, 1, 3))
    ring = alpha * (radius > 0.5) + 1e-6
    ring_color = (patch * ring).sum((2, 3), keepdim=True) / ring.sum((2, 3), keepdim=True)
    contrast = _sample_uniform(images, 0.55, 1.1, 1, 1, 1)
    return ((patch + 0.02) / (ring_color + 0.02)) ** contrast, alpha, patch_targets


def _sample_indices(batch: Tensor, probability: float) -> Tensor:
    """Selects each item with `probability`. The host draws them, so it knows their count."""
    return (torch.rand(len(batch)) < probability).nonzero()[:, 0].to(batch.device)


def _sample_uniform(batch: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(len(batch), *shape, device=batch.device)


def _sample_normal(batch: Tensor, deviation: float, *shape: int) -> Tensor:
    return deviation * torch.randn(len(batch), *shape, device=batch.device)


def _sample_bernoulli(batch: Tensor, probability: float, *shape: int) -> Tensor:
    return (_sample_uniform(batch, 0, 1, *shape) < probability).float()


def _sample_rotation(batch: Tensor, free_angle_probability: float) -> Tensor:
    """Returns batch x 2 x 2: a quarter turn or any angle, a reflection and a slight stretch."""
    free_angle = _sample_uniform(batch, -math.pi / 4, math.pi / 4)
    angle = _sample_uniform(batch, 0, 4).floor() * math.pi / 2
    angle = angle + _sample_bernoulli(batch, free_angle_probability) * free_angle
    stretch, mirror = _sample_normal(batch, 0.08).exp(), 2 * _sample_bernoulli(batch, 0.5) - 1
    cos, sin = angle.cos(), angle.sin()
    entries = [cos * stretch * mirror, -sin / stretch, sin * stretch * mirror, cos / stretch]
    return torch.stack(entries, 1).view(-1, 2, 2)


def _build_grid(size: int, device: torch.device) -> Tensor:
    axis = (torch.arange(size, device=device) + 0.5) * 2 / size - 1
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)[None]


def _build_affine_grid(size: int, linear: Tensor, shift: Tensor) -> Tensor:
    matrix = torch.cat([linear, shift[:, :, None]], 2)
    return functional.affine_grid(matrix, [len(matrix), 1, size, size], align_corners=False)
