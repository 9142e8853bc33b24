"""Connects a job to Dask: to a running scheduler, or to worker processes that it starts itself."""

import asyncio
import contextlib
import importlib.util
import logging
import pkgutil
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Any, TypeAlias

from crawler.pipeline.errors import CrawlerError, Stopped, UsageError
from crawler.pipeline.local_cluster import WorkerProcesses, start_local_cluster
from crawler.version import __version__

Client: TypeAlias = Any
"""An asynchronous `distributed.Client`."""

_CONNECT_TIMEOUT_SECONDS = 8
_CLOSE_TIMEOUT_SECONDS = 0.5
_POLL_SECONDS = 0.25

log = logging.getLogger("crawler")


@contextlib.asynccontextmanager
async def connect(*, workers: int | None = None, scheduler: str | None = None) -> AsyncIterator[Client]:
    """Yield a client whose cluster has at least one worker, all with this version of the package.

    Losing the scheduler cancels the client's futures, and the resulting error is raised as `Stopped`.
    """
    if (workers is None) == (scheduler is None):
        raise UsageError("give either --workers or --scheduler, not both")
    if workers is not None and workers < 1:
        raise UsageError(f"--workers must be at least 1, got {workers}")
    if not all(
        map(importlib.util.find_spec, ["distributed", "cryptography"] if workers else ["distributed"])
    ):
        raise UsageError("--workers and --scheduler need Dask: pip install 'crawler[dask]'")
    async with contextlib.AsyncExitStack() as stack:
        # The processes start first, so that they import Dask while this one does.
        processes = stack.enter_context(contextlib.closing(WorkerProcesses(workers))) if workers else None
        stack.enter_context(_silence_dask_logs())
        security = None
        if processes:
            scheduler, security = await stack.enter_async_context(start_local_cluster(processes))
        client = await stack.enter_async_context(_open_client(str(scheduler), security))
        if not await get_worker_threads(client):
            log.warning("waiting for a worker to join the scheduler at %s", scheduler)
        while len(addresses := await get_worker_threads(client)) < (workers or 1):
            await asyncio.sleep(_POLL_SECONDS)
        await check_versions(client, addresses)
        yield client


async def get_worker_threads(client: Client) -> dict[str, int]:
    """Return the thread count of each connected worker, by address."""
    return dict(await client.nthreads())


async def check_versions(client: Client, addresses: Collection[str]) -> None:
    """Raise `UsageError` if a worker has another version of this package, or none. Skip lost workers."""
    # A function of the standard library, since the worker may not have this package.
    versions = await client.run(
        pkgutil.resolve_name, "crawler.version:__version__", workers=list(addresses), on_error="return"
    )
    for address, version in sorted(versions.items()):
        if not isinstance(version, OSError):
            require_version(address, version if isinstance(version, str) else None, __version__)


def require_version(address: str, actual: str | None, expected: str) -> None:
    if actual != expected:
        problem = f"has crawler {actual}" if actual else "cannot import crawler"
        raise UsageError(f"the worker at {address} {problem}: install crawler {expected} there")


async def watch_scheduler(client: Client) -> None:
    """Raise `Stopped` once the scheduler is lost. For a job that talks to workers without futures."""
    while client.status == "running":
        await asyncio.sleep(_POLL_SECONDS)
    raise Stopped("the connection to the Dask scheduler was lost")


@contextlib.asynccontextmanager
async def _open_client(address: str, security: object) -> AsyncIterator[Client]:
    import distributed

    client = distributed.Client(
        address, security=security, asynchronous=True, set_as_default=False, timeout=_CONNECT_TIMEOUT_SECONDS
    )
    try:
        await _wait_until_connected(client, address)
        yield client
    except (CrawlerError, BrokenPipeError):
        raise
    except distributed.KilledWorker as error:
        raise Stopped("several workers died on the same task: give them more memory") from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, distributed.comm.CommClosedError):
            raise
        raise Stopped(f"the connection to the Dask scheduler at {address} was lost") from error
    finally:
        with contextlib.suppress(OSError):
            await asyncio.wait_for(client.close(), _CLOSE_TIMEOUT_SECONDS)


async def _wait_until_connected(client: Client, address: str) -> None:
    try:
        await client
    except OSError as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2]
        raise Stopped(f"cannot reach the Dask scheduler at {address}: {cause}") from error
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        advice = "set the TLS files in Dask's configuration" if "tls:" in address else "write tcp://HOST:PORT"
        raise UsageError(f"cannot use the scheduler address {address}: {advice} ({error})") from error


@contextlib.contextmanager
def _silence_dask_logs() -> Iterator[None]:
    """Dask logs a traceback for many errors that it recovers from. It raises the others."""
    importlib.import_module("distributed")  # the import installs its log handlers
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado")]
    previous_settings = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        for logger, (handlers, propagate) in zip(loggers, previous_settings, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
