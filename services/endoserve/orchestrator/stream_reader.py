"""Reads an AnalyzeStream call's requests within the memory budget, as frame sources."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.frames.frame import Frame
from endoserve.frames.messages import decode_frame
from endoserve.frames.source import FrameSource
from endoserve.orchestrator.admission import AdmissionController
from endoserve.orchestrator.memory import Reservation
from endoserve.v1 import frame_pb2
from endoserve.v1.frame_analysis_pb2 import AnalyzeStreamRequest

type RequestReceiver = Callable[[], Awaitable[tuple[AnalyzeStreamRequest, int] | None]]


@dataclass
class _MessageDecoder:
    """Decodes a message once, on a worker thread, then frees it and its reservation."""

    message: frame_pb2.Frame
    reservation: Reservation
    loop: asyncio.AbstractEventLoop

    def __call__(self, full_size: bool = False) -> Frame:
        try:
            return decode_frame(self.message, full_size)
        finally:
            self.message = frame_pb2.Frame()
            with suppress(RuntimeError):  # the loop has closed during shutdown
                self.loop.call_soon_threadsafe(self.reservation.release)


class StreamReader:
    """Holds a reservation for each request, from before it is read until it is decoded or dropped.

    `receive_request` returns the next request and its size in bytes, or None at the stream's end.
    """

    def __init__(
        self, admission: AdmissionController, receive_request: RequestReceiver, caller_id: str
    ) -> None:
        self._admission, self._receive_request = admission, receive_request
        self._caller_id = caller_id
        self._is_live = True  # until the first request gives the mode
        self._frame_bytes = 0
        self._first_capture_ns: int | None = None
        self._first_source: FrameSource | None = None
        self._undecoded: list[tuple[FrameSource, _MessageDecoder]] = []
        self._latest_reservation = Reservation(admission.memory)

    async def read_options(self) -> tuple[AnalysisOptions, StreamOptions]:
        """Read the first request, and return its options. It may also hold the first frame."""
        request = await self._read_request() or AnalyzeStreamRequest()
        options, stream_options = (
            AnalysisOptions.from_message(request),
            StreamOptions.from_message(request),
        )
        self._is_live = stream_options.live
        if request.HasField("frame"):
            self._first_source = self._create_source(request.frame)
        else:
            self._latest_reservation.release()
        return options, stream_options

    async def read_source(self) -> FrameSource | None:
        """Return the next frame, or None at the end of the stream."""
        if source := self._first_source:
            self._first_source = None
            return source
        self._release_dropped_frames()
        request = await self._read_request()
        return None if request is None else self._create_source(request.frame)

    def close(self) -> None:
        """Release every reservation."""
        self._latest_reservation.release()
        for _, decoder in self._undecoded:
            decoder.reservation.release()

    async def _read_request(self) -> AnalyzeStreamRequest | None:
        reservation = self._latest_reservation = Reservation(self._admission.memory)
        try:
            async with self._admission.admit_stream_read(
                reservation, self._frame_bytes, self._caller_id, is_live=self._is_live
            ):
                request, size_bytes = await self._receive_request() or (None, 0)
        except BaseException:
            reservation.release()
            raise
        if request is not None and request.HasField("frame"):
            self._frame_bytes = size_bytes
            self._admission.record_stream_frame(size_bytes)
        reservation.resize(size_bytes)
        return request

    def _create_source(self, message: frame_pb2.Frame) -> FrameSource:
        time_ms = message.time_ms if message.HasField("time_ms") else None
        if time_ms is None and message.HasField("capture_time"):
            capture_ns = message.capture_time.seconds * 10**9 + message.capture_time.nanos
            if self._first_capture_ns is None:
                self._first_capture_ns = capture_ns
            time_ms = (capture_ns - self._first_capture_ns) / 1e6
        decoder = _MessageDecoder(message, self._latest_reservation, asyncio.get_running_loop())
        source = FrameSource(decoder, time_ms, message.id)
        self._undecoded.append((source, decoder))
        return source

    def _release_dropped_frames(self) -> None:
        """The stream processor drops a frame by replacing its source's decoder."""
        for source, decoder in self._undecoded:
            if source.decoder is not decoder:
                decoder.reservation.release()
        self._undecoded = [
            (source, decoder)
            for source, decoder in self._undecoded
            if decoder.reservation.size_bytes
        ]
