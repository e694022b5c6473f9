"""Reads the process's CPU quota from cgroup v1 or v2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def read_cpu_limit(root: Path = Path("/")) -> float:
    """Returns the lowest quota of the process's cgroup and its ancestors, in cores, or infinity."""
    return min(map(_read_quota, _list_cgroup_directories(root)), default=math.inf)


def _list_cgroup_directories(root: Path) -> Iterator[Path]:
    """Yields candidates. In a container, only the mount point itself may exist."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):  # v2 lists no controller
                cgroup = PurePosixPath(path.lstrip("/"))
                for mount_name in {controllers, controllers and "cpu"}:
                    for ancestor in (cgroup, *cgroup.parents):
                        yield root / "sys/fs/cgroup" / mount_name / ancestor


def _read_quota(directory: Path) -> float:
    for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            text = " ".join((directory / name).read_text() for name in file_names)
            quota_us, period_us = text.split()
            return math.inf if quota_us in ("max", "-1") else int(quota_us) / int(period_us)
    return math.inf
