"""Schedules queries: classifies each response, retries transient failures, and pauses during an outage.

It has no I/O, clock or randomness of its own. A driver calls, with monotonic times:

    submit(keys, now)                        new keys, each distinct from those without a result
    get_next_request(now)                    until it returns None, after each of the other calls
    handle_response(request, response, now)  when the response arrives
    handle_outcomes(requests, outcomes)      when it has been parsed, followed by `update`
    update(now)                              by `get_next_deadline(now)`; it returns the final results

Each submitted key gets exactly one result, unless `update` raises.
"""

import datetime
import heapq
import logging
from collections.abc import Iterable, Sequence
from math import inf
from random import Random

from crawler.count.http.failures import TOO_MANY_OPEN_FILES
from crawler.count.models import (
    OK,
    UNCHECKED,
    Failure,
    HttpResponse,
    LongPauseError,
    QueryKey,
    QueryResult,
    ResumeState,
)
from crawler.count.scheduler.classifier import Outcome, OutcomeClassifier
from crawler.count.scheduler.limits import RequestLimits
from crawler.count.scheduler.queue import QueryQueue
from crawler.count.scheduler.results import ResultBuffer
from crawler.count.scheduler.retry import RetryPolicy
from crawler.count.scheduler.selector import RequestSelector
from crawler.count.scheduler.startup import BLOCK_SECONDS, MAX_SEARCHES, StartupCheck
from crawler.count.scheduler.state import Query, Request, SchedulerConfig
from crawler.count.scheduler.verification.health import HealthMonitor
from crawler.count.scheduler.verification.unchecked import UncheckedZeroPolicy
from crawler.count.throttle.controller import ThrottleController
from crawler.count.throttle.headers import parse_retry_after
from crawler.count.throttle.limits import Rate
from crawler.pipeline.errors import Stopped

POLL_SECONDS = 0.05
IDLE_SECONDS = 0.3
"""After this long with no new key, held results no longer wait for other requests to confirm them."""
MIN_RESULT_HOLD_SECONDS, MAX_RESULT_HOLD_SECONDS = 0.05, 1.0
REPORTED_PAUSE_SECONDS = 5.0
NO_SOCKETS_RETRY_SECONDS, MAX_NO_SOCKETS_SECONDS = 0.1, 30.0
RESERVED_REQUESTS = 50
"""The end of `--max-requests` goes to confirming held results, which would otherwise be lost."""


