"""Benchmark of the orchestrator's own CPU time per frame, which limits it in front of a GPU."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from endoserve.frames.messages import decode_frame
from endoserve.runtime.process import run_event_loop
from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks import null_server
from endoserve_tools.benchmarks.inputs import load_full_hd_frames
from endoserve_tools.benchmarks.serving import (
    TOOLS_ENV,
    measure_load,
    run_profile_triton,
)
from endoserve_tools.load.generator import Workload
from endoserve_tools.load.measurement import Measurement
from endoserve_tools.processes import ServerProcess, run_service

DECODE_PASS_COUNT = 10
MAX_ATTEMPT_COUNT = 5
WORKLOADS = {
    "unary": Workload(room_count=4, duration_s=4),
    "stream": Workload("stream", duration_s=4),
}


def benchmark_orchestrator_cpu(data_directory: Path) -> Iterator[str]:
    """Measures CPU time per frame with a null backend and with Triton, against decoding alone.

    Triton's own CPU time isn't counted, so its row adds only the cost of calling it.
    """
    frames_by_format = {
        "1080p JPEG": load_full_hd_frames(data_directory),
        "1080p I420": load_full_hd_frames(data_directory, raw=True),
    }

    def measure_case(service: ServerProcess, backend: str, format_name: str, method: str) -> str:
        frames = frames_by_format[format_name]
        cpu_ms, model_run_count = _measure_until_cached(service, frames, WORKLOADS[method])
        # Measured with each case, because CPU time varies with the machine's load.
        decode_ms = run_event_loop(_measure_decode_cpu_ms(frames))
        return (
            f"{backend}, {method}, {format_name}: {cpu_ms:.2f} ms of CPU per frame; decoding alone "
            f"{decode_ms:.2f} ms; {cpu_ms / decode_ms:.2f} times"
        ) + (f"; includes {model_run_count} model runs" if model_run_count else "")

    with run_service(env=TOOLS_ENV, main_module=null_server.__name__) as service:
        for format_name, frames in frames_by_format.items():
            # One pass over the frames fills the null backend's cache.
            measure_load(service, frames, Workload("open", duration_s=len(frames) / 5, rate=5))
            for method in WORKLOADS:
                yield measure_case(service, "null backend", format_name, method)
    with (
        run_profile_triton("int8") as triton,
        run_service("--backend", "triton", "--backend-address", triton.grpc_address) as service,
    ):
        yield measure_case(service, "Triton", "1080p JPEG", "unary")


def _measure_until_cached(
    service: ServerProcess, frames: list[Frame], workload: Workload
) -> tuple[float, int]:
    """Repeats `measure_cpu_ms` while the null backend runs models, and also returns their count.

    A stream may reuse an earlier frame's field of view, so one frame can give several inputs.
    """
    for _ in range(MAX_ATTEMPT_COUNT):
        initial_count = service.log.count(null_server.CACHE_MISS_MESSAGE)
        cpu_ms = measure_cpu_ms(service, frames, workload)
        model_run_count = service.log.count(null_server.CACHE_MISS_MESSAGE) - initial_count
        if not model_run_count:
            break
    return cpu_ms, model_run_count


def measure_cpu_ms(service: ServerProcess, frames: list[Frame], workload: Workload) -> float:
    """Returns the service's user and system CPU time per successful frame of `workload`."""
    process, start_cpu_s = psutil.Process(service.process.pid), list[float]()

    def read_cpu_s() -> float:
        times = process.cpu_times()
        return float(times.user + times.system)

    def record_start(_: Measurement) -> None:
        # The first progress call follows the warm-up calls, and precedes the first frame.
        if not start_cpu_s:
            start_cpu_s.append(read_cpu_s())

    measurement = measure_load(service, frames, workload, record_start)
    return 1000 * (read_cpu_s() - start_cpu_s[0]) / measurement.outcomes["OK"]


async def _measure_decode_cpu_ms(frames: list[Frame]) -> float:
    """A coroutine, so that `run_event_loop` tunes the allocator and OpenCV as in the service."""
    decode_frame(frames[0])
    start_cpu_s = time.process_time()
    for frame in frames * DECODE_PASS_COUNT:
        decode_frame(frame)
    return 1000 * (time.process_time() - start_cpu_s) / (len(frames) * DECODE_PASS_COUNT)
