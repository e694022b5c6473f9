import io
import subprocess
import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.pixels import convert_color_space

from endoserve.errors import BadInputError
from endoserve.frames.decoders.dicom_header import read_dicom_header
from endoserve.frames.media import decode_still, open_recording
from endoserve.frames.omission import IncompleteRecordingError
from tests.support.samples import (
    build_dicom,
    encapsulate_dicom,
    encode_dicom,
    encode_image,
    pan_view,
    render_screen,
    write_video,
)

SMALL_SIZE_WH = 480, 270
RGB = render_screen(SMALL_SIZE_WH)


def build_compressed_dicom(syntax, pixels=RGB):
    dataset = build_dicom(pixels)
    dataset.compress(syntax)
    return dataset


def build_implicit_dicom():
    dataset = build_dicom(RGB)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


LOSSLESS = {
    "explicit": lambda: build_dicom(RGB),
    "implicit": build_implicit_dicom,
    "secondary capture": lambda: build_dicom(RGB, sop_class=uid.SecondaryCaptureImageStorage),
    "planar": lambda: build_dicom(
        RGB, PlanarConfiguration=1, PixelData=np.moveaxis(RGB, 2, 0).tobytes()
    ),
    "rle": lambda: build_compressed_dicom(uid.RLELossless),
    "jpeg-ls": lambda: build_compressed_dicom(uid.JPEGLSLossless),
    "jpeg 2000": lambda: encapsulate_dicom(
        build_dicom(RGB), uid.JPEG2000Lossless, [encode_image(RGB, "JPEG2000", no_jp2=True)], "RGB"
    ),
    "jpeg 2000 rct": lambda: encapsulate_dicom(
        build_dicom(RGB),
        uid.JPEG2000Lossless,
        [encode_image(RGB, "JPEG2000", no_jp2=True, mct=1)],
        "YBR_RCT",
    ),
}
LOSSY = {
    "ybr": lambda: build_dicom(convert_color_space(RGB, "RGB", "YBR_FULL"), "YBR_FULL"),
    "ybr 422": lambda: build_dicom(convert_color_space(RGB, "RGB", "YBR_FULL"), "YBR_FULL_422"),
    "jpeg": lambda: encapsulate_dicom(
        build_dicom(RGB), uid.JPEGBaseline8Bit, [encode_image(RGB)], "YBR_FULL_422"
    ),
    "jpeg in rgb": lambda: encapsulate_dicom(
        build_dicom(RGB), uid.JPEGBaseline8Bit, [encode_image(RGB, keep_rgb=True)], "RGB"
    ),
    "jpeg mislabeled": lambda: encapsulate_dicom(
        build_dicom(RGB), uid.JPEGBaseline8Bit, [encode_image(RGB)], "RGB"
    ),
}


def open_sources(dataset):
    return open_recording(io.BytesIO(encode_dicom(dataset))).sources


@pytest.mark.parametrize("encoding", LOSSLESS)
def test_lossless_encodings_decode_exactly(encoding):
    assert np.array_equal(decode_still(encode_dicom(LOSSLESS[encoding]())).rgb, RGB)


@pytest.mark.parametrize("encoding", LOSSY)
def test_lossy_encodings_preserve_colors(encoding):
    assert np.abs(decode_still(encode_dicom(LOSSY[encoding]())).rgb.astype(int) - RGB).mean() < 1.5


@pytest.mark.parametrize(
    "tool", [("dcmcjpeg", "+e1"), ("dcmcjpeg", "+el"), ("dcmcjpls", "+el"), ("dcmconv", "+tb")]
)
def test_dcmtk_encodings_decode_exactly(find_program, tmp_path, tool):
    (tmp_path / "in").write_bytes(encode_dicom(build_dicom(RGB)))
    subprocess.run([find_program(tool[0]), tool[1], tmp_path / "in", tmp_path / "out"], check=True)
    assert np.array_equal(decode_still((tmp_path / "out").read_bytes()).rgb, RGB)


@pytest.mark.parametrize("scale", [257, 256, 1])
def test_palette_color_is_expanded_to_rgb(scale):
    image = Image.fromarray(RGB).quantize(256)
    dataset = build_dicom(np.asarray(image), "PALETTE COLOR")
    for name, levels in zip(
        ("Red", "Green", "Blue"), np.reshape(image.getpalette(), (-1, 3)).T, strict=True
    ):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(
            f"{name}PaletteColorLookupTableData", "OW", (levels * scale).astype("<u2").tobytes()
        )
    assert np.array_equal(decode_still(encode_dicom(dataset)).rgb, image.convert("RGB"))


