"""Thread pool sizing and scheduling priority."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from endoserve.runtime.cgroups import read_cpu_limit

WORKER_NICENESS = 7


def count_usable_cores() -> int:
    """Returns the number of cores in the CPU affinity mask, capped by the cgroup's CPU quota.

    A container sees all of its node's cores, but is throttled if it exceeds its quota.
    """
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_limit()))


def create_worker_pool(thread_count: int, name_prefix: str) -> ThreadPoolExecutor:
    """Creates a pool whose threads, and any that they start, have a lower scheduling priority.

    At equal priority they starve the event loop under overload. Requests then queue for seconds
    inside gRPC, where admission control cannot reject them.
    """
    return ThreadPoolExecutor(thread_count, name_prefix, initializer=_lower_thread_priority)


def _lower_thread_priority() -> None:
    if sys.platform == "linux":  # on other systems, niceness applies to the whole process
        os.nice(WORKER_NICENESS)
