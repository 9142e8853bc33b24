"""The text and the number formats that every display shares."""

import math
import time

from crawler.console.monitor import Monitor
from crawler.pipeline.progress import Limit, State

STATE_LABELS: dict[State, str] = {
    "running": "running",
    "throttled": "throttled",
    "outage": "waiting out an outage",
    "done": "done",
    "stopped": "stopped",
}
LIMIT_LABELS: dict[Limit, str] = {
    "service": "the service",
    "rate": "the rate limit",
    "ceiling": "the --concurrency ceiling",
    "cpu": "this machine's CPU",
    "input": "the input",
}
MIN_PER_SECOND_RATE = 0.5
"""A lower rate of terms is shown per minute."""
_IRREGULAR_PLURALS = {"match": "matches", "query": "queries"}


def format_number(value: float) -> str:
    """Three significant digits, or the whole integer part if that has more."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def get_plural(noun: str) -> str:
    return _IRREGULAR_PLURALS.get(noun, noun + "s")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else get_plural(noun)}"


def _scale_number(value: float, prefixes: str) -> tuple[str, str]:
    power = sum(value >= 999.5 * 1000**step for step in range(len(prefixes)))
    return format_number(value / 1000**power), prefixes[power - 1] if power else ""


def format_compact(count: float) -> str:
    return "".join(_scale_number(count, "kMBT"))


def format_bytes(count: float) -> str:
    return " ".join(_scale_number(count, "kMGTP")) + "B"


def format_latency(seconds: float) -> str:
    return f"{format_number(seconds * 1000)} ms" if seconds < 1 else f"{format_number(seconds)} s"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1 if seconds >= 1 else 2):g}s"
    whole_seconds = round(seconds)
    for large, large_unit, small, small_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole_seconds >= large:
            remainder = whole_seconds % large // small
            return f"{whole_seconds // large}{large_unit}" + (
                f" {remainder}{small_unit}" if remainder else ""
            )
    return f"{whole_seconds}s"


def format_whole_seconds(seconds: float) -> str:
    return format_duration(max(1, round(seconds)))


def format_timestamp(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_seconds))


def format_percent(fraction: float) -> str:
    """Rounded down, so that 100% means complete."""
    return f"{math.floor(fraction * 100 + 1e-9)}%"


def format_amount(monitor: Monitor) -> str:
    """The work that is done, and the total while some is left."""
    progress = monitor.progress
    is_bytes = progress.unit == "bytes"
    if progress.total is None or progress.done >= progress.total or progress.state == "done":
        return format_bytes(progress.done) if is_bytes else format_count(progress.done, monitor.item_name)
    if is_bytes:
        return f"{format_bytes(progress.done)} of {format_bytes(progress.total)}"
    return f"{progress.done:,} of {format_count(progress.total, monitor.item_name)}"


def format_rate(monitor: Monitor) -> str:
    rate = monitor.rate
    if monitor.progress.unit == "bytes":
        return f"{format_bytes(round(rate))}/s"
    return f"{format_number(rate * 60)}/min" if 0 < rate < MIN_PER_SECOND_RATE else f"{format_number(rate)}/s"


def format_unchecked(zero_count: int) -> str:
    zeros = format_count(zero_count, "zero")
    return f"{zeros} could not be checked: no count above 0 showed that the service works"


def describe_wait(monitor: Monitor, *, brief: bool = False) -> str:
    """How long the job has waited for the service and what it does next, or "" if it is not waiting."""
    if monitor.progress.state == "outage":
        text = "outage" if brief else STATE_LABELS["outage"]
    elif monitor.is_paused:
        text = "paused" if brief else "paused by the service"
    else:
        silent_seconds = monitor.silent_seconds
        return f"no response for {format_whole_seconds(silent_seconds)}" if silent_seconds else ""
    for prefix, seconds in (
        (" for", monitor.paused_seconds),
        (", retry in", monitor.seconds_to_retry),
        (", gives up in", monitor.seconds_to_give_up),
    ):
        if seconds:
            text += f"{prefix} {format_whole_seconds(seconds)}"
    return text


def _format_outcome_count(monitor: Monitor) -> str:
    progress = monitor.progress
    if monitor.command == "grep":
        return format_count(progress.counters["matches"], "match")
    return f"{progress.failures.total():,} failed"


def format_progress_line(monitor: Monitor, *, brief: bool = False) -> str:
    """A narrow terminal truncates the line, so the figures come first."""
    progress, wait = monitor.progress, describe_wait(monitor, brief=brief)
    parts = [] if brief and progress.total else [format_amount(monitor)]
    if not (brief and wait):
        parts.append(format_rate(monitor))
        if (seconds_left := monitor.seconds_left) is not None:
            parts.append(f"{format_whole_seconds(seconds_left)} left")
    parts.append(_format_outcome_count(monitor))
    if wait:
        return ", ".join([*parts, wait])
    if progress.state == "throttled":
        parts.append(STATE_LABELS["throttled"])
    if limit := monitor.limited_by:
        parts.append(f"limit: {limit}" if brief else f"limited by {LIMIT_LABELS[limit]}")
    return ", ".join(parts)


def format_summary(monitor: Monitor) -> list[str]:
    """The last lines of a job."""
    progress, counters, gauges = monitor.progress, monitor.progress.counters, monitor.progress.gauges
    lines = [
        f"{STATE_LABELS[progress.state]}: {format_amount(monitor)} in {format_duration(monitor.elapsed)}"
        f" ({format_rate(monitor)}), {_format_outcome_count(monitor)}"
    ]
    if limit := monitor.limited_by:
        lines[0] += f", limited by {LIMIT_LABELS[limit]}"
    if progress.failures:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in progress.failures.most_common())
        lines.append(f"failures: {reasons}")
    if (zero_count := progress.histogram[0] - counters["unchecked"]) > 0:
        lines.append(f"no hits: {zero_count:,}")
    if counters["unchecked"]:
        lines.append(format_unchecked(counters["unchecked"]))
    if counters["kept"]:
        lines.append(f"{format_count(counters['kept'], 'count')} kept from an earlier run")
    if "last_retrieved" in gauges:
        first, last = format_timestamp(gauges["first_retrieved"]), format_timestamp(gauges["last_retrieved"])
        requests = format_count(counters["requests"], "request")
        lines.append(f"retrieved from {first} to {last} ({requests} in this run)")
    return lines