class Scheduler:
    def __init__(
        self,
        config: SchedulerConfig,
        resume: ResumeState,
        rng: Random,
        throttle: ThrottleController | None = None,
    ) -> None:
        self.throttle = throttle or ThrottleController(1, None, 4 if config.batch_size == 1 else 1)
        self.limits = RequestLimits(self.throttle, config)
        self.health = health = HealthMonitor(config, resume, rng, self._log)
        self.notices: list[tuple[int, str]] = []
        """Log levels and messages, for the driver to remove."""
        self.wall_clock_offset = 0.0
        """Seconds since the epoch, minus the monotonic time."""
        self.is_input_exhausted = False
        """No key will be submitted before more results have been returned."""
        self.request_count = 0
        self._request_budget = inf if config.max_requests is None else config.max_requests
        self.used_slot_count = 0
        self.open_request_count = 0
        """The requests that are in flight or not yet parsed."""

        self._config, self._throttled_keys = config, resume.throttled_keys
        self._queue = queue = QueryQueue(config.get_search_id)
        self._results = ResultBuffer()
        self._startup = StartupCheck(config.service_name, is_active=not resume.sample)
        self._retry_policy = policy = RetryPolicy(queue, config.retries, rng, self._fail_query)
        self._unchecked_policy = UncheckedZeroPolicy(config, health.zeros)
        self._selector = RequestSelector(queue, health, policy, self.limits, rng)
        self._classifier = OutcomeClassifier(
            queue, health, policy, self._startup, self._results, self.throttle, config.accepted_statuses
        )
        self._cooldowns: list[float] = []
        self._submitted_at = self._reported_pause_end = self._next_start_at = -inf
        self._pause_keys: Sequence[QueryKey] = ()
        self._sends_new_keys = False
        self._plan_requests(-inf)

    @property
    def queued_count(self) -> int:
        return len(self._queue.new_keys)

    @property
    def retry_count(self) -> int:
        return self._queue.retry_count

    def set_limits(self, max_concurrency: int, rate: Rate | None) -> None:
        self.limits.set_job_limits(max_concurrency, rate)

    def set_request_limit(self, request_limit: float) -> None:
        """`request_limit` includes the requests that have been sent."""
        self._request_budget = max(0, request_limit - self.request_count)

    def submit(self, keys: Iterable[QueryKey], now: float, *, is_urgent: bool = False) -> None:
        self._queue.add_keys(keys, is_urgent=is_urgent)
        self._submitted_at = now

    def invalidate_connection(self, connection_id: int) -> None:
        """The connection received bytes with no request outstanding: request its recent results again."""
        self._results.invalidate_connection(connection_id)

    def get_next_request(self, now: float) -> Request | None:
        queue, slot_count = self._queue, self.used_slot_count
        if slot_count >= self.throttle.limit:
            return None
        is_new_key = self._sends_new_keys and queue.new_keys and not queue.retries
        if not (
            is_new_key
            or (self._request_budget > 0 and self._selector.has_request(now, self.open_request_count))
        ):
            return None
        if delay := self.throttle.try_start(now, slot_count):
            self._next_start_at = now + delay
            return None
        self.used_slot_count = slot_count + 1
        self.open_request_count += 1
        self.request_count += 1
        if is_new_key and self.request_count < self._selector.canary_due_at:
            queue.search_count += 1
            key = queue.new_keys.popleft()
            return Request([Query(key)], [key], False, now)
        self._request_budget -= 1
        return self._selector.create_request(self.request_count, now)

    def try_start_extra_request(self, now: float) -> float:
        """Count a redirect or a repeat and return 0, or return the delay: inf if the budget is spent."""
        delay = self.throttle.try_start(now, 0) if self._request_budget > 0 else inf
        if not delay:
            self.request_count += 1
            self._request_budget -= 1
        return delay

    def cancel_request(self, request: Request) -> None:
        """Requeue a request that could not be completed within `--max-requests`."""
        self.used_slot_count -= 1
        self.open_request_count -= 1
        self._classifier.requeue(request)

    def handle_response(self, request: Request, response: HttpResponse | Failure, now: float) -> bool:
        """Return True if the response is an error, which must be parsed without delay."""
        request.received_at, request.response = now, response
        if type(response) is HttpResponse:
            request.connection_id = response.connection_id
            if self.throttle.needs_headers or "retry-after" in response.headers:
                self._handle_headers(request, response, now)
            if response.status < 300:
                self.used_slot_count -= 1
                return False
        request.holds_slot = True
        return True

    def handle_outcomes(self, requests: Sequence[Request], outcomes: Sequence[Sequence[Outcome]]) -> None:
        """`outcomes` has, for each request, the count or the failure of each of its keys."""
        hit_requests: list[Request] = []
        hit_counts: list[int] = []
        for request, request_outcomes in zip(requests, outcomes, strict=True):
            count = request_outcomes[0]
            if request.is_first_attempt and type(count) is int and count:
                hit_requests.append(request)
                hit_counts.append(count)
                continue
            self._handle_hits(hit_requests, hit_counts)
            self._handle_outcome(request, request_outcomes)
        self._handle_hits(hit_requests, hit_counts)
        self.open_request_count -= len(requests)

    def update(self, now: float) -> tuple[list[QueryKey], list[QueryResult]]:
        """Apply timers and return the results that have become final. Raises when the job must stop."""
        queue, health, zeros = self._queue, self.health, self.health.zeros
        queue.release_delayed(now)
        self.limits.raise_socket_limit(now)
        while self._cooldowns and self._cooldowns[0] <= now:
            heapq.heappop(self._cooldowns)
            self.used_slot_count -= 1
        zeros.record_searches(queue.search_count, is_last=self.is_input_exhausted and not queue.new_keys)
        if health.breaker.is_closed:
            for attempt in health.failures.take_confirmed():
                self._retry_policy.handle_query_failure(attempt, now)
            for query in zeros.release(now, is_idle=self._is_idle(now)):
                self._results.add(query, 0, OK)
        if not health.pool.has_keys:
            is_finished = self.is_input_exhausted and not self._has_active_queries()
            for query in self._unchecked_policy.release(now, is_finished=is_finished):
                self._results.add(query, 0, UNCHECKED)
        queue.add_retries(zeros.take_queries_to_request())
        self._check_stop_conditions(now)
        self._results.close_batch(now)
        results = self.take_results(now - self._get_result_hold_seconds() if self.open_request_count else inf)
        self._plan_requests(now)
        return results

    def take_results(self, until: float = inf) -> tuple[list[QueryKey], list[QueryResult]]:
        """Return the results that were final by `until`. A driver that stops calls it to lose none."""
        keys, results, discarded = self._results.take_results(until, self.wall_clock_offset)
        self._queue.add_retries(discarded)
        return keys, results

    def get_next_deadline(self, now: float) -> float:
        """Return when `update` and `get_next_request` are next due, if no other event comes first."""
        is_waiting = self._has_active_queries() or self.health.zeros.has_zeros
        return min(
            self._next_start_at if self._next_start_at > now else inf,
            self._queue.next_retry_at,
            self._cooldowns[0] if self._cooldowns else inf,
            self._results.oldest_time + self._get_result_hold_seconds(),
            now + POLL_SECONDS if is_waiting else inf,
        )

    def _plan_requests(self, now: float) -> None:
        reserved_count = min(RESERVED_REQUESTS, (self._config.max_requests or 0) // 2)
        is_draining = self.health.is_holding_results or self.open_request_count
        allowed_count = max(self._request_budget - reserved_count, 0 if is_draining else 1)
        search_limit = min(
            self._queue.search_count + allowed_count * self.limits.batch_size,
            MAX_SEARCHES if self._startup.is_active else inf,
        )
        self._queue.set_search_limit(search_limit)
        self._selector.plan_canaries(now, is_idle=self._is_idle(now))
        is_unlimited = search_limit == self._request_budget == inf
        self._sends_new_keys = is_unlimited and self._selector.sends_new_keys

    def _is_idle(self, now: float) -> bool:
        is_input_idle = self.is_input_exhausted or now - self._submitted_at >= IDLE_SECONDS
        return not self._queue.is_ready and (is_input_idle or bool(self._queue.new_keys))

    def _handle_headers(self, request: Request, response: HttpResponse, now: float) -> None:
        wall_time = now + self.wall_clock_offset
        seconds = parse_retry_after(response.headers, wall_time)
        is_long = seconds is not None and seconds > self._config.max_outage
        if is_long and response.status >= 300 and any(key in self._throttled_keys for key in request.keys):
            request.is_known_throttled = True
            return
        self.throttle.record_headers(response.headers, now, wall_time)
        if seconds:
            request.retry_after = seconds
            self.throttle.pause_until(now + seconds)
        if is_long:
            self._pause_keys = [query.key for query in request.queries if not query.is_canary]

    def _handle_hits(self, requests: list[Request], counts: list[int]) -> None:
        """Handle, in bulk, first attempts that had hits. It empties both lists."""
        if not requests:
            return
        record_success = self.throttle.record_success
        for request in requests:
            record_success(request.sent_at, request.received_at)
        keys = self._results.add_hits(requests, counts)
        self.health.record_hits(keys, max([request.sent_at for request in requests]))
        requests.clear()
        counts.clear()

    def _handle_outcome(self, request: Request, outcomes: Sequence[Outcome]) -> None:
        self.used_slot_count -= request.holds_slot
        if request.response == TOO_MANY_OPEN_FILES:
            self.limits.lower_socket_limit(self.used_slot_count - len(self._cooldowns), request.received_at)
            self._classifier.requeue(request)
            has_count, cooldown_seconds = False, NO_SOCKETS_RETRY_SECONDS
        else:
            has_count, cooldown_seconds = self._classifier.classify(request, outcomes)
        if cooldown_seconds:
            self.used_slot_count += 1
            heapq.heappush(self._cooldowns, request.received_at + cooldown_seconds)
        if has_count and self.limits.record_success(request):
            self._log(logging.WARNING, "the service refuses batches; sending single searches")
        request.queries, request.response = (), None  # or each query would be part of a reference cycle

    def _fail_query(self, query: Query, failure: Failure) -> None:
        query.failure = failure
        if self._startup.is_active:
            self._startup.hold_query(query)
        else:
            self.health.zeros.close_recheck(query)
            self._results.add_failure(query)

    def _get_result_hold_seconds(self) -> float:
        return min(max(2 * (self.throttle.latency or 0), MIN_RESULT_HOLD_SECONDS), MAX_RESULT_HOLD_SECONDS)

    def _has_active_queries(self) -> bool:
        """Return whether any query is queued, in flight or failed without a result."""
        return bool(
            self.open_request_count
            or self._queue.is_ready
            or self._queue.next_retry_at < inf
            or self.health.failures.unconfirmed
            or self._retry_policy.suspects
        )

    def _check_stop_conditions(self, now: float) -> None:
        has_work = self._has_active_queries() or self.health.zeros.has_zeros or bool(self._queue.new_keys)
        if has_work:
            self._check_pause(now)
            self.health.check_outage(now)
        if now - self.limits.no_sockets_since >= min(MAX_NO_SOCKETS_SECONDS, self._config.max_outage + 3):
            raise Stopped("cannot open a connection: too many open files; raise the limit with `ulimit -n`")
        if self._startup.is_active and self.health.breaker.is_closed:
            is_idle = not self._has_active_queries()
            if is_idle and (query := self._startup.take_query_to_retry()):
                self._queue.add_delayed(query, now + BLOCK_SECONDS)
            else:
                for query in self._startup.check_failures(
                    now, is_idle=is_idle, search_count=self._queue.search_count
                ):
                    self._results.add_failure(query)
        if has_work and self._request_budget <= 0 and not self.open_request_count:
            raise Stopped(f"--max-requests {self._config.max_requests} has been reached")

    def _check_pause(self, now: float) -> None:
        pause_end = self.throttle.paused_until
        seconds = pause_end - now
        if seconds > self._config.max_outage:
            return_time = datetime.datetime.fromtimestamp(now + self.wall_clock_offset + min(seconds, 1e9))
            raise LongPauseError(
                f"the service asks for a pause of {seconds:,.0f} s, which is beyond --max-outage: "
                f"come back at {return_time.astimezone():%Y-%m-%d %H:%M:%S %Z}",
                self._pause_keys,
            )
        if seconds >= REPORTED_PAUSE_SECONDS and self._reported_pause_end < now:
            self._reported_pause_end = pause_end
            self._log(logging.WARNING, f"the service asks for a pause of {seconds:.0f} s; waiting")

    def _log(self, level: int, message: str) -> None:
        self.notices.append((level, message))
