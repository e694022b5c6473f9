"""Losses for maps and frame labels. A weight of 0 marks a pixel as unknown."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from endoserve_train.architectures.layers import resize_bilinear
from endoserve_train.architectures.multitask import MAP_CHANNELS, MultitaskOutput
from endoserve_train.data import targets as planes
from endoserve_train.data.batch_sampler import Batch

# Serving scores a region by its most probable pixels that cover this fraction of the view.
PEAK_AREA_FRACTION = 0.0006
_EXCLUDED_LOGIT = -30


def compute_multitask_loss(output: MultitaskOutput, batch: Batch) -> Tensor:
    """Returns the weighted sum of the map losses and the frame label loss."""
    targets = batch.map_targets.unbind(1)
    maps = resize_bilinear(output.maps.float(), batch.map_targets.shape[-1]).unbind(1)
    loss = compute_segmentation_loss(
        maps[0], targets[planes.POLYP], targets[planes.POLYP_WEIGHT], batch.is_unlocated[:, 0]
    )
    loss = loss + 2 * compute_frame_label_loss(output.frame_logits.float(), batch.frame_targets)
    if len(maps) < len(MAP_CHANNELS):
        return loss
    weight = targets[planes.NEOPLASTIC_WEIGHT]
    entropy = functional.binary_cross_entropy_with_logits(
        maps[1], targets[planes.NEOPLASTIC], weight, reduction="none"
    )
    neoplastic_loss = (entropy.sum((1, 2)) / (weight.sum((1, 2)) + 30)).mean()
    blood_loss = compute_segmentation_loss(
        maps[2], targets[planes.BLOOD], targets[planes.BLOOD_WEIGHT], batch.is_unlocated[:, 1]
    )
    return loss + 0.1 * neoplastic_loss + 0.5 * blood_loss


def compute_frame_label_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the cross-entropy of the frame labels that are known."""
    is_known = (targets != planes.UNKNOWN).float()
    return functional.binary_cross_entropy_with_logits(logits, targets.clamp(min=0), is_known)


def compute_blood_loss(
    logits: Tensor, target: Tensor, weight: Tensor, is_unlocated: Tensor
) -> Tensor:
    """Returns the cross-entropy of a blood map's pixels, plus that of each frame's peak.

    `is_unlocated` marks the frames that are labeled as bleeding only as a whole.
    """
    pixel_loss = functional.binary_cross_entropy_with_logits(
        logits.clamp(min=-9), target, weight, pos_weight=logits.new_tensor(2.0)
    )
    # Masks are approximate, so the frame's label is also compared with its highest logits. Where
    # there is a mask those must be in it, or any artifact of the recording would do.
    has_mask = (target > 0.5).flatten(1).sum(1) > 2
    eligible = (logits + _EXCLUDED_LOGIT * ((target < 0.3) & has_mask[:, None, None])).flatten(1)
    # Bleeding that is labeled as a whole covers more of the view.
    small_peak, large_peak = (
        eligible.topk(math.ceil(fraction * eligible.shape[1])).values.mean(1)
        for fraction in (0.005, 0.03)
    )
    peak = torch.where(is_unlocated, large_peak, small_peak).clamp(min=-12)
    is_bleeding = has_mask | is_unlocated
    clean_weight = (3 * weight.mean((1, 2))).clamp(max=1) * (target.amax((1, 2)) == 0)
    frame_weight = torch.where(is_bleeding, 1.0, clean_weight)
    frame_loss = functional.binary_cross_entropy_with_logits(
        peak, is_bleeding.float(), frame_weight
    )
    return 2 * pixel_loss + frame_loss


def compute_segmentation_loss(
    logits: Tensor, target: Tensor, weight: Tensor, is_unlocated: Tensor
) -> Tensor:
    """Returns cross-entropy, per-frame Dice, and penalties on the peaks that decide a detection.

    A frame that `is_unlocated` marks as positive as a whole must have a high peak somewhere.
    """
    entropy = functional.binary_cross_entropy_with_logits(logits, target, weight)
    probability, is_positive = logits.sigmoid() * weight, target * weight > 0.7
    has_lesion = is_positive.flatten(1).sum(1) > 8
    intersection = (probability * target).mean((1, 2))
    dice = (2 * intersection + 5e-4) / ((probability + target * weight).mean((1, 2)) + 5e-4)

    dilated = functional.max_pool2d(target, (1, 13), 1, (0, 6))
    dilated = functional.max_pool2d(dilated, (13, 1), 1, (6, 0))
    is_negative = (dilated < 0.1) & (weight > 0.5)
    peak_size = max(1, round(PEAK_AREA_FRACTION * logits[0].numel()))
    false_alarm = _compute_peak_loss(
        logits.masked_fill(~is_negative, _EXCLUDED_LOGIT), peak_size, 0
    )
    miss = _compute_peak_loss(logits.masked_fill(~is_positive, _EXCLUDED_LOGIT), 8, 1) * has_lesion
    miss = miss + 0.5 * _compute_peak_loss(logits, 8 * peak_size, 1) * (is_unlocated & ~has_lesion)
    return 3 * entropy + ((1 - dice) * has_lesion).mean() + 0.15 * (false_alarm + miss).mean()


def _compute_peak_loss(logits: Tensor, pixel_count: int, label: int) -> Tensor:
    """Returns each frame's cross-entropy of its `pixel_count` highest logits against `label`."""
    peak = logits.flatten(1).topk(pixel_count).values
    return functional.softplus(-peak if label else peak).mean(1)
