"""Analyzes uploaded files as one examination."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import ExitStack, aclosing
from dataclasses import dataclass

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.errors import BadInputError, ServerError
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import resize_image
from endoserve.frames.source import FrameSource
from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.reports import formatting
from endoserve.reports.redaction import redact_screen
from endoserve.settings import AnalysisSettings, ServerSettings
from endoserve.streams.account import is_outside_body
from endoserve.streams.result import FrameResult
from endoserve.studies.drawing import encode_jpeg
from endoserve.studies.file_analysis import FileAnalyzer
from endoserve.studies.inputs import InputFailure, InputFrame
from endoserve.v1.findings_pb2 import Findings
from endoserve.viewer.events import Event, StudyRecorder, has_detection
from endoserve.viewer.snapshot import encode_base64
from endoserve.viewer.upload_files import STUDY_NAME, Upload, identify_files, store_upload

# The page plays these images: a browser cannot decode DICOM, or most recorders' video formats.
MIN_PLAYBACK_INTERVAL_MS = 60  # a frame with a detection is always sent
MAX_PLAYBACK_HEIGHT = 576
PLAYBACK_JPEG_QUALITY = 75


@dataclass(frozen=True)
class _ServiceAnalyzer:
    """An Analyzer that goes through the service's admission control and metrics."""

    service: FrameAnalysisService
    caller_id: str
    still_size_bytes: int

    async def analyze_frame(
        self, read_frame: Callable[[], Frame], options: AnalysisOptions
    ) -> Findings:
        start_time = time.perf_counter()
        return await self.service.analyze_frame(
            read_frame, options, self.caller_id, self.still_size_bytes, start_time
        )

    def analyze_stream[S: FrameSource](
        self, sources: AsyncIterator[S], options: AnalysisOptions, stream_options: StreamOptions
    ) -> AsyncGenerator[FrameResult[S]]:
        return self.service.analyze_stream(sources, options, stream_options, self.caller_id)

    async def close(self) -> None: ...


async def analyze_upload(
    service: FrameAnalysisService,
    settings: ServerSettings,
    upload: Upload,
    options: AnalysisOptions,
    caller_id: str,
) -> AsyncGenerator[Event]:
    """Yield the frames for playback, then the study's event.

    If the service fails after the first frame, the study is incomplete, and the error follows it.
    """
    with service.admit_stream(), ExitStack() as stack:
        stored_files = await store_upload(upload, settings.max_upload_mb, stack)
        input_files = await asyncio.to_thread(identify_files, stored_files, settings.max_message_mb)
        still_sizes = [stored_files[i.index].size_bytes for i in input_files if not i.is_recording]
        analyzer = _ServiceAnalyzer(service, caller_id, max(still_sizes, default=0))
        file_analyzer = FileAnalyzer(analyzer, options, AnalysisSettings().capsule_rate)
        recorder, last_sent_ms = StudyRecorder(STUDY_NAME, options), -math.inf
        study, error = recorder.study, None
        study.input_files = input_files
        try:
            async with aclosing(file_analyzer.analyze_files(input_files)) as outcomes:
                async for outcome in outcomes:
                    if isinstance(outcome, InputFailure):
                        study.add_failure(outcome)
                        continue
                    recorder.add_result(outcome)
                    is_due = recorder.time_ms - last_sent_ms >= MIN_PLAYBACK_INTERVAL_MS
                    if is_due or has_detection(outcome.findings):
                        last_sent_ms = recorder.time_ms
                        yield recorder.build_frame_event(outcome) | {
                            "image": await asyncio.to_thread(_encode_playback_image, outcome),
                            "progress": _describe_progress(outcome, len(stored_files)),
                        }
        except ServerError as server_error:
            error = server_error
            study.add_failure(InputFailure(STUDY_NAME, f"the analysis stopped: {error}"))
        if not study.timeline.times_ms:
            raise error or BadInputError(study.build_summary().omissions[0].cause)
        yield await asyncio.to_thread(recorder.build_study_event)
    if error:
        raise error


def _encode_playback_image(result: FrameResult[InputFrame]) -> str:
    """Return a base64 JPEG, or "" for a frame that is undecodable or may show a face or a name."""
    if is_outside_body(result.findings) or not result.findings.width:
        return ""
    rgb = result.source.get_frame().rgb
    if len(rgb) > MAX_PLAYBACK_HEIGHT:
        width = max(1, rgb.shape[1] * MAX_PLAYBACK_HEIGHT // len(rgb))
        rgb = resize_image(rgb, (width, MAX_PLAYBACK_HEIGHT))
    rgb = redact_screen(rgb, result.findings, show_screen=True)
    return encode_base64(encode_jpeg(rgb, PLAYBACK_JPEG_QUALITY))


def _describe_progress(result: FrameResult[InputFrame], file_count: int) -> Event:
    """Return how far the analysis got. `fraction` is None if the recording's length is unknown."""
    source, parts = result.source, []
    file_index, fraction = source.input_file.index, None
    if file_count > 1:
        parts.append(f"file {file_index + 1} of {file_count}")
    if source.index is None:
        fraction = (file_index + 1) / file_count
    elif source.frame_count:
        fraction = (file_index + min((source.index + 1) / source.frame_count, 1)) / file_count
    if not source.is_still:
        parts.append(formatting.format_time(result.findings.time_ms))
    return {"fraction": fraction, "text": ", ".join(parts) or "the image"}
