"""Sends H.264 video in real time, as a procedure room's encoder does."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import av

from endoserve.arrays import Array

FRAME_RATE_HZ = 30


def encode_clip(images: list[Array]) -> list[bytes]:
    """Returns one H.264 packet for each image. The first is a key frame, so the clip can loop."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, FRAME_RATE_HZ)
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "g": "15"}
    frames = (av.VideoFrame.from_ndarray(rgb, "rgb24") for rgb in images)
    return [bytes(packet) for frame in (*frames, None) for packet in encoder.encode(frame)]


@contextmanager
def send_clip(url: str, clip: list[bytes], format_name: str = "mpegts") -> Iterator[None]:
    """Loops `clip` to `url` on a thread. It is encoded already, so sending costs little CPU."""
    stop_requested = threading.Event()

    def send_packets() -> None:
        with av.open(url, "w", format_name, container_options={"flush_packets": "1"}) as container:
            stream = container.add_mux_stream("h264", rate=FRAME_RATE_HZ)
            start_s = time.monotonic()
            for index, content in enumerate(itertools.cycle(clip)):
                if stop_requested.wait(start_s + index / FRAME_RATE_HZ - time.monotonic()):
                    return
                packet = av.Packet(content)
                packet.stream, packet.time_base = stream, Fraction(1, FRAME_RATE_HZ)
                packet.pts = packet.dts = index
                container.mux(packet)

    thread = threading.Thread(target=send_packets, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()
