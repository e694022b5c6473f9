"""Damaged, joined and multi-track videos: each is read completely, or says what it omitted."""

import io
from functools import cache

import av
import numpy as np
import pytest

from endoserve.errors import BadInputError
from endoserve.frames.media import open_recording
from endoserve.frames.omission import IncompleteRecordingError, OmissionKind
from tests.support.samples import render_screen

FRAME_COUNT = 30
CONTAINERS = {
    "mp4": ("mp4", "libx264", "movflags=faststart"),
    "fragmented mp4": ("mp4", "libx264", "movflags=frag_keyframe+empty_moov"),
    "mkv": ("matroska", "libx264"),
    "live mkv": ("matroska", "libx264", "live=1"),
    "ts": ("mpegts", "libx264"),
    "m2ts": ("mpegts", "libx264", "mpegts_m2ts_mode=1"),
    "mpg": ("mpeg", "mpeg2video"),
    "avi": ("avi", "mjpeg"),
    "flv": ("flv", "libx264"),
}


@pytest.fixture(scope="module")
def encode_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip"

    @cache
    def encode(format, codec, option="", track_count=1, audio_s=0, indices=range(FRAME_COUNT)):
        options = dict([option.split("=")]) if option else {}
        with av.open(str(path), "w", format=format, options=options) as container:
            tracks = [
                container.add_stream(codec, rate=25, options={"g": "10", "b": "600k"})
                for _ in range(track_count)
            ]
            for track in tracks:
                encoder = track.codec_context
                encoder.width, encoder.height, encoder.thread_count = 160, 128, 1
                encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            if audio_s:
                audio = container.add_stream("aac", rate=8000, layout="mono")
                samples = np.zeros((1, round(8000 * audio_s)), np.int16)
                silence = av.AudioFrame.from_ndarray(samples, "s16", "mono")
                silence.sample_rate, silence.pts = 8000, 0
                container.mux([*audio.encode(silence), *audio.encode(None)])
            for track in tracks:
                for shift, index in enumerate(indices):
                    rgb = render_screen()[150:278, 600 + shift : 760 + shift].copy()
                    video_frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
                    video_frame.pts = index
                    container.mux(track.encode(video_frame))
                container.mux(track.encode(None))
        return path.read_bytes()

    return encode


def read_times_ms(encoded):
    """Decodes every frame, and returns their times. Raises for any damage or omission."""
    sources = open_recording(io.BytesIO(encoded)).sources
    return [source.time_ms for source in sources if source.get_frame()]


def read_omissions(encoded):
    with pytest.raises(IncompleteRecordingError) as raised:
        list(open_recording(io.BytesIO(encoded)).sources)
    return raised.value.omissions


@pytest.mark.parametrize("container", CONTAINERS)
def test_undamaged_video_is_complete(encode_video, container):
    times_ms = read_times_ms(encode_video(*CONTAINERS[container]))
    assert times_ms == pytest.approx(range(0, 40 * FRAME_COUNT, 40))


@pytest.mark.parametrize("damage", ["cut", "zeroed", "removed"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_damage_at_any_offset_is_reported(encode_video, container, damage):
    encoded = encode_video(*CONTAINERS[container])
    # Odd offsets: a transport stream that is cut exactly between two frames is a valid file.
    for offset in np.linspace(0.2 * len(encoded), 0.8 * len(encoded), 5).astype(int) | 1:
        head, tail = encoded[:offset], encoded[offset + 3001 :]
        damaged = {"cut": head, "zeroed": head + bytes(3001) + tail, "removed": head + tail}
        with pytest.raises(BadInputError):
            read_times_ms(damaged[damage])


def test_gap_has_start_and_duration(encode_video):
    (gap,) = read_omissions(
        encode_video("matroska", "libx264", indices=(*range(15), *range(40, 55)))
    )
    assert gap.kind == OmissionKind.GAP
    assert (gap.start_ms, gap.duration_ms) == pytest.approx((600, 1000))


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts", "avi"])
def test_dropped_frame_is_not_damage(encode_video, container):
    indices = (*range(10), *range(11, 21))
    times_ms = read_times_ms(encode_video(*CONTAINERS[container], indices=indices))
    assert times_ms == pytest.approx([40 * index for index in indices])


def test_trimmed_mp4_is_complete(encode_video):
    assert len(read_times_ms(encode_video("mp4", "libx264", indices=range(-5, 25)))) == 25


def test_truncation_has_missing_duration(encode_video):
    encoded = encode_video("avi", "mjpeg")
    (early_end,) = read_omissions(encoded[: len(encoded) // 2])
    assert early_end.kind == OmissionKind.EARLY_END
    assert 400 < early_end.duration_ms < 800
    assert early_end.start_ms + early_end.duration_ms == pytest.approx(40 * FRAME_COUNT)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_video_that_ends_before_audio_is_incomplete(encode_video, format):
    assert len(read_times_ms(encode_video(format, "libx264", audio_s=1.5))) == FRAME_COUNT
    (early_end,) = read_omissions(encode_video(format, "libx264", audio_s=10))
    assert early_end.kind == OmissionKind.EARLY_END
    assert early_end.duration_ms == pytest.approx(8800, abs=300)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_second_track_is_reported(encode_video, format):
    omissions = read_omissions(encode_video(format, "libx264", track_count=2))
    assert [omission.kind for omission in omissions] == [OmissionKind.EXTRA_TRACK]


@pytest.mark.parametrize("container", ["ts", "m2ts", "mpg", "mkv"])
def test_joined_recordings_are_continuous(encode_video, container):
    times_ms = read_times_ms(2 * encode_video(*CONTAINERS[container]))
    assert times_ms == pytest.approx(range(0, 80 * FRAME_COUNT, 40))


@pytest.mark.parametrize(
    ("format", "option"), [("mp4", ""), ("mpegts", "mpegts_start_pid=512")], ids=["mp4", "ts"]
)
def test_joined_recording_that_ffmpeg_skips_is_reported(encode_video, format, option):
    joined = encode_video(format, "libx264") + encode_video(format, "libx264", option)
    assert OmissionKind.EXTRA_TRACK in [omission.kind for omission in read_omissions(joined)]


def test_wrapped_clock_is_continuous(encode_video):
    first_index = 2**33 // 3600 - 15
    indices = range(first_index, first_index + FRAME_COUNT)
    times_ms = read_times_ms(encode_video("mpegts", "libx264", indices=indices))
    assert times_ms == pytest.approx(range(0, 40 * FRAME_COUNT, 40))
