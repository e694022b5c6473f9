"""Decodes and encodes raw pixel buffers, as capture cards produce them."""

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.decoders.buffer_checks import (
    validate_chroma_planes,
    validate_filled,
    validate_interleaving,
    validate_row_length,
)
from endoserve.frames.decoders.yuv import convert_yuv_to_rgb, get_default_matrix
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import reduce_to_working_size, validate_frame_size
from endoserve.v1 import frame_pb2 as pb

# Bytes per pixel, and the conversion to RGB.
_PACKED_RGB = {
    pb.PIXEL_FORMAT_RGB: (3, None),
    pb.PIXEL_FORMAT_BGR: (3, cv2.COLOR_BGR2RGB),
    pb.PIXEL_FORMAT_RGBA: (4, cv2.COLOR_RGBA2RGB),
    pb.PIXEL_FORMAT_BGRA: (4, cv2.COLOR_BGRA2RGB),
}
# Byte offsets of Y, U and V within a pair of pixels.
_PACKED_YUV = {pb.PIXEL_FORMAT_YUY2: (0, 1, 3), pb.PIXEL_FORMAT_UYVY: (1, 0, 2)}
_PLANAR_YUV = (pb.PIXEL_FORMAT_NV12, pb.PIXEL_FORMAT_I420)


def decode_raw(raw: pb.RawImage) -> Frame:
    """Decodes a raw buffer at the working size."""
    validate_frame_size(raw.width, raw.height)
    if bool(raw.source_width) != bool(raw.source_height):
        raise BadInputError(
            "source_width and source_height must both be set, or neither; "
            f"got {raw.source_width} and {raw.source_height}"
        )
    width, height = raw.source_width or raw.width, raw.source_height or raw.height
    validate_frame_size(width, height)
    if raw.format in _PACKED_RGB:
        channel_count, conversion = _PACKED_RGB[raw.format]
        (rows,) = _split_planes(raw, [(raw.height, raw.width * channel_count, 1)])
        pixels = rows.reshape(raw.height, raw.width, channel_count)
        validate_row_length(pixels, [raw.height])
        validate_interleaving(pixels)
        pixels = reduce_to_working_size(pixels)
        rgb = pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    elif raw.format in _PACKED_YUV or raw.format in _PLANAR_YUV:
        if raw.color_matrix not in pb.ColorMatrix.values():
            raise BadInputError(f"raw color_matrix is unknown: got {raw.color_matrix}")
        if raw.color_range not in pb.ColorRange.values():
            raise BadInputError(f"raw color_range is unknown: got {raw.color_range}")
        luma, *chroma = _split_yuv_planes(raw)
        validate_chroma_planes(*chroma)
        validate_row_length(luma, [raw.height])
        matrix = raw.color_matrix or get_default_matrix(raw.height)
        # Reducing first leaves a quarter of the pixels to convert.
        planes = [reduce_to_working_size(luma), *chroma]
        rgb = convert_yuv_to_rgb(planes, matrix, raw.color_range == pb.COLOR_RANGE_FULL)
    else:
        raise BadInputError(f"raw pixel format is unset or unknown: got {raw.format}")
    if not raw.source_width:  # otherwise the sender has decoded the image, and margins are its own
        validate_filled(rgb)
    return Frame(rgb, width, height)


def encode_raw(frame: Frame) -> pb.RawImage:
    """Encodes the working image without metadata. `decode_raw` restores the same frame."""
    return pb.RawImage(
        width=frame.rgb.shape[1],
        height=frame.rgb.shape[0],
        format=pb.PIXEL_FORMAT_RGB,
        pixels=frame.rgb.tobytes(),
        source_width=frame.width,
        source_height=frame.height,
    )


def _split_planes(raw: pb.RawImage, layout: list[tuple[int, int, int]]) -> list[Array]:
    """Returns each plane without padding. `layout` holds (rows, row bytes, stride divisor)."""
    pixels, row_bytes = raw.pixels, layout[0][1]
    stride = raw.stride or row_bytes
    if stride < row_bytes:
        raise BadInputError(f"stride must be at least {row_bytes} bytes; got {stride}")
    if any(stride % divisor for *_, divisor in layout):
        raise BadInputError(f"stride must be even for I420; got {stride}")
    ends = np.cumsum([rows * (stride // divisor) for rows, _, divisor in layout]).tolist()
    last_padding = stride // layout[-1][2] - layout[-1][1]
    if len(pixels) not in (ends[-1], ends[-1] - last_padding):
        raise BadInputError(
            f"a {raw.width}x{raw.height} {pb.PixelFormat.Name(raw.format)} image with stride "
            f"{stride} needs {ends[-1]} bytes, but has {len(pixels)}"
        )
    return [
        np.ndarray((rows, used_bytes), np.uint8, pixels, start, (stride // divisor, 1))
        for start, (rows, used_bytes, divisor) in zip([0, *ends], layout, strict=False)
    ]


def _split_yuv_planes(raw: pb.RawImage) -> list[Array]:
    width, height = raw.width, raw.height
    if width % 2 or (height % 2 and raw.format in _PLANAR_YUV):
        raise BadInputError(
            f"{pb.PixelFormat.Name(raw.format)} requires even dimensions; got {width}x{height}"
        )
    if raw.format == pb.PIXEL_FORMAT_I420:
        return _split_planes(raw, [(height, width, 1), *[(height // 2, width // 2, 2)] * 2])
    if raw.format == pb.PIXEL_FORMAT_NV12:
        luma, chroma = _split_planes(raw, [(height, width, 1), (height // 2, width, 1)])
        return [luma, *cv2.split(chroma.reshape(height // 2, width // 2, 2))]
    (rows,) = _split_planes(raw, [(height, 2 * width, 1)])
    y, u, v = _PACKED_YUV[raw.format]
    pairs = rows.reshape(height, width // 2, 4)
    luma = cv2.extractChannel(rows.reshape(height, width, 2), y)
    return [luma, cv2.extractChannel(pairs, u), cv2.extractChannel(pairs, v)]
