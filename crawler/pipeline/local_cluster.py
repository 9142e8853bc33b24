"""A Dask cluster on this machine: the scheduler on the job's event loop, and a process for each worker.

Whoever can reach a Dask port can run code, so the ports are on loopback and require a certificate made
for this one job. A worker exits when its standard input closes, which happens even after kill -9 of the job.
Dask's own LocalCluster would import the user's script again in each worker, and start far more slowly.
"""

import asyncio
import contextlib
import logging
import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from typing import Any

from crawler.pipeline.errors import Stopped
from crawler.pipeline.loop import new_event_loop
from crawler.pipeline.runner import get_memory_limit

_SERVER_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tls",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
_DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.pause": False,  # with no nanny, a paused worker would never resume
    "distributed.admin.system-monitor.gil.enabled": False,
}
_RESTARTS_PER_WORKER = 3
_POLL_SECONDS = 0.02
_CLOSE_TIMEOUT_SECONDS = 0.5


class WorkerProcesses:
    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self._processes = [self._start_process() for _ in range(worker_count)]
        self.error_message: str | None = None

    @staticmethod
    def _start_process() -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # SIGINT goes to the job, which then closes the workers
        )

    async def supervise_processes(self, scheduler: Any) -> None:
        """Send each process its configuration, and restart any that exits. Past the limit, end the job."""
        worker_config = pickle.dumps(
            (scheduler.address, scheduler.security, get_memory_limit() // len(self._processes))
        )
        configured_indexes: set[int] = set()
        remaining_restarts = restart_limit = _RESTARTS_PER_WORKER * len(self._processes)
        while remaining_restarts >= 0:
            for index, process in enumerate(self._processes):
                assert process.stdin
                if process.poll() is not None:
                    process.stdin.close()
                    self._processes[index], remaining_restarts = self._start_process(), remaining_restarts - 1
                    configured_indexes.discard(index)
                    self.error_message = (
                        f"local Dask workers exceeded the restart limit ({restart_limit}); "
                        f"last exit status: {process.returncode}"
                    )
                elif index not in configured_indexes:
                    configured_indexes.add(index)
                    with contextlib.suppress(OSError):
                        process.stdin.write(worker_config)
            await asyncio.sleep(10 * _POLL_SECONDS)
        await scheduler.close()

    def close(self) -> None:
        for process in self._processes:
            assert process.stdin
            process.stdin.close()
        for process in self._processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_CLOSE_TIMEOUT_SECONDS / len(self._processes))
            process.kill()
            process.wait()


@contextlib.asynccontextmanager
async def start_local_cluster(workers: WorkerProcesses) -> AsyncIterator[tuple[str, object]]:
    """Yield the scheduler's address and credentials, once all of `workers` have joined."""
    import dask.config
    import distributed

    with dask.config.set(_DASK_CONFIG):
        scheduler = await distributed.Scheduler(
            port=0, security=distributed.Security.temporary(), **_SERVER_OPTIONS
        )
    supervisor = asyncio.create_task(workers.supervise_processes(scheduler))
    try:
        while len(scheduler.workers) < workers.worker_count:
            if supervisor.done():
                raise Stopped(workers.error_message)
            await asyncio.sleep(_POLL_SECONDS)
        yield scheduler.address, scheduler.security
    except Stopped as error:
        if scheduler.status is not distributed.Status.running:
            raise Stopped(workers.error_message) from error
        raise
    finally:
        supervisor.cancel()
        workers.close()
        with contextlib.suppress(OSError):
            await asyncio.wait_for(scheduler.close(), _CLOSE_TIMEOUT_SECONDS)


async def _run_worker() -> None:
    import dask.config
    import distributed

    logging.disable()
    dask.config.set(_DASK_CONFIG)
    with contextlib.suppress(EOFError, OSError):  # the job has ended
        address, security, memory_limit = pickle.load(sys.stdin.buffer)
        worker = distributed.Worker(
            address, security=security, nthreads=1, memory_limit=memory_limit, **_SERVER_OPTIONS
        )

        def exit_on_stdin_eof() -> None:
            os.read(0, 1)
            shutil.rmtree(worker.local_directory, ignore_errors=True)
            os._exit(0)

        threading.Thread(target=exit_on_stdin_eof, daemon=True).start()
        await worker
        await worker.finished()


if __name__ == "__main__":
    new_event_loop().run_until_complete(_run_worker())
    os._exit(1)
