"""Sends the newest frames to an analyzer, reconnects to it, and accounts for every other frame."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.analysis.status import build_unanalyzed_findings, mark_damaged
from endoserve.errors import ConfigurationError, EndoserveError, ServerError
from endoserve.frames.decoders.video import DAMAGED_FRAME
from endoserve.frames.source import FrameSource
from endoserve.live.capture import CapturedFrame
from endoserve.live.recorder import ExaminationRecorder
from endoserve.streams.analyzer import Analyzer
from endoserve.streams.result import FrameResult
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_analysis_pb2 import FRAME_OUTCOME_DROPPED

logger = logging.getLogger(__name__)
MAX_FRAMES_IN_FLIGHT = 2  # more would only delay the newest frame
RESULT_TIMEOUT_S = 5.0
RETRY_DELAY_S = 0.25
# A frame this close to its predecessor adds nothing, so a 60 Hz source is covered at 30 Hz.
MIN_DROPPED_INTERVAL_MS = 25
_DROPPED_DECODER = FrameSource.from_error("the frame was dropped").decoder

type AnalyzerFactory = Callable[[], AbstractAsyncContextManager[Analyzer]]


class LiveSession:
    """Gives each result to `recorder`, in order, and each analyzed frame to `on_result`."""

    def __init__(
        self,
        open_analyzer: AnalyzerFactory,
        options: AnalysisOptions,
        recorder: ExaminationRecorder,
        on_result: Callable[[FrameResult[CapturedFrame]], None],
    ) -> None:
        self._open_analyzer, self._options = open_analyzer, options
        self._recorder, self._on_result = recorder, on_result
        self._newest_frame = asyncio.Queue[CapturedFrame](1)
        self._unrecorded_times_ms = deque[float]()
        self._has_unrecorded_frame = asyncio.Event()
        self._last_recorded_ms = 0.0
        self._next_track_id = 1
        self._last_error_message = ""

    def submit_frame(self, frame: CapturedFrame) -> None:
        """Makes `frame` the next to be analyzed, and drops a frame that is still waiting."""
        if self._newest_frame.full():
            self._newest_frame.get_nowait()
        self._newest_frame.put_nowait(frame)
        self._unrecorded_times_ms.append(frame.time_ms)
        self._has_unrecorded_frame.set()

    async def run_analysis(self) -> None:
        """Analyzes frames until it is cancelled. Only a configuration error or a bug ends it."""
        finished_count = 0
        while True:
            await self._has_unrecorded_frame.wait()
            if finished_count != self._recorder.finished_count:
                finished_count, self._next_track_id = self._recorder.finished_count, 1
            try:
                async with self._open_analyzer() as analyzer:
                    await self._run_stream(analyzer, finished_count)
            except ConfigurationError:
                raise
            except (EndoserveError, TimeoutError) as error:
                message = str(error) or f"no result for {RESULT_TIMEOUT_S:g} s"
                if not self._last_error_message:
                    logger.warning("not analyzing: %s; retrying", message)
                self._last_error_message = message
                await asyncio.sleep(RETRY_DELAY_S)
            finally:
                self._record_dropped_frames(before_ms=float("inf"))
                if self._newest_frame.full():
                    self._newest_frame.get_nowait()

    async def _run_stream(self, analyzer: Analyzer, finished_count: int) -> None:
        """Returns when the examination ends, so that no track continues into the next patient's."""
        free_slots = asyncio.Semaphore(MAX_FRAMES_IN_FLIGHT)

        async def generate_frames() -> AsyncIterator[CapturedFrame]:
            while await free_slots.acquire():
                yield await self._newest_frame.get()

        stream_options = StreamOptions(live=True, first_track_id=self._next_track_id)
        results = analyzer.analyze_stream(generate_frames(), self._options, stream_options)
        async with aclosing(results):
            while await self._has_unrecorded_frame.wait():
                async with asyncio.timeout(RESULT_TIMEOUT_S):
                    result = await anext(results, None)
                if result is None:
                    raise ServerError("the server ended the stream")
                if finished_count != self._recorder.finished_count:
                    return
                free_slots.release()
                self._record_result(result)

    def _record_result(self, result: FrameResult[CapturedFrame]) -> None:
        if self._last_error_message:
            self._last_error_message = ""
            logger.info("analyzing again")
        findings, time_ms = result.findings, result.source.time_ms
        if result.source.is_damaged and findings.width:
            mark_damaged(findings)
            result = replace(result, detail=DAMAGED_FRAME)
        track_ids = (polyp.track_id + 1 for polyp in findings.polyps)
        self._next_track_id = max([self._next_track_id, *track_ids])
        self._record_dropped_frames(before_ms=time_ms)
        self._last_recorded_ms = time_ms
        self._recorder.add_result(result)
        if findings.width:
            self._on_result(result)

    def _record_dropped_frames(self, before_ms: float) -> None:
        """Also forgets the frame at `before_ms`, which has a result of its own."""
        times_ms = self._unrecorded_times_ms
        while times_ms and times_ms[0] <= before_ms:
            time_ms = times_ms.popleft()
            if self._last_recorded_ms + MIN_DROPPED_INTERVAL_MS <= time_ms < before_ms:
                self._last_recorded_ms = time_ms
                frame = CapturedFrame(_DROPPED_DECODER, time_ms=time_ms)
                findings = build_unanalyzed_findings(self._options, pb.ANALYSIS_STATUS_SKIPPED)
                self._recorder.add_result(FrameResult(frame, findings, 0, FRAME_OUTCOME_DROPPED))
        if not times_ms:
            self._has_unrecorded_frame.clear()
