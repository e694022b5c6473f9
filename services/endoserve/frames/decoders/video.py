"""Reads the frames of a video file, and accounts for the content that it cannot deliver."""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.frame import PictureType

from endoserve.errors import BadInputError, NotEndoscopyError
from endoserve.frames.decoders.containers import check_container
from endoserve.frames.decoders.video_frame import convert_video_frame
from endoserve.frames.decoders.video_timeline import MIN_CLOCK_RESET_S, Timeline
from endoserve.frames.omission import IncompleteRecordingError, Omission, OmissionKind
from endoserve.frames.resolution import MAX_PIXELS, validate_frame_size
from endoserve.frames.source import FrameSource, Recording, validate_frame_count

# Playlists are left out: they would make FFmpeg open other files and addresses.
_FORMATS = "mov,matroska,avi,asf,flv,mxf,dv,ogg,nut,ivf,mpeg,mpegts,mpegvideo,m4v,h264,hevc"
_CONCATENABLE_FORMATS = ("mpeg", "mpegts")
# The other formats have no duration in their header, so FFmpeg estimates one.
_FORMATS_WITH_DURATION = ("mov", "matroska", "asf", "flv", "mxf", "nut")
_CONTAINER_OPTIONS = {"format_whitelist": _FORMATS, "max_pixels": str(MAX_PIXELS)}
_COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
MAX_TRACK_OFFSET_S = 1.0  # a recorder does not start and stop its tracks at the same instant
_JOIN_WINDOW_PACKETS = 3
_ZEROED_RUN = bytes(128)
DAMAGED_FRAME = "the frame is damaged"


def open_container(file: BinaryIO) -> tuple[InputContainer, av.VideoStream]:
    """Opens a video file, and selects its main track.

    Raises NotEndoscopyError for a file that holds only audio.
    """
    # FFmpeg would let a misleading suffix outweigh the content.
    unnamed_file: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        container = av.open(unnamed_file, "r", options=_CONTAINER_OPTIONS)
    except av.FFmpegError, OSError:
        raise BadInputError(
            "not a video that can be opened, or truncated before its index"
        ) from None
    tracks = _list_video_tracks(container)
    if not tracks and container.streams.audio and not container.streams.data:
        raise NotEndoscopyError("the file holds audio, but no video")
    best = container.streams.best("video")
    stream = next((track for track in tracks if track is best), tracks[0] if tracks else None)
    if stream is None or stream.codec_context is None:
        raise BadInputError("the file holds no video that can be decoded")
    validate_frame_size(stream.codec_context.width, stream.codec_context.height)
    validate_frame_count(stream.frames)
    return container, stream


def open_video(
    file: BinaryIO,
    as_stored: bool = False,
    validate_size: Callable[[tuple[int, int]], None] | None = None,
) -> Recording:
    """Opens a video file.

    `as_stored` skips rotation and aspect correction, for formats whose coordinates refer to the
    stored pixel grid. `validate_size` receives the stored size before any frame is decoded.
    """
    container, stream = open_container(file)
    if validate_size:
        validate_size((stream.codec_context.width, stream.codec_context.height))
    configure_decoder(stream.codec_context)
    reader = _VideoReader(file, container, stream)
    pixel_aspect = None if as_stored else float(stream.sample_aspect_ratio or 1)
    return Recording(reader.iterate_sources(pixel_aspect), stream.frames or None)


def configure_decoder(decoder: av.VideoCodecContext) -> None:
    """Makes the decoder report the damage that it would conceal."""
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    if decoder.name == "h264":
        # It flags concealed frames, unless slice threads are on. "explode" would also reject the
        # malformed SEI metadata that some cameras write.
        decoder.thread_count = 1
    else:
        decoder.options |= {"err_detect": "crccheck+explode"}


def _list_video_tracks(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & _COVER_ART]


def _count_expected_packets(stream: av.VideoStream, format_name: str) -> int:
    """Returns the number of packets that the container lists, or 0 if it lists only some."""
    if format_name == "mxf":  # its time base is one frame
        return stream.duration or 0
    if format_name in ("mov", "avi"):
        return sum(entry.size > 0 for entry in stream.index_entries)
    return 0


def _has_zeroed_sector(packet: av.Packet[Any]) -> bool:
    """Returns whether a packet holds a run of zeros that is not padding before a start code.

    The arithmetic decoders of H.264 and HEVC accept any bits, but their syntax forbids such runs.
    """
    following = bytes(packet).partition(_ZEROED_RUN)[2].lstrip(b"\0")
    return following[:1] not in (b"", b"\1")


