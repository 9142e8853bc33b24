"""The retry policy: what happens to a query after a failed attempt."""

from collections import deque
from collections.abc import Callable
from math import inf
from random import Random

from crawler.count.models import Failure
from crawler.count.scheduler.queue import QueryQueue
from crawler.count.scheduler.state import IN_FLIGHT, QUEUED, UNCONFIRMED, Query
from crawler.count.scheduler.verification.failures import FailedAttempt
from crawler.pipeline.backoff import get_backoff

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 15.0
OUTAGES_TO_ISOLATE, OUTAGES_TO_FAIL = 2, 4
"""A query that was in flight at the start of this many outages is sent alone, and then fails."""


class RetryPolicy:
    """Requeues a failed query, or passes it to `fail_query`."""

    def __init__(
        self, queue: QueryQueue, max_retries: int, rng: Random, fail_query: Callable[[Query, Failure], None]
    ) -> None:
        self.suspects: deque[Query] = deque()
        """Queries that may cause outages. Each is sent while nothing else is in flight."""
        self._last_suspect: Query | None = None
        self._queue = queue
        self._max_retries = max_retries
        self._rng = rng
        self._fail_query = fail_query
        self._outage_started_at = -inf

    @property
    def is_isolating(self) -> bool:
        last = self._last_suspect
        is_open = last is not None and last.outage_count > 0 and last.state in (IN_FLIGHT, UNCONFIRMED)
        return is_open or bool(self.suspects)

    def can_retry(self, query: Query, failure: Failure) -> bool:
        return failure.is_retryable and query.failure_count < self._max_retries

    def take_suspect(self) -> Query:
        self._last_suspect = self.suspects.popleft()
        return self._last_suspect

    def handle_query_failure(self, attempt: FailedAttempt, now: float) -> None:
        """The service was up, so the attempt's queries caused its failure."""
        query, failure = attempt.queries[0], attempt.failure
        query.outage_count = 0
        if len(attempt.queries) > 1:
            self._queue.add_split(attempt.queries)
        elif len(attempt.request.keys) == 1 and attempt.request.is_batch and _is_client_error(failure):
            self._queue.add_single_search(query)
        elif attempt.is_in_burst and not query.had_free_retry:
            query.had_free_retry = True
            self._queue.add_retries([query])
        elif self.can_retry(query, failure):
            query.failure_count += 1
            delay = get_backoff(query.failure_count, FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
            self._queue.add_delayed(query, now + delay * self._rng.uniform(0.5, 1))
        else:
            self._fail_query(query, failure)

    def start_outage(self, attempts: list[FailedAttempt]) -> None:
        """`attempts` are the unconfirmed failures, the first of which marks the start of the outage."""
        self._outage_started_at = attempts[0].request.received_at if attempts else -inf
        for attempt in attempts:
            self.handle_outage_failure(attempt)

    def handle_outage_failure(self, attempt: FailedAttempt) -> None:
        """The service was down, so no retry is used up. But a query can be what brings it down."""
        for query in attempt.queries:
            query.outage_count += attempt.request.sent_at <= self._outage_started_at
            if query.outage_count >= OUTAGES_TO_FAIL:
                self._clear_suspects()
                detail = f"{attempt.failure.detail}; the service fails for every term after this request"
                self._fail_query(query, attempt.failure._replace(detail=detail))
            elif query.outage_count >= OUTAGES_TO_ISOLATE:
                query.state = QUEUED
                was_isolated = query.outage_count > OUTAGES_TO_ISOLATE
                (self.suspects.appendleft if was_isolated else self.suspects.append)(query)
            else:
                self._queue.add_retries([query])

    def _clear_suspects(self) -> None:
        for query in self.suspects:
            query.outage_count = 0
        self._queue.add_retries(self.suspects)
        self.suspects.clear()


def _is_client_error(failure: Failure) -> bool:
    return failure.reason.startswith("http-4") and not failure.is_retryable
