"""Converts a decoded video frame to upright sRGB with square pixels."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.decoders import color
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.decoders.yuv import convert_yuv_to_rgb, get_default_matrix
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import reduce_to_working_size, validate_frame_size
from endoserve.v1 import frame_pb2 as pb

_PLANAR_FORMATS = {"yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p"}
# By the code points of ITU-T H.273. FCC (4) and SMPTE 240M (7) nearly equal their successors.
_MATRICES = {
    **dict.fromkeys((1, 7), pb.COLOR_MATRIX_BT709),
    **dict.fromkeys((4, 5, 6), pb.COLOR_MATRIX_BT601),
    9: pb.COLOR_MATRIX_BT2020,
}
_UNSPECIFIED_MATRICES = (0, 2, 3)
_UNSUPPORTED_FORMAT = "the video's pixel format is not supported"


def convert_video_frame(
    video_frame: av.VideoFrame, pixel_aspect: float | None, full_size: bool = False
) -> Frame:
    """Converts a frame. If `pixel_aspect` is None, the stored pixel grid is kept."""
    width, height = round(video_frame.width * (pixel_aspect or 1)), video_frame.height
    validate_frame_size(width, height)
    # An interlaced frame holds two moments; combing would pass for texture.
    rows = np.s_[:: 2 if video_frame.interlaced_frame else 1]

    def resize_plane(pixels: Array) -> Array:
        pixels = pixels[rows]
        if pixels.shape[:2] != (height, width):
            pixels = cv2.resize(pixels, (width, height))
        return pixels if full_size else reduce_to_working_size(pixels)

    primaries, transfer = video_frame.color_primaries, video_frame.color_trc
    needs_conversion = color.needs_conversion(primaries, transfer)
    if video_frame.format.is_rgb or video_frame.format.has_palette:
        with convert_decode_errors(_UNSUPPORTED_FORMAT):
            pixels = video_frame.to_ndarray(format="rgb48le" if needs_conversion else "rgb24")
        rgb = resize_plane(pixels)
    else:
        (luma, *chroma), is_full_range = _extract_yuv_planes(video_frame, needs_conversion)
        planes = [resize_plane(luma), *(plane[rows] for plane in chroma)]
        rgb = convert_yuv_to_rgb(planes, _select_matrix(video_frame), is_full_range)
    if needs_conversion:
        rgb = color.convert_video_to_srgb(rgb, primaries, transfer)
    quarter_turns = round(video_frame.rotation / 90) if pixel_aspect else 0
    if quarter_turns % 2:
        width, height = height, width
    return Frame(np.ascontiguousarray(np.rot90(rgb, quarter_turns)), width, height)


def _select_matrix(video_frame: av.VideoFrame) -> pb.ColorMatrix.ValueType:
    if video_frame.colorspace in _MATRICES:
        return _MATRICES[video_frame.colorspace]
    if video_frame.colorspace not in _UNSPECIFIED_MATRICES:
        raise BadInputError(f"the color space is not supported: matrix={video_frame.colorspace}")
    if video_frame.color_primaries == color.BT2020_PRIMARIES:
        return pb.COLOR_MATRIX_BT2020
    return get_default_matrix(video_frame.height)


def _extract_yuv_planes(video_frame: av.VideoFrame, is_16_bit: bool) -> tuple[list[Array], bool]:
    """Returns the Y, U and V planes, and whether they are full range."""
    if is_16_bit or video_frame.format.name not in _PLANAR_FORMATS:
        with convert_decode_errors(_UNSUPPORTED_FORMAT):
            video_frame = video_frame.reformat(format="yuv444p16le" if is_16_bit else "yuv444p")
    planes = [_get_plane_array(plane, "<u2" if is_16_bit else "u1") for plane in video_frame.planes]
    return planes, video_frame.color_range == ColorRange.JPEG


def _get_plane_array(plane: Any, dtype: str) -> Array:
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
