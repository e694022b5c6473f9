"""Reads the frames of a DICOM file. A header identifies a patient, so errors never quote it."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, count, repeat
from typing import BinaryIO

from pydicom import Dataset, uid

from endoserve.frames.decoders.dicom_frame import (
    BAD_PIXEL_DATA,
    apply_header,
    decode_compressed_frame,
    decode_native_frame,
    validate_stream_size,
)
from endoserve.frames.decoders.dicom_header import (
    DicomHeader,
    compute_frame_length,
    read_dicom_header,
)
from endoserve.frames.decoders.dicom_pixel_data import (
    ByteRange,
    group_fragments,
    list_fragments,
    read_range,
)
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.frame import Frame
from endoserve.frames.omission import IncompleteRecordingError, Omission, OmissionKind
from endoserve.frames.source import FrameDecoder, FrameSource, Recording

_COPY_CHUNK_BYTES = 1 << 20


def open_dicom(file: BinaryIO, header: DicomHeader | None = None) -> Recording:
    """Opens a DICOM file. Pass `header` if it has already been read."""
    header = header or read_dicom_header(file)
    is_count_known = header.frame_count > 1 or header.is_still
    sources = _iterate_timed_sources(file, header)
    return Recording(sources, header.frame_count if is_count_known else None)


def _iterate_timed_sources(file: BinaryIO, header: DicomHeader) -> Iterator[FrameSource]:
    with convert_decode_errors(BAD_PIXEL_DATA):
        times_ms = _iterate_times_ms(header.dataset)
    read_count, last_time_ms = 0, None
    for source in _iterate_sources(file, header):
        if (time_ms := next(times_ms)) is not None:
            source = replace(source, time_ms=time_ms)
        read_count, last_time_ms = read_count + 1, source.time_ms
        yield source
    if read_count < header.frame_count:
        message = f"the DICOM file is truncated: it has {read_count} of {header.frame_count} frames"
        start_ms = duration_ms = None
        if last_time_ms:
            interval_ms = last_time_ms / max(read_count - 1, 1)
            start_ms = last_time_ms + interval_ms
            duration_ms = interval_ms * (header.frame_count - read_count)
        omission = Omission(OmissionKind.EARLY_END, message, start_ms, duration_ms)
        raise IncompleteRecordingError([omission])


def _iterate_times_ms(dataset: Dataset) -> Iterator[float | None]:
    if "FrameTimeVector" in dataset and dataset["FrameTimeVector"].VM > 1:
        intervals_ms = list(dataset.FrameTimeVector)
        if all(isinstance(interval_ms, float) and interval_ms >= 0 for interval_ms in intervals_ms):
            return chain(accumulate(map(float, intervals_ms)), repeat(None))
    if isinstance(interval_ms := dataset.get("FrameTime"), float) and interval_ms > 0:
        return count(0, float(interval_ms))
    return repeat(None)


def _iterate_sources(file: BinaryIO, header: DicomHeader) -> Iterator[FrameSource]:
    if header.pixel_data.length is not None:
        yield from _iterate_native_sources(file, header, header.pixel_data.length)
        return
    fragments, is_terminated = list_fragments(file, header.pixel_data)
    if header.is_video:
        yield from _iterate_video_sources(file, header, fragments)
    else:
        is_rle = header.transfer_syntax == uid.RLELossless
        frames = [[part] for part in fragments] if is_rle else group_fragments(file, fragments)
        for frame_fragments in frames:
            encoded = b"".join(read_range(file, fragment) for fragment in frame_fragments)
            yield FrameSource(partial(decode_compressed_frame, encoded, header))
        if len(frames) <= (header.declared_frame_count or 0):
            return  # the declared count tells whether frames are missing
    if not is_terminated:
        message = "the DICOM file is truncated: its pixel data has no end delimiter"
        raise IncompleteRecordingError([Omission(OmissionKind.EARLY_END, message)])


def _iterate_native_sources(
    file: BinaryIO, header: DicomHeader, length: int
) -> Iterator[FrameSource]:
    frame_length = compute_frame_length(header.dataset, header.photometric)
    for index in range(length // frame_length):
        offset = header.pixel_data.offset + index * frame_length
        data = read_range(file, ByteRange(offset, frame_length))
        if len(data) < frame_length:
            return
        yield FrameSource(partial(decode_native_frame, data, header))


def _iterate_video_sources(
    file: BinaryIO, header: DicomHeader, fragments: list[ByteRange]
) -> Iterator[FrameSource]:
    from endoserve.frames.decoders.video import open_video

    def decode_frame(decoder: FrameDecoder, full_size: bool = False) -> Frame:
        frame = decoder(full_size)
        validate_stream_size((frame.width, frame.height), header)
        return apply_header(frame, header)

    with tempfile.TemporaryFile() as video_file:
        # One fragment may be gigabytes, so it is copied in chunks.
        for offset, length in fragments:
            for start in range(0, length, _COPY_CHUNK_BYTES):
                chunk = ByteRange(offset + start, min(length - start, _COPY_CHUNK_BYTES))
                video_file.write(read_range(file, chunk))
        video_file.seek(0)
        recording = open_video(
            video_file, as_stored=True, validate_size=partial(validate_stream_size, header=header)
        )
        for source in recording.sources:
            yield replace(source, decoder=partial(decode_frame, source.decoder))
