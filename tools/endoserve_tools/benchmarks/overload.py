"""Benchmarks of a service that is offered more than it can serve."""

from collections.abc import Iterator
from pathlib import Path

from endoserve.frames.synthetic import render_synthetic_screen
from endoserve.settings import MEGABYTE, ServerSettings
from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks.inputs import load_full_hd_frames
from endoserve_tools.benchmarks.serving import (
    measure_capacity,
    measure_concurrent_loads,
    measure_load,
    read_metric_sum,
    read_resident_mb,
)
from endoserve_tools.load.frames import build_raw_frame, encode_synthetic_jpeg
from endoserve_tools.load.generator import Workload
from endoserve_tools.load.measurement import compute_percentile
from endoserve_tools.processes import run_service

ULTRA_HD_SIZE_WH = 3840, 2160


def benchmark_overload(data_directory: Path) -> Iterator[str]:
    """Offers ten times the measured capacity, and measures throughput and rejection latency."""
    frames_by_format = {
        "1080p JPEG": load_full_hd_frames(data_directory),
        "4K JPEG": [Frame(encoded=encode_synthetic_jpeg(ULTRA_HD_SIZE_WH))],
        "1080p I420": load_full_hd_frames(data_directory, raw=True),
    }
    for name, frames in frames_by_format.items():
        with run_service() as service:
            capacity = measure_capacity(service, frames)
            overload = measure_load(service, frames, Workload("open", 10, rate=capacity))
            p50_ms, p95_ms = (
                compute_percentile(overload.rejection_latencies_ms, percent) for percent in (50, 95)
            )
            yield (
                f"{name} at 10 times {capacity:.0f} frames/s: "
                f"{overload.frames_per_second / capacity:.0%} of capacity served; "
                f"rejections in {p50_ms} ms (p95 {p95_ms} ms); {read_resident_mb(service)} MB; "
                f"generator {overload.generator_cpu_fraction:.2f} cores; {dict(overload.outcomes)}"
            )


def benchmark_deadline_overload(data_directory: Path) -> Iterator[str]:
    """Measures the fraction of capacity that 32 callers with a 200 ms deadline are served."""
    frames = load_full_hd_frames(data_directory)
    with run_service() as service:
        capacity = measure_capacity(service, frames)
        trial = measure_load(service, frames, Workload(room_count=32, duration_s=15, timeout_s=0.2))
    yield (
        f"32 callers with a 200 ms deadline: {trial.frames_per_second / capacity:.0%} of "
        f"{capacity:.0f} frames/s served; {dict(trial.outcomes)}"
    )


def benchmark_greedy_client(data_directory: Path) -> Iterator[str]:
    """Measures a live room's frame loss, alone and beside callers that never pause."""
    frames, room = load_full_hd_frames(data_directory), Workload("stream", duration_s=12)
    with run_service() as service:
        alone = measure_load(service, frames, room)
        yield f"room alone: {alone.lost_fraction:.1%} lost; {alone.format_latency()}"
        for caller_count in (8, 32):
            callers = Workload(room_count=caller_count, duration_s=room.duration_s)
            shared, batch = measure_concurrent_loads(service, frames, room, callers)
            yield (
                f"room beside {caller_count} callers: {shared.lost_fraction:.1%} lost; "
                f"{shared.format_latency()}; the callers got {batch.frames_per_second:.1f} frames/s"
            )


def benchmark_stream_memory(_: Path) -> Iterator[str]:
    """Measures the memory that eight live streams of raw 4K frames take."""
    frames = [build_raw_frame(render_synthetic_screen(ULTRA_HD_SIZE_WH))]
    resident_mb, queued_bytes = [], []
    with run_service() as service:

        def sample_memory(_: object) -> None:
            resident_mb.append(read_resident_mb(service))
            queued_bytes.append(read_metric_sum(service, "endoserve_queue_bytes"))

        measure_load(service, frames, Workload(duration_s=1))
        baseline_mb = read_resident_mb(service)
        trial = measure_load(service, frames, Workload("stream", 8, 10, rate=10), sample_memory)
    yield f"8 raw 4K streams at 10 frames/s: {dict(trial.outcomes)}"
    yield f"resident: at most {max(resident_mb)} MB, against {baseline_mb} MB after one caller"
    yield (
        f"requests held: at most {max(queued_bytes) / MEGABYTE:.0f} MB, with --max-queue-mb "
        f"{ServerSettings().max_queue_mb}"
    )
