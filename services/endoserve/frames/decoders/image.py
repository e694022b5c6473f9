"""Decodes image files."""

import io
import warnings
from functools import partial

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.decoders import jpeg
from endoserve.frames.decoders.color import apply_icc_profile, convert_icc_to_srgb
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import reduce_to_working_size, validate_frame_size
from endoserve.frames.source import FrameDecoder, FrameSource, Recording, validate_frame_count

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
MAX_FILE_BYTES = 400 << 20  # 50 megapixels of 16-bit RGBA
MAX_PREVIEW_COUNT = 3
MAX_PREVIEW_DIFFERENCE = 4  # between any two corresponding cells of a 16x16 grid, in 8-bit levels
_DAMAGED = "the image is truncated or damaged"
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap width and height

# validate_frame_size rejects these images at a lower limit, and names the cause.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
# Damaged metadata is either harmless, or reported as an error when the pixels are read.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL")


def is_image(head: bytes) -> bool:
    """Returns whether a file starts with the signature of one of `FORMATS`."""
    signatures = jpeg.SIGNATURE, b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
    is_bmp = head.startswith(b"BM") and head[15:18] == bytes(3)
    return head.startswith(signatures) or is_bmp or head[8:12] == b"WEBP"


def decode_image(encoded: bytes, full_size: bool = False) -> Frame:
    """Decodes a file with one image to sRGB, rotated by its EXIF tag as a viewer shows it."""
    first, *others = _list_decoders(encoded)
    if others:
        raise BadInputError("the file holds several images; send them one at a time")
    return first(full_size)


def open_images(encoded: bytes) -> Recording:
    """Opens an image file that may hold several images. Previews of the first are skipped."""
    decoders = _list_decoders(encoded)
    return Recording(map(FrameSource, decoders), len(decoders), is_continuous=False)


def _list_decoders(encoded: bytes) -> list[FrameDecoder]:
    if not encoded:
        raise BadInputError("the image is empty")
    if encoded.startswith(jpeg.SIGNATURE):
        first, *others = jpeg.parse_jpeg_images(encoded)
        if len(others) <= MAX_PREVIEW_COUNT:
            others = [other for other in others if not _is_preview(other, first)]
        return [partial(_decode_jpeg, stream) for stream in (first, *others)]
    with convert_decode_errors(_DAMAGED), _open_image(encoded) as image:
        image_count = getattr(image, "n_frames", 1)
    validate_frame_count(image_count)
    return [partial(_decode_page, encoded, index) for index in range(max(image_count, 1))]


def _is_preview(stream: jpeg.JpegStream, main_stream: jpeg.JpegStream) -> bool:
    """Returns whether a JPEG is a scaled copy of another, as a camera appends to an MPO file."""
    try:
        rgb = jpeg.decode_jpeg(stream, full_size=False)
        main_rgb = jpeg.decode_jpeg(main_stream, full_size=False)
    except BadInputError:
        return False
    main_grid, grid = (
        cv2.resize(pixels[..., :3], (16, 16), interpolation=cv2.INTER_AREA)
        for pixels in (main_rgb, rgb)
    )
    return cv2.norm(main_grid, grid, cv2.NORM_INF) <= MAX_PREVIEW_DIFFERENCE


def _open_image(encoded: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(encoded), formats=FORMATS)
    except UnidentifiedImageError:
        if is_image(encoded):
            raise BadInputError(_DAMAGED) from None
        raise BadInputError("not a JPEG, PNG, TIFF, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise BadInputError("frame size must be at most 50 megapixels") from None


def _decode_jpeg(stream: jpeg.JpegStream, full_size: bool = False) -> Frame:
    pixels = jpeg.decode_jpeg(stream, full_size)
    profile = stream.icc_profile
    if pixels.shape[2] == 4:
        pixels, profile = _convert_cmyk(Image.fromarray(pixels, "CMYK"), profile), None
    rgb = convert_icc_to_srgb(pixels if full_size else reduce_to_working_size(pixels), profile)
    width, height = stream.size_wh
    orientation = _read_orientation(exif) if (exif := stream.exif) else None
    if orientation not in range(2, 9):
        return Frame(rgb, width, height)
    image = Image.fromarray(rgb)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    if orientation in _TRANSPOSING_ORIENTATIONS:
        width, height = height, width
    return Frame(np.asarray(ImageOps.exif_transpose(image)), width, height)


def _read_orientation(exif_bytes: bytes) -> object:
    """Returns the EXIF orientation, or None. Like a viewer, it ignores damaged EXIF data."""
    exif = Image.Exif()
    try:
        with convert_decode_errors(_DAMAGED):
            exif.load(exif_bytes)
            return exif.get(ExifTags.Base.Orientation)
    except BadInputError:
        return None


def _decode_page(encoded: bytes, index: int, full_size: bool = False) -> Frame:
    with convert_decode_errors(_DAMAGED), _open_image(encoded) as image:
        validate_frame_size(*image.size)
        image.seek(index)
        validate_frame_size(*image.size)
        ImageOps.exif_transpose(image, in_place=True)
        profile = image.info.get("icc_profile")
        profile = profile if isinstance(profile, bytes) else None
        if image.mode == "CMYK":
            return Frame.from_rgb(_convert_cmyk(image, profile), full_size)
        frame = Frame.from_rgb(_convert_to_rgb(image), full_size)
    frame.rgb = convert_icc_to_srgb(frame.rgb, profile)
    return frame


def _convert_cmyk(image: Image.Image, profile: bytes | None) -> Array:
    return apply_icc_profile(image, profile) if profile else np.asarray(image.convert("RGB"))


def _convert_to_rgb(image: Image.Image) -> Array:
    if image.mode in ("I", "F"):
        raise BadInputError("samples must be unsigned 8- or 16-bit; got signed or 32-bit samples")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
