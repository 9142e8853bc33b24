"""The asyncio driver of the `Scheduler`: it owns the tasks, the timer, the semaphore and the parser thread.

There is one task for each request in flight, never one for each key.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import inf
from random import Random
from typing import NoReturn, Protocol

from crawler.count.http.client import HttpClient
from crawler.count.http.network import get_socket_limit
from crawler.count.models import Failure, HttpResponse, QueryKey, QueryResult, ResumeState
from crawler.count.plan import Plan
from crawler.count.scheduler.scheduler import Scheduler
from crawler.count.scheduler.state import Request
from crawler.pipeline.progress import Progress
from crawler.pipeline.runner import get_cpu_times

Deliver = Callable[[list[QueryKey], list[QueryResult]], None]

PARSE_DELAY_SECONDS = 0.01
"""Responses are parsed in batches, since handing work to a thread costs more than one response does."""
PARSE_BATCH_SIZE, PARSE_BATCH_BYTES = 256, 4 << 20
TIMER_RESOLUTION_SECONDS = 0.001
"""uvloop rounds a shorter delay down to 0, and would spin."""
PROGRESS_SECONDS = 0.25

_logger = logging.getLogger("crawler")


class QueryExecutor(Protocol):
    """Delivers one result for each submitted key, while `run` runs."""

    def submit(self, keys: Sequence[QueryKey], *, is_urgent: bool = False) -> None: ...

    def set_input_state(self, is_exhausted: bool) -> None:
        """`is_exhausted` means that no key will be submitted before more results are delivered."""

    async def run(self) -> NoReturn:
        """Work until cancelled, or until the job must stop."""


class _BudgetExhaustedError(Exception):
    """A redirect or a repeat would exceed `--max-requests`."""


class LocalExecutor:
    def __init__(
        self,
        plan: Plan,
        resume: ResumeState,
        deliver: Deliver,
        progress: Progress,
        *,
        is_stream: bool = False,
        log: Callable[[int, str], None] = _logger.log,
    ) -> None:
        self.scheduler = Scheduler(plan.get_scheduler_config(is_stream=is_stream), resume, Random())
        self.scheduler.set_request_limit(plan.request_budget)
        socket_limit = get_socket_limit(plan.max_concurrency)
        self.scheduler.limits.set_max_sockets(socket_limit)
        self._service, self._deliver, self._progress, self._log = plan.service, deliver, progress, log
        self._client = HttpClient(
            plan.search,
            before_extra_request=self._wait_for_extra_request,
            on_desync=self.scheduler.invalidate_connection,
        )
        # The hard bound. Below it, the scheduler's throttle controller sets the number in flight.
        self._semaphore = asyncio.BoundedSemaphore(socket_limit)
        self._loop = asyncio.get_running_loop()
        self._parser_thread = ThreadPoolExecutor(1, "crawler-parse")
        self._senders: set[asyncio.Task[None]] = set()
        self._stopped: asyncio.Future[NoReturn] = self._loop.create_future()
        self._is_running = self._is_parsing = self._is_parse_due = False
        self._unparsed: list[Request] = []
        self._unparsed_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf
        self._waiting_since = inf
        """Since when requests have been in flight with no response. A timeout is no response."""

    def submit(self, keys: Sequence[QueryKey], *, is_urgent: bool = False) -> None:
        if invalid := self._service.validate_keys(keys):
            now = int(time.time())
            results = [QueryResult(None, failure.reason, failure.detail, now) for failure in invalid.values()]
            self._deliver(list(invalid), results)
            keys = [key for key in keys if key not in invalid]
        self.scheduler.submit(keys, time.monotonic(), is_urgent=is_urgent)
        self._set_timer(0)

    def set_input_state(self, is_exhausted: bool) -> None:
        self.scheduler.is_input_exhausted = is_exhausted
        self._set_timer(0)

    async def run(self) -> NoReturn:
        measured_at, cpu_times = time.monotonic(), get_cpu_times()
        async with self._client:
            try:
                self._is_running = True
                while not self._stopped.done():
                    self.scheduler.wall_clock_offset = time.time() - time.monotonic()
                    self._advance_scheduler()
                    await asyncio.wait([self._stopped], timeout=PROGRESS_SECONDS)
                    now, previous_times, cpu_times = time.monotonic(), cpu_times, get_cpu_times()
                    shares = [
                        (b - a) / (now - measured_at) for a, b in zip(previous_times, cpu_times, strict=True)
                    ]
                    self.scheduler.throttle.record_cpu_usage(*shares)
                    measured_at = now
                    self._update_progress(now)
                self._stopped.result()
            finally:
                self._is_running = False
                self._parser_thread.shutdown(wait=False)
                if self._timer:
                    self._timer.cancel()
                for task in self._senders:
                    task.cancel()
                self._deliver_results(*self.scheduler.take_results())
                self._update_progress(time.monotonic())
                await asyncio.gather(*self._senders, return_exceptions=True)

    def _advance_scheduler(
        self, parsed: tuple[list[Request], "asyncio.Future[list[list[int | Failure]]]"] | None = None
    ) -> None:
        """Pass the scheduler a parsed batch, deliver its results, and start the requests that it allows."""
        if not self._is_running:
            return
        scheduler = self.scheduler
        try:
            if parsed:
                self._is_parsing = False
                scheduler.handle_outcomes(parsed[0], parsed[1].result())
            self._deliver_results(*scheduler.update(time.monotonic()))
            while scheduler.notices:
                self._log(*scheduler.notices.pop(0))
            if self._is_parse_due:
                self._start_parsing()
            while not self._is_backlogged() and (request := scheduler.get_next_request(time.monotonic())):
                self._waiting_since = min(self._waiting_since, request.sent_at)
                self._senders.add(task := self._loop.create_task(self._send_requests(request)))
                task.add_done_callback(self._senders.discard)
            self._set_timer(scheduler.get_next_deadline(time.monotonic()))
        except Exception as error:
            self._stop_with_error(error)

    async def _send_requests(self, request: Request | None) -> None:
        """Send `request`, and then others for as long as the scheduler has one ready."""
        scheduler, build_request, send = self.scheduler, self._service.build_request, self._client.send
        get_time = time.monotonic
        try:
            async with self._semaphore:
                while request and self._is_running:
                    if request.new_connection:
                        self._client.close_idle_connections()
                    http_request = build_request(request.keys, request.is_batch)
                    response = await send(http_request, request.no_cache, request.avoid_connection)
                    now = get_time()
                    is_error = scheduler.handle_response(request, response, now)
                    unparsed = self._unparsed
                    if not unparsed:
                        self._loop.call_later(PARSE_DELAY_SECONDS, self._start_parsing, unparsed)
                    unparsed.append(request)
                    if type(response) is HttpResponse:
                        self._unparsed_bytes += len(response.body)
                    del response
                    if (
                        is_error
                        or len(unparsed) >= PARSE_BATCH_SIZE
                        or self._unparsed_bytes > PARSE_BATCH_BYTES
                    ):
                        self._start_parsing()
                        if self._is_backlogged():
                            self._client.set_backpressure(True)
                            return
                    request = scheduler.get_next_request(now)
            if not scheduler.used_slot_count:
                self._start_parsing()
        except _BudgetExhaustedError:
            assert request
            scheduler.cancel_request(request)
        except Exception as error:
            self._stop_with_error(error)
        self._set_timer(scheduler.get_next_deadline(get_time()))

    async def _wait_for_extra_request(self) -> None:
        while delay := self.scheduler.try_start_extra_request(time.monotonic()):
            if delay == inf:
                raise _BudgetExhaustedError
            await asyncio.sleep(max(delay, TIMER_RESOLUTION_SECONDS))

    def _is_backlogged(self) -> bool:
        return len(self._unparsed) >= 2 * PARSE_BATCH_SIZE or self._unparsed_bytes > PARSE_BATCH_BYTES

    def _start_parsing(self, due_requests: list[Request] | None = None) -> None:
        """Hand the unparsed responses to the thread. A timer passes the list that it was set for."""
        requests = self._unparsed
        if not (requests and self._is_running) or (due_requests is not None and due_requests is not requests):
            return
        self._is_parse_due = self._is_parsing
        if self._is_parsing:
            return
        self._unparsed, self._unparsed_bytes, self._is_parsing = [], 0, True
        if any(type(request.response) is HttpResponse for request in requests):
            has_others = self.scheduler.open_request_count > len(requests)
            self._waiting_since = requests[-1].received_at if has_others else inf
        self._client.set_backpressure(False)
        future = self._loop.run_in_executor(self._parser_thread, self._parse_responses, requests)
        future.add_done_callback(lambda future: self._advance_scheduler((requests, future)))

    def _parse_responses(self, requests: list[Request]) -> list[list[int | Failure]]:
        parse = self._service.parse_response
        return [
            [request.response] * len(request.keys)
            if isinstance(request.response, Failure)
            else parse(request.response, request.keys, request.is_batch)  # type: ignore[arg-type]
            for request in requests
        ]

    def _deliver_results(self, keys: list[QueryKey], results: list[QueryResult]) -> None:
        if keys:
            self._deliver(keys, results)
        counters = self._progress.counters
        counters["requests"], counters["retries"] = self.scheduler.request_count, self.scheduler.retry_count

    def _set_timer(self, deadline: float) -> None:
        if deadline < self._timer_at - TIMER_RESOLUTION_SECONDS and self._is_running:
            if self._timer:
                self._timer.cancel()
            delay = max(deadline - time.monotonic(), TIMER_RESOLUTION_SECONDS) if deadline else 0
            self._timer, self._timer_at = self._loop.call_later(delay, self._handle_timer), deadline

    def _handle_timer(self) -> None:
        self._timer, self._timer_at = None, inf
        self._advance_scheduler()

    def _stop_with_error(self, error: Exception) -> None:
        self._is_running = False
        if not self._stopped.done():
            self._stopped.set_exception(error)

    def _update_progress(self, now: float) -> None:
        progress, scheduler = self._progress, self.scheduler
        throttle, health = scheduler.throttle, scheduler.health
        is_paused, is_outage = throttle.paused_until > now, health.is_outage_reported
        is_throttled = is_paused or throttle.is_throttled
        progress.state = "outage" if is_outage else "throttled" if is_throttled else "running"
        progress.cause = health.breaker.cause if is_outage else ""
        progress.gauges["concurrency"] = len(self._senders) * scheduler.limits.batch_size
        if throttle.latency is not None:
            progress.gauges["latency_seconds"] = throttle.latency
        progress.waiting_since = self._waiting_since if self._senders and self._waiting_since < inf else None
        if is_outage:
            progress.paused_since, progress.give_up_at = health.breaker.opened_at, health.outage_deadline
            retry_at = max(health.breaker.next_probe_at, throttle.paused_until)
            progress.retry_at = retry_at if retry_at < inf else None
        elif is_paused:
            progress.paused_since = progress.paused_since or now
            progress.retry_at, progress.give_up_at = throttle.paused_until, None
        else:
            progress.paused_since = progress.retry_at = progress.give_up_at = None
        if scheduler.queued_count or (self._senders and progress.limited_by is None):
            progress.limited_by = throttle.get_limiting_factor()
        elif not (scheduler.is_input_exhausted or self._senders):
            progress.limited_by = "input"
