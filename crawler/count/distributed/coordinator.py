"""Distributes a job's keys among the workers of a cluster, as they join and leave."""

import asyncio
import contextlib
import logging
import re
import time
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, repeat
from math import inf
from typing import NoReturn

from crawler.count.distributed.messages import SessionConfig, WorkRequest, WorkResponse
from crawler.count.distributed.progress import get_concurrency, merge_states, shift_times
from crawler.count.distributed.shares import count_usable_workers, get_share
from crawler.count.distributed.worker import close_sessions, exchange_batch
from crawler.count.executor import Deliver
from crawler.count.models import OK, QueryKey, QueryResult, ResumeState
from crawler.count.plan import Plan
from crawler.pipeline.cluster import Client, check_versions, connect, get_worker_threads, watch_scheduler
from crawler.pipeline.errors import Stopped
from crawler.pipeline.progress import Progress, WorkerProgress

MEMBERSHIP_POLL_SECONDS = 0.2
WORKER_TIMEOUT_SECONDS = 20.0
CLOSE_TIMEOUT_SECONDS = 0.5
MIN_PREFETCH_COUNT, MAX_PREFETCH_COUNT = 256, 16_384
PREFETCH_EXCHANGES = 4
"""A worker's queue holds as many keys as it sends in this many exchanges."""
MIN_LEASED_REQUESTS, LEASED_REQUESTS_PER_KEY = 500, 2
"""The part of `--max-requests` that a busy worker holds. A lost worker's lease counts as spent."""
CANARY_COUNT = 64
DUPLICATE_NOTICE_SECONDS = 3.0

log = logging.getLogger("crawler")


@dataclass(eq=False)
class _Session:
    """The coordinator's view of one `WorkerSession`."""

    address: str
    session_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    pending_keys: set[QueryKey] = field(default_factory=set)
    queued_count: int = 0
    prefetch_count: int = MIN_PREFETCH_COUNT
    max_concurrency: int = 0
    """An upper bound of its searches in flight."""
    worker_count: int = 0
    """The number of workers that its acknowledged share of the limits was computed for."""
    request_count: int = 0
    request_limit: float = 0
    """An upper bound of the requests that it has sent or may send."""
    progress: Progress = field(default_factory=Progress)


