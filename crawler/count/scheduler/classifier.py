"""Classifies the outcome of each query of a response, and moves the query to its next state."""

from collections.abc import Sequence

from crawler.count.http.failures import TOO_MANY_OPEN_FILES
from crawler.count.models import OK, Failure, QueryKey
from crawler.count.scheduler.queue import QueryQueue
from crawler.count.scheduler.results import ResultBuffer
from crawler.count.scheduler.retry import RetryPolicy
from crawler.count.scheduler.startup import StartupCheck
from crawler.count.scheduler.state import Query, Request
from crawler.count.scheduler.verification.failures import FailedAttempt
from crawler.count.scheduler.verification.health import HealthMonitor
from crawler.count.throttle.controller import ThrottleController, ThrottleDecision

Outcome = int | Failure

SLOW_START_ZEROS = 50
_THROTTLING_STATUSES = {"http-429": 429, "http-503": 503}


class OutcomeClassifier:
    def __init__(
        self,
        queue: QueryQueue,
        health: HealthMonitor,
        retry_policy: RetryPolicy,
        startup: StartupCheck,
        results: ResultBuffer,
        throttle: ThrottleController,
        accepted_statuses: Sequence[str],
    ) -> None:
        self._queue, self._health, self._retry_policy = queue, health, retry_policy
        self._startup, self._results, self._throttle = startup, results, throttle
        self._accepted_statuses = accepted_statuses

    def classify(self, request: Request, outcomes: Sequence[Outcome]) -> tuple[bool, float]:
        """Return whether the response held a count, and the seconds for which its slot must stay unused."""
        health, throttle = self._health, self._throttle
        previous_decision = request.queries[0].throttle_decision
        decision = self._classify_throttling(request, outcomes, previous_decision)
        was_closed, has_count = health.breaker.is_closed, False
        failed: list[tuple[Query, Failure]] = []
        hit_keys: list[QueryKey] = []
        for query, outcome in zip(request.queries, outcomes, strict=True):
            query.request = request
            if isinstance(outcome, int):
                query.failure = None
            elif (accepted_count := self._get_accepted_count(query, outcome)) is not None:
                query.failure, outcome = outcome, accepted_count
            has_count |= isinstance(outcome, int)
            if query.is_canary:
                # Before the first count, a canary only tests whether the throttling has ended.
                is_answered = self._startup.is_active and not decision
                health.handle_canary(query, 0 if is_answered else outcome, is_throttled=bool(decision))
            elif isinstance(outcome, int):
                self._handle_count(query, outcome, hit_keys)
            elif (
                decision and not decision.is_query_specific and self._get_throttling_status(request, outcome)
            ):
                self._delay_throttled_query(query, decision)
            else:
                query.throttle_decision = decision or query.throttle_decision
                failed.append((query, outcome))
        if hit_keys:
            if not health.pool.has_keys:
                self._handle_first_hit(request.received_at)
            health.record_hits(hit_keys, request.sent_at)
        if failed:
            self._handle_failures(request, failed)
        if was_closed and not health.breaker.is_closed:
            self._retry_policy.start_outage(health.failures.take_all())
        elif health.take_recovery():
            throttle.record_recovery(request.received_at)
        if decision:
            return has_count, decision.cooldown_seconds
        if has_count and health.breaker.is_closed:
            throttle.record_success(request.sent_at, request.received_at, previous_decision)
        else:
            is_timeout = isinstance(outcomes[0], Failure) and outcomes[0].reason == "timeout"
            throttle.record_error(request.sent_at, request.received_at, is_timeout)
        return has_count, 0

    def requeue(self, request: Request) -> None:
        """Undo a request that says nothing about the service."""
        for query in request.queries:
            if query.is_canary:
                query.request = request
                self._health.handle_canary(query, TOO_MANY_OPEN_FILES, is_cancelled=True)
            else:
                self._queue.add_retries([query])

    def _classify_throttling(
        self, request: Request, outcomes: Sequence[Outcome], previous_decision: ThrottleDecision | None
    ) -> ThrottleDecision | None:
        for failure in outcomes:
            if isinstance(failure, Failure) and (status := self._get_throttling_status(request, failure)):
                if failure.retry_after and not request.retry_after:
                    request.retry_after = failure.retry_after
                    self._throttle.pause_until(request.received_at + failure.retry_after)
                return self._throttle.record_throttled(
                    request.sent_at, request.received_at, status, request.retry_after, previous_decision
                )
        return None

    def _get_throttling_status(self, request: Request, failure: Failure) -> int:
        """Return 429 or 503 if the failure is throttling, else 0."""
        if request.retry_after and failure.reason.startswith("http-3"):
            return 429
        status = _THROTTLING_STATUSES.get(failure.reason, 0)
        may_never_have_worked = self._startup.is_active and status == 503 and not request.retry_after
        return 0 if may_never_have_worked or request.is_known_throttled else status

    def _get_accepted_count(self, query: Query, failure: Failure) -> int | None:
        is_final = query.is_canary or not self._retry_policy.can_retry(query, failure)
        return failure.reported_count if is_final and failure.reason in self._accepted_statuses else None

    def _handle_count(self, query: Query, count: int, hit_keys: list[QueryKey]) -> None:
        health = self._health
        query.outage_count = 0
        if self._startup.is_active:
            self._queue.add_retries(self._startup.finish())
        if count:
            if query.zero_sent_at is not None:
                health.zeros.record_changed_zero(query)
            hit_keys.append(query.key)
            self._results.add(query, count, OK)
            return
        health.record_zero(query)
        if not health.pool.has_keys:  # these zeros will be requested again, so a few are no cause to speed up
            self._throttle.set_latency_sampling(health.zeros.zero_count > SLOW_START_ZEROS)

    def _handle_first_hit(self, now: float) -> None:
        zeros = self._health.zeros
        if zeros.zero_count > SLOW_START_ZEROS:  # the quick responses of a burst are no measure of latency
            self._throttle.reset_latency(now)
        else:
            self._throttle.set_latency_sampling(True)
        zeros.record_first_hit(now)

    def _delay_throttled_query(self, query: Query, decision: ThrottleDecision) -> None:
        now = query.request.received_at
        query.throttle_decision = decision
        self._health.record_throttled(query, is_answered=not self._startup.is_active)
        self._queue.add_delayed(
            query, now if self._throttle.paused_until > now else now + decision.retry_delay
        )

    def _handle_failures(self, request: Request, failed: list[tuple[Query, Failure]]) -> None:
        query_count = sum(not query.is_canary for query in request.queries)
        if len(failed) == query_count and len({failure for _, failure in failed}) == 1:
            attempts = [FailedAttempt(request, [query for query, _ in failed], failed[0][1])]
        else:
            attempts = [FailedAttempt(request, [query], failure) for query, failure in failed]
        breaker = self._health.breaker
        for attempt in attempts:
            if self._startup.is_active:
                self._startup.record_failure(attempt)
                self._retry_policy.handle_query_failure(attempt, request.received_at)
            elif breaker.is_closed and request.sent_at >= breaker.closed_at:
                self._health.failures.add(attempt)
            else:
                self._retry_policy.handle_outage_failure(attempt)
