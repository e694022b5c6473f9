"""`endoserve` with a null backend, which returns cached outputs instead of running the models.

Usage: python -m endoserve_tools.benchmarks.null_server serve [OPTION]...
"""

import sys
from typing import Any
from unittest.mock import patch

from endoserve.arrays import Tensors
from endoserve.backends import factory
from endoserve.backends.backend import Backend
from endoserve.cli.main import main
from endoserve.models.card import ModelCard

CACHE_MISS_MESSAGE = "null backend: cache miss"
FINGERPRINT_STRIDE = 997  # A prime, so that the samples cover every row, column and channel.


class NullBackend:
    """Runs `backend` once per distinct input, so that postprocessing still gets real outputs."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outputs: dict[tuple[str, bytes], Tensors] = {}

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Returns the cached outputs for `inputs`, computing them and logging a miss if absent."""
        key = card.name, inputs[card.input.name].ravel()[::FINGERPRINT_STRIDE].tobytes()
        if key not in self._outputs:
            print(CACHE_MISS_MESSAGE, file=sys.stderr, flush=True)
            self._outputs[key] = await self._backend.infer(card, inputs, deadline)
        return self._outputs[key]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


if __name__ == "__main__":
    create_real_backend = factory.create_backend
    with patch(
        "endoserve.analysis.assembly.create_backend",
        lambda *args, **kwargs: NullBackend(create_real_backend(*args, **kwargs)),
    ):
        main()
