"""Locates frames in a DICOM Pixel Data element, without trusting the header's frame count."""

import io
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from endoserve.errors import BadInputError
from endoserve.frames.decoders import jpeg

JPEG_2000_SIGNATURES = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_TAG, _SEQUENCE_DELIMITER_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_ITEM_HEADER_BYTES = 8


class ByteRange(NamedTuple):
    """A range of bytes in a file."""

    offset: int
    length: int


@dataclass(frozen=True)
class PixelData:
    """The position of a Pixel Data element's value. `length` is None if it is encapsulated."""

    offset: int
    length: int | None
    vr: str


def read_pixel_data_element(file: BinaryIO, is_little_endian: bool) -> PixelData:
    """Reads the element header at the file's position.

    Implicit and explicit VR are told apart by content, since some writers mislabel them.
    """
    tag, vr_or_length = file.read(4), file.read(4)
    if tag != (b"\xe0\x7f\x10\x00" if is_little_endian else b"\x7f\xe0\x00\x10"):
        raise BadInputError("the DICOM file is truncated or damaged: it has no pixel data")
    is_explicit = vr_or_length in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
    length_bytes = file.read(4) if is_explicit else vr_or_length
    length = int.from_bytes(length_bytes, "little" if is_little_endian else "big")
    vr = "OW" if vr_or_length.startswith(b"OW") else "OB"
    return PixelData(file.tell(), None if length == _UNDEFINED_LENGTH else length, vr)


def list_fragments(file: BinaryIO, pixel_data: PixelData) -> tuple[list[ByteRange], bool]:
    """Returns the encapsulated fragments, and whether the sequence delimiter was reached."""
    file_size, offset = file.seek(0, io.SEEK_END), pixel_data.offset
    items: list[ByteRange] = []
    while True:
        file.seek(offset)
        tag, length = file.read(4), int.from_bytes(file.read(4), "little")
        offset += _ITEM_HEADER_BYTES
        if tag != _ITEM_TAG or offset > file_size:
            # The first item is the Basic Offset Table.
            return items[1:], tag == _SEQUENCE_DELIMITER_TAG
        items.append(ByteRange(offset, min(length, file_size - offset)))
        offset += length


def group_fragments(file: BinaryIO, fragments: list[ByteRange]) -> list[list[ByteRange]]:
    """Groups JPEG, JPEG-LS or JPEG 2000 fragments into frames, by their start and end markers."""
    frames: list[list[ByteRange]] = []
    is_frame_ended = True
    for fragment in (fragment for fragment in fragments if fragment.length):
        head = read_range(file, ByteRange(fragment.offset, min(fragment.length, 8)))
        if is_frame_ended or head.startswith((jpeg.SIGNATURE, *JPEG_2000_SIGNATURES)):
            frames.append([])
        frames[-1].append(fragment)
        tail = read_range(file, ByteRange(fragment.offset + fragment.length - 3, 3))
        is_frame_ended = jpeg.END_OF_IMAGE in tail  # one byte of padding may follow
    return frames


def read_range(file: BinaryIO, byte_range: ByteRange) -> bytes:
    """Reads `byte_range`, or as much of it as the file holds."""
    file.seek(byte_range.offset)
    return file.read(byte_range.length)
