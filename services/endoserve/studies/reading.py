"""Reads input files as frames."""

from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from endoserve.errors import BadInputError
from endoserve.frames.frame import Frame
from endoserve.frames.media import decode_still, open_recording
from endoserve.frames.source import FrameDecoder, FrameSource
from endoserve.studies.inputs import InputFile, InputFrame, format_cause

if TYPE_CHECKING:
    from endoserve.frames.decoders.dicom_header import DicomHeader

MAX_STILL_BYTES = 400 << 20  # 50 megapixels of 16-bit RGBA


def read_still(path: str, full_size: bool = False, header: DicomHeader | None = None) -> Frame:
    """Decodes an image file or a single-frame DICOM file. Raises BadInputError if it cannot."""
    try:
        if (size_bytes := Path(path).stat().st_size) > MAX_STILL_BYTES:
            raise BadInputError(
                f"a still image must be at most {MAX_STILL_BYTES >> 20} MB; "
                f"got {size_bytes >> 20} MB"
            )
        encoded = Path(path).read_bytes()
    except OSError as error:
        raise BadInputError(format_cause(error)) from None
    return decode_still(encoded, full_size, header)


def open_still(input_file: InputFile, time_ms: float | None = None) -> InputFrame:
    """Returns a still's only frame. The file is read when the frame is decoded."""
    decoder: FrameDecoder = partial(read_still, input_file.path, header=input_file.dicom_header)
    if input_file.unreadable_cause:
        decoder = FrameSource.from_error(input_file.unreadable_cause).decoder
    return InputFrame(
        decoder, time_ms, _format_frame_id(input_file, None), input_file=input_file, is_still=True
    )


def read_recording(input_file: InputFile) -> Generator[InputFrame]:
    """Yields a recording's frames. Raises BadInputError after them if content was omitted."""
    with Path(input_file.path).open("rb") as file:
        recording = open_recording(file, input_file.dicom_header)
        for index, source in enumerate(recording.sources):
            yield InputFrame(
                source.decoder,
                source.time_ms,
                _format_frame_id(input_file, index),
                input_file=input_file,
                index=index,
                frame_count=recording.frame_count,
                is_still=not recording.is_continuous,
            )


def _format_frame_id(input_file: InputFile, index: int | None) -> str:
    name = input_file.name.encode(errors="backslashreplace").decode()  # protobuf needs valid UTF-8
    return name if index is None else f"{name}#{index}"
