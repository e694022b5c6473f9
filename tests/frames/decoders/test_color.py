import av
import numpy as np
import pytest
from PIL import ImageCms

from endoserve.errors import BadInputError
from endoserve.frames.media import decode_still, open_recording
from tests.support.samples import build_dicom, encode_dicom, encode_image, render_screen

RGB = render_screen((320, 180))
# From ITU-R BT.2087.
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The red and green colorants are exchanged, so the right pixels are known exactly.
GRB_PROFILE = (
    SRGB_PROFILE.replace(b"rXYZ", b"temp").replace(b"gXYZ", b"rXYZ").replace(b"temp", b"gXYZ")
)


def encode_with_profile(rgb, format, profile):
    if format == "DICOM":
        return encode_dicom(build_dicom(rgb, ICCProfile=profile))
    return encode_image(rgb, format, icc_profile=profile, quality=95)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "DICOM"])
def test_icc_profile_is_converted_to_srgb(format):
    frame = decode_still(encode_with_profile(RGB[..., [1, 0, 2]], format, GRB_PROFILE))
    assert np.abs(frame.rgb.astype(int) - RGB).mean() < 2


def test_srgb_profile_leaves_pixels_unchanged():
    assert np.array_equal(decode_still(encode_with_profile(RGB, "PNG", SRGB_PROFILE)).rgb, RGB)


def test_damaged_icc_profile_is_rejected():
    with pytest.raises(BadInputError, match="ICC color profile"):
        decode_still(encode_with_profile(RGB, "JPEG", GRB_PROFILE[:100]))


def encode_pq(linear):
    power = (203 * linear / 10_000) ** (2610 / 16384)
    return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)


def encode_hlg(linear):
    display = 203 * linear / 1000
    luminance = np.maximum(display @ [0.2627, 0.6780, 0.0593], 1e-9)[..., None]
    scene = display * luminance ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def write_bt2020_video(path, signal, transfer):
    luma = signal @ [0.2627, 0.6780, 0.0593]
    u, v = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    video_frame = av.VideoFrame(*RGB.shape[1::-1], "yuv444p10le")
    levels = 64 + 876 * luma, 512 + 896 * u, 512 + 896 * v
    for plane, samples in zip(video_frame.planes, levels, strict=True):
        rows = np.frombuffer(plane, "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = np.rint(samples)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=25)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *RGB.shape[1::-1], "yuv444p10le"
        for target in (encoder, video_frame):
            target.colorspace, target.color_primaries, target.color_trc = 9, 9, transfer
        container.mux([*stream.encode(video_frame), *stream.encode(None)])
    return path


def read_first_frame(path):
    with path.open("rb") as file:
        return next(open_recording(file).sources).get_frame()


@pytest.mark.parametrize(
    ("transfer", "encode_signal"),
    [(14, lambda linear: linear ** (1 / 2.4)), (16, encode_pq), (18, encode_hlg)],
    ids=["sdr", "pq", "hlg"],
)
def test_bt2020_video_is_converted_to_srgb(tmp_path, transfer, encode_signal):
    signal = encode_signal((RGB / 255) ** 2.4 @ np.transpose(BT709_TO_BT2020))
    frame = read_first_frame(write_bt2020_video(tmp_path / "clip.mkv", signal, transfer))
    assert np.abs(255 * signal - RGB).mean() > 3
    assert np.abs(frame.rgb.astype(int) - RGB).mean() < 0.5


def test_unsupported_transfer_is_rejected(tmp_path):
    with pytest.raises(BadInputError, match="transfer=9"):
        read_first_frame(write_bt2020_video(tmp_path / "clip.mkv", RGB / 255, 9))
