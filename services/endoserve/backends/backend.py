"""The inference backend interface: named tensors in, named tensors out."""

from typing import Protocol

import numpy as np

from endoserve.arrays import Tensors
from endoserve.models.card import ModelCard


class Backend(Protocol):
    """Runs models, in this process or on a model server."""

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Returns a tensor for each of `card.outputs`, by name, or raises ModelError.

        `deadline` is the event loop time at which the caller cancels this call.
        """

    def is_ready(self) -> bool:
        """Returns whether every model can serve a request now."""

    async def close(self) -> None:
        """Releases the backend's threads and connections."""


def concatenate_tensors(results: list[Tensors]) -> Tensors:
    """Joins the results of consecutive parts of a batch along the batch dimension."""
    if len(results) == 1:  # avoids a copy on the per-frame path
        return results[0]
    return {name: np.concatenate([tensors[name] for tensors in results]) for name in results[0]}
