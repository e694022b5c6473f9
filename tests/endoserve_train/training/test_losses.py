import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve_train.training.losses import compute_segmentation_loss


def compute_gradient(weight, is_unlocated):
    """Returns the gradient for a frame without a located lesion, whose first logit is highest."""
    logits = torch.linspace(0, -4, 32 * 32).view(1, 32, 32).requires_grad_()
    target, weights = torch.zeros(1, 32, 32), torch.full((1, 32, 32), float(weight))
    compute_segmentation_loss(logits, target, weights, torch.tensor([is_unlocated])).backward()
    return logits.grad[0]


def test_clean_frame_lowers_every_logit():
    assert (compute_gradient(weight=1, is_unlocated=False) > 0).all()


def test_unknown_frame_has_no_gradient():
    assert not compute_gradient(weight=0, is_unlocated=False).any()


def test_whole_frame_positive_raises_only_its_peak():
    gradient = compute_gradient(weight=0, is_unlocated=True)
    assert gradient[0, 0] < 0 and (gradient <= 0).all() and not gradient[1:].any()
