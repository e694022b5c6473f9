"""Decodes JPEG streams strictly.

Pillow discards libjpeg's warnings, and fills the damaged area with gray. simplejpeg raises them.
Warnings that concern only metadata or padding are avoided by removing those bytes first.
"""

import io
import re
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from PIL import Image

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.decoders.yuv import convert_yuv_to_rgb
from endoserve.frames.resolution import WORKING_SIZE, validate_frame_size
from endoserve.v1.frame_pb2 import COLOR_MATRIX_BT601

SIGNATURE = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"
_DAMAGED = "the JPEG is truncated or damaged"
# Marker codes of ITU-T T.81 and T.87.
_DHT, _SOI, _EOI, _SOS, _APP0, _APP14, _JPEG_LS = 0xC4, 0xD8, 0xD9, 0xDA, 0xE0, 0xEE, 0xF7
_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS = {0xC0, 0xC1, 0xC9}, {0xC2, 0xCA}, {0xC3}
_FRAME_MARKERS = _SEQUENTIAL | _PROGRESSIVE | _LOSSLESS | {_JPEG_LS}
_METADATA_MARKERS = {*range(_APP0, 0xF0), 0xFE}
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # excludes restart markers
_MAX_SEGMENT_COUNT = 10_000
_ZEROED_RUN = bytes(64)


@dataclass(frozen=True)
class _Segment:
    marker: int
    payload: bytes
    scan_data: bytes = b""

    def serialize_header(self) -> bytes:
        return bytes([0xFF, self.marker]) + (len(self.payload) + 2).to_bytes(2) + self.payload


@dataclass(frozen=True)
class JpegStream:
    """The segments of one JPEG or JPEG-LS image, and the offset at which it ends."""

    segments: list[_Segment]
    frame_header: _Segment
    end_offset: int

    @property
    def size_wh(self) -> tuple[int, int]:
        """The width and height that the frame header declares."""
        payload = self.frame_header.payload
        return int.from_bytes(payload[3:5]), int.from_bytes(payload[1:3])

    @property
    def is_jpeg_ls(self) -> bool:
        """Whether the stream is JPEG-LS, which libjpeg cannot decode."""
        return self.frame_header.marker == _JPEG_LS

    @property
    def component_ids(self) -> bytes:
        """One identifier for each color component."""
        return self.frame_header.payload[6::3]

    @property
    def exif(self) -> bytes:
        """The EXIF data, or no bytes."""
        return next(iter(self.find_payloads(_APP0 + 1, b"Exif\0")), b"")

    @property
    def icc_profile(self) -> bytes | None:
        """The embedded ICC profile, joined from its numbered chunks."""
        chunks = sorted(self.find_payloads(_APP0 + 2, b"ICC_PROFILE\0"))
        return b"".join(chunk[14:] for chunk in chunks) or None

    def find_payloads(self, marker: int, prefix: bytes = b"") -> list[bytes]:
        """Returns the payloads of the segments with `marker` that start with `prefix`."""
        return [
            segment.payload
            for segment in self.segments
            if segment.marker == marker and segment.payload.startswith(prefix)
        ]


def parse_jpeg(encoded: bytes, offset: int = 0) -> JpegStream:
    """Splits the JPEG image that starts at `offset` into segments, without decoding it."""
    segments: list[_Segment] = []
    match = _MARKER_PATTERN.search(encoded, offset + 2)
    while match and (marker := match[0][1]) not in (_SOI, _EOI):
        if len(segments) >= _MAX_SEGMENT_COUNT:
            raise BadInputError(f"{_DAMAGED}: it has over {_MAX_SEGMENT_COUNT} segments")
        start = match.end()
        end = start + int.from_bytes(encoded[start : start + 2])
        match = _MARKER_PATTERN.search(encoded, end)
        scan_data = encoded[end : match.start() if match else None] if marker == _SOS else b""
        segments.append(_Segment(marker, encoded[start + 2 : end], scan_data))
    frame_header = next((segment for segment in segments if segment.marker in _FRAME_MARKERS), None)
    if frame_header is None or len(frame_header.payload) < 9:
        raise BadInputError(f"{_DAMAGED}: it has no frame header")
    return JpegStream(segments, frame_header, match.start() if match else len(encoded))


def parse_jpeg_images(encoded: bytes) -> list[JpegStream]:
    """Parses each image of an MPO file or of concatenated JPEG files."""
    streams = [parse_jpeg(encoded)]
    while (offset := encoded.find(SIGNATURE, streams[-1].end_offset)) >= 0:
        try:
            streams.append(parse_jpeg(encoded, offset))
        except BadInputError:
            break  # trailing bytes that only resemble a signature
    return streams


