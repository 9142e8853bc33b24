"""Divides a job's limits among its workers."""

from crawler.count.throttle.limits import Rate

MIN_WORKER_RATE = 200
"""Workers have no common clock, so a period can hold one excess request from each.

From this many requests a second for each worker, the excess stays within 1% of a second's requests.
"""


def count_usable_workers(available_count: int, max_concurrency: int, rate: Rate | None) -> int:
    by_rate = max(1, int(rate.per_second / MIN_WORKER_RATE)) if rate else available_count
    return min(available_count, max_concurrency, by_rate)


def get_share(
    index: int, worker_count: int, max_concurrency: int, rate: Rate | None
) -> tuple[int, Rate | None]:
    """Return the limits of the worker at `index`. The shares add up to the job's limits."""
    quotient, remainder = divmod(max_concurrency, worker_count)
    return quotient + (index < remainder), rate and rate.divide(worker_count)
