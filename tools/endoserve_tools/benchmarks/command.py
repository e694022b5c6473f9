"""The command behind tools/bench.py."""

import platform
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from endoserve.errors import BadInputError
from endoserve.runtime.threads import count_usable_cores
from endoserve_tools.benchmarks import (
    connections,
    failover,
    gpu,
    interfaces,
    latency,
    orchestrator_cpu,
    overload,
    papers,
    procedures,
    proposals,
    room,
)

# A benchmark takes the data directory, and yields lines of results.
type Benchmarks = dict[str, Callable[[Path], Iterator[str]]]

FAULT_BENCHMARKS: Benchmarks = {
    "triton-timeouts": failover.benchmark_triton_timeouts,
    "deadline-overload": overload.benchmark_deadline_overload,
    "greedy-client": overload.benchmark_greedy_client,
    "overload": overload.benchmark_overload,
    "startup": failover.benchmark_service_startup,
    "stalled-reader": connections.benchmark_stalled_readers,
    "keepalive": connections.benchmark_keepalive,
    "stream-memory": overload.benchmark_stream_memory,
    "ca-rotation": connections.benchmark_ca_rotation,
    "replicas": failover.benchmark_replica_failures,
}
DEFAULT_BENCHMARKS: Benchmarks = {
    "latency": latency.benchmark_latency,
    "servers": latency.benchmark_backends,
    "orchestrator-cpu": orchestrator_cpu.benchmark_orchestrator_cpu,
    "calls": interfaces.benchmark_calls,
    "files": interfaces.benchmark_files,
    "memory": latency.benchmark_memory,
    "start": latency.benchmark_command_startup,
    "avx2": latency.benchmark_avx2_agreement,
    **FAULT_BENCHMARKS,
    "stream": procedures.benchmark_stream,
    "live": room.benchmark_live_overlay,
    "alerts": procedures.benchmark_false_alerts,
    "capsule": procedures.benchmark_capsule_study,
    "profiles": papers.benchmark_profiles,
    "eager": papers.benchmark_eager_accuracy,
    "bleeding": papers.benchmark_bleeding_features,
    "proposals": proposals.benchmark_proposal_counts,
}
# These need a GPU, or about ten minutes each.
OPTIONAL_BENCHMARKS: Benchmarks = {
    "gpu": gpu.benchmark_gpu,
    "triton-timeouts-soak": partial(failover.benchmark_triton_timeouts, duration_s=600),
    "startup-soak": partial(failover.benchmark_service_startup, start_count=200),
}
BENCHMARKS = DEFAULT_BENCHMARKS | OPTIONAL_BENCHMARKS
NAMES_HELP = (
    f"Default: {', '.join(DEFAULT_BENCHMARKS)}. Run only if named: "
    f"{', '.join(OPTIONAL_BENCHMARKS)}. `faults` selects {', '.join(FAULT_BENCHMARKS)}."
)


def run_benchmarks(
    names: Annotated[list[str] | None, Argument(help=NAMES_HELP)] = None,
    data_directory: Annotated[
        Path, Option("--data", help="The directory of public frames, which holds full-hd/.")
    ] = Path("../shared/data"),
) -> None:
    """Benchmark endoserve against its baselines. Run it on an otherwise idle machine."""
    selected_names: list[str] = []
    for name in names or DEFAULT_BENCHMARKS:
        if name not in (*BENCHMARKS, "faults"):
            raise BadInputError(
                f"unknown benchmark {name!r}; expected faults or one of {', '.join(BENCHMARKS)}"
            )
        selected_names += FAULT_BENCHMARKS if name == "faults" else [name]
    print(_describe_cpu())
    for name in selected_names:
        print(f"\n{name}")
        for line in BENCHMARKS[name](data_directory):
            print(f"  {line}", flush=True)


def _describe_cpu() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text()
    model_names = re.findall(r"model name\s*: (.*)", cpu_info) or [platform.machine()]
    extensions = [name for name in ("avx2", "avx512_vnni", "amx_int8") if name in cpu_info]
    return f"{model_names[0]}, {count_usable_cores()} cores, {', '.join(extensions)}"
