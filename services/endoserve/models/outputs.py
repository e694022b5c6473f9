"""Validates a model's output tensors against its card."""

import numpy as np

from endoserve.arrays import Array, Tensors
from endoserve.errors import ModelError
from endoserve.models.card import ModelCard, OutputSpec

_MAX_PROBABILITY = 1.001  # allows for rounding in reduced-precision graphs


def validate_outputs(card: ModelCard, tensors: Tensors, batch_size: int) -> Tensors:
    """Returns the card's output tensors as float32.

    Raises ModelError if one is missing, has the wrong shape or dtype, or has a value that is NaN
    or outside [0, 1].
    """
    return {
        spec.name: _validate_output(card.name, spec, tensors, batch_size) for spec in card.outputs
    }


def _validate_output(model_name: str, spec: OutputSpec, tensors: Tensors, batch_size: int) -> Array:
    output, expected_shape = tensors.get(spec.name), (batch_size, *spec.item_shape)
    if output is None or output.shape != expected_shape or output.dtype.kind != "f":
        actual = "no tensor" if output is None else f"{output.dtype} of shape {output.shape}"
        raise ModelError(
            f"model {model_name}: output {spec.name!r} must be floating point of shape "
            f"{expected_shape}; got {actual}"
        )
    if not (output.min() >= 0 and output.max() <= _MAX_PROBABILITY):  # NaN fails both comparisons
        raise ModelError(
            f"model {model_name}: output {spec.name!r} must be in [0, 1]; "
            f"got min={output.min()}, max={output.max()}"
        )
    return output.astype(np.float32, copy=False)
