from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from endoserve.errors import BadInputError
from endoserve.frames.media import open_recording
from tests.support.samples import pan_view, render_screen, write_video

SMALL_SIZE_WH = 480, 270


def render_clip(count=12):
    return [pan_view(render_screen(SMALL_SIZE_WH), 3 * index, 0) for index in range(count)]


def read_frames(path):
    with path.open("rb") as file:
        return [(source.time_ms, source.get_frame()) for source in open_recording(file).sources]


def compute_mean_error(frame, rgb):
    return np.abs(cv2.resize(frame.rgb, rgb.shape[1::-1]).astype(int) - rgb).mean()


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mp4", "libx264"),
        ("mov", "libx264"),
        ("mkv", "libx264"),
        ("avi", "libx264"),
        ("avi", "mjpeg"),
        ("avi", "mpeg4"),
        ("ts", "mpeg2video"),
    ],
)
def test_containers_yield_frames_and_timestamps(tmp_path, suffix, codec):
    frames = render_clip()
    sources = read_frames(write_video(tmp_path / f"clip.{suffix}", frames, codec))
    assert [time_ms for time_ms, _ in sources] == pytest.approx(range(0, 480, 40), abs=1)
    assert all(
        compute_mean_error(frame, rgb) < 3 for (_, frame), rgb in zip(sources, frames, strict=True)
    )


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_variable_frame_rate_preserves_timestamps(tmp_path, suffix):
    times_ms = [0, 20, 40, 400, 433, 1500]
    sources = read_frames(
        write_video(tmp_path / f"clip.{suffix}", render_clip(6), times_ms=times_ms)
    )
    assert [time_ms for time_ms, _ in sources] == pytest.approx(times_ms, abs=1)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_applied(tmp_path, turns):
    stored = [np.rot90(render_screen(SMALL_SIZE_WH), -turns)] * 2
    path = write_video(
        tmp_path / "clip.mp4", stored, configure_stream=lambda s: s.set_display_rotation(90 * turns)
    )
    frame = read_frames(path)[0][1]
    assert (frame.width, frame.height) == SMALL_SIZE_WH
    assert compute_mean_error(frame, render_screen(SMALL_SIZE_WH)) < 3


def test_pixels_are_made_square(tmp_path):
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write_video(
        tmp_path / "clip.mp4",
        [cv2.resize(render_screen(SMALL_SIZE_WH), (360, 270))] * 2,
        configure_stream=set_wide_pixels,
    )
    frame = read_frames(path)[0][1]
    assert (frame.width, frame.height) == SMALL_SIZE_WH == frame.rgb.shape[1::-1]


def test_interlaced_frame_is_reduced_to_one_field(tmp_path):
    def enable_interlacing(stream):
        stream.codec_context.options |= {"flags": "+ildct+ilme"}

    combed = render_screen((480, 272)).copy()
    combed[1::2] = pan_view(combed, 60, 0)[1::2]
    frame = read_frames(
        write_video(tmp_path / "clip.mp4", [combed] * 2, configure_stream=enable_interlacing)
    )[0][1]
    assert compute_mean_error(frame, render_screen((480, 272))) < 0.7 * compute_mean_error(
        frame, combed
    )


@pytest.mark.parametrize(
    ("colorspace", "name", "is_full_range"), [(1, "ITU709", False), (6, "ITU601", True)]
)
def test_color_tags_are_applied(tmp_path, colorspace, name, is_full_range):
    with av.open(str(tmp_path / "clip.mkv"), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "10"})
        stream.codec_context.width, stream.codec_context.height = SMALL_SIZE_WH
        stream.codec_context.colorspace, stream.codec_context.color_range = (
            colorspace,
            1 + is_full_range,
        )
        video_frame = av.VideoFrame.from_ndarray(np.array(render_screen(SMALL_SIZE_WH)), "rgb24")
        video_frame = video_frame.reformat(
            format="yuv420p", dst_colorspace=name, dst_color_range=1 + is_full_range
        )
        container.mux([*stream.encode(video_frame), *stream.encode(None)])
    assert (
        compute_mean_error(read_frames(tmp_path / "clip.mkv")[0][1], render_screen(SMALL_SIZE_WH))
        < 1.5
    )


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mjpeg")]
)
def test_truncated_video_yields_frames_then_raises(tmp_path, suffix, codec):
    def disable_inter_frames(stream):
        stream.codec_context.gop_size = 1

    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    path = write_video(
        tmp_path / f"clip.{suffix}",
        render_clip(30),
        codec,
        configure_stream=disable_inter_frames,
        **options,
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    sources = []
    with path.open("rb") as file, pytest.raises(BadInputError, match="truncated"):
        for source in open_recording(file).sources:
            sources.append(source)
    assert 12 < len(sources) < 22


def test_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", render_clip(2))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(BadInputError, match="not a video"):
        read_frames(tmp_path / "list.mp4")
