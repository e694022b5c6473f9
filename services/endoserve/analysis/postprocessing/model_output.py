"""A model's output tensor, with its card."""

from typing import NamedTuple

from endoserve.arrays import Array
from endoserve.models.card import ModelCard


class ModelOutput(NamedTuple):
    """Holds a model's output for one frame, without the batch dimension."""

    card: ModelCard
    values: Array
