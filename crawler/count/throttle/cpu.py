"""Bounds the concurrency of a CPU-bound client, whose latency measures its own queue and not the service."""

from math import inf

from .limiter import Limiter

CPU_BOUND_CONCURRENCY = 64
"""Enough requests in flight for a CPU-bound client to handle responses in batches."""
MIN_RUNNING_SHARE = 0.3
MIN_RUNNABLE_SHARE = 0.85
CONCURRENCY_HEADROOM = 2


class CpuLimit(Limiter):
    def __init__(self) -> None:
        self.is_cpu_bound = False
        self.min_concurrency = 1

    def record_usage(self, running_share: float, waiting_share: float, required_concurrency: float) -> None:
        """`required_concurrency` sustains the current request rate at the service's own latency."""
        is_runnable = running_share + waiting_share > MIN_RUNNABLE_SHARE
        self.is_cpu_bound = is_runnable and running_share > MIN_RUNNING_SHARE
        self.min_concurrency, self.max_concurrency = 1, inf
        if self.is_cpu_bound:
            self.min_concurrency = CPU_BOUND_CONCURRENCY
            # Any more requests only cost memory and connections.
            self.max_concurrency = max(CPU_BOUND_CONCURRENCY, CONCURRENCY_HEADROOM * required_concurrency)
