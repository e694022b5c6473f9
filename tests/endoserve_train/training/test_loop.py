import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve.errors import ConfigurationError
from endoserve_train.training import loop
from endoserve_train.training.loop import EarlyStopping, train_network


def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)

    def run_training(name, seed=0, interrupt_at=None):
        torch.manual_seed(0)
        network, steps = torch.nn.Linear(3, 1), []

        def compute_loss(step):
            if len(steps) == interrupt_at:
                raise KeyboardInterrupt
            steps.append(step)
            return network(torch.from_numpy(step.rng.normal(size=(4, 3))).float()).square().mean()

        options = {"learning_rate": 0.1, "seed": seed, "checkpoint_path": tmp_path / name}
        train_network(network, compute_loss, step_count=40, **options)
        return network.weight.tolist(), len(steps)

    expected, _ = run_training("uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        run_training("resumed", interrupt_at=20)
    assert run_training("resumed") == (expected, 20)
    assert run_training("other-seed", seed=1)[0] != expected


def test_early_stopping_ends_the_run_and_its_resumption(tmp_path):
    network, validation_losses, steps = torch.nn.Linear(1, 1), iter([3, 1, 2, 1, 0]), []

    def compute_loss(step):
        steps.append(step)
        return network.weight.sum()

    stopping = EarlyStopping(lambda: next(validation_losses), interval_steps=5, patience=2)
    options = {"learning_rate": 0.1, "seed": 0, "checkpoint_path": tmp_path / "checkpoint"}
    for _ in range(2):
        train_network(network, compute_loss, step_count=100, early_stopping=stopping, **options)
    assert len(steps) == 20


def test_non_finite_loss_is_an_error(tmp_path):
    network = torch.nn.Linear(1, 1)
    options = {"learning_rate": 0.1, "seed": 0, "checkpoint_path": tmp_path / "checkpoint"}
    with pytest.raises(ConfigurationError, match="the loss at step 0 is nan"):
        train_network(network, lambda _: network.weight.sum() * torch.nan, step_count=5, **options)
