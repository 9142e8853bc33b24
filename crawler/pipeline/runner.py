"""Where a job's map tasks run on this machine, and how much of the machine the job may use."""

import asyncio
import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

_ROOT = Path("/")


class ThreadPoolRunner:
    """A thread for each core."""

    def __init__(self) -> None:
        self.size = get_cpu_count()
        self._executor = ThreadPoolExecutor(self.size, "crawler-map")

    def submit(self, function: Callable[[*Args], T], *args: *Args) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *args)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def get_cpu_count(root: Path = _ROOT) -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for directory in _iterate_cgroup_directories(root, "cpu"):
        limit = _read_numbers(directory, "cpu.max") or _read_numbers(
            directory, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if limit and limit[0] > 0:
            cores = min(cores, math.ceil(limit[0] / limit[1]))
    return cores


def get_cpu_times(root: Path = _ROOT) -> tuple[float, float]:
    """The CPU seconds of this process, and this thread's seconds in the run queue (0 except on Linux)."""
    waits = _read_numbers(root / "proc/thread-self", "schedstat")[1:2]
    return time.process_time(), sum(waits) / 1e9


def get_memory_limit(root: Path = _ROOT) -> int:
    """The bytes of memory that this process may use, within a container's limit."""
    limits = [
        sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    ]
    for directory in _iterate_cgroup_directories(root, "memory"):
        limits += _read_numbers(directory, "memory.max") + _read_numbers(directory, "memory.limit_in_bytes")
    return min(limits)


def _iterate_cgroup_directories(root: Path, controller: str) -> Iterator[Path]:
    """The directories of this process's cgroup and of those above it, under version 1 or 2."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controllers and controller)
                group = Path(path.lstrip("/"))
                yield from (mount / directory for directory in (group, *group.parents))


def _read_numbers(directory: Path, *names: str) -> list[int]:
    """The numbers in these files. Empty if one is missing or contains `max`."""
    try:
        return [int(token) for name in names for token in (directory / name).read_text().split()]
    except (OSError, ValueError):
        return []
