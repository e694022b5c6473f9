"""Decodes one frame of DICOM pixel data. A compressed stream is trusted over the header."""

import io
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset, encaps, uid
from pydicom.pixels import apply_color_lut, as_pixel_options, get_decoder

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.decoders import jpeg
from endoserve.frames.decoders.buffer_checks import validate_interleaving, validate_row_length
from endoserve.frames.decoders.color import convert_icc_to_srgb
from endoserve.frames.decoders.dicom_header import DicomHeader
from endoserve.frames.decoders.dicom_pixel_data import JPEG_2000_SIGNATURES
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import reduce_to_working_size

BAD_PIXEL_DATA = "the DICOM pixel data is truncated, damaged or in an unknown encoding"
_JPEG_2000_CODING_STYLE = b"\xff\x52"
_COMPONENT_TRANSFORM_INDEX = 6  # within the coding style segment


def decode_native_frame(data: bytes, header: DicomHeader, full_size: bool = False) -> Frame:
    """Decodes an uncompressed frame."""
    with convert_decode_errors(BAD_PIXEL_DATA):
        rgb = _decode_with_pydicom(
            data, header.transfer_syntax, header, pixel_vr=header.pixel_data.vr
        )
    width, height = header.size_wh
    # If the frame count was inferred, the header's size may be a fraction of the true size.
    is_count_inferred = header.frame_count != (header.declared_frame_count or 1)
    multiples = [2 * width, 3 * width, 4 * width] if is_count_inferred else []
    validate_row_length(rgb, [height, *multiples])
    validate_interleaving(rgb)
    return _build_frame(rgb, header, full_size)


def decode_compressed_frame(encoded: bytes, header: DicomHeader, full_size: bool = False) -> Frame:
    """Decodes an encapsulated frame, with the codec that its signature names."""
    profile = None
    with convert_decode_errors(BAD_PIXEL_DATA):
        if encoded.startswith(JPEG_2000_SIGNATURES):
            rgb = _decode_jpeg_2000(encoded, header)
        elif encoded.startswith(jpeg.SIGNATURE):
            stream, *others = jpeg.parse_jpeg_images(encoded)
            if others:
                raise BadInputError("a DICOM frame holds several images")
            validate_stream_size(stream.size_wh, header)
            profile = stream.icc_profile
            if stream.is_jpeg_ls:
                rgb = _decode_encapsulated(encoded, uid.JPEGLSNearLossless, header)
            else:
                rgb = _decode_jpeg(stream, header, full_size)
        elif header.transfer_syntax == uid.RLELossless:
            rgb = _decode_encapsulated(encoded, uid.RLELossless, header)
            validate_row_length(rgb, [header.size_wh[1]])
        else:
            raise BadInputError(BAD_PIXEL_DATA)
    return _build_frame(rgb, header, full_size, profile)


def validate_stream_size(size_wh: tuple[int, int], header: DicomHeader) -> None:
    """Raises BadInputError unless a stream has the header's size.

    A decoder allocates by the stream's size, and exported coordinates refer to the header's.
    """
    if size_wh != header.size_wh:
        raise BadInputError(
            "a DICOM frame's size differs from the header's Columns and Rows: "
            "expected {}x{}, got {}x{}".format(*header.size_wh, *size_wh)
        )


def apply_header(frame: Frame, header: DicomHeader, stream_profile: bytes | None = None) -> Frame:
    """Returns `frame` converted from the header's ICC profile to sRGB, with its anatomy."""
    with convert_decode_errors(BAD_PIXEL_DATA):
        profile = stream_profile or header.dataset.get("ICCProfile")
    rgb = convert_icc_to_srgb(frame.rgb, profile if isinstance(profile, bytes) else None)
    return Frame(rgb, frame.width, frame.height, header.anatomy)


def _build_frame(
    rgb: Array, header: DicomHeader, full_size: bool, stream_profile: bytes | None = None
) -> Frame:
    frame = Frame(rgb if full_size else reduce_to_working_size(rgb), *header.size_wh)
    return apply_header(frame, header, stream_profile)


def _decode_jpeg(stream: jpeg.JpegStream, header: DicomHeader, full_size: bool) -> Array:
    if len(stream.component_ids) == 3:
        return jpeg.decode_jpeg(stream, full_size, is_rgb_hint=header.photometric == "RGB")
    if len(stream.component_ids) != 1:
        raise BadInputError(BAD_PIXEL_DATA)
    # The samples may be palette indices, which must not be averaged.
    return _convert_to_rgb(jpeg.decode_jpeg(stream, full_size=True)[..., 0], header.dataset)


def _decode_jpeg_2000(encoded: bytes, header: DicomHeader) -> Array:
    # JP2 boxes are dropped: DICOM does not use them, and pydicom loops forever on a damaged one.
    codestream = b"".join(encoded.partition(JPEG_2000_SIGNATURES[0])[1:])
    validate_stream_size(Image.open(io.BytesIO(codestream), formats=["JPEG2000"]).size, header)
    if jpeg.END_OF_IMAGE not in encoded.rstrip(b"\0")[-3:]:
        raise BadInputError(BAD_PIXEL_DATA)
    coding_style = codestream.partition(_JPEG_2000_CODING_STYLE)[2]
    # The decoder reverses the stream's own component transform, which yields RGB.
    is_rgb = coding_style[_COMPONENT_TRANSFORM_INDEX:].startswith(b"\1")
    photometric = "RGB" if is_rgb else header.photometric
    return _decode_encapsulated(
        codestream, uid.JPEG2000, header, photometric_interpretation=photometric
    )


def _decode_encapsulated(
    encoded: bytes, syntax: uid.UID, header: DicomHeader, **overrides: Any
) -> Array:
    # The stream defines its own sample order, so Planar Configuration does not apply.
    overrides |= {"planar_configuration": 0, "extended_offsets": None}
    return _decode_with_pydicom(encaps.encapsulate([encoded]), syntax, header, **overrides)


def _decode_with_pydicom(
    data: bytes, syntax: uid.UID, header: DicomHeader, **overrides: Any
) -> Array:
    options: dict[str, Any] = as_pixel_options(header.dataset, pixel_keyword="PixelData") | {
        "number_of_frames": 1,
        "photometric_interpretation": header.photometric,
    }
    pixels, _ = get_decoder(syntax).as_array(data, **options | overrides)
    return _convert_to_rgb(pixels, header.dataset)


def _convert_to_rgb(pixels: Array, dataset: Dataset) -> Array:
    """Converts decoded samples, in which YBR is already RGB, to 8-bit RGB."""
    bit_depth = dataset.BitsStored
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)[..., :3]
        # Some writers store 8-bit colors in 16-bit entries.
        bit_depth = 16 if pixels.max() > 255 else 8
    if dataset.get("PixelRepresentation") or not isinstance(bit_depth, int) or bit_depth < 8:
        raise BadInputError("DICOM pixels must be unsigned, with at least 8 bits per sample")
    levels = (pixels >> (bit_depth - 8)).astype(np.uint8) if pixels.itemsize > 1 else pixels
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        levels = 255 - levels
    return np.dstack([levels] * 3) if levels.ndim == 2 else np.ascontiguousarray(levels)
