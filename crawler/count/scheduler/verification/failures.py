"""Tells a failure of the query from a failure of the service."""

from collections import deque
from dataclasses import dataclass
from math import inf

from crawler.count.models import Failure
from crawler.count.scheduler.state import UNCONFIRMED, Query, Request

HEALTH_CHECK_FAILURES = 6
"""This many failures with no count between them call for a canary."""
HEALTH_CHECK_THROTTLED_SECONDS = 2.0
"""So does nothing but throttling for this long. The throttle controller handles shorter periods."""
BURST_FAILURES = 3
"""This many failures at one time may be an outage that ended before a canary could show it."""


@dataclass(slots=True)
class FailedAttempt:
    request: Request
    queries: list[Query]
    """One query, or all those of a request that failed as a whole."""
    failure: Failure
    is_in_burst: bool = False


class FailureTracker:
    """Holds each failure until a request that was sent after it came back shows the service to be up."""

    def __init__(self) -> None:
        self.unconfirmed: deque[FailedAttempt] = deque()
        self._failure_run = self._throttled_run = 0
        self._throttled_since, self._healthy_at = inf, -inf

    def add(self, attempt: FailedAttempt) -> None:
        for query in attempt.queries:
            query.state = UNCONFIRMED
        self.unconfirmed.append(attempt)
        self._failure_run += 1

    def record_throttled(self, received_at: float) -> None:
        self._throttled_since = min(self._throttled_since, received_at)
        self._throttled_run += 1

    def record_success(self, sent_at: float) -> None:
        self._failure_run = self._throttled_run = 0
        self._throttled_since, self._healthy_at = inf, max(self._healthy_at, sent_at)

    def is_only_throttled(self, now: float) -> bool:
        return self._throttled_run > 1 and now - self._throttled_since >= HEALTH_CHECK_THROTTLED_SECONDS

    def needs_health_check(self, now: float, *, is_blocked: bool) -> bool:
        is_stalled = is_blocked and bool(self.unconfirmed)
        return is_stalled or self._failure_run >= HEALTH_CHECK_FAILURES or self.is_only_throttled(now)

    def take_confirmed(self) -> list[FailedAttempt]:
        """Return the failures that came back before a successful request was sent."""
        held, confirmed, healthy_at = self.unconfirmed, [], self._healthy_at
        if held and held[0].request.received_at <= healthy_at and len(held) >= BURST_FAILURES:
            is_burst = len({id(attempt.request) for attempt in held}) >= BURST_FAILURES
            for attempt in held:
                attempt.is_in_burst |= is_burst
        while held and held[0].request.received_at <= healthy_at:
            confirmed.append(held.popleft())
        return confirmed

    def take_all(self) -> list[FailedAttempt]:
        attempts = list(self.unconfirmed)
        self.unconfirmed.clear()
        self.record_success(-inf)
        return attempts
