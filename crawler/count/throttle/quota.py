"""Keeps a job within the quota that the RateLimit headers announce."""

from math import inf

from .headers import Quota
from .limiter import Limiter

MAX_RESPONSES_WITHOUT_QUOTA = 16
"""After this many consecutive responses with no RateLimit header, headers are no longer parsed."""
WINDOW_MARGIN = 1.02
"""Stretches the interval of a policy that comes with no state, to allow for network jitter."""


class QuotaTracker(Limiter):
    def __init__(self) -> None:
        self.expect_quotas()
        self.exhausted_until = -inf
        self._reset_at = self._updated_at = -inf
        self._remaining = self._limit = inf
        self._interval = 0.0

    def expect_quotas(self) -> None:
        self._remaining_checks, self.is_pacing = MAX_RESPONSES_WITHOUT_QUOTA, True

    def get_interval(self, now: float, in_flight: int, latency: float) -> float:
        remaining, interval = (self._remaining, self._interval) if now < self._reset_at else (self._limit, 0)
        # If the requests in flight may exhaust the quota, wait for their responses.
        return interval if in_flight < remaining else max(interval, 2 * latency)

    def record_quotas(self, quotas: list[Quota], now: float, latency: float) -> None:
        """Follow the most restrictive of one response's quotas."""
        if not quotas:
            self._remaining_checks -= 1
            self.is_pacing = self._remaining_checks > 0
            return
        self.expect_quotas()
        quota = min(quotas, key=lambda quota: inf if quota.remaining is None else quota.remaining)
        self._interval, self._limit = max(map(_compute_interval, quotas)), quota.limit or inf
        if quota.remaining is None or quota.reset_seconds is None:
            self._remaining = self._reset_at = inf
            return
        # Responses arrive out of order, so an increase is ignored for one round trip after a decrease.
        if quota.remaining <= self._remaining or now > min(self._updated_at + latency, self._reset_at):
            self._remaining, self._updated_at = quota.remaining, now
        # The reset is rounded up to a whole second, so its earliest value is the most accurate.
        if not (now < self._reset_at and 0 < now + quota.reset_seconds - self._reset_at < 1):
            self._reset_at = now + quota.reset_seconds
        if quota.remaining == 0:
            self.exhausted_until = self._reset_at


def _compute_interval(quota: Quota) -> float:
    """A quota with a known state is spent at full speed. One with only a policy is spread evenly."""
    has_state = quota.remaining is not None and quota.reset_seconds is not None
    if has_state or not (quota.limit and quota.window_seconds):
        return 0.0
    return WINDOW_MARGIN * quota.window_seconds / quota.limit
