"""A job's state as plain data, for `/status`, the page and JSON logs."""

from dataclasses import asdict
from itertools import pairwise
from typing import Any

from crawler.console.formatting import format_timestamp
from crawler.console.monitor import Monitor
from crawler.pipeline.text import truncate_text

_TOP_COUNT = 10
_MAX_TEXT_CHARACTERS = 300
_MAX_LABEL_CHARACTERS = 10_000
LIVE_EXAMPLE_COUNT = 8


def get_counters(monitor: Monitor) -> dict[str, Any]:
    """The part of the status that is small enough for a log line."""
    progress, counters, gauges = monitor.progress, monitor.progress.counters, monitor.progress.gauges
    common = {
        "job": monitor.command,
        "state": progress.state,
        "cause": progress.cause or None,
        "unit": progress.unit,
        "done": progress.done,
        "total": progress.total,
        "rate": round(monitor.rate, 4),
        "elapsed_seconds": round(monitor.elapsed, 3),
        "seconds_left": _round_seconds(monitor.seconds_left),
        "limited_by": monitor.limited_by,
    }
    if monitor.command == "grep":
        files_total = int(gauges["files_total"]) if "files_total" in gauges else None
        return common | {
            "files": counters["files"],
            "files_total": files_total,
            "matches": counters["matches"],
        }
    return common | {
        **{name: counters[name] for name in ("kept", "unchecked", "requests", "retries")},
        "failed": progress.failures.total(),
        "failures": dict(progress.failures.most_common()),
        "concurrency": monitor.concurrency,
        "latency_seconds": gauges.get("latency_seconds"),
        "seconds_without_response": _round_seconds(monitor.silent_seconds),
        "paused_seconds": _round_seconds(monitor.paused_seconds),
        "seconds_to_retry": _round_seconds(monitor.seconds_to_retry),
        "seconds_to_give_up": _round_seconds(monitor.seconds_to_give_up),
        "waiting_for": monitor.blocking_key and _truncate_term(monitor.blocking_key),
        **{
            name: format_timestamp(gauges[name]) if name in gauges else None
            for name in ("first_retrieved", "last_retrieved")
        },
    }


def get_status(monitor: Monitor, example_count: int = LIVE_EXAMPLE_COUNT) -> dict[str, Any]:
    """Everything that the page shows, with up to `example_count` failures for each reason."""
    progress = monitor.progress
    return get_counters(monitor) | {
        "title": truncate_text(progress.title, _MAX_LABEL_CHARACTERS),
        "metadata": {
            name: truncate_text(text, _MAX_LABEL_CHARACTERS) for name, text in progress.metadata.items()
        },
        "top": [{"count": count, "text": _truncate_term(text)} for count, text in progress.top[:_TOP_COUNT]],
        "failure_examples": {
            reason: [
                {"term": _truncate_term(term), "detail": _truncate_term(detail)}
                for term, detail in progress.failure_examples.get(reason, [])[:example_count]
            ]
            for reason, _ in progress.failures.most_common()
        },
        "distribution": [
            {"from": 10**digits // 10, "to": 10**digits - 1, "terms": progress.histogram[digits]}
            for digits in range(max(progress.histogram, default=-1) + 1)
        ],
        "workers": {name: asdict(worker) for name, worker in progress.workers.items()},
        "history": [
            {
                "elapsed_seconds": round(point.elapsed, 3),
                "rate": round((point.work - previous.work) / (point.elapsed - previous.elapsed), 4),
                "matches": point.matches,
                "files": point.files,
                "concurrency": point.concurrency,
                "latency_seconds": point.latency,
            }
            for previous, point in pairwise(monitor.history)
            if point.elapsed > previous.elapsed
        ],
    }


def _truncate_term(text: str) -> str:
    return truncate_text(text, _MAX_TEXT_CHARACTERS)


def _round_seconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)
