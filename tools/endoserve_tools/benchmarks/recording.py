"""Records the model calls that the pipeline makes, so that a benchmark can replay them alone."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.arrays import Array, Tensors
from endoserve.backends.backend import Backend
from endoserve.frames.frame import Frame
from endoserve.models.card import ModelCard
from endoserve.models.store import Model
from endoserve.v1.findings_pb2 import Findings

MODEL_TIMEOUT_S = 600


class ModelCall(NamedTuple):
    """The arguments of one `infer_sync` call."""

    card: ModelCard
    batch: Array


def record_calls(
    models: list[Model], backend: Backend, decode: Callable[[], Frame]
) -> tuple[Findings, list[ModelCall]]:
    """Analyzes one frame on `backend`, which stays open. Returns the findings and the calls."""
    recorder = _RecordingBackend(backend)

    async def analyze_frame() -> Findings:
        pipeline = Pipeline([model.active_card for model in models], recorder, MODEL_TIMEOUT_S)
        try:
            return await pipeline.analyze(decode, AnalysisOptions())
        finally:
            await pipeline.close()

    return asyncio.run(analyze_frame()), recorder.calls


class _RecordingBackend:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.calls: list[ModelCall] = []

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        self.calls.append(ModelCall(card, inputs[card.input.name]))
        return await self._backend.infer(card, inputs, deadline)

    def is_ready(self) -> bool:
        return self._backend.is_ready()

    async def close(self) -> None: ...
