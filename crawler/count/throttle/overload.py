"""Finds the concurrency above which a service sheds load with HTTP 503."""

from math import inf

from .limiter import Limiter

MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL = 16, 1000
"""Successes between two probes of a higher limit. Counting successes bounds the rejected share."""
PROBE_BACKOFF_FACTOR = 4
PROBE_ROUND_TRIPS, MIN_PROBE_SUCCESSES = 4, 8
"""How long a raised limit must hold before it is raised again."""
DESCENT_ROUND_TRIPS = 3
"""While rejections are closer together than this, the limit is still descending to a lower capacity."""


class OverloadLimit(Limiter):
    """Lowers `max_concurrency` at each rejection, and probes a higher one with exponential backoff."""

    def __init__(self) -> None:
        self.max_concurrency = inf
        self.next_probe = inf
        """The success count at which to raise `max_concurrency`."""
        self._probe_interval = MIN_PROBE_INTERVAL
        self._probe_step = 0
        self._rejected_at = -inf

    def lower_limit(self, concurrency: int, success_count: int, now: float, latency: float) -> bool | None:
        """Return whether this rejection ended a probe, or None if it continues a descent."""
        if was_probing := self._probe_step > 0 and self.max_concurrency < inf:
            self._probe_interval = min(PROBE_BACKOFF_FACTOR * self._probe_interval, MAX_PROBE_INTERVAL)
        self.max_concurrency, self._probe_step = max(1, concurrency - 1), 0
        self.next_probe = success_count + max(self._probe_interval, 2 * concurrency)
        is_descending, self._rejected_at = now - self._rejected_at < DESCENT_ROUND_TRIPS * latency, now
        return None if is_descending and not was_probing else was_probing

    def raise_limit(self, concurrency: int, success_count: int) -> None:
        """Probe a higher limit, in steps that double until a rejection or until the limit is removed."""
        self.next_probe = success_count + PROBE_ROUND_TRIPS * concurrency + MIN_PROBE_SUCCESSES
        if concurrency < self.max_concurrency:
            return
        self._probe_step = max(1, 2 * self._probe_step)
        self.max_concurrency += self._probe_step
        if self._probe_step > concurrency:
            self.max_concurrency = self.next_probe = inf
            self._probe_interval = MIN_PROBE_INTERVAL
