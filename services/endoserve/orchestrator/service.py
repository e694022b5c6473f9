"""The frame analysis service, independent of gRPC and HTTP."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.analysis.pipeline import FrameAnalysis, Pipeline
from endoserve.analysis.stream_state import StreamState
from endoserve.errors import BadInputError, ModelError, RequestTimeoutError
from endoserve.frames.frame import Frame
from endoserve.frames.messages import copy_frame_metadata, decode_frame
from endoserve.frames.source import FrameSource
from endoserve.orchestrator import tracing
from endoserve.orchestrator.admission import AdmissionController
from endoserve.orchestrator.metrics import ServiceMetrics
from endoserve.orchestrator.stream_reader import RequestReceiver, StreamReader
from endoserve.streams.processor import analyze_stream
from endoserve.streams.responses import generate_responses
from endoserve.streams.result import FrameResult
from endoserve.v1.findings_pb2 import Findings
from endoserve.v1.frame_analysis_pb2 import (
    FRAME_OUTCOME_DROPPED,
    AnalyzeFrameRequest,
    AnalyzeStreamResponse,
)

STREAM_IDLE_TIMEOUT_S = 300
PARTIAL_RESPONSE_MARGIN_S = 0.05  # time for a partial response to arrive before the deadline


@dataclass
class FrameAnalysisService:
    """Runs the pipeline behind admission control, and records each frame's metrics.

    Callers with different values of `caller_id` get equal shares of the pipeline.
    """

    pipeline: Pipeline
    admission: AdmissionController
    metrics: ServiceMetrics
    is_warm: bool = False
    is_draining: bool = False
    _idle_timeouts: set[asyncio.Timeout] = field(default_factory=set)

    def is_ready(self) -> bool:
        """Return whether the service should receive new calls."""
        return self.is_warm and not self.is_draining and self.pipeline.backend.is_ready()

    async def warm_up(self) -> None:
        """Run every model once. Calls are rejected until this succeeds."""
        await self.pipeline.warm_up()
        self.is_warm = True

    def start_draining(self) -> None:
        """End every stream with its summary: a stream may outlast any grace period."""
        self.is_draining = True
        for timeout in self._idle_timeouts:
            if not timeout.expired():
                timeout.reschedule(0)

    async def handle_frame_request(
        self,
        receive_request: Callable[[], Awaitable[tuple[AnalyzeFrameRequest, int]]],
        caller_id: str,
        time_remaining_s: float | None = None,
    ) -> Findings:
        """Serve an AnalyzeFrame call.

        `receive_request` returns the request and its size in bytes. It is called only if the call
        is admitted.
        """
        start_time, loop = time.perf_counter(), asyncio.get_running_loop()
        deadline = math.inf if time_remaining_s is None else loop.time() + time_remaining_s
        self._check_warm()
        async with self.admission.admit_receive(caller_id, deadline):
            request, size_bytes = await receive_request()
        self._record_stage("receive", start_time)
        if not request.HasField("frame"):
            raise BadInputError("the request is empty: `frame` is unset")
        options = AnalysisOptions.from_message(request)
        if options.allow_partial:
            deadline -= min(PARTIAL_RESPONSE_MARGIN_S, (deadline - loop.time()) / 4)
        read_frame = partial(decode_frame, request.frame)
        findings = await self.analyze_frame(
            read_frame, options, caller_id, size_bytes, start_time, deadline
        )
        return copy_frame_metadata(findings, request.frame)

    async def handle_stream_requests(
        self, receive_request: RequestReceiver, caller_id: str
    ) -> AsyncGenerator[AnalyzeStreamResponse]:
        """Serve an AnalyzeStream call. The first request holds the options."""
        reader = StreamReader(self.admission, receive_request, caller_id)

        async def generate_sources() -> AsyncIterator[FrameSource]:
            while source := await self.wait_for_message(reader.read_source):
                yield source

        with self.admit_stream(), closing(reader):
            options, stream_options = await self.wait_for_message(reader.read_options)
            results = self.analyze_stream(generate_sources(), options, stream_options, caller_id)
            async with aclosing(generate_responses(results, stream_options)) as responses:
                async for response in responses:
                    yield response

    async def analyze_frame(
        self,
        read_frame: Callable[[], Frame],
        options: AnalysisOptions,
        caller_id: str,
        size_bytes: int,
        start_time: float,
        deadline: float = math.inf,
    ) -> Findings:
        """Admit and analyze a frame. `start_time` is its arrival, from `time.perf_counter`."""
        queue_time, max_wait_s = time.perf_counter(), self.pipeline.model_timeout_s
        async with self.admission.admit_frame(caller_id, size_bytes, deadline, max_wait_s):
            self._record_stage("schedule", queue_time)
            findings = await self.pipeline.analyze(read_frame, options, deadline)
        self.metrics.record_frame(findings, time.perf_counter() - start_time)
        return findings

    @contextmanager
    def admit_stream(self) -> Iterator[None]:
        """Hold a stream slot, or raise if the service is cold or full."""
        self._check_warm()
        with self.admission.admit_stream():
            yield

    async def analyze_stream[S: FrameSource](
        self,
        sources: AsyncIterator[S],
        options: AnalysisOptions,
        stream_options: StreamOptions,
        caller_id: str,
    ) -> AsyncGenerator[FrameResult[S]]:
        """Analyze a stream's frames in order. Call it inside `admit_stream`."""
        scheduler, is_live = self.admission.scheduler, stream_options.live

        async def analyze_source(source: S, stream_state: StreamState) -> FrameAnalysis:
            with tracing.trace_stream_frame():
                queue_time = time.perf_counter()
                async with (
                    scheduler.schedule_live_frame()
                    if is_live
                    else scheduler.schedule_frame(caller_id)
                ):
                    self._record_stage("schedule", queue_time)
                    return await self.pipeline.analyze_frame(
                        source.get_frame, options, stream_state=stream_state
                    )

        def on_result(result: FrameResult[S]) -> None:
            self.metrics.record_stream_result(result)
            if result.outcome == FRAME_OUTCOME_DROPPED:
                scheduler.restart_ramp_up()

        results = analyze_stream(
            self.pipeline, sources, options, stream_options, on_result, analyze_source
        )
        with scheduler.register_live_stream() if is_live else nullcontext():
            async with aclosing(results):
                async for result in results:
                    yield result

    async def wait_for_message[T](self, receive_message: Callable[[], Awaitable[T]]) -> T:
        """Return a stream's next message. Raise if the stream is idle or the service draining."""
        timeout = asyncio.timeout(STREAM_IDLE_TIMEOUT_S)
        try:
            if not self.is_draining:
                async with timeout:
                    self._idle_timeouts.add(timeout)
                    return await receive_message()
        except TimeoutError:
            if not self.is_draining:
                message = f"no frame was received for {STREAM_IDLE_TIMEOUT_S} s"
                raise RequestTimeoutError(message) from None
        finally:
            self._idle_timeouts.discard(timeout)
        raise ModelError("this replica is shutting down; reconnect")

    def _check_warm(self) -> None:
        if not self.is_warm:
            raise ModelError("the models aren't ready yet")

    def _record_stage(self, name: str, start_time: float) -> None:
        duration_s = time.perf_counter() - start_time
        self.metrics.record_stage(name, duration_s)
        tracing.record_stage_span(name, duration_s)