class DistributedExecutor:
    """A `QueryExecutor` that runs a `LocalExecutor` on each worker."""

    def __init__(
        self,
        plan: Plan,
        resume: ResumeState,
        deliver: Deliver,
        progress: Progress,
        *,
        is_stream: bool = False,
    ) -> None:
        self._plan, self._resume, self._is_stream = plan, resume, is_stream
        self._deliver, self._progress = deliver, progress
        self._queue: deque[QueryKey] = deque()
        self._urgent_keys: list[QueryKey] = []
        self._is_input_exhausted = False
        self._sessions: dict[_Session, asyncio.Task[None]] = {}
        self._canaries: list[tuple[QueryKey, int]] = []
        self._has_verified_result = bool(resume.sample)
        self._request_budget = plan.request_budget
        """`--max-requests`, less the requests of the preflight and of closed sessions."""
        self._paused_until = -inf
        self._notice_times: dict[str, float] = {}

    def submit(self, keys: Sequence[QueryKey], *, is_urgent: bool = False) -> None:
        (self._urgent_keys if is_urgent else self._queue).extend(keys)

    def set_input_state(self, is_exhausted: bool) -> None:
        self._is_input_exhausted = is_exhausted

    async def run(self) -> NoReturn:
        search = self._plan.search
        async with connect(workers=search.workers, scheduler=search.scheduler) as client:
            background_tasks = [
                asyncio.create_task(run(client)) for run in (self._track_workers, watch_scheduler)
            ]
            try:
                await asyncio.gather(*background_tasks)
                raise AssertionError("the background tasks end only with an error")
            finally:
                tasks = [*background_tasks, *self._sessions.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                with contextlib.suppress(Exception):  # a session also closes when its lease expires
                    async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                        await client.run(close_sessions, [session.session_id for session in self._sessions])

    async def _track_workers(self, client: Client) -> None:
        plan, had_worker_at = self._plan, time.monotonic()
        while True:
            addresses = sorted(await get_worker_threads(client))
            for session, task in list(self._sessions.items()):
                if task.done() or session.address not in addresses:
                    self._remove_session(session)
            # Until there is a canary to verify zeros with, one scheduler must see every response.
            available_count = len(addresses) if self._has_verified_result else 1
            usable_count = count_usable_workers(available_count, plan.max_concurrency, plan.rate)
            used_addresses = {session.address for session in self._sessions}
            for address in addresses:
                if address not in used_addresses and len(self._sessions) < usable_count:
                    session = _Session(address)
                    self._sessions[session] = asyncio.create_task(self._run_session(client, session))
            if self._sessions:
                had_worker_at = time.monotonic()
            elif time.monotonic() - had_worker_at > max(plan.search.max_outage, WORKER_TIMEOUT_SECONDS):
                raise Stopped("the cluster has had no worker for longer than --max-outage")
            await asyncio.sleep(MEMBERSHIP_POLL_SECONDS)

    def _remove_session(self, session: _Session) -> None:
        task = self._sessions.pop(session)
        if not task.cancel():
            task.result()
        self._queue.extendleft(session.pending_keys)
        if self._request_budget < inf:
            self._request_budget -= session.request_limit
        worker = self._progress.workers.setdefault(session.address, WorkerProgress())
        worker.state, worker.concurrency = "stopped", 0
        if not task.done() or session.request_count < session.request_limit:
            log.warning("lost the worker %s; its terms will be requested again", session.address)

    async def _run_session(self, client: Client, session: _Session) -> None:
        """Exchange batches until the worker is lost, or has spent its lease of `--max-requests`."""
        await check_versions(client, [session.address])
        # Keys that have had hits in this run are no evidence of a changed index.
        resume = (
            replace(self._resume, sample=[*self._canaries], must_match=False)
            if self._canaries
            else self._resume
        )
        config: SessionConfig | None = SessionConfig(self._plan, resume, self._is_stream)
        while True:
            worker_count, request = len(self._sessions), self._create_request(session, config)
            try:
                async with asyncio.timeout(WORKER_TIMEOUT_SECONDS):
                    responses = await client.run(exchange_batch, request, workers=[session.address])
            except OSError:
                return
            if (response := responses[session.address]) is None:
                return
            config, session.worker_count = None, worker_count
            self._handle_response(session, request, response)
            if response.error:
                has_spent_lease = (
                    type(response.error) is Stopped and session.request_count >= session.request_limit
                )
                if (
                    has_spent_lease
                    and sum(other.request_count for other in self._sessions) < self._request_budget
                ):
                    return
                raise response.error

    def _create_request(self, session: _Session, config: SessionConfig | None) -> WorkRequest:
        plan, queue, sessions = self._plan, self._queue, list(self._sessions)
        max_concurrency, rate = get_share(
            sessions.index(session), len(sessions), plan.max_concurrency, plan.rate
        )
        others = [other for other in sessions if other is not session]
        request_limit = self._request_budget
        if request_limit < inf:
            request_limit -= sum(other.request_limit for other in others)
        key_count = min(
            session.prefetch_count - session.queued_count,
            max(MIN_PREFETCH_COUNT, len(queue) // len(sessions)),
            len(queue),
        )
        # Only the first worker gets keys near the end of --max-requests, so that all of it is used.
        lease = _compute_lease(len(session.pending_keys) + key_count)
        has_budget = session is sessions[0] or request_limit - session.request_count >= 2 * lease
        keys, urgent_keys = [], []
        # The first exchange has no keys: the worker's imports delay it, and its pause may be stale by then.
        is_ready = config is None and has_budget
        if is_ready and (session.pending_keys or self._has_capacity_for(max_concurrency, others)):
            keys = [queue.popleft() for _ in range(key_count)]
            urgent_keys, self._urgent_keys = self._urgent_keys, []
            session.pending_keys.update(keys, urgent_keys)
        if request_limit < inf:
            request_limit = min(
                request_limit, session.request_count + _compute_lease(len(session.pending_keys))
            )
        session.max_concurrency = max(session.max_concurrency, max_concurrency)
        session.request_limit = max(session.request_limit, request_limit)
        return WorkRequest(
            session_id=session.session_id,
            config=config,
            keys=keys,
            urgent_keys=urgent_keys,
            is_input_exhausted=self._is_input_exhausted and not queue,
            max_concurrency=max_concurrency,
            rate=rate,
            request_limit=request_limit,
            pause_seconds=self._paused_until - time.monotonic(),
        )

    def _has_capacity_for(self, max_concurrency: int, others: list[_Session]) -> bool:
        """An idle worker gets keys only when the busy ones have reduced their shares of the limits."""
        busy = [other for other in others if other.pending_keys]
        total_concurrency = max_concurrency + sum(other.max_concurrency for other in busy)
        are_shares_current = all(other.worker_count > len(others) for other in busy)
        return are_shares_current and total_concurrency <= self._plan.max_concurrency

    def _handle_response(self, session: _Session, request: WorkRequest, response: WorkResponse) -> None:
        sent_count = session.queued_count + len(request.keys) - response.queued_count
        prefetch_count = min(MIN_PREFETCH_COUNT + PREFETCH_EXCHANGES * sent_count, MAX_PREFETCH_COUNT)
        session.prefetch_count = prefetch_count + 2 * request.max_concurrency
        session.queued_count, session.request_count = response.queued_count, response.request_count
        session.request_limit = max(request.request_limit, response.request_count)
        session.max_concurrency = max(request.max_concurrency, get_concurrency(response.progress))
        if response.keys:
            session.pending_keys.difference_update(response.keys)
            self._deliver_results(response)
        now = time.monotonic()
        # A shorter pause is the request's own. For one beyond --max-outage, that worker raises the error.
        if max(request.pause_seconds, 0) < response.pause_seconds <= self._plan.search.max_outage:
            self._paused_until = max(self._paused_until, now + response.pause_seconds)
        for level, message in response.notices:
            pattern = re.sub(r"\d+", "", message)
            if now - self._notice_times.get(pattern, -inf) >= DUPLICATE_NOTICE_SECONDS:
                self._notice_times[pattern] = now
                log.log(level, "%s", message)
        self._update_progress(session, response, now - response.created_at)

    def _deliver_results(self, response: WorkResponse) -> None:
        results = list(map(tuple.__new__, repeat(QueryResult), zip(*response.result_columns, strict=True)))
        if missing_count := CANARY_COUNT - len(self._canaries):
            verified = [pair for pair in zip(response.keys, results, strict=True) if pair[1].status == OK]
            self._has_verified_result |= bool(verified)
            hits = ((key, result.hit_count) for key, result in verified if result.hit_count)
            self._canaries += islice(hits, missing_count)
        self._deliver(response.keys, results)

    def _update_progress(self, session: _Session, response: WorkResponse, clock_offset: float) -> None:
        total, latest = self._progress, response.progress
        shift_times(latest, clock_offset)
        total.counters.update(latest.counters - session.progress.counters)
        session.progress = latest
        worker = total.workers.setdefault(session.address, WorkerProgress())
        worker.done += len(response.keys)
        worker.concurrency, worker.state = get_concurrency(latest), latest.state
        merge_states(total, [other.progress for other in self._sessions])
        if latest.limited_by != "input" or not (self._queue or self._is_input_exhausted):
            total.limited_by = latest.limited_by or total.limited_by


def _compute_lease(key_count: int) -> int:
    return MIN_LEASED_REQUESTS + LEASED_REQUESTS_PER_KEY * key_count if key_count else 0
