"""Decodes a live source on a thread of its own, and reconnects to it."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import av
from av.container import InputContainer

from endoserve.errors import BadInputError
from endoserve.frames.decoders.video import DamageTracker, configure_decoder
from endoserve.frames.decoders.video_frame import convert_video_frame
from endoserve.frames.source import FrameSource
from endoserve.live.address import SourceAddress
from endoserve.live.srt import SrtReader
from endoserve.studies.inputs import format_cause

logger = logging.getLogger(__name__)
OPEN_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 3.0
RETRY_DELAY_S = 0.5
MAX_LAG_S = 2.0  # below READ_TIMEOUT_S, after which FFmpeg flushes the frames that it held
# By default, FFmpeg buffers 5 s of a transport stream before it delivers the first frame.
_LOW_LATENCY_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}


def get_time_ms() -> float:
    """Returns the time of the one clock that frames, gaps and examinations share."""
    return 1000 * time.monotonic()


@dataclass(kw_only=True)
class CapturedFrame(FrameSource):
    """A frame, timed when it was decoded: a sender's own clock restarts at each connection."""

    time_ms: float
    is_damaged: bool = False


async def run_capture(address: SourceAddress, on_frame: Callable[[CapturedFrame], None]) -> None:
    """Calls `on_frame` on the event loop for each frame, until it is cancelled."""
    loop, stop_requested = asyncio.get_running_loop(), threading.Event()
    failure = loop.create_future()

    def run_thread() -> None:
        try:
            for frame in _generate_frames(address, stop_requested):
                loop.call_soon_threadsafe(on_frame, frame)
        except Exception as error:
            with suppress(RuntimeError):  # the loop has closed
                if not stop_requested.is_set():
                    loop.call_soon_threadsafe(failure.set_exception, error)

    # A read from a device cannot be interrupted, but libsrt hangs at exit if it is still in use.
    threading.Thread(target=run_thread, name="capture", daemon=address.scheme != "srt").start()
    try:
        await failure
    finally:
        stop_requested.set()


def _generate_frames(
    address: SourceAddress, stop_requested: threading.Event
) -> Iterator[CapturedFrame]:
    last_cause: str | None = ""  # None while frames arrive
    while not stop_requested.is_set():
        try:
            with ExitStack() as stack:
                for frame in _decode_frames(_open_container(address, stack, stop_requested)):
                    if stop_requested.is_set():
                        return
                    if last_cause is not None:
                        logger.info("receiving %s", address.name)
                    last_cause = None
                    yield frame
            cause = "the stream ended"
        except av.ExitError:
            cause = "timed out"
        except av.FFmpegError as error:
            cause = error.strerror or "unknown error"  # str(error) quotes the address
        except (OSError, BadInputError) as error:
            cause = format_cause(error)
        if cause != last_cause and not stop_requested.is_set():
            logger.warning("no video from %s: %s; retrying", address.name, cause)
        last_cause = cause
        stop_requested.wait(RETRY_DELAY_S)


def _open_container(
    address: SourceAddress, stack: ExitStack, stop_requested: threading.Event
) -> InputContainer:
    is_srt = address.scheme == "srt"
    container = av.open(
        stack.enter_context(SrtReader(address, READ_TIMEOUT_S, stop_requested))
        if is_srt
        else address.url,
        "r",
        format=address.format_name,
        # PyAV quotes unused options in a warning, and those of SRT include its passphrase.
        container_options=_LOW_LATENCY_OPTIONS | ({} if is_srt else address.options),
        timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S),
    )
    return stack.enter_context(container)


def _decode_frames(container: InputContainer) -> Iterator[CapturedFrame]:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise BadInputError("it has no video that can be decoded")
    configure_decoder(stream.codec_context)
    damage, last_frame_ms = DamageTracker(), get_time_ms()
    for packet in _read_packets(container, stream):
        try:
            video_frames = stream.decode(packet)
        except av.FFmpegError:
            damage.is_reference_damaged, video_frames = True, []
        for video_frame in video_frames:
            pixel_aspect = float(stream.codec_context.sample_aspect_ratio or 1)
            last_frame_ms = get_time_ms()
            yield CapturedFrame(
                partial(convert_video_frame, video_frame, pixel_aspect),
                time_ms=last_frame_ms,
                is_damaged=damage.check_frame(video_frame),
            )
        if get_time_ms() - last_frame_ms > 1000 * OPEN_TIMEOUT_S:  # the codec may have changed
            raise BadInputError("its data cannot be decoded")


def _read_packets(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[av.Packet[av.VideoStream]]:
    """Raises BadInputError once the packets lag, so that old video is never shown as current.

    That happens after a stall, or if decoding is too slow. Reconnecting discards the backlog.
    """
    min_offset_s = math.inf
    try:
        for packet in container.demux(stream):
            if packet.dts is not None and packet.time_base:
                offset_s = get_time_ms() / 1000 - float(packet.dts * packet.time_base)
                min_offset_s = min(min_offset_s, offset_s)
                if offset_s - min_offset_s > MAX_LAG_S:
                    raise BadInputError(f"it stalled, or is more than {MAX_LAG_S:g} s behind")
            yield packet
    except IndexError:  # PyAV's error for a track that appears after the header
        raise BadInputError("its tracks changed") from None
