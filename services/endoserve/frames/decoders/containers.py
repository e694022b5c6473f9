"""Checks the structure of video containers.

FFmpeg skips a damaged region, or stops at a truncation, without reporting either.
"""

import io
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

_EBML_HEADER, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_DATA_HEADER_BYTES = 50
_AVI_UNKNOWN_SIZE = 0xFFFFFFFF
_FLV_HEADER_BYTES, _FLV_TAG_HEADER_BYTES = 13, 11
_TS_SYNC_BYTE = 0x47
_TS_SYNC_OFFSETS = {188: 0, 192: 4, 204: 0}  # by packet size; M2TS prefixes a timestamp
_TS_PACKETS_PER_READ = 20_000


@dataclass(frozen=True)
class ContainerCheck:
    """The faults in a container's structure."""

    is_truncated: bool = False
    has_hole: bool = False
    min_video_track_count: int = 1  # includes tracks that FFmpeg does not list


def check_container(file: BinaryIO, format_name: str) -> ContainerCheck:
    """Checks `file` as the container that FFmpeg's `format_name` names. Moves its position."""
    checkers = {
        "mov": _check_mp4,
        "matroska": _check_matroska,
        "mpegts": _check_transport_stream,
        "asf": _check_asf,
        "avi": _check_avi,
        "flv": _check_flv,
    }
    checker = checkers.get(format_name.partition(",")[0])
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return checker(file, file_size) if checker else ContainerCheck()


def _check_mp4(file: BinaryIO, file_size: int) -> ContainerCheck:
    box_types, offset, has_hole = [], 0, False
    while offset + 8 <= file_size and not has_hole:
        file.seek(offset)
        size, box_type = int.from_bytes(file.read(4)), file.read(4)
        size = int.from_bytes(file.read(8)) if size == 1 else size or file_size - offset
        has_hole = size < 8 or not box_type.replace(b" ", b"").isalnum()
        box_types.append(box_type)
        offset += size
    # Without fragments, the index lists every frame, and trailing bytes are harmless.
    is_fragmented = b"moof" in box_types
    is_truncated = not has_hole and (offset > file_size or box_types[-1:] == [b"moof"])
    return ContainerCheck(
        is_fragmented and is_truncated, is_fragmented and has_hole, box_types.count(b"moov")
    )


def _check_matroska(file: BinaryIO, file_size: int) -> ContainerCheck:
    segment_end = None
    while file.tell() < file_size:
        is_after_segment = file.tell() == segment_end
        element_id, _ = _read_ebml_integer(file)
        if is_after_segment and element_id != _EBML_HEADER:
            break
        size, size_length = _read_ebml_integer(file)
        if not (element_id and size):
            return ContainerCheck(file.tell() >= file_size, file.tell() < file_size)
        size -= 1 << 7 * size_length  # the length marker
        is_size_unknown = size == (1 << 7 * size_length) - 1
        end = None if is_size_unknown else file.tell() + size
        if end and end > file_size:
            return ContainerCheck(is_truncated=True)
        if element_id == _SEGMENT:
            segment_end = end
        elif element_id != _CLUSTER and end:
            file.seek(end)
    return ContainerCheck()


def _read_ebml_integer(file: BinaryIO) -> tuple[int, int]:
    """Returns a variable-length integer with its length marker, and its length; 0 if invalid."""
    first = file.read(1)
    if first in (b"", b"\0"):
        return 0, 0
    length = 9 - first[0].bit_length()
    encoded = first + file.read(length - 1)
    return (int.from_bytes(encoded), length) if len(encoded) == length else (0, 0)


def _check_transport_stream(file: BinaryIO, file_size: int) -> ContainerCheck:
    head = file.read(64 * 204)
    packet_size = max(
        _TS_SYNC_OFFSETS, key=lambda size: head[_TS_SYNC_OFFSETS[size] :: size].count(_TS_SYNC_BYTE)
    )
    file.seek(0)
    has_hole, video_pids = False, set[int]()
    while chunk := file.read(packet_size * _TS_PACKETS_PER_READ):
        whole_length = len(chunk) - len(chunk) % packet_size
        packets = np.frombuffer(chunk, np.uint8, whole_length).reshape(-1, packet_size)
        packets = packets[:, _TS_SYNC_OFFSETS[packet_size] :]
        is_valid = (packets[:, 0] == _TS_SYNC_BYTE) & (packets[:, 1] < 0x80)  # no error flag
        has_hole |= not is_valid.all()
        for packet in map(bytes, packets[is_valid & (packets[:, 1] & 0x40 > 0)]):
            payload = packet[5 + packet[4] :] if packet[3] & 0x20 else packet[4:]
            if b"\0\0\1\xe0" <= payload[:4] <= b"\0\0\1\xef":  # a video PES header
                video_pids.add(int.from_bytes(packet[1:3]) & 0x1FFF)
    is_truncated = file_size % packet_size > 0 and not has_hole
    return ContainerCheck(is_truncated, has_hole, len(video_pids))


def _check_avi(file: BinaryIO, file_size: int) -> ContainerCheck:
    end = 0
    while file.read(4) == b"RIFF":  # a file over 1 GB has several
        size = int.from_bytes(file.read(4), "little")
        if size == _AVI_UNKNOWN_SIZE:
            break
        end += 8 + size
        file.seek(end)
    return ContainerCheck(is_truncated=end > file_size)


def _check_flv(file: BinaryIO, file_size: int) -> ContainerCheck:
    offset = _FLV_HEADER_BYTES
    while offset < file_size:
        file.seek(offset + 1)
        tag_size = _FLV_TAG_HEADER_BYTES + int.from_bytes(file.read(3))
        file.seek(offset + tag_size)
        offset += tag_size + 4
        if int.from_bytes(file.read(4)) != tag_size:  # each tag is followed by its size
            return ContainerCheck(offset > file_size, offset <= file_size)
    return ContainerCheck()


def _check_asf(file: BinaryIO, file_size: int) -> ContainerCheck:
    header = file.read(1 << 16)
    properties = header.partition(_ASF_FILE_PROPERTIES)[2]
    declared_size, packet_count, packet_size = (
        int.from_bytes(properties[start:end], "little")
        for start, end in ((24, 32), (40, 48), (76, 80))
    )
    if declared_size > file_size:
        return ContainerCheck(is_truncated=True)
    file.seek(declared_size)
    is_joined = declared_size > 0 and file.read(16) == header[:16]
    # Packets have a fixed size, and all start with the same error correction flags.
    start = int.from_bytes(header[16:24], "little") + _ASF_DATA_HEADER_BYTES
    flags = set()
    for offset in range(
        start, min(start + packet_count * packet_size, file_size), packet_size or 1
    ):
        file.seek(offset)
        flags.add(file.read(3))
    has_hole = b"\x82\0\0" in flags and len(flags) > 1
    return ContainerCheck(has_hole=has_hole, min_video_track_count=1 + is_joined)
