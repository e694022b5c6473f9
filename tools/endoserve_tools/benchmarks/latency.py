"""Benchmarks of AnalyzeFrame on 1080p frames, over loopback."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from endoserve.frames.decoders.image import decode_image
from endoserve.v1.frame_pb2 import PIXEL_FORMAT_RGB, Frame
from endoserve_tools.benchmarks.floor import LatencyFloor
from endoserve_tools.benchmarks.inputs import (
    list_full_hd_paths,
    load_benchmark_models,
    load_full_hd_frames,
)
from endoserve_tools.benchmarks.serving import (
    measure_capacity,
    measure_load,
    read_resident_mb,
    run_baseline_server,
    run_profile_triton,
)
from endoserve_tools.benchmarks.timing import measure_command_ms, measure_median_ms
from endoserve_tools.load.frames import build_raw_frame
from endoserve_tools.load.generator import Workload
from endoserve_tools.processes import ServerProcess, run_service, run_torchserve

MEMORY_CALL_COUNT = 10_000


def _measure_service(service: ServerProcess, frames: list[Frame]) -> tuple[float, str]:
    """Returns one client's median latency in ms, and a line that adds four clients' throughput."""
    single = measure_load(service, frames)
    throughput = measure_capacity(service, frames)
    return single.median_ms, f"{single.format_latency()}; four clients, {throughput:.0f} frames/s"


def benchmark_latency(data_directory: Path) -> Iterator[str]:
    """Measures latency by frame format, against the baseline server and the latency floor."""
    jpeg_frames = load_full_hd_frames(data_directory)
    jpegs = [frame.encoded for frame in jpeg_frames]
    frames_by_format = {
        "JPEG": jpeg_frames,
        "raw I420": load_full_hd_frames(data_directory, raw=True),
        "raw RGB": [
            build_raw_frame(decode_image(jpeg, full_size=True).rgb, PIXEL_FORMAT_RGB)
            for jpeg in jpegs
        ],
    }
    medians_ms = {}
    with run_service() as service:
        for name, frames in frames_by_format.items():
            medians_ms[name], line = _measure_service(service, frames)
            yield f"{name}: {line}"
    with run_baseline_server() as baseline:
        baseline_ms = measure_load(baseline, jpeg_frames).median_ms
    floor_ms = LatencyFloor().measure_ms([partial(decode_image, jpeg) for jpeg in jpegs])
    for name, median_ms in (
        ("full decode and fp32 ONNX Runtime", baseline_ms),
        ("decoding and inference only", floor_ms),
    ):
        yield f"{name}: median {median_ms:.1f} ms, {median_ms / medians_ms['JPEG']:.2f} times JPEG"


def benchmark_backends(data_directory: Path) -> Iterator[str]:
    """Measures latency and throughput on the embedded backend, Triton and TorchServe."""
    frames = load_full_hd_frames(data_directory)

    def measure_backend(name: str, backend: str, *options: str) -> str:
        with run_service("--backend", backend, *options) as service:
            measure_load(service, frames, Workload(duration_s=1))
            return f"{name}: {_measure_service(service, frames)[1]}"

    yield measure_backend("embedded int8", "embedded")
    for precision in ("int8", "fp32"):
        with run_profile_triton(precision) as triton:
            address = triton.grpc_address
            yield measure_backend(f"Triton {precision}", "triton", "--backend-address", address)
    with run_torchserve([model.archive_path for model in load_benchmark_models()]) as torchserve:
        address = torchserve.http_url.removeprefix("http://")
        yield measure_backend("TorchServe fp32", "torchserve", "--backend-address", address)


def benchmark_memory(data_directory: Path) -> Iterator[str]:
    """Samples the service's resident memory over MEMORY_CALL_COUNT calls."""
    frames, call_count, resident_mb = load_full_hd_frames(data_directory), 0, {}
    with run_service() as service:
        while call_count < MEMORY_CALL_COUNT:
            measurement = measure_load(service, frames, Workload(room_count=4, duration_s=20))
            call_count += measurement.outcomes["OK"]
            resident_mb[call_count] = read_resident_mb(service)
    yield f"resident MB by call count: {resident_mb}"


def benchmark_command_startup(data_directory: Path) -> Iterator[str]:
    """Measures `endoserve --help`, and `endoserve analyze` on one image."""
    for arguments in (["--help"], ["analyze", str(list_full_hd_paths(data_directory)[0])]):
        median_ms = measure_median_ms(lambda argv: measure_command_ms(*argv), [arguments] * 3)
        yield f"endoserve {arguments[0]}: {median_ms / 1000:.2f} s"


def benchmark_avx2_agreement(data_directory: Path) -> Iterator[str]:
    """Compares the polyps found with the CPU's full instruction set and with AVX2 only."""

    def detect_polyps(**env: str) -> list[Any]:
        arguments = ["analyze", "--json", str(data_directory / "full-hd")]
        output = subprocess.check_output(
            [sys.executable, "-m", "endoserve", *arguments], env=os.environ | env
        )
        return [json.loads(line)["polyps"] for line in output.splitlines()]

    native, avx2 = detect_polyps(), detect_polyps(ONEDNN_MAX_CPU_ISA="AVX2", OV_CPU_MAX_ISA="AVX2")
    matching = [pair for pair in zip(native, avx2, strict=True) if len(pair[0]) == len(pair[1])]
    shifts_px = (
        abs(expected["box"][edge] - actual["box"][edge])
        for pair in matching
        for expected, actual in zip(*pair, strict=True)
        for edge in expected["box"]
    )
    yield f"with AVX2 only, {len(matching)} of {len(native)} frames have the same polyp count"
    yield f"box edges move by up to {max(shifts_px, default=0):.0f} pixels"
