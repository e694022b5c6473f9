"""Two ways to fit the pathology classifier to a subset of the polyps, and score the others.

`crops` has one array for each polyp, of views x height x width x 3. The first view is unaugmented.
"""

import copy

import numpy as np
import torch
from rich.progress import track
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from endoserve.arrays import Array
from endoserve_train.architectures.pathology import PathologyClassifier
from endoserve_train.data.augmentation import jitter_color
from endoserve_train.training.loop import TrainingStep, train_network
from endoserve_train.training.run import TrainingRun

BATCH_SIZE = 16


class LinearProbe:
    """Fits only the heads: a few hundred polyps are too few to train the trunk."""

    def __init__(
        self, network: PathologyClassifier, crops: list[Array], labels: Array, run: TrainingRun
    ) -> None:
        self._network, self._labels = network.eval().to(run.device), labels
        with torch.inference_mode():
            batches = (torch.from_numpy(views).to(run.device) for views in crops)
            features = [
                torch.cat(network.pool_features(batch), 1).flatten(1).cpu()
                for batch in track(batches, "Extracting features", len(crops))
            ]
        self._features = torch.stack(features).numpy()  # polyps x views x channels
        # Inception's wide levels would dominate its narrow ones, so each is scaled by its width.
        widths = np.array(network.trunk.channels[1:])
        self._scales = 1 if run.config.system == "lite" else np.repeat(widths / widths[0], widths)

    def fit_subset(self, indices: Array) -> None:
        """Fits the network's heads to the polyps at `indices`."""
        _, view_count, channel_count = self._features.shape
        samples = self._features[indices].reshape(-1, channel_count)
        mean, deviation = samples.mean(axis=0), (samples.std(axis=0) + 1e-3) * self._scales
        model = LogisticRegression(alpha=125 * view_count, max_iter=1000)
        model.fit((samples - mean) / deviation, np.repeat(self._labels[indices], view_count))
        self._weights = model.coef_[0] / deviation
        self._bias = float(model.intercept_[0] - self._weights @ mean)
        head_weights = torch.from_numpy(self._weights).split(self._network.trunk.channels[1:])  # type: ignore[no-untyped-call]
        bias = torch.tensor([self._bias / len(head_weights)])
        for head, weight in zip(self._network.heads, head_weights, strict=True):
            head.load_state_dict({"weight": weight.view(1, -1, 1, 1), "bias": bias})

    def predict_logits(self, indices: Array) -> Array:
        """Returns the logit of the unaugmented view of each polyp at `indices`."""
        return np.asarray(self._features[indices, 0] @ self._weights + self._bias)


class FineTuner:
    """Trains every layer with Adam, as the paper does, from the initial weights for each subset."""

    def __init__(
        self, network: PathologyClassifier, crops: list[Array], labels: Array, run: TrainingRun
    ) -> None:
        self._network, self._crops, self._labels, self._run = network, crops, labels, run
        self._initial_state, self._fit_count = copy.deepcopy(network.state_dict()), 0

    def fit_subset(self, indices: Array) -> None:
        """Trains the network on the polyps at `indices`."""
        run = self._run

        def compute_batch_loss(step: TrainingStep) -> Tensor:
            rng = step.rng
            batch = rng.choice(indices, BATCH_SIZE)
            crops = [jitter_color(rng.choice(self._crops[index]), rng, 0.2) for index in batch]
            logits = self._network(torch.from_numpy(np.stack(crops)).to(run.device))[:, 0]
            labels = torch.from_numpy(self._labels[batch]).to(logits)
            return functional.binary_cross_entropy_with_logits(logits, labels)

        self._fit_count += 1
        self._network.to(run.device).load_state_dict(self._initial_state)
        train_network(
            self._network,
            compute_batch_loss,
            step_count=max(1, run.epochs * len(indices) // BATCH_SIZE),
            learning_rate=3e-4,
            seed=run.seed,
            checkpoint_path=run.get_checkpoint_path(self._fit_count),
        )

    @torch.no_grad()
    def predict_logits(self, indices: Array) -> Array:
        """Returns the logit of the unaugmented view of each polyp at `indices`."""
        crops = (torch.from_numpy(self._crops[index][:1]) for index in indices)
        return np.array([self._network(crop.to(self._run.device)).item() for crop in crops])
