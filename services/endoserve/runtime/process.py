"""Process-wide tuning for entry points that analyze frames. Library code must not call it."""

import asyncio
import ctypes
import platform
import resource
from collections.abc import Coroutine
from typing import Any

import cv2

# Parameter numbers of mallopt(3), from <malloc.h>.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def run_event_loop[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Tunes OpenCV, the allocator and the file limit, then returns `coroutine`'s result."""
    # OpenCV only processes small images here, and its threads would compete with inference.
    cv2.setNumThreads(1)
    if platform.libc_ver()[0] == "glibc":
        _tune_glibc_allocator()
    # Each uploaded file holds a descriptor, and the soft limit is often only 1024.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    return asyncio.run(coroutine)


def _tune_glibc_allocator() -> None:
    """Makes glibc reuse frame-sized buffers, instead of mapping and page-faulting each one."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    mallopt(_M_TRIM_THRESHOLD, 256 << 20)  # a raw 4K frame is copied several times
    mallopt(_M_ARENA_MAX, 1)  # otherwise each thread's arena retains its own buffers
