"""Combines the progress of the workers into that of the job."""

from crawler.pipeline.progress import Progress

STATES_BY_SEVERITY = ("running", "throttled", "outage")


def get_concurrency(progress: Progress) -> int:
    return int(progress.gauges.get("concurrency", 0))


def shift_times(progress: Progress, clock_offset: float) -> None:
    """Convert a worker's monotonic times to this machine's."""
    for name in ("waiting_since", "paused_since", "retry_at", "give_up_at"):
        if (worker_time := getattr(progress, name)) is not None:
            setattr(progress, name, worker_time + clock_offset)


def merge_states(total: Progress, parts: list[Progress]) -> None:
    """Give `total` the most severe state of `parts`, their total concurrency and their highest latency."""
    worst = max(parts, key=lambda part: (STATES_BY_SEVERITY.index(part.state), part.retry_at or 0))
    total.state, total.cause, total.paused_since = worst.state, worst.cause, worst.paused_since
    total.retry_at, total.give_up_at = worst.retry_at, worst.give_up_at
    total.waiting_since = max(filter(None, (part.waiting_since for part in parts)), default=None)
    total.gauges["concurrency"] = sum(map(get_concurrency, parts))
    if latency := max(part.gauges.get("latency_seconds", 0) for part in parts):
        total.gauges["latency_seconds"] = latency
