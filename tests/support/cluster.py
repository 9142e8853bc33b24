"""A real `dask scheduler` and `dask worker` processes, on loopback."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.command import get_environment, wait_until

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """`with Cluster(directory) as cluster:` has `address`, `scheduler` and `workers`, which are processes.

    Each process logs to a file in `directory`. `env` and `options` go to all of them, as for TLS.
    """

    def __init__(self, directory, workers=2, *, env=None, options=()):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.workers = []
        self._worker_count, self._env, self._options = workers, env or {}, options

    def __enter__(self):
        file = self.directory / "scheduler.json"
        self.scheduler = self._start_process(
            "scheduler", ["scheduler", "--port", "0", "--scheduler-file", file]
        )
        try:
            wait_until(lambda: file.exists() and file.read_text().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            for _ in range(self._worker_count):
                self.add_worker(wait=False)
            self._wait_for_workers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def add_worker(self, *, wait=True, env=None, cwd=None):
        """A worker with no nanny, so that killing the process kills the worker for good."""
        arguments = ["worker", self.address, "--no-nanny", "--nthreads", "1"]
        self.workers.append(self._start_process(f"worker-{len(self.workers)}", arguments, env, cwd))
        if wait:
            self._wait_for_workers()
        return self.workers[-1]

    def read_logs(self):
        return "".join(path.read_text() for path in sorted(self.directory.glob("*.log")))

    def _wait_for_workers(self):
        wait_until(lambda: self.read_logs().count("Registered to:") >= len(self.workers))

    def _start_process(self, name, arguments, env=None, cwd=None):
        with (self.directory / f"{name}.log").open("wb") as log:
            return subprocess.Popen(
                [*DASK, *map(str, [*arguments, *LOOPBACK, *self._options])],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=cwd or self.directory,
                env=get_environment(
                    DASK_TEMPORARY_DIRECTORY=str(self.directory), **{**self._env, **(env or {})}
                ),
            )
