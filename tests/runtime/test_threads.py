import math
import os
import sys

import pytest

from endoserve.runtime import threads


@pytest.mark.parametrize(("limit", "expected_count"), [(math.inf, 8), (1.5, 2), (0.1, 1), (90, 8)])
def test_core_count_is_capped_by_cgroup_quota(monkeypatch, limit, expected_count):
    monkeypatch.setattr(threads, "read_cpu_limit", lambda: limit)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert threads.count_usable_cores() == expected_count


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has per-thread niceness")
def test_only_worker_threads_have_lower_priority():
    main_niceness = os.nice(0)
    with threads.create_worker_pool(1, "test") as pool:
        worker_niceness = pool.submit(os.nice, 0).result()
    assert worker_niceness == min(main_niceness + threads.WORKER_NICENESS, 19)
    assert os.nice(0) == main_niceness
