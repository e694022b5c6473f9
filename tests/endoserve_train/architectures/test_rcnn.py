import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve_train.architectures.rcnn import build_mask_rcnn


def test_mask_rcnn_trains_on_a_batch_without_polyps():
    network = build_mask_rcnn("resnet10t", pretrained=False, frozen=True, width=8).train()
    target = {
        "boxes": torch.zeros(0, 4),
        "labels": torch.zeros(0, dtype=torch.int64),
        "masks": torch.zeros(0, 64, 64, dtype=torch.uint8),
    }
    _, losses = network(255 * torch.rand(2, 64, 64, 3), [target] * 2)
    sum(losses.values()).backward()
    assert losses["loss_mask"] == 0 < losses["loss_classifier"]
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    assert all(tensor.isfinite().all() for tensor in [*gradients, *network.buffers()])