@pytest.mark.parametrize("encoding", ["native", "rle", "jpeg", "h264", "mpeg2"])
def test_multi_frame_files_yield_every_frame_with_its_timestamp(tmp_path, encoding):
    frames = np.stack([pan_view(RGB, 15 * index, 0) for index in range(5)])
    dataset = build_dicom(frames, sop_class=uid.VideoEndoscopicImageStorage, FrameTime=40)
    if encoding == "rle":
        dataset.compress(uid.RLELossless)
    elif encoding == "jpeg":
        jpegs = [encode_image(rgb) for rgb in frames]
        encapsulate_dicom(
            dataset,
            uid.JPEGBaseline8Bit,
            jpegs,
            "YBR_FULL_422",
            fragments_per_frame=2,
            has_bot=False,
        )
    elif encoding != "native":
        name, codec, syntax = {
            "h264": ("clip.mp4", "libx264", uid.MPEG4HP41),
            "mpeg2": ("clip.m2v", "mpeg2video", uid.MPEG2MPML),
        }[encoding]
        video = write_video(tmp_path / name, frames, codec).read_bytes()
        encapsulate_dicom(
            dataset, syntax, [video], "YBR_PARTIAL_420", fragments_per_frame=3, has_bot=False
        )
    decoded = [(source.time_ms, source.get_frame().rgb) for source in open_sources(dataset)]
    assert [time_ms for time_ms, _ in decoded] == [0, 40, 80, 120, 160]
    assert (
        np.abs(np.stack([rgb for _, rgb in decoded]).astype(int) - frames)
        .mean(axis=(1, 2, 3))
        .max()
        < 3
    )


def test_frames_are_read_one_at_a_time(tmp_path):
    (tmp_path / "many").write_bytes(encode_dicom(build_dicom(np.stack([RGB] * 100))))
    with (tmp_path / "many").open("rb") as file:
        tracemalloc.start()
        count = sum(1 for source in open_recording(file).sources if source.get_frame())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert count == 100
    assert peak < 10 * RGB.nbytes


def test_truncated_file_yields_complete_frames_then_raises():
    encoded, decoded = encode_dicom(build_dicom(np.stack([RGB] * 4))), []
    with pytest.raises(BadInputError, match="truncated"):
        for source in open_recording(io.BytesIO(encoded[: -RGB.nbytes - 10])).sources:
            decoded.append(source)
    assert len(decoded) == 2


@pytest.mark.parametrize(
    ("attributes", "expected_message"),
    [
        ({"SOPClassUID": uid.CTImageStorage}, "CT Image Storage"),
        ({"SOPClassUID": uid.ComprehensiveSRStorage}, "Comprehensive SR Storage"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "CT"}, "from CT"),
        ({"Rows": 60_000, "Columns": 60_000}, "50 megapixels"),
        ({"NumberOfFrames": 2}, "send them as a stream"),
        ({"NumberOfFrames": 2_000_000}, "at most 1,000,000 frames"),
        ({"PhotometricInterpretation": "SAMPLE7731"}, "unknown encoding"),
    ],
)
def test_errors_name_cause_without_quoting_header(attributes, expected_message):
    with pytest.raises(BadInputError, match=expected_message) as raised:
        decode_still(encode_dicom(build_dicom(RGB, **attributes)))
    assert "7731" not in str(raised.value)


def test_video_is_read_completely_regardless_of_declared_frame_count(tmp_path):
    video = write_video(tmp_path / "clip.mp4", [RGB] * 4).read_bytes()
    assert (
        len(
            list(
                open_sources(
                    encapsulate_dicom(build_dicom(RGB), uid.MPEG4HP41, [video], "YBR_PARTIAL_420")
                )
            )
        )
        == 4
    )


@pytest.mark.parametrize("encoding", ["jpeg-ls", "jpeg 2000"])
def test_stream_larger_than_declared_size_is_rejected(encoding):
    dataset = LOSSLESS[encoding]()
    dataset.Rows = dataset.Columns = 32
    with pytest.raises(BadInputError, match="size differs"):
        decode_still(encode_dicom(dataset))


