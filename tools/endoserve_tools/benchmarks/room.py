"""The latency of `endoserve live`, from a decoded frame to its overlay."""

import asyncio
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import numpy as np

from endoserve_tools.benchmarks.inputs import load_resized_images
from endoserve_tools.processes import find_free_port, run_process, run_service
from endoserve_tools.sender import FRAME_RATE_HZ, encode_clip, send_clip

WARM_UP_FRAME_COUNT = 30
FRAMES_PER_IMAGE = 15


def benchmark_live_overlay(data_directory: Path, frame_count: int = 450) -> Iterator[str]:
    """Sends 1080p H.264 over UDP, and times each overlay until a display's client has it.

    The browser's own decoding and painting are not included. Nor is a frame that is dropped, or
    too old to be shown: those lower the rate.
    """
    images = load_resized_images(data_directory, (1920, 1080))
    clip = encode_clip(
        [np.roll(rgb, index, axis=0) for rgb in images for index in range(FRAMES_PER_IMAGE)]
    )
    yield f"in process: {_measure_overlays(clip, frame_count)}"
    with run_service() as server:
        yield f"--server: {_measure_overlays(clip, frame_count, '--server', server.grpc_address)}"


def _measure_overlays(clip: list[bytes], frame_count: int, *options: str) -> str:
    url = f"udp://127.0.0.1:{find_free_port()}"
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "endoserve", "live", url, "--display-port", "0"]
        with run_process([*command, "--report", directory, *options]) as process:
            display_url = process.wait_for_log(r"room display on (\S+)")[1]
            with send_clip(f"{url}?pkt_size=1316", clip):
                times_ms = asyncio.run(_receive_overlays(display_url, frame_count))
    decoded_ms, received_ms = np.transpose(times_ms)
    p50_ms, p95_ms = np.percentile(received_ms - decoded_ms, (50, 95))
    rate_hz = 1000 * (frame_count - 1) / np.ptp(decoded_ms)
    return (
        f"decoded frame to overlay p50 {p50_ms:.1f} ms, p95 {p95_ms:.1f} ms; "
        f"{rate_hz:.1f} of {FRAME_RATE_HZ} frames/s shown"
    )


async def _receive_overlays(display_url: str, frame_count: int) -> list[tuple[float, float]]:
    """Returns when each frame was decoded and received. Processes share the monotonic clock."""
    times_ms: list[tuple[float, float]] = []
    async with (
        asyncio.timeout(60 + frame_count),
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{display_url}/api/display") as socket,
    ):
        while len(times_ms) < WARM_UP_FRAME_COUNT + frame_count:
            await socket.send_str("next")
            message = await socket.receive_json()
            if "picture" in message:
                times_ms.append((message["frameMs"], 1000 * time.monotonic()))
    return times_ms[WARM_UP_FRAME_COUNT:]
