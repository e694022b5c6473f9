"""An Analyzer that calls a running service."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable

import grpc

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.client.channel import build_call_metadata, open_channel
from endoserve.client.stream_responses import read_responses
from endoserve.errors import BadInputError, ModelError
from endoserve.frames.decoders.raw import encode_raw
from endoserve.frames.frame import Frame
from endoserve.frames.source import FrameSource
from endoserve.settings import ClientSettings
from endoserve.streams.result import FrameResult
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1 import frame_pb2
from endoserve.v1.findings_pb2 import Findings
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub

CALL_TIMEOUT_S = 60
MAX_FRAMES_IN_FLIGHT = 32  # each holds its decoded pixels until its result is consumed


class RemoteAnalyzer:
    """Decodes locally and sends only pixels: a file's name and headers may identify a patient."""

    def __init__(self, settings: ClientSettings) -> None:
        self._address, self._metadata = settings.server, build_call_metadata(settings)
        self._channel = open_channel(settings, retry=True)
        self._stub = FrameAnalysisStub(self._channel)

    async def analyze_frame(
        self, read_frame: Callable[[], Frame], options: AnalysisOptions
    ) -> Findings:
        """Analyze one frame. The channel retries the call while the service is overloaded."""
        frame = await _build_frame_message(read_frame)
        request = api.AnalyzeFrameRequest(frame=frame, **options.to_request_fields())
        try:
            call = self._stub.AnalyzeFrame(request, timeout=CALL_TIMEOUT_S, metadata=self._metadata)
            return (await call).findings
        except grpc.aio.AioRpcError as error:
            raise self._convert_rpc_error(error) from None

    async def analyze_stream[S: FrameSource](
        self, sources: AsyncIterator[S], options: AnalysisOptions, stream_options: StreamOptions
    ) -> AsyncGenerator[FrameResult[S]]:
        """Yield one result per source, in order. An error of `sources` is raised after the last."""
        in_flight: deque[tuple[S, str]] = deque()  # each source, and its decode error if any
        free_slots = asyncio.Semaphore(MAX_FRAMES_IN_FLIGHT)
        source_errors: list[Exception] = []

        async def generate_requests() -> AsyncIterator[api.AnalyzeStreamRequest]:
            yield api.AnalyzeStreamRequest(
                mode=api.STREAM_MODE_LIVE if stream_options.live else api.STREAM_MODE_RECORDED,
                first_track_id=stream_options.first_track_id,
                **options.to_request_fields(),
            )
            try:
                async for source in sources:
                    await free_slots.acquire()
                    try:
                        frame, decode_error = await _build_frame_message(source.get_frame), ""
                    except BadInputError as error:  # an empty frame keeps the sequence aligned
                        frame, decode_error = frame_pb2.Frame(id="unreadable"), str(error)
                    if source.time_ms is not None:
                        frame.time_ms = source.time_ms
                    in_flight.append((source, decode_error))
                    yield api.AnalyzeStreamRequest(frame=frame)
            except Exception as error:  # gRPC would cancel the call, and lose pending responses
                source_errors.append(error)

        call = self._stub.AnalyzeStream(generate_requests(), metadata=self._metadata)
        try:
            async for response in read_responses(call):
                if response.HasField("findings"):
                    source, decode_error = in_flight.popleft()
                    free_slots.release()
                    findings, detail = response.findings, decode_error or response.detail
                    findings.frame_id = source.id
                    yield FrameResult(source, findings, response.sequence, response.outcome, detail)
        except grpc.aio.AioRpcError as error:
            raise self._convert_rpc_error(error) from None
        finally:
            call.cancel()
            free_slots.release()  # lets a blocked request generator end
        if source_errors:
            raise source_errors[0]

    async def close(self) -> None:
        """Close the channel."""
        await self._channel.close()

    def _convert_rpc_error(self, error: grpc.aio.AioRpcError) -> Exception:
        is_bad_input = error.code() == grpc.StatusCode.INVALID_ARGUMENT
        error_type = BadInputError if is_bad_input else ModelError
        return error_type(f"{self._address}: {error.code().name}: {error.details()}")


async def _build_frame_message(read_frame: Callable[[], Frame]) -> frame_pb2.Frame:
    return await asyncio.to_thread(lambda: frame_pb2.Frame(raw=encode_raw(read_frame())))
