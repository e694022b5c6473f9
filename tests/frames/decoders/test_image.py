import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from endoserve.analysis.options import AnalysisOptions
from endoserve.errors import BadInputError
from endoserve.frames.decoders.image import FORMATS, decode_image
from endoserve.v1 import findings_pb2 as pb
from tests.support.samples import assert_polyp_found, encode_image, render_screen


def convert_screen(mode):
    return Image.fromarray(render_screen()).convert(mode, palette=Image.Palette.ADAPTIVE)


def encode_16_bit(suffix):
    return cv2.imencode(suffix, render_screen()[..., ::-1].astype(np.uint16) * 257)[1].tobytes()


ENCODERS = {
    **{
        format: lambda format=format: encode_image(format=format, quality=95)
        for format in ("JPEG", "WEBP")
    },
    **{
        format: lambda format=format: encode_image(format=format)
        for format in ("PNG", "TIFF", "BMP")
    },
    "progressive": lambda: encode_image(progressive=True),
    "cmyk": lambda: encode_image(convert_screen("CMYK")),
    "alpha": lambda: encode_image(convert_screen("RGBA"), "PNG"),
    "palette": lambda: encode_image(convert_screen("P"), "PNG"),
    "16-bit png": lambda: encode_16_bit(".png"),
    "16-bit tiff": lambda: encode_16_bit(".tiff"),
    "mpo": lambda: encode_image(
        format="MPO", quality=95, save_all=True, append_images=[convert_screen("RGB")]
    ),
}


@pytest.mark.parametrize("encoding", ENCODERS)
async def test_polyp_is_found_in_every_encoding(analyzer, encoding):
    frame = decode_image(ENCODERS[encoding]())
    assert np.abs(frame.rgb.astype(int) - render_screen()).mean() < 2
    assert_polyp_found(await analyzer.analyze_frame(lambda: frame, AnalysisOptions()))


@pytest.mark.parametrize("scale", [1, 257])
async def test_grayscale_is_analyzed_but_bleeding_is_not_validated(analyzer, scale):
    gray = np.asarray(convert_screen("L"))
    frame = decode_image(encode_image((gray * np.uint16(scale)) if scale > 1 else gray, "PNG"))
    assert np.array_equal(frame.rgb[..., 1], gray)
    findings = await analyzer.analyze_frame(lambda: frame, AnalysisOptions("capsule"))
    assert findings.quality == pb.QUALITY_OK
    assert findings.bleeding_status == pb.ANALYSIS_STATUS_NOT_VALIDATED


@pytest.mark.parametrize("size_wh", [(640, 360), (1920, 1080)])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied_at_every_size(size_wh, format, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    fast = {"compress_level": 1, "method": 0}
    frame = decode_image(
        encode_image(np.rot90(render_screen(size_wh), turns), format, exif=exif, **fast)
    )
    assert (frame.width, frame.height) == size_wh
    upright = cv2.resize(render_screen(size_wh), frame.rgb.shape[1::-1])
    assert np.abs(frame.rgb.astype(int) - upright).mean() < 3


@pytest.mark.parametrize(
    ("encoded", "expected_message"),
    [
        (b"", "empty"),
        (b"just some words", "not a JPEG"),
        (encode_image(format="GIF"), "not a JPEG"),
        (encode_image(render_screen()[:8, :8], "PNG"), "8x8"),
        (
            encode_image(format="TIFF", save_all=True, append_images=[convert_screen("RGB")]),
            "several",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_errors_name_cause(encoded, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        decode_image(encoded)


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_files_are_rejected(format):
    encoded = encode_image(format=format)
    with pytest.raises(BadInputError, match="truncated"):
        decode_image(encoded[: len(encoded) * 9 // 10])


@pytest.mark.parametrize("size", [7100, 12_000, 60_000])
def test_oversized_image_is_rejected_from_header(size):
    png = bytearray(encode_image(format="PNG")[:200])
    png[16:24] = struct.pack(">II", size, size)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(BadInputError, match="50 megapixels"):
        decode_image(bytes(png))


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 220), st.integers(0, 255))))
def test_damaged_headers_decode_or_raise_bad_input(format, damage):
    file = io.BytesIO(encode_image(render_screen()[200:264, 600:664], format))
    for offset, value in damage[:4]:
        file.seek(offset)
        file.write(bytes([value]))
    try:
        assert decode_image(file.getvalue()).rgb.shape[2] == 3
    except BadInputError as error:
        assert str(error)
