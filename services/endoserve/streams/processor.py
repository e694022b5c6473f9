"""Runs a stream's frames through the pipeline concurrently, and yields the results in order."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.analysis.pipeline import FrameAnalysis, Pipeline
from endoserve.analysis.status import build_unanalyzed_findings
from endoserve.analysis.stream_state import StreamState
from endoserve.errors import BadInputError
from endoserve.frames.source import FrameSource
from endoserve.streams.annotator import StreamAnnotator
from endoserve.streams.clock import MIN_VALIDATED_INTERVALS_AT_END, FrameTime, StreamClock
from endoserve.streams.result import FrameResult
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api

MAX_CONCURRENT_FRAMES = 3  # enough to decode one frame while others are in the models
MAX_CONCURRENT_LIVE_FRAMES = 2  # more would only delay the newest frame
MAX_UNREAD_LIVE_RESULTS = 256  # beyond this, backpressure applies even to a live sender
_DROPPED_DECODER = FrameSource.from_error("the frame was dropped").decoder

type SourceAnalyzer[SourceT] = Callable[[SourceT, StreamState], Awaitable[FrameAnalysis]]


def analyze_stream[SourceT: FrameSource](
    pipeline: Pipeline,
    sources: AsyncIterator[SourceT],
    options: AnalysisOptions,
    stream_options: StreamOptions,
    on_result: Callable[[FrameResult[SourceT]], None] | None = None,
    analyze_source: SourceAnalyzer[SourceT] | None = None,
) -> AsyncGenerator[FrameResult[SourceT]]:
    """Yields one result for each of `sources`, in order, with tracks and alerts.

    An error from `sources` is raised after the results of the frames that preceded it.
    `analyze_source` replaces the call to `pipeline`, so that a server can schedule and trace it.
    """

    def call_pipeline(source: SourceT, stream_state: StreamState) -> Awaitable[FrameAnalysis]:
        return pipeline.analyze_frame(source.get_frame, options, stream_state=stream_state)

    annotator = StreamAnnotator(pipeline.cards.get("pathology"), stream_options.first_track_id)
    processor = _StreamProcessor(
        analyze_source or call_pipeline, annotator, options, stream_options.live, on_result
    )
    return processor.generate_results(sources)


@dataclass
class _PendingFrame[SourceT: FrameSource]:
    source: SourceT
    frame_time: FrameTime
    arrival_s: float = field(default_factory=time.perf_counter)
    has_started: bool = False
    task: asyncio.Task[FrameAnalysis] = field(init=False)


class _StreamProcessor[SourceT: FrameSource]:
    def __init__(
        self,
        analyze_source: SourceAnalyzer[SourceT],
        annotator: StreamAnnotator,
        options: AnalysisOptions,
        is_live: bool,
        on_result: Callable[[FrameResult[SourceT]], None] | None,
    ) -> None:
        self._analyze_source, self._annotator = analyze_source, annotator
        self._options, self._is_live, self._on_result = options, is_live, on_result
        self._semaphore = asyncio.Semaphore(
            MAX_CONCURRENT_LIVE_FRAMES if self._is_live else MAX_CONCURRENT_FRAMES
        )
        self._queue = asyncio.Queue[_PendingFrame[SourceT] | None](
            MAX_UNREAD_LIVE_RESULTS if self._is_live else MAX_CONCURRENT_FRAMES - 1
        )
        self._tasks: set[asyncio.Task[FrameAnalysis]] = set()
        self._clock = StreamClock(options.modality, live=self._is_live)

    async def generate_results(
        self, sources: AsyncIterator[SourceT]
    ) -> AsyncGenerator[FrameResult[SourceT]]:
        reader = asyncio.create_task(self._enqueue_frames(sources))
        try:
            sequence = 0
            while pending := await self._queue.get():
                result = await self._await_result(pending, sequence)
                if self._on_result:
                    self._on_result(result)
                yield result
                sequence += 1
            if error := await reader:
                raise error
        finally:
            for task in (reader, *self._tasks):
                task.cancel()

    async def _enqueue_frames(self, sources: AsyncIterator[SourceT]) -> Exception | None:
        """Starts a task for each source, and returns the error that ended `sources`, if any."""
        previous: _PendingFrame[SourceT] | None = None
        failure = None
        try:
            async for source in sources:
                self._clock.validate_intervals()
                if self._is_live and previous and not previous.has_started:
                    previous.source.decoder = _DROPPED_DECODER  # releases the encoded bytes
                    previous.task.cancel()
                previous = self._schedule_frame(source)
                await self._queue.put(previous)
                await asyncio.sleep(0)  # lets the task start, if the semaphore is free
            self._clock.validate_intervals(MIN_VALIDATED_INTERVALS_AT_END)
        except Exception as error:
            failure = error
        await self._queue.put(None)
        return failure

    def _schedule_frame(self, source: SourceT) -> _PendingFrame[SourceT]:
        pending = _PendingFrame(source, self._clock.assign_time(source.time_ms))
        pending.task = asyncio.create_task(self._analyze_frame(pending))
        self._tasks.add(pending.task)
        pending.task.add_done_callback(self._discard_task)
        return pending

    def _discard_task(self, task: asyncio.Task[FrameAnalysis]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # otherwise asyncio logs it if the stream ends before this frame

    async def _analyze_frame(self, pending: _PendingFrame[SourceT]) -> FrameAnalysis:
        # Released only when the result is built, which bounds a slow consumer's decoded frames.
        await self._semaphore.acquire()
        pending.has_started = True
        stream_state = self._annotator.build_stream_state(pending.frame_time.time_ms)
        return await self._analyze_source(pending.source, stream_state)

    async def _await_result(
        self, pending: _PendingFrame[SourceT], sequence: int
    ) -> FrameResult[SourceT]:
        await asyncio.wait([pending.task])
        outcome, detail, analysis = api.FRAME_OUTCOME_PROCESSED, "", None
        if pending.task.cancelled():
            outcome = api.FRAME_OUTCOME_DROPPED
            findings = build_unanalyzed_findings(self._options, pb.ANALYSIS_STATUS_SKIPPED)
        else:
            self._semaphore.release()
            try:
                analysis = pending.task.result()
                findings = analysis.findings
            except BadInputError as error:
                outcome, detail = api.FRAME_OUTCOME_BAD_FRAME, str(error)
                findings = build_unanalyzed_findings(self._options, pb.ANALYSIS_STATUS_FAILED)
        findings.frame_id = pending.source.id
        findings.time_ms, follows_false_gap = pending.frame_time
        if analysis:
            self._annotator.annotate_findings(analysis)
        latency_s = time.perf_counter() - pending.arrival_s
        return FrameResult(
            pending.source, findings, sequence, outcome, detail, latency_s, follows_false_gap
        )