def _is_key_frame(video_frame: av.VideoFrame) -> bool:
    return video_frame.key_frame or video_frame.pict_type == PictureType.I


class DamageTracker:
    """A predicted frame inherits the damage of its references, without any error flag."""

    def __init__(self) -> None:
        self.is_reference_damaged = False  # set it when a packet cannot be decoded

    def check_frame(self, video_frame: av.VideoFrame) -> bool:
        """Returns whether the next decoded frame is damaged."""
        if _is_key_frame(video_frame):
            self.is_reference_damaged = video_frame.is_corrupt
        elif video_frame.pict_type != PictureType.B:
            self.is_reference_damaged |= video_frame.is_corrupt
        return video_frame.is_corrupt or self.is_reference_damaged


class _VideoReader:
    """Decodes one track, and compares what it read with what the container declares."""

    def __init__(self, file: BinaryIO, container: InputContainer, stream: av.VideoStream) -> None:
        self._file, self._container, self._stream = file, container, stream
        self._format = container.format.name.partition(",")[0]
        self._interval_s = float(1 / (stream.average_rate or stream.guessed_rate or 25))
        self._timeline = Timeline(self._interval_s, self._format in _CONCATENABLE_FORMATS)
        self._track_count = len(_list_video_tracks(container))
        if self._format == "avi":  # FFmpeg shrinks a truncated AVI's duration to fit its size
            self._declared_end_s = float(stream.frames * (stream.time_base or 0))
        elif self._format in _FORMATS_WITH_DURATION:
            self._declared_end_s = (container.duration or 0) / av.time_base
        else:
            self._declared_end_s = 0
        self._expected_packet_count = _count_expected_packets(stream, self._format)
        self._packet_count = self._frame_count = 0
        self._ranges_s: dict[str, tuple[float, float]] = {}  # of the video, and of the others
        self._last_dts: int | None = None
        self._corrupt_indices: list[int] = []
        self._has_demux_error = False

    def iterate_sources(self, pixel_aspect: float | None) -> Iterator[FrameSource]:
        """Yields every frame, then raises IncompleteRecordingError if content was omitted."""
        damage = DamageTracker()
        for video_frame in self._decode_frames():
            self._frame_count += 1
            validate_frame_count(self._frame_count)
            if video_frame is None:
                damage.is_reference_damaged = True
                yield FrameSource.from_error(
                    DAMAGED_FRAME, 1000 * self._timeline.advance_time(None)
                )
                continue
            time_s = self._timeline.advance_time(
                self._get_time_s(video_frame), _is_key_frame(video_frame)
            )
            time_ms = 1000 * time_s
            if damage.check_frame(video_frame):
                yield FrameSource.from_error(DAMAGED_FRAME, time_ms)
            else:
                yield FrameSource(partial(convert_video_frame, video_frame, pixel_aspect), time_ms)
        if omissions := self._find_omissions():
            raise IncompleteRecordingError(omissions)

    def _get_time_s(self, video_frame: av.VideoFrame) -> float | None:
        # AVI stores no presentation times, and FFmpeg's guesses may be out of order.
        timestamp = video_frame.dts if self._format == "avi" else video_frame.pts
        if timestamp is None or not video_frame.time_base:
            return None
        return float(timestamp * video_frame.time_base)

    def _decode_frames(self) -> Iterator[av.VideoFrame | None]:
        """Yields each frame, or None for an undecodable one."""
        with self._container:
            for packet in self._read_packets():
                is_video = packet.stream is self._stream
                self._record_time_range(packet, is_video)
                if not is_video:
                    continue
                if packet.size:  # the last packet is empty, and flushes the decoder
                    self._record_video_packet(packet)
                try:
                    video_frames: list[av.VideoFrame | None] = [*self._stream.decode(packet)]
                except av.FFmpegError:
                    video_frames = [None]
                yield from video_frames

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        try:
            yield from self._container.demux()
        except av.FFmpegError, IndexError:  # PyAV's IndexError: a track appeared after the header
            self._has_demux_error = True

    def _record_video_packet(self, packet: av.Packet[Any]) -> None:
        self._packet_count += 1
        codec_name = self._stream.codec_context.name
        if packet.is_corrupt or (codec_name in ("h264", "hevc") and _has_zeroed_sector(packet)):
            self._corrupt_indices.append(self._packet_count)
        if self._is_start_of_joined_recording(packet):
            # The continuity counter restarts too, which flags the preceding packets as corrupt.
            first_index = self._packet_count - _JOIN_WINDOW_PACKETS
            self._corrupt_indices = [
                index for index in self._corrupt_indices if index < first_index
            ]
        self._last_dts = packet.dts

    def _record_time_range(self, packet: av.Packet[Any], is_video: bool) -> None:
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is None or not packet.time_base or packet.is_discard:
            return
        start_s = float(timestamp * packet.time_base)
        end_s = start_s + float((packet.duration or 0) * packet.time_base)
        if is_video and self._format != "avi":
            self._timeline.set_origin(start_s)
        track = "video" if is_video else "others"
        first_s, last_s = self._ranges_s.get(track, (start_s, end_s))
        # Only a concatenable format resets its clock; elsewhere, a step backward is reordering.
        is_clock_reset = self._format in _CONCATENABLE_FORMATS and end_s < last_s - 1
        self._ranges_s[track] = first_s, end_s if is_clock_reset else max(last_s, end_s)

    def _is_start_of_joined_recording(self, packet: av.Packet[Any]) -> bool:
        if not packet.is_keyframe or packet.dts is None or self._last_dts is None:
            return False
        step_s = float((packet.dts - self._last_dts) * (packet.time_base or 0))
        return self._format in _CONCATENABLE_FORMATS and not 0 < step_s <= MIN_CLOCK_RESET_S

    def _find_omissions(self) -> list[Omission]:
        structure = check_container(self._file, self._format)
        omissions = []
        if (track_count := max(self._track_count, structure.min_video_track_count)) > 1:
            message = f"the file holds {track_count} video tracks, and only one was analyzed"
            omissions.append(Omission(OmissionKind.EXTRA_TRACK, message))

        is_packet_missing = self._packet_count < self._expected_packet_count
        has_hole = structure.has_hole or bool(self._corrupt_indices) or is_packet_missing
        # An MP4 index lists every frame, so a long interval there is the recorder's own.
        is_decoded = self._frame_count >= self._packet_count
        is_indexed = self._format == "mov" and is_decoded and not has_hole
        gaps = [] if is_indexed else self._timeline.find_gaps(has_hole or structure.is_truncated)
        early_end = self._find_early_end(structure.is_truncated)
        if has_hole and not (gaps or early_end):
            gaps = [Omission(OmissionKind.GAP, "part of the video's data is damaged or missing")]
        return [*omissions, *self._find_late_start(), *gaps, *early_end]

    def _find_late_start(self) -> list[Omission]:
        if not {"others", "video"} <= self._ranges_s.keys():
            return []
        delay_s = self._ranges_s["video"][0] - self._ranges_s["others"][0]
        if delay_s <= MAX_TRACK_OFFSET_S:
            return []
        message = f"the video starts {delay_s:.1f} s after the recording's other tracks"
        return [Omission(OmissionKind.GAP, message, None, 1000 * delay_s)]

    def _find_early_end(self, is_truncated: bool) -> list[Omission]:
        end_s = self._timeline.time_s + self._interval_s
        ends_s = {track: last_s for track, (_, last_s) in self._ranges_s.items()}
        read_end_s = max(ends_s.values(), default=0)
        overhang_s = read_end_s - ends_s.get("video", read_end_s)
        unread_s = self._declared_end_s - read_end_s if self._declared_end_s else 0
        # The last audio packet may be long, and may not state its duration.
        if unread_s > max(1.5 * self._interval_s, MAX_TRACK_OFFSET_S * ("others" in ends_s)):
            missing_s = overhang_s + unread_s
            message = f"the video is truncated at {end_s:.1f} s of {end_s + missing_s:.1f} s"
        elif overhang_s > MAX_TRACK_OFFSET_S:
            missing_s = overhang_s
            message = f"the video ends at {end_s:.1f} s of a {end_s + missing_s:.1f} s recording"
        elif is_truncated or self._has_demux_error or not self._frame_count:
            message = f"the video is truncated at {end_s:.1f} s"
            return [Omission(OmissionKind.EARLY_END, message, 1000 * end_s)]
        else:
            return []
        return [Omission(OmissionKind.EARLY_END, message, 1000 * end_s, 1000 * missing_s)]
