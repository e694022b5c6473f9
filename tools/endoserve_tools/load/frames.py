"""The frames that the load generator and the benchmarks send."""

from pathlib import Path

import cv2

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.media import decode_still
from endoserve.frames.synthetic import render_synthetic_screen
from endoserve.studies.discovery import InputSet
from endoserve.studies.drawing import encode_jpeg
from endoserve.v1 import frame_pb2

MAX_FRAME_COUNT = 200  # Every frame is held in memory.
_CONVERSIONS_FROM_RGB = {
    frame_pb2.PIXEL_FORMAT_I420: cv2.COLOR_RGB2YUV_I420,
    frame_pb2.PIXEL_FORMAT_YUY2: cv2.COLOR_RGB2YUV_YUY2,
    frame_pb2.PIXEL_FORMAT_BGRA: cv2.COLOR_RGB2BGRA,
}


def encode_synthetic_jpeg(size_wh: tuple[int, int] = (1920, 1080)) -> bytes:
    """Returns a synthetic frame with a polyp and bleeding, on which every model runs."""
    return encode_jpeg(render_synthetic_screen(size_wh))


def load_frames(path: Path | None = None, *, raw: bool = False) -> list[frame_pb2.Frame]:
    """Returns the images at `path`, or one synthetic frame. `raw` converts them to I420."""
    images = _read_images(path) if path else [encode_synthetic_jpeg()]
    if raw:
        return [build_raw_frame(decode_still(image, full_size=True).rgb) for image in images]
    return [frame_pb2.Frame(encoded=image) for image in images]


def build_raw_frame(
    rgb: Array, pixel_format: frame_pb2.PixelFormat.ValueType = frame_pb2.PIXEL_FORMAT_I420
) -> frame_pb2.Frame:
    """Converts `rgb` to a raw frame, cropped to the even size that chroma subsampling requires."""
    height, width = (size // 2 * 2 for size in rgb.shape[:2])
    pixels = rgb[:height, :width]
    if pixel_format != frame_pb2.PIXEL_FORMAT_RGB:
        pixels = cv2.cvtColor(pixels, _CONVERSIONS_FROM_RGB[pixel_format])
    image = frame_pb2.RawImage(
        width=width,
        height=height,
        format=pixel_format,
        color_matrix=frame_pb2.COLOR_MATRIX_BT601,
        pixels=pixels.tobytes(),
    )
    return frame_pb2.Frame(raw=image)


def _read_images(path: Path) -> list[bytes]:
    input_set = InputSet()
    input_set.add_path(str(path))
    stills = [file for file in input_set.files if not file.is_recording][:MAX_FRAME_COUNT]
    if not stills:
        raise BadInputError(f"expected at least one still image in {path}; found none")
    return [Path(file.path).read_bytes() for file in stills]
