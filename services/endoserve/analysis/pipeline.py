"""Runs one frame through the models, identically for every interface and backend."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.stream_state import StreamState
from endoserve.analysis.view_analysis import ViewAnalysis
from endoserve.analysis.view_merge import merge_views
from endoserve.arrays import Array, Tensors
from endoserve.backends.backend import Backend
from endoserve.errors import ModelTimeoutError
from endoserve.frames.frame import Frame
from endoserve.models.card import MAX_BATCH_SIZE, ModelCard
from endoserve.models.outputs import validate_outputs
from endoserve.models.roles import assign_roles
from endoserve.runtime.concurrency import gather_or_cancel
from endoserve.runtime.threads import count_usable_cores, create_worker_pool
from endoserve.settings import PipelineSettings
from endoserve.v1 import findings_pb2 as pb

DEFAULT_MODEL_TIMEOUT_S: float = PipelineSettings.model_fields["model_timeout_s"].default


class PipelineObserver:
    """Receives stage and model latencies. The base class is a no-op."""

    def record_stage(self, name: str, seconds: float) -> None:
        """Records the duration of `queue`, `decode` or `prepare`. Called on a worker thread."""

    def record_model_run(self, run: pb.ModelRun) -> None:
        """Records a model run that completed, failed or was cancelled."""


@dataclass(frozen=True)
class FrameAnalysis:
    """Holds a frame's findings, and the decoded frame from which they were computed.

    If the screen shows several images, `frame.split_views()` omits those outside the body, unless
    all are. `weak_polyps` score below the threshold, and are given only with a `stream_state`.
    """

    findings: pb.Findings
    frame: Frame
    weak_polyps: Sequence[pb.Polyp] = ()


class Pipeline:
    """Decodes a frame, runs the requested models on each of its views, and builds the findings.

    `assembly.build_pipeline` creates a pipeline from settings. The attribute `cards` holds a
    single-role card for each role.
    """

    def __init__(
        self,
        cards: list[ModelCard],
        backend: Backend,
        model_timeout_s: float = DEFAULT_MODEL_TIMEOUT_S,
        observer: PipelineObserver | None = None,
    ) -> None:
        self._model_cards = assign_roles(cards)
        self.cards = {
            role: card.select_roles([role]) for card in self._model_cards for role in card.roles
        }
        self.backend = backend
        self.model_timeout_s = model_timeout_s
        self._observer = observer or PipelineObserver()
        # More threads than cores would only hold more full-size images in memory.
        self._decode_pool = create_worker_pool(count_usable_cores(), "decode")

    async def warm_up(self) -> None:
        """Runs every model once. Raises ModelError if one returns no valid output."""
        for card in self._model_cards:
            batch = np.zeros((1, *card.input.item_shape), card.input.dtype)
            await self._infer_batch(card, batch, deadline=None)

    async def close(self) -> None:
        """Cancels queued decodes, and closes the backend."""
        self._decode_pool.shutdown(wait=False, cancel_futures=True)
        await self.backend.close()

    async def analyze(
        self,
        read_frame: Callable[[], Frame],
        options: AnalysisOptions,
        deadline: float | None = None,
    ) -> pb.Findings:
        """Returns only the findings of `analyze_frame`."""
        return (await self.analyze_frame(read_frame, options, deadline)).findings

    async def analyze_frame(
        self,
        read_frame: Callable[[], Frame],
        options: AnalysisOptions,
        deadline: float | None = None,
        *,
        stream_state: StreamState | None = None,
    ) -> FrameAnalysis:
        """Analyzes the frame that `read_frame` returns, calling it once on a worker thread.

        `deadline` is in event loop time. Raises ModelError if a requested model fails, unless
        `options.allow_partial` is set.
        """
        prepare = partial(
            self._prepare_frame, read_frame, options, deadline, stream_state, time.perf_counter()
        )
        frame, analyses = await asyncio.get_running_loop().run_in_executor(
            self._decode_pool, prepare
        )
        view_findings = await gather_or_cancel(analysis.compute_findings() for analysis in analyses)
        weak_polyps = [polyp for analysis in analyses for polyp in analysis.weak_polyps]
        return FrameAnalysis(*merge_views(frame, view_findings), weak_polyps)

    def _prepare_frame(
        self,
        read_frame: Callable[[], Frame],
        options: AnalysisOptions,
        deadline: float | None,
        stream_state: StreamState | None,
        queued_at: float,
    ) -> tuple[Frame, list[ViewAnalysis]]:
        """Decodes and preprocesses a frame. Runs on a worker thread, off the event loop."""
        started_at = time.perf_counter()
        frame = read_frame()
        decoded_at = time.perf_counter()
        if stream_state:
            frame = stream_state.layout_cache.assign_fields_of_view(frame)
        analyses = [
            ViewAnalysis(
                view,
                options,
                model_cards=self._model_cards,
                role_cards=self.cards,
                infer=partial(self._infer_batch, deadline=deadline),
                record_run=self._observer.record_model_run,
                stream_state=stream_state,
            )
            for view in frame.split_views()
        ]
        self._observer.record_stage("queue", started_at - queued_at)
        self._observer.record_stage("decode", decoded_at - started_at)
        self._observer.record_stage("prepare", time.perf_counter() - decoded_at)
        return frame, analyses

    async def _infer_batch(self, card: ModelCard, batch: Array, deadline: float | None) -> Tensors:
        """Calls the backend in chunks of at most MAX_BATCH_SIZE, and validates each output."""
        started_at = asyncio.get_running_loop().time()
        model_deadline = started_at + self.model_timeout_s
        deadline = min(deadline or model_deadline, model_deadline)
        results = []
        try:
            async with asyncio.timeout_at(deadline):
                for start in range(0, len(batch), MAX_BATCH_SIZE):
                    chunk = batch[start : start + MAX_BATCH_SIZE]
                    tensors = await self.backend.infer(card, {card.input.name: chunk}, deadline)
                    results.append(validate_outputs(card, tensors, len(chunk)))
        except TimeoutError:
            timeout_s = max(0.0, deadline - started_at)
            raise ModelTimeoutError(
                f"model {card.name} timed out after {timeout_s:.3g} s"
            ) from None
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
