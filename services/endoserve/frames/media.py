"""Selects the decoder for a file. pydicom and PyAV are imported only when a file needs them."""

import io
from typing import TYPE_CHECKING, BinaryIO

from endoserve.errors import BadInputError
from endoserve.frames.decoders.image import MAX_FILE_BYTES, decode_image, is_image, open_images
from endoserve.frames.frame import Frame
from endoserve.frames.source import Recording

if TYPE_CHECKING:
    from endoserve.frames.decoders.dicom_header import DicomHeader

SIGNATURE_BYTES = 132


def is_dicom(head: bytes) -> bool:
    """Returns whether a file's first `SIGNATURE_BYTES` bytes hold the DICOM signature."""
    return head[128:SIGNATURE_BYTES] == b"DICM"


def decode_still(
    encoded: bytes, full_size: bool = False, header: DicomHeader | None = None
) -> Frame:
    """Decodes an image file or a single-frame DICOM file.

    Pass `header` if the DICOM header has already been read.
    """
    if not is_dicom(encoded):
        return decode_image(encoded, full_size)
    recording = open_recording(io.BytesIO(encoded), header)
    if recording.frame_count != 1:
        raise BadInputError("the DICOM file has several frames; send them as a stream")
    (source,) = recording.sources  # exhausting the iterator reports a truncation
    return source.decoder(full_size)


def open_recording(file: BinaryIO, header: DicomHeader | None = None) -> Recording:
    """Opens a video, DICOM or image file. Pass `header` if the DICOM header is already read."""
    head = file.read(SIGNATURE_BYTES)
    file.seek(0)
    if is_dicom(head):
        from endoserve.frames.decoders.dicom import open_dicom

        return open_dicom(file, header)
    if is_image(head):
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise BadInputError(f"an image file must be at most {MAX_FILE_BYTES >> 20} MB")
        file.seek(0)
        return open_images(file.read())
    from endoserve.frames.decoders.video import open_video

    return open_video(file)