@pytest.mark.parametrize("encoding", ["explicit", "implicit", "rle"])
def test_supplied_header_is_not_read_again(encoding):
    encoded = encode_dicom(LOSSLESS[encoding]())
    header = read_dicom_header(io.BytesIO(encoded))
    without_header = encoded[:132].ljust(header.pixel_data.offset, b"\0")
    without_header += encoded[header.pixel_data.offset :]
    assert np.array_equal(decode_still(without_header, header=header).rgb, RGB)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["explicit", "implicit", "rle", "jpeg-ls", "jpeg 2000", "jpeg"]),
    st.lists(st.tuples(st.integers(132, 800), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_damaged_headers_decode_or_raise_bad_input(encoding, damage):
    encoded = bytearray(encode_sample(encoding))
    for offset, value in damage:
        encoded[offset] = value
    try:
        assert decode_still(bytes(encoded)).rgb.shape[2] == 3
    except BadInputError as error:
        assert "7731" not in str(error)


@cache
def encode_sample(encoding):
    return encode_dicom((LOSSLESS | LOSSY)[encoding]())


def remove_color_markers(jpeg):
    """Removes the JFIF and Adobe segments, which precede the quantization tables."""
    return jpeg[:2] + jpeg[jpeg.index(b"\xff\xdb") :]


JPEG_STREAMS = {
    "ycbcr": lambda: encode_image(RGB),
    "ycbcr without markers": lambda: remove_color_markers(encode_image(RGB)),
    "rgb": lambda: encode_image(RGB, keep_rgb=True),
    "rgb without markers": lambda: remove_color_markers(encode_image(RGB, keep_rgb=True)),
    "jpeg 2000": lambda: encode_image(RGB, "JPEG2000", no_jp2=True, mct=1),
}


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("stream", JPEG_STREAMS)
def test_stream_is_trusted_over_header(stream, photometric):
    dataset = build_dicom(RGB, PlanarConfiguration=1)
    encapsulate_dicom(dataset, uid.JPEGBaseline8Bit, [JPEG_STREAMS[stream]()], photometric)
    assert np.abs(decode_still(encode_dicom(dataset)).rgb.astype(int) - RGB).mean() < 1.5


@pytest.mark.parametrize("encoding", ["rle", "jpeg-ls"])
def test_planar_configuration_is_ignored_for_compressed_data(encoding):
    dataset = LOSSLESS[encoding]()
    dataset.PlanarConfiguration = 1
    assert np.array_equal(decode_still(encode_dicom(dataset)).rgb, RGB)


def test_lossless_jpeg_in_ybr_is_converted(find_program, tmp_path):
    (tmp_path / "in").write_bytes(encode_dicom(LOSSY["ybr"]()))
    subprocess.run([find_program("dcmcjpeg"), "+e1", tmp_path / "in", tmp_path / "out"], check=True)
    assert np.abs(decode_still((tmp_path / "out").read_bytes()).rgb.astype(int) - RGB).mean() < 1


def test_compressed_data_with_implicit_vr_is_read():
    dataset, file = LOSSY["jpeg"](), io.BytesIO()
    dataset.preamble = bytes(128)
    dataset.save_as(file, implicit_vr=True, little_endian=True, force_encoding=True)
    assert np.abs(decode_still(file.getvalue()).rgb.astype(int) - RGB).mean() < 1.5


def test_full_chroma_labeled_422_is_read():
    dataset = LOSSY["ybr"]()
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    assert np.abs(decode_still(encode_dicom(dataset)).rgb.astype(int) - RGB).mean() < 1.5


def build_multi_frame_dicom(encoding, declared_count):
    frames = np.stack([pan_view(RGB, 15 * index, 0) for index in range(3)])
    dataset = build_dicom(frames, FrameTime=40)
    if encoding == "rle":
        dataset.compress(uid.RLELossless)
    elif encoding == "jpeg":
        jpegs = [encode_image(rgb) for rgb in frames]
        options = {"fragments_per_frame": 2, "has_bot": False}
        encapsulate_dicom(dataset, uid.JPEGBaseline8Bit, jpegs, "YBR_FULL_422", **options)
    dataset.NumberOfFrames = declared_count
    return dataset


@pytest.mark.parametrize("encoding", ["native", "rle", "jpeg"])
def test_frames_are_counted_from_pixel_data(encoding):
    dataset = build_multi_frame_dicom(encoding, None)
    for declared_count in (None, 1, 2):
        dataset.NumberOfFrames = declared_count
        assert len([source.get_frame() for source in open_sources(dataset)]) == 3
        assert not read_dicom_header(io.BytesIO(encode_dicom(dataset))).is_still
    dataset.NumberOfFrames = 5
    with pytest.raises(IncompleteRecordingError, match="3 of 5") as raised:
        list(open_sources(dataset))
    assert (raised.value.omissions[0].start_ms, raised.value.omissions[0].duration_ms) == (120, 80)


def test_truncation_after_first_frame_is_reported_without_declared_count():
    encoded = encode_dicom(build_multi_frame_dicom("jpeg", None))
    second_frame_offset = encoded.index(b"\xff\xd8\xff", encoded.index(b"\xff\xd9")) - 8
    with pytest.raises(IncompleteRecordingError, match="truncated"):
        decode_still(encoded[:second_frame_offset])


@pytest.mark.parametrize(
    ("attributes", "expected_message"),
    [
        ({"Rows": 480, "Columns": 270}, "swapped"),
        ({"Rows": 135, "Columns": 240}, "swapped or wrong"),
        ({"Rows": 200}, "not a multiple"),
        ({"PlanarConfiguration": 1}, "not interleaved"),
    ],
)
def test_native_data_that_contradicts_header_is_rejected(attributes, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        next(open_sources(build_dicom(RGB, **attributes))).get_frame()


def test_video_with_different_size_than_header_is_rejected(tmp_path):
    video = write_video(tmp_path / "clip.mp4", [RGB] * 2).read_bytes()
    dataset = build_dicom(RGB, Rows=540, Columns=960)
    with pytest.raises(BadInputError, match="expected 960x540, got 480x270"):
        next(open_sources(encapsulate_dicom(dataset, uid.MPEG4HP41, [video], "YBR_PARTIAL_420")))


def test_jp2_box_with_zero_length_does_not_hang():
    jp2 = encode_image(RGB, "JPEG2000")
    dataset = build_dicom(RGB)
    encapsulate_dicom(dataset, uid.JPEG2000Lossless, [jp2[:12] + bytes(4) + jp2[16:]], "RGB")
    assert np.array_equal(decode_still(encode_dicom(dataset)).rgb, RGB)
