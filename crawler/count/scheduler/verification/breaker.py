"""The circuit breaker. While it is open the service is down, and only probes are sent."""

from enum import Enum, auto
from math import inf

from crawler.pipeline.backoff import get_backoff

FIRST_PROBE_SECONDS, MAX_PROBE_SECONDS, PROBE_BACKOFF_FACTOR = 0.1, 5.0, 1.5
MIN_OUTAGE_SECONDS = 0.5
"""A breaker that closes sooner met an unlucky request, which is not reported as an outage."""


class BreakerState(Enum):
    CLOSED = auto()
    OPEN = auto()
    HALF_OPEN = auto()
    """A probe is in flight."""


class CircuitBreaker:
    def __init__(self) -> None:
        self.state = BreakerState.CLOSED
        self.cause = ""
        self.opened_at = -inf
        self.closed_at = -inf
        """When the probe that closed it was sent. An error or zero that was sent earlier says nothing."""
        self.next_probe_at = inf
        self.probe_count = 0

    @property
    def is_closed(self) -> bool:
        return self.state is BreakerState.CLOSED

    def open(self, cause: str, now: float) -> None:
        """Open the breaker, or keep it open after a failed probe."""
        if self.is_closed:
            self.opened_at, self.probe_count = now, 0
        self.state, self.cause = BreakerState.OPEN, cause
        self.next_probe_at = now + get_backoff(
            self.probe_count + 1, FIRST_PROBE_SECONDS, MAX_PROBE_SECONDS, PROBE_BACKOFF_FACTOR
        )

    def start_probe(self) -> None:
        self.state, self.next_probe_at = BreakerState.HALF_OPEN, inf
        self.probe_count += 1

    def close(self, probe_sent_at: float) -> None:
        self.state, self.closed_at = BreakerState.CLOSED, probe_sent_at

    def get_outage_seconds(self, now: float) -> float:
        """Return how long the outage has lasted, or 0 if there is none to report."""
        seconds = 0.0 if self.is_closed else now - self.opened_at
        return seconds if seconds >= MIN_OUTAGE_SECONDS else 0.0
