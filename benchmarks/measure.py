"""Runs one command or shell pipeline, and measures its whole process tree."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CRAWLER = [sys.executable, "-m", "crawler"]
STOPWATCH = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]
SAMPLE_SECONDS = 0.1

Command = str | Sequence[object]
"""A line for bash, or a program and its arguments."""


@dataclass(frozen=True)
class Sample:
    """One run. Times are in seconds."""

    status: int
    """The exit status, or minus the signal that ended it."""
    wall: float
    cpu: float
    own_cpu: float
    """Of the first process without its children, as last seen: accurate to `SAMPLE_SECONDS`."""
    peak_mb: float
    """The most resident memory that the tree held at once, in millions of bytes."""
    stderr: str


class ProcessTree:
    """Samples what `wait4` omits: the tree's total memory, and CPU time of children not waited for."""

    def __init__(self, root: int) -> None:
        self.root = root
        self.cpu: dict[int, float] = {}
        self.peak = 0

    def sample_usage(self) -> None:
        resident = 0
        with suppress(psutil.Error):
            root = psutil.Process(self.root)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error), process.oneshot():
                    resident += process.memory_info().rss
                    self.cpu[process.pid] = sum(process.cpu_times()[:2])
        self.peak = max(self.peak, resident)


@contextmanager
def pin_to_cores(cores: Sequence[int] | None) -> Iterator[None]:
    """Processes started inside stay on these cores."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores or previous_cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def get_environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Return `os.environ` and `extra`, without proxy and `CRAWLER_` variables."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith("CRAWLER_")
    }
    return inherited | dict(extra or {})


def measure_command(
    command: Command,
    *,
    cores: Sequence[int] | None = None,
    stdout: Path | None = None,
    env: Mapping[str, str] | None = None,
    stop: Callable[[float], bool] | None = None,
    stop_signal: int = signal.SIGKILL,
) -> Sample:
    """Run a command to its end. Send `stop_signal` once `stop(elapsed_seconds)` returns True."""
    arguments = (
        ["bash", "-c", command] if isinstance(command, str) else [str(argument) for argument in command]
    )
    read_fd, write_fd = os.pipe()
    with (
        os.fdopen(read_fd, "rb", buffering=0) as report,
        (stdout or Path(os.devnull)).open("wb") as output,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        with pin_to_cores(cores):
            stopwatch = subprocess.Popen(
                [*STOPWATCH, str(write_fd), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=stderr,
                env=get_environment(env),
                pass_fds=[write_fd],
                start_new_session=True,
            )
        os.close(write_fd)
        try:
            if not (pid := report.readline()):
                raise FileNotFoundError(f"cannot start {arguments[0]}")
            tree, start = ProcessTree(int(pid)), time.monotonic()
            while not select.select([report], [], [], SAMPLE_SECONDS)[0]:
                tree.sample_usage()
                if stop and stop(time.monotonic() - start):
                    stop = None
                    with suppress(ProcessLookupError):
                        os.kill(tree.root, stop_signal)
            status, wall, cpu, max_rss = map(float, report.readline().split())
        finally:
            os.killpg(stopwatch.pid, signal.SIGKILL)
            stopwatch.wait()
        stderr.seek(0)
        return Sample(
            status=int(status),
            wall=wall,
            cpu=max(cpu, sum(tree.cpu.values())),
            own_cpu=tree.cpu.get(tree.root, cpu),
            peak_mb=max(max_rss, tree.peak) / 1e6,
            stderr=stderr.read(),
        )
