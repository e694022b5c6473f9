import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve_train.data.targets import PLANE_COUNT, POLYP, POLYP_WEIGHT
from endoserve_train.training.distillation import fill_unknown_targets

UNKNOWN = [0, 0, 0, 0]
BOX = [1, 0, 0, 0], [1, 0, 1, 1]  # a core, the rest of the box, and two pixels outside it
FOUND, MISSED = [0.9, 0.6, 0.3, 0.05], [0.05] * 4


@pytest.mark.parametrize(
    ("labels", "is_unlocated", "predicted", "expected"),
    [
        pytest.param((UNKNOWN, UNKNOWN), True, FOUND, (FOUND, [1] * 4), id="whole frame, found"),
        pytest.param((UNKNOWN, UNKNOWN), True, MISSED, (UNKNOWN,) * 2, id="whole frame, missed"),
        pytest.param(BOX, False, FOUND, ([1, 0.6, 0, 0], [1] * 4), id="box, found"),
        pytest.param(BOX, False, MISSED, BOX, id="box, missed"),
        pytest.param((UNKNOWN, UNKNOWN), False, FOUND, (UNKNOWN, [0, 0, 0, 1]), id="unlabeled"),
        pytest.param(([0] * 4, [1] * 4), False, FOUND, ([0] * 4, [1] * 4), id="clean"),
    ],
)
def test_teacher_fills_only_what_the_labels_confirm(labels, is_unlocated, predicted, expected):
    targets, planes = torch.zeros(1, PLANE_COUNT, 1, 4), [POLYP, POLYP_WEIGHT]
    targets[0, planes, 0] = torch.tensor(labels).float()
    probabilities = torch.tensor(predicted).view(1, 1, 1, 4)
    fill_unknown_targets(targets, probabilities, torch.tensor([is_unlocated]))
    torch.testing.assert_close(targets[0, planes, 0], torch.tensor(expected).float())
