"""The part of a job that runs on one Dask worker: a `LocalExecutor`, on an event loop of its own."""

import asyncio
import copy
import functools
import logging
import threading
import time

from crawler.count.distributed.messages import SessionConfig, WorkRequest, WorkResponse
from crawler.count.executor import LocalExecutor
from crawler.count.models import QueryKey, QueryResult
from crawler.pipeline.errors import CrawlerError, Stopped, describe_error
from crawler.pipeline.loop import new_event_loop
from crawler.pipeline.progress import Progress

POLL_SECONDS, MAX_POLLS = 0.05, 5
"""An exchange lasts until half of the queued keys have been sent, for between one and `MAX_POLLS` polls."""
LEASE_SECONDS = 3.0
"""A session closes after this long with no `WorkRequest`, since its job may have been killed."""

_sessions: dict[str, "WorkerSession"] = {}


async def exchange_batch(request: WorkRequest) -> WorkResponse | None:
    """Runs on the Dask worker's event loop. Return None if the session has closed."""
    return await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(_dispatch_request(request), _get_loop())
    )


def close_sessions(session_ids: list[str]) -> None:
    for session_id in session_ids:
        if session := _sessions.get(session_id):
            _get_loop().call_soon_threadsafe(session.close)


@functools.cache
def _get_loop() -> asyncio.AbstractEventLoop:
    # The worker would log each exchange, several times a second.
    logging.getLogger("distributed.worker").addFilter(
        lambda record: record.args != (exchange_batch.__name__,)
    )
    loop = new_event_loop()
    threading.Thread(target=loop.run_forever, name="crawler-worker", daemon=True).start()
    return loop


async def _dispatch_request(request: WorkRequest) -> WorkResponse | None:
    if request.config:
        _sessions[request.session_id] = WorkerSession(request.session_id, request.config)
    session = _sessions.get(request.session_id)
    return await session.exchange_batch(request) if session else None


class WorkerSession:
    def __init__(self, session_id: str, config: SessionConfig) -> None:
        self._session_id = session_id
        self._keys: list[QueryKey] = []
        self._results: list[QueryResult] = []
        self._notices: list[tuple[int, str]] = []
        """They belong on the user's terminal, not in the worker's log."""
        self._progress = Progress()
        self._executor = LocalExecutor(
            config.plan,
            config.resume,
            self._collect_results,
            self._progress,
            is_stream=config.is_stream,
            log=lambda level, message: self._notices.append((level, message)),
        )
        self._task = asyncio.create_task(self._executor.run())
        self._lease: asyncio.TimerHandle | None = None

    async def exchange_batch(self, request: WorkRequest) -> WorkResponse:
        if self._lease:
            self._lease.cancel()
        self._lease = asyncio.get_running_loop().call_later(LEASE_SECONDS, self.close)
        self._apply_request(request)
        scheduler = self._executor.scheduler
        low_watermark = scheduler.queued_count // 2
        for _ in range(MAX_POLLS):
            await asyncio.sleep(POLL_SECONDS)
            if scheduler.queued_count <= low_watermark or self._task.done():
                break
        keys, results, notices = self._keys, self._results, self._notices
        self._keys, self._results, self._notices = [], [], []
        now = time.monotonic()
        return WorkResponse(
            keys=keys,
            result_columns=list(zip(*results, strict=True)),
            queued_count=scheduler.queued_count,
            request_count=scheduler.request_count,
            pause_seconds=scheduler.throttle.paused_until - now,
            progress=copy.deepcopy(self._progress),  # it is pickled in another thread
            created_at=now,
            notices=notices,
            error=self._get_error(),
        )

    def close(self) -> None:
        _sessions.pop(self._session_id, None)
        self._task.cancel()

    def _apply_request(self, request: WorkRequest) -> None:
        executor, scheduler = self._executor, self._executor.scheduler
        scheduler.set_limits(request.max_concurrency, request.rate)
        scheduler.set_request_limit(request.request_limit)
        if request.pause_seconds > 0:
            scheduler.throttle.pause_until(time.monotonic() + request.pause_seconds)
        if request.urgent_keys:
            executor.submit(request.urgent_keys, is_urgent=True)
        if request.keys:
            executor.submit(request.keys)
        executor.set_input_state(request.is_input_exhausted)

    def _collect_results(self, keys: list[QueryKey], results: list[QueryResult]) -> None:
        self._keys += keys
        self._results += results

    def _get_error(self) -> CrawlerError | None:
        error = self._task.exception() if self._task.done() and not self._task.cancelled() else None
        if error is None or isinstance(error, CrawlerError):
            return error
        return Stopped(f"a worker failed: {describe_error(error)}")
