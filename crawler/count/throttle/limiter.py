"""The interface of the throttle's controllers."""

from math import inf


class Limiter:
    """Bounds the concurrency, the interval between request starts, or both.

    `ThrottleController` feeds each limiter its own signal, and applies the strictest of their bounds.
    """

    max_concurrency: float = inf
    is_pacing = False
    """Whether `get_interval` applies. A job with no such limiter skips the interval calculation."""

    def get_interval(self, now: float, in_flight: int, latency: float) -> float:
        """Return the minimum seconds between request starts."""
        return 0.0
