"""Starts servers for the benchmarks, and measures them under load."""

import asyncio
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from endoserve.models.triton_repository import Precision, write_repository
from endoserve.settings import ClientSettings
from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks.inputs import load_benchmark_models
from endoserve_tools.load.generator import (
    CAPACITY_CALLER_COUNT,
    LoadGenerator,
    ProgressCallback,
    Workload,
)
from endoserve_tools.load.measurement import Measurement
from endoserve_tools.processes import (
    REPOSITORY_ROOT,
    ServerProcess,
    find_free_port,
    run_process,
    run_triton,
)

# Lets a child process run a module of this package.
TOOLS_ENV = {"PYTHONPATH": str(REPOSITORY_ROOT / "tools")}


def measure_load(
    server: ServerProcess,
    frames: list[Frame],
    workload: Workload | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> Measurement:
    """Runs `workload` against `server`. The default is one closed-loop client."""
    generator = LoadGenerator(ClientSettings(server=server.grpc_address), frames)
    return asyncio.run(generator.run_workload(workload or Workload(), on_progress))


def measure_concurrent_loads(
    server: ServerProcess, frames: list[Frame], *workloads: Workload
) -> list[Measurement]:
    """Runs `workloads` against `server` at the same time."""
    generator = LoadGenerator(ClientSettings(server=server.grpc_address), frames)
    return asyncio.run(generator.run_concurrently(list(workloads)))


def measure_capacity(server: ServerProcess, frames: list[Frame]) -> float:
    """Returns the frames per second that `server` sustains when it rejects nothing."""
    return measure_load(
        server, frames, Workload(room_count=CAPACITY_CALLER_COUNT)
    ).frames_per_second


def read_metric_sum(server: ServerProcess, name: str) -> float:
    """Scrapes `server`, and returns the sum of the samples called `name`."""
    with urllib.request.urlopen(f"{server.http_url}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    values = [s.value for family in families for s in family.samples if s.name == name]
    if not values:
        raise LookupError(f"{server.http_url}/metrics has no sample called {name}")
    return sum(values)


def read_resident_mb(server: ServerProcess) -> int:
    """Returns the resident set size of the server's main process."""
    return int(psutil.Process(server.process.pid).memory_info().rss / 1e6)


@contextmanager
def run_profile_triton(precision: Precision, port: int | None = None) -> Iterator[ServerProcess]:
    """Runs the local Triton on a temporary repository of the benchmarked profile."""
    with tempfile.TemporaryDirectory() as repository:
        write_repository(load_benchmark_models(), Path(repository), precision)
        with run_triton("--model-repository", repository, port=port) as triton:
            yield triton


@contextmanager
def run_baseline_server() -> Iterator[ServerProcess]:
    """Runs the unoptimized server in `baseline_server`."""
    address = f"127.0.0.1:{find_free_port()}"
    command = [sys.executable, "-m", "endoserve_tools.benchmarks.baseline_server", address]
    with run_process(command, TOOLS_ENV) as server:
        server.wait_for_log("ready")
        server.grpc_address = address
        yield server
