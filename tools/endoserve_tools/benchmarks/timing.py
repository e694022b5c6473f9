"""Wall-clock timing of functions and commands."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def measure_median_ms[T](function: Callable[[T], object], inputs: Sequence[T]) -> float:
    """Returns the median duration of `function` over `inputs`, after one warm-up call."""
    function(inputs[0])
    durations_ms = []
    for argument in inputs:
        started_at = time.perf_counter()
        function(argument)
        durations_ms.append(1000 * (time.perf_counter() - started_at))
    return statistics.median(durations_ms)


def measure_command_ms(*arguments: str | Path) -> float:
    """Returns the duration of one `endoserve` command, which must succeed."""
    started_at = time.perf_counter()
    command = [sys.executable, "-m", "endoserve", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - started_at)