def decode_jpeg(stream: JpegStream, full_size: bool, is_rgb_hint: bool | None = None) -> Array:
    """Decodes to RGB or CMYK, at a reduced size if possible unless `full_size` is set.

    `is_rgb_hint` is the container's claim that the components are RGB and not YCbCr. It is used
    only if the stream itself does not say.
    """
    width, height = stream.size_wh
    validate_frame_size(width, height)
    _validate_scans(stream)
    is_lossless = stream.frame_header.marker in _LOSSLESS
    max_divisor = 1 if full_size or is_lossless else min(width, height) // WORKING_SIZE
    divisor = next((divisor for divisor in (8, 4, 2) if divisor <= max_divisor), 1)
    min_size_wh = -(-width // divisor), -(-height // divisor)

    match len(stream.component_ids):
        case 1:
            gray = _decompress_stream(stream, "GRAY", None, min_size_wh)
            return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)
        case 4:  # Adobe applications store inverted inks
            inverted = _decompress_stream(stream, "CMYK", _get_adobe_transform(stream), min_size_wh)
            return cv2.bitwise_not(inverted)
    is_ycbcr = _is_ycbcr(stream, default=not (is_lossless if is_rgb_hint is None else is_rgb_hint))
    # libjpeg converts no colors in lossless mode, so YCbCr is passed through as if it were RGB.
    pixels = _decompress_stream(stream, "RGB", int(is_ycbcr and not is_lossless), min_size_wh)
    if is_ycbcr and is_lossless:
        return convert_yuv_to_rgb(list(cv2.split(pixels)), COLOR_MATRIX_BT601, full_range=True)
    return pixels


def _get_adobe_transform(stream: JpegStream) -> int | None:
    payloads = stream.find_payloads(_APP14, b"Adobe")
    return payloads[0][11] if payloads and len(payloads[0]) >= 12 else None


def _is_ycbcr(stream: JpegStream, default: bool) -> bool:
    if stream.component_ids.upper() == b"RGB":
        return False
    is_subsampled = len(set(stream.frame_header.payload[7::3])) > 1
    if is_subsampled or stream.find_payloads(_APP0, b"JFIF"):
        return True
    transform = _get_adobe_transform(stream)
    return default if transform is None else transform != 0


def _validate_scans(stream: JpegStream) -> None:
    """Detects the damage about which libjpeg does not warn: missing scans, and zeroed sectors."""
    if stream.frame_header.payload[0] != 8 or stream.is_jpeg_ls:
        raise BadInputError("the JPEG must have 8 bits per sample, and must not be JPEG-LS")
    is_progressive = stream.frame_header.marker in _PROGRESSIVE
    missing = {component: set(range(64)) for component in stream.component_ids}
    for header in stream.find_payloads(_SOS):
        if len(header) < 6:
            raise BadInputError(f"{_DAMAGED}: a scan header is incomplete")
        first, last, approximation = header[-3:] if is_progressive else (0, 63, 0)
        for component in header[1:-3:2] if approximation & 0x0F == 0 else ():
            missing.get(component, set()).difference_update(range(first, last + 1))
    if any(missing.values()):
        raise BadInputError(f"{_DAMAGED}: scans are missing")
    if stream.frame_header.marker in (0xC0, 0xC1) and not _can_encode_zero_runs(stream):
        scans = (segment.scan_data for segment in stream.segments)
        if any(_ZEROED_RUN in scan_data.rstrip(b"\0") for scan_data in scans):
            raise BadInputError(f"{_DAMAGED}: part of its data is overwritten with zeros")


def _can_encode_zero_runs(stream: JpegStream) -> bool:
    """Returns whether zero bits mean "end of block" for luma, as they may in optimized tables."""
    if len(stream.find_payloads(_SOS)) > 1:
        return True
    for tables in stream.find_payloads(_DHT):
        offset = 0
        while offset + 17 < len(tables):
            if tables[offset] == 0x10:  # the first AC table
                return tables[offset + 17] == 0
            offset += 17 + sum(tables[offset + 1 : offset + 17])
    return False


def _decompress_stream(
    stream: JpegStream, colorspace: str, adobe_transform: int | None, min_size_wh: tuple[int, int]
) -> Array:
    def decompress_bytes(encoded: bytes) -> Array:
        min_width, min_height = min_size_wh
        pixels: Array = simplejpeg.decode_jpeg(
            encoded, colorspace, min_width=min_width, min_height=min_height, strict=True
        )
        return pixels

    encoded = _serialize_without_metadata(stream, adobe_transform)
    try:
        return decompress_bytes(encoded)
    except ValueError as error:
        message = str(error)
    with convert_decode_errors(f"{_DAMAGED}: {message}"):
        if "subsampling" in message:  # TurboJPEG rejects rare sampling factors that are valid
            image = Image.open(io.BytesIO(encoded), formats=["JPEG"])
            return np.asarray(image)
        # Some cameras pad the scan with zeros. libjpeg reads two bytes ahead without a warning.
        if "extraneous" in message and encoded.endswith(b"\0" + END_OF_IMAGE):
            unpadded = encoded.removesuffix(END_OF_IMAGE).rstrip(b"\0")
            return decompress_bytes(unpadded + b"\0\0" + END_OF_IMAGE)
    raise BadInputError(f"{_DAMAGED}: {message}")


def _serialize_without_metadata(stream: JpegStream, adobe_transform: int | None) -> bytes:
    segments = [segment for segment in stream.segments if segment.marker not in _METADATA_MARKERS]
    if stream.frame_header.marker in _SEQUENTIAL:
        # Some cameras leave the spectral range zero. libjpeg ignores it, but warns.
        segments = [
            _Segment(_SOS, segment.payload[:-3] + b"\0\x3f\0", segment.scan_data)
            if segment.marker == _SOS
            else segment
            for segment in segments
        ]
    if adobe_transform is not None:
        segments.insert(0, _Segment(_APP14, b"Adobe\0\x64\0\0\0\0" + bytes([adobe_transform])))
    # One join copies the scan data only once.
    parts = (
        part for segment in segments for part in (segment.serialize_header(), segment.scan_data)
    )
    return b"".join([SIGNATURE[:2], *parts, END_OF_IMAGE])
