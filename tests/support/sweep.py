"""Scales every parameter of every limited service from a tenth to ten times, on the virtual clock."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tests.support.capacity import FixedLatency, LoadShedder, RateLimiter, WorkerPool
from tests.support.simulator import NETWORK_SECONDS
from tests.support.throttle import SimulatedJob

MAX_CONCURRENCY = 512
MAX_RESPONSES = 400_000
FACTOR_GRIDS = ((0.1, 1, 10), (0.3, 3))
SIGMAS = (0.1, 0.5, 1, 1.5, 2)


@dataclass
class SteadyState:
    service: FixedLatency
    capacity_share: float
    latency_ratio: float
    """The median latency over the latency with no queue."""
    rejected_share: float
    failure_count: int

    @property
    def meets_targets(self) -> bool:
        is_fast = self.capacity_share >= 0.85 and self.latency_ratio <= 2
        return is_fast and self.rejected_share <= 0.02 and not self.failure_count


def list_services() -> list[tuple[str, FixedLatency]]:
    """Return each service with the name of its family."""
    return [service for factors in FACTOR_GRIDS for service in _generate_services(factors)]


def _generate_services(factors: tuple[float, ...]) -> Iterator[tuple[str, FixedLatency]]:
    for time_factor in factors:
        yield "no limit", FixedLatency(0.128 * time_factor)
    for time_factor, size_factor in itertools.product(factors, repeat=2):
        latency = 0.02 * time_factor
        yield "a queue", WorkerPool(latency, round(8 * size_factor))
        yield "503", LoadShedder(0.05 * time_factor, round(32 * size_factor))
        worker_count, drop = round(64 * size_factor), {5 * time_factor: round(16 * size_factor)}
        yield "workers drop", WorkerPool(latency, worker_count, resizes=drop)
        yield (
            "workers return",
            WorkerPool(latency, worker_count, resizes=drop | {10 * time_factor: worker_count}),
        )
        for sigma in SIGMAS:
            yield "costs vary", WorkerPool(0.03 * time_factor, round(24 * size_factor), sigma)
        for burst_factor, has_retry_after in itertools.product(factors, (False, True)):
            service = RateLimiter(
                latency, 200 * size_factor, retry_after=burst_factor if has_retry_after else None
            )
            suffix = ", Retry-After" if has_retry_after else ""
            yield f"429, bucket{suffix}", replace(service, bucket_size=20 * burst_factor)
            yield f"429, window{suffix}", replace(service, window_seconds=burst_factor, phase=0.4)


def measure_steady_state(service: FixedLatency, max_responses: int = MAX_RESPONSES) -> SteadyState:
    """Run a job for many of the service's time constants, and measure the last two thirds."""
    final_service, resized_at, seconds = service, 0.0, 300 * service.latency
    if isinstance(service, WorkerPool):
        final_service = replace(service, worker_count=service.get_worker_count(math.inf))
        resized_at = max(service.resizes, default=0)
        seconds = max(seconds, 30_000 * service.sigma**2 / final_service.get_capacity(MAX_CONCURRENCY))
    if isinstance(service, RateLimiter):
        seconds = max(seconds, 20 * service.window_seconds, 90 * (service.retry_after or 0), 20)
    capacity = final_service.get_capacity(MAX_CONCURRENCY)
    job = SimulatedJob(replace(service)).run(resized_at)
    job.run(resized_at + max(seconds, 12_000 / capacity), response_count=len(job.log) + max_responses)
    measured = job.measure(resized_at + (job.now - resized_at) / 3)
    # A request on the network holds a slot without loading the service, whatever the controller does.
    capacity = min(capacity, MAX_CONCURRENCY / (service.latency + 3 * NETWORK_SECONDS))
    return SteadyState(
        service,
        measured.throughput / capacity,
        measured.latency / service.latency,
        measured.rejected_share,
        len(job.wrong_keys),
    )
