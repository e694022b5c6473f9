"""The training loop: seeded, resumable, and with an exponential moving average of the weights."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import numpy as np
import torch
from numpy.random import Generator
from rich.progress import Progress
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from endoserve.errors import ConfigurationError
from endoserve.serialization.files import write_atomically

CHECKPOINT_INTERVAL_S = 120
_DEFAULT_RATE_FACTORS = MappingProxyType({"trunk": 0.4})  # pretrained layers move more slowly


@dataclass(frozen=True)
class TrainingStep:
    """What a step's batch may depend on, besides torch's global generator."""

    rng: Generator
    progress: float  # the fraction of the run that is complete


BatchLoss = Callable[[TrainingStep], Tensor]  # samples a batch and computes its loss


@dataclass(frozen=True)
class EarlyStopping:
    """Stops once `patience` consecutive validation losses fail to improve on the lowest."""

    compute_validation_loss: Callable[[], float]
    interval_steps: int
    patience: int

    def should_stop(self, losses: list[float]) -> bool:
        return bool(losses) and len(losses) - 1 - int(np.argmin(losses)) >= self.patience


def autocast_on_gpu(device: str) -> torch.autocast:
    """Returns a context that enables bfloat16 if `device` is a GPU."""
    return torch.autocast(device, torch.bfloat16, enabled=device == "cuda")


def train_network(
    network: nn.Module,
    batch_loss: BatchLoss,
    *,
    step_count: int,
    learning_rate: float,
    seed: int,
    checkpoint_path: Path,
    rate_factors: Mapping[str, float] = _DEFAULT_RATE_FACTORS,
    use_sgd: bool = False,
    early_stopping: EarlyStopping | None = None,
) -> None:
    """Trains `network` in place, resuming from `checkpoint_path` if it exists.

    Each step has its own seed, so a resumed run equals an uninterrupted one. `rate_factors`
    multiplies the learning rate by parameter name prefix; the first match applies.
    """
    network.to(memory_format=torch.channels_last).train()
    optimizer = _build_optimizer(network, rate_factors, use_sgd)
    update_average = get_ema_multi_avg_fn(1 - min(1, 15 / min(step_count, 50_000)))  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=update_average, use_buffers=True)
    stateful: dict[str, nn.Module | torch.optim.Optimizer] = {
        "network": network,
        "average": average,
        "optimizer": optimizer,
    }

    first_step, validation_losses = 0, []
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, weights_only=True)
        first_step, validation_losses = checkpoint["step"], checkpoint["validation_losses"]
        for name, component in stateful.items():
            component.load_state_dict(checkpoint[name])

    saved_at, losses = time.monotonic(), []
    with Progress() as progress:
        task = progress.add_task("Training", total=step_count, completed=first_step)
        for step in range(first_step, step_count):
            if early_stopping and early_stopping.should_stop(validation_losses):
                break
            rate = learning_rate * _compute_rate_factor((step + 0.5) / step_count)
            for group in optimizer.param_groups:
                group["lr"] = rate * group["rate_factor"]
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(int(rng.integers(2**31)))
            optimizer.zero_grad()
            loss_tensor = batch_loss(TrainingStep(rng, step / step_count))
            loss_tensor.backward()  # type: ignore[no-untyped-call]
            loss = loss_tensor.item()
            if not math.isfinite(loss):
                raise ConfigurationError(f"training diverged: the loss at step {step} is {loss}")
            nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            optimizer.step()
            average.update_parameters(network)
            losses.append(loss)
            progress.advance(task)
            is_last = step + 1 == step_count
            if early_stopping and (step + 1) % early_stopping.interval_steps == 0:
                validation_losses.append(early_stopping.compute_validation_loss())
                progress.console.print(f"validation loss: {validation_losses[-1]:.4f}")
                is_last |= early_stopping.should_stop(validation_losses)
            if is_last or time.monotonic() - saved_at > CHECKPOINT_INTERVAL_S:
                states = {name: component.state_dict() for name, component in stateful.items()}
                position = {"step": step + 1, "validation_losses": validation_losses}
                with write_atomically(checkpoint_path) as path, path.open("wb") as file:
                    torch.save(states | position, file)
                progress.console.print(f"step {step + 1}/{step_count}: loss {np.mean(losses):.4f}")
                saved_at, losses = time.monotonic(), []
    network.load_state_dict(average.module.state_dict())
    network.eval()


def _build_optimizer(
    network: nn.Module, rate_factors: Mapping[str, float], use_sgd: bool
) -> torch.optim.Optimizer:
    trainable = {name: value for name, value in network.named_parameters() if value.requires_grad}
    if use_sgd:
        group = {"params": list(trainable.values()), "rate_factor": 1}
        return torch.optim.SGD([group], lr=1, momentum=0.9, weight_decay=1e-4)
    parameters = defaultdict(list)
    for name, value in trainable.items():
        factor = next(
            (rate_factors[prefix] for prefix in rate_factors if name.startswith(prefix)), 1
        )
        parameters[factor, 0.05 if value.ndim > 1 else 0].append(value)
    groups = [
        {"params": values, "rate_factor": factor, "weight_decay": decay}
        for (factor, decay), values in parameters.items()
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def _compute_rate_factor(progress: float) -> float:
    """A linear warm-up over the first 3% of the steps, then cosine decay to 2%."""
    return min(progress / 0.03, 0.02 + 0.98 * (1 + math.cos(math.pi * progress)) / 2)
