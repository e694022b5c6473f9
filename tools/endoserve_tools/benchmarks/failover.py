"""Benchmarks of a Triton that is overloaded, killed or frozen, and of the service's start-up."""

import signal
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import numpy as np

from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks.inputs import load_full_hd_frames
from endoserve_tools.benchmarks.serving import measure_load, read_metric_sum, run_profile_triton
from endoserve_tools.load.generator import Workload
from endoserve_tools.processes import ServerProcess, find_free_port, run_service, wait_until

FAULT_DELAY_S = 2
SLOW_RESPONSE_MS = 100
HANG_TIMEOUT_S = 30


def benchmark_replica_failures(data_directory: Path) -> Iterator[str]:
    """Kills and freezes Triton replicas under load, and measures the time to recover."""
    frames = load_full_hd_frames(data_directory)
    ports = find_free_port(), find_free_port()
    addresses = ",".join(f"127.0.0.1:{port}" for port in ports)
    with ExitStack() as stack:
        stable_replica = stack.enter_context(run_profile_triton("int8", ports[0]))
        service = stack.enter_context(
            run_service("--backend", "triton", "--backend-address", addresses)
        )
        for name, signal_number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
            with run_profile_triton("int8", ports[1]) as replica:
                time.sleep(1)  # The orchestrator's next health probe adds the replica.
                threading.Timer(
                    FAULT_DELAY_S, replica.signal_process_group, [signal_number]
                ).start()
                trial = measure_load(service, frames, Workload("open", duration_s=6, rate=10))
            is_slow = np.array(trial.latencies_ms) > SLOW_RESPONSE_MS
            last_slow_s = np.array(trial.completion_times_s)[is_slow].max(initial=FAULT_DELAY_S)
            yield f"one of two replicas {name}: {dict(trial.outcomes)}"
            recovery_s = last_slow_s - FAULT_DELAY_S
            yield f"  no latency over {SLOW_RESPONSE_MS} ms after {recovery_s:.1f} s"

        stable_replica.signal_process_group(signal.SIGKILL)
        wait_until(lambda: not _is_serving(service, frames))
        with run_profile_triton("int8", ports[0]):
            started_at = time.perf_counter()
            wait_until(lambda: _is_serving(service, frames))
            recovery_s = time.perf_counter() - started_at
            yield f"all replicas killed: serving {recovery_s:.1f} s after one has restarted"


def _is_serving(service: ServerProcess, frames: list[Frame]) -> bool:
    try:
        return bool(measure_load(service, frames, Workload(duration_s=0)).outcomes["OK"])
    except grpc.RpcError:
        return False


def benchmark_triton_timeouts(data_directory: Path, duration_s: float = 40) -> Iterator[str]:
    """Runs eight callers with a 200 ms deadline on Triton, and samples Triton's queue length."""
    frames, queue_lengths = load_full_hd_frames(data_directory), []
    with (
        run_profile_triton("int8") as triton,
        run_service("--backend", "triton", "--backend-address", triton.grpc_address) as service,
    ):

        def sample_queue(_: object) -> None:
            with suppress(OSError):  # A crash is reported below.
                queue_lengths.append(read_metric_sum(triton, "nv_inference_pending_request_count"))

        workload = Workload(room_count=8, duration_s=duration_s, timeout_s=0.2)
        trial = measure_load(service, frames, workload, sample_queue)
        exit_status = triton.process.poll()
    state = "still running" if exit_status is None else f"CRASHED with status {exit_status}"
    yield f"8 callers with a 200 ms deadline for {duration_s:.0f} s: Triton is {state}"
    yield f"at most {max(queue_lengths):.0f} requests queued in Triton; {dict(trial.outcomes)}"


def benchmark_service_startup(_: Path, start_count: int = 15) -> Iterator[str]:
    """Starts and terminates the service repeatedly, and counts the hangs."""
    durations_s, outcomes = [], Counter[str]()
    for _index in range(start_count):
        started_at = time.perf_counter()
        try:
            with run_service() as service:
                durations_s.append(time.perf_counter() - started_at)
                service.process.terminate()
                outcomes[f"exit status {service.process.wait(HANG_TIMEOUT_S)}"] += 1
        except TimeoutError:
            outcomes["HUNG while starting"] += 1
        except subprocess.TimeoutExpired:
            outcomes["IGNORED SIGTERM"] += 1
    yield f"{start_count} starts: {dict(outcomes)}"
    median_s = statistics.median(durations_s)
    yield f"ready after a median of {median_s:.1f} s, and at most {max(durations_s):.1f} s"
