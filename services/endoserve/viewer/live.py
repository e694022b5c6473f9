"""Analyzes the frames of the viewer's capture device as a live stream."""

import asyncio
import struct
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.errors import BadInputError, EndoserveError
from endoserve.frames.media import decode_still
from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.studies.inputs import InputFailure, InputFile, InputFrame
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.viewer.events import Event, StudyRecorder

_TIMESTAMP = struct.Struct("<d")
_LIVE_INPUT = InputFile(0, "live", "", "live capture", is_recording=True)


async def analyze_live_capture(
    service: FrameAnalysisService,
    messages: AsyncIterator[bytes],
    options: AnalysisOptions,
    caller_id: str,
) -> AsyncGenerator[Event]:
    """Yield an event for each message, then the study's event. An error is raised after that.

    A message is a capture time in ms, as a little-endian float64, followed by a JPEG.
    """
    recorder, failure = StudyRecorder(_LIVE_INPUT.study_name, options), None
    recorder.study.input_files = [_LIVE_INPUT]
    with service.admit_stream():
        frames = _generate_frames(service, messages)
        results = service.analyze_stream(frames, options, StreamOptions(live=True), caller_id)
        try:
            async with aclosing(results):
                async for result in results:
                    recorder.add_result(result)
                    is_dropped = result.outcome == api.FRAME_OUTCOME_DROPPED
                    yield {"kind": "dropped"} if is_dropped else recorder.build_frame_event(result)
        except EndoserveError as error:
            failure = error
            recorder.study.add_failure(
                InputFailure(_LIVE_INPUT.name, "the capture was interrupted")
            )
        yield await asyncio.to_thread(recorder.build_study_event)
    if failure:
        raise failure


async def _generate_frames(
    service: FrameAnalysisService, messages: AsyncIterator[bytes]
) -> AsyncIterator[InputFrame]:
    index = 0
    while (message := await service.wait_for_message(lambda: anext(messages, None))) is not None:
        if len(message) < _TIMESTAMP.size:
            raise BadInputError(
                f"a live message must start with an 8-byte timestamp; got {len(message)} bytes"
            )
        (time_ms,), jpeg = _TIMESTAMP.unpack_from(message), message[_TIMESTAMP.size :]
        decoder = partial(decode_still, jpeg)
        yield InputFrame(decoder, time_ms, f"frame {index}", input_file=_LIVE_INPUT, index=index)
        index += 1
