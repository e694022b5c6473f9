import io

import numpy as np
import pytest
from PIL import Image

from endoserve.errors import BadInputError
from endoserve.frames.decoders.image import decode_image, open_images
from tests.support.samples import encode_image, render_clean_screen, render_screen

RGB = render_screen((480, 270))
BASELINE, PROGRESSIVE = encode_image(RGB), encode_image(RGB, progressive=True)
MIDDLE = len(BASELINE) // 2
END = b"\xff\xd9"

DAMAGED = {
    "cut, with end marker": BASELINE[:MIDDLE] + END,
    "cut, zero-filled": BASELINE[:MIDDLE].ljust(len(BASELINE), b"\0"),
    "cut, zero-filled, with end marker": BASELINE[:MIDDLE].ljust(5 * MIDDLE, b"\0") + END,
    "bytes removed": BASELINE[:MIDDLE] + BASELINE[MIDDLE + 2000 :],
    "cut between scans": PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xda")] + END,
    "header only": BASELINE[:100],
}
HARMLESS = {
    "no end marker": BASELINE[:-2],
    "padding before end marker": BASELINE[:-2] + bytes(300) + END,
    "padding between segments": BASELINE.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "trailing bytes": BASELINE + b"trailer\xff\xd8\xff\0",
    "unknown JFIF version": BASELINE.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "zero spectral range": BASELINE.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0"),
    "damaged EXIF": encode_image(RGB, exif=b"Exif\0\0damaged"),
    "restart markers": encode_image(RGB, restart_marker_rows=1),
    "optimized tables": encode_image(RGB, optimize=True),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damaged_jpeg_is_rejected(damage):
    with pytest.raises(BadInputError, match="truncated or damaged"):
        decode_image(DAMAGED[damage])


def test_zeroed_sector_is_rejected_at_any_offset():
    for offset in range(1000, len(BASELINE) - 1000, 500):
        with pytest.raises(BadInputError, match="truncated or damaged"):
            decode_image(BASELINE[:offset] + bytes(512) + BASELINE[offset + 512 :])


@pytest.mark.parametrize("quirk", HARMLESS)
def test_harmless_quirk_decodes_like_clean_file(quirk):
    assert HARMLESS[quirk] != BASELINE
    assert np.array_equal(decode_image(HARMLESS[quirk]).rgb, decode_image(BASELINE).rgb)


@pytest.mark.parametrize("size_wh", [(1921, 1081), (2100, 2050)])
def test_reduced_decode_matches_pillow(size_wh):
    encoded = encode_image(Image.fromarray(RGB).resize(size_wh))
    expected = Image.open(io.BytesIO(encoded))
    expected.draft("RGB", (512, 512))
    assert np.array_equal(decode_image(encoded).rgb, expected)


@pytest.mark.parametrize("container", ["mpo", "concatenated"])
def test_second_image_is_never_dropped(container):
    clean = render_clean_screen((480, 270))
    encoded = encode_image(clean) + BASELINE
    if container == "mpo":
        encoded = encode_image(clean, "MPO", save_all=True, append_images=[Image.fromarray(RGB)])
    with pytest.raises(BadInputError, match="several images"):
        decode_image(encoded)
    recording = open_images(encoded)
    assert not recording.is_continuous
    for source, expected in zip(recording.sources, (clean, RGB), strict=True):
        assert np.abs(source.get_frame().rgb.astype(int) - expected).mean() < 3


def test_preview_is_not_second_image():
    preview = encode_image(Image.fromarray(RGB).reduce(2))
    assert np.array_equal(decode_image(BASELINE + preview).rgb, decode_image(BASELINE).rgb)
