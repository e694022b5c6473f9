import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endoserve.analysis.options import AnalysisOptions
from endoserve.errors import BadInputError
from endoserve.frames.decoders.raw import decode_raw, encode_raw
from endoserve.frames.frame import Frame
from endoserve.v1.frame_pb2 import RawImage
from tests.support.samples import compute_iou, render_screen

LAYOUTS = ["RGB", "BGR", "RGBA", "BGRA", "NV12", "I420", "YUY2", "UYVY"]
WEIGHTS = {"BT601": (0.299, 0.114), "BT709": (0.2126, 0.0722), "BT2020": (0.2627, 0.0593)}


def build_raw_image(rgb, layout, padding=0, matrix="BT709", color_range="LIMITED"):
    """Builds a RawImage from the ITU formulas, independently of the decoder."""
    height, width = rgb.shape[:2]
    red, green, blue = np.moveaxis(rgb / 255, 2, 0)
    kr, kb = WEIGHTS[matrix]
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    black, luma_span, chroma_span = (16, 219, 224) if color_range == "LIMITED" else (0, 255, 255)
    y = black + luma_span * luma
    u, v = (128 + chroma_span * (c - luma) / (2 - 2 * k) for c, k in ((blue, kb), (red, kr)))
    rows = height // 2 if layout in ("NV12", "I420") else height
    u, v = (cv2.resize(c, (width // 2, rows), interpolation=cv2.INTER_AREA) for c in (u, v))
    if layout[:3] in ("RGB", "BGR"):
        channels = {"R": 255 * red, "G": 255 * green, "B": 255 * blue, "A": 0 * red}
        planes = [(np.dstack([channels[letter] for letter in layout]), padding)]
    elif layout == "NV12":
        planes = [(y, padding), (np.dstack([u, v]), padding)]
    elif layout == "I420":
        planes = [(y, padding), (u, padding // 2), (v, padding // 2)]
    else:
        order = [y[:, ::2], u, y[:, 1::2], v] if layout == "YUY2" else [u, y[:, ::2], v, y[:, 1::2]]
        planes = [(np.dstack(order), padding)]
    padded = [
        np.pad(
            np.rint(plane).clip(0, 255).astype(np.uint8).reshape(len(plane), -1), [(0, 0), (0, pad)]
        )
        for plane, pad in planes
    ]
    return RawImage(
        width=width,
        height=height,
        format=f"PIXEL_FORMAT_{layout}",
        stride=padded[0].shape[1] if padding else 0,
        pixels=b"".join(plane.tobytes() for plane in padded),
        color_matrix=f"COLOR_MATRIX_{matrix}",
        color_range=f"COLOR_RANGE_{color_range}",
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    half_size=st.tuples(st.integers(8, 40), st.integers(8, 40)),
    half_padding=st.integers(0, 9),
    matrix=st.sampled_from(sorted(WEIGHTS)),
    color_range=st.sampled_from(["LIMITED", "FULL"]),
    seed=st.integers(0, 999),
)
def test_layouts_preserve_colors(layout, half_size, half_padding, matrix, color_range, seed):
    corners = np.random.default_rng(seed).integers(0, 256, (2, 2, 3), np.uint8)
    rgb = cv2.resize(corners, (2 * half_size[0], 2 * half_size[1]))
    frame = decode_raw(build_raw_image(rgb, layout, 2 * half_padding, matrix, color_range))
    assert np.abs(frame.rgb.astype(int) - rgb).mean() < (1e-9 if "R" in layout else 2.5)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
async def test_findings_match_rgb_in_every_layout(analyzer, layout):
    expected, findings = [
        await analyzer.analyze_frame(
            lambda name=name: decode_raw(build_raw_image(render_screen((1920, 1080)), name, 64)),
            AnalysisOptions(),
        )
        for name in ("RGB", layout)
    ]
    assert compute_iou(expected.polyps[0].box, findings.polyps[0].box) > 0.92
    assert findings.bleeding.area_fraction == pytest.approx(
        expected.bleeding.area_fraction, rel=0.15
    )


@pytest.mark.parametrize(("height", "matrix"), [(576, "BT601"), (720, "BT709")])
def test_unset_matrix_defaults_by_frame_height(height, matrix):
    raw = build_raw_image(render_screen((960, height)), "NV12", matrix=matrix)
    expected = decode_raw(raw)
    raw.color_matrix = raw.color_range = 0
    assert np.array_equal(decode_raw(raw).rgb, expected.rgb)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"format": 0}, "format is unset"),
        ({"format": 99}, "format is unset or unknown"),
        ({"pixels": b""}, "needs 3072 bytes, but has 0"),
        ({"pixels": bytes(4096)}, "needs 3072 bytes, but has 4096"),
        ({"stride": 50}, "at least 96 bytes"),
        ({"width": 0}, "0x32"),
        ({"width": 10_000, "height": 10_000}, "50 megapixels"),
        ({"source_width": 64}, "both"),
        ({"format": "PIXEL_FORMAT_NV12", "width": 33}, "even dimensions"),
        ({"format": "PIXEL_FORMAT_I420", "stride": 33}, "must be even"),
        ({"format": "PIXEL_FORMAT_YUY2", "color_matrix": 9}, "matrix"),
    ],
)
def test_invalid_buffer_errors_name_cause(change, expected_message):
    fields = {"width": 32, "height": 32, "format": "PIXEL_FORMAT_RGB", "pixels": bytes(3072)}
    with pytest.raises(BadInputError, match=expected_message):
        decode_raw(RawImage(**fields | change))


def test_reduced_frame_keeps_its_source_size():
    frame = decode_raw(encode_raw(Frame(render_screen(), 1920, 1080)))
    assert (frame.width, frame.height) == (1920, 1080)
    assert np.array_equal(frame.rgb, render_screen())


@pytest.mark.parametrize("layout", ["RGB", "BGRA", "NV12", "I420", "YUY2"])
def test_unfilled_or_transposed_buffer_is_rejected(layout):
    raw = build_raw_image(render_screen((480, 270)), layout)
    pixels = raw.pixels
    for filled_fraction in (0.3, 0.85):
        raw.pixels = pixels[: int(filled_fraction * len(pixels))].ljust(len(pixels), b"\0")
        with pytest.raises(BadInputError, match="partly unfilled"):
            decode_raw(raw)
    raw.pixels, raw.width, raw.height = pixels, raw.height, raw.width
    with pytest.raises(BadInputError, match="swapped"):
        decode_raw(raw)


@pytest.mark.parametrize(
    ("actual", "declared"), [("NV12", "I420"), ("I420", "NV12"), ("YUY2", "UYVY"), ("UYVY", "YUY2")]
)
def test_mislabeled_yuv_layout_is_rejected(actual, declared):
    raw = build_raw_image(render_screen((480, 272)), actual)
    raw.format = f"PIXEL_FORMAT_{declared}"
    with pytest.raises(BadInputError, match="chroma planes"):
        decode_raw(raw)


def test_planar_rgb_is_rejected():
    raw = build_raw_image(render_screen(), "RGB")
    raw.pixels = np.moveaxis(render_screen(), 2, 0).tobytes()
    with pytest.raises(BadInputError, match="not interleaved"):
        decode_raw(raw)


@pytest.mark.parametrize("layout", ["RGB", "NV12"])
def test_letterboxed_gray_and_black_frames_are_accepted(layout):
    rgb = render_screen((480, 270))
    for image in (np.pad(rgb, [(60, 60), (0, 0), (0, 0)]), rgb[..., [1, 1, 1]], 0 * rgb):
        assert np.abs(decode_raw(build_raw_image(image, layout)).rgb.astype(int) - image).mean() < 2
