"""The ways to show a running job on standard error."""

import logging
import os
import sys
from collections import Counter
from typing import Protocol

from crawler.console.formatting import format_percent, format_progress_line, format_summary
from crawler.console.monitor import Monitor
from crawler.console.status import get_counters
from crawler.console.stderr import StderrHandler

log = logging.getLogger("crawler")


class Display(Protocol):
    def update(self, monitor: Monitor) -> None:
        """Called after every sample. The job has ended at the last call."""


class ProgressBar:
    """A terminal's progress bar. A job that ends within `_DELAY_SECONDS` never draws it."""

    _DELAY_SECONDS = 0.4

    def __init__(self, stderr: StderrHandler) -> None:
        self._stderr = stderr
        self._is_removed = False

    def update(self, monitor: Monitor) -> None:
        if monitor.has_ended:
            self.remove()
        elif not self._is_removed and monitor.elapsed >= self._DELAY_SECONDS:
            self._stderr.set_status_line(format_bar(monitor, _get_terminal_width() - 1))

    def remove(self) -> None:
        self._is_removed = True
        self._stderr.set_status_line("")


def _get_terminal_width() -> int:
    try:
        return os.get_terminal_size(2).columns or 80
    except OSError:  # the terminal is closed
        return 80


def format_bar(monitor: Monitor, width: int) -> str:
    """Return at most `width` characters. The text is shortened before the bar is."""
    fraction = monitor.fraction
    available_width = width if fraction is None else width - len("100%  ")
    text = format_progress_line(monitor)
    if len(text) > available_width - (0 if fraction is None else 10):
        text = format_progress_line(monitor, brief=True)
    if fraction is not None:
        # In steps of five, so that the bar keeps its width while the figures change theirs.
        cell_count = min(30, (available_width - len(text)) // 5 * 5)
        full, empty = "█░" if sys.stderr.encoding.lower() == "utf-8" else "#-"
        bar = (full * round(fraction * cell_count)).ljust(cell_count, empty) + " " if cell_count > 0 else ""
        text = f"{format_percent(fraction):>4} {bar}{text}"
    return text[:width]


class ProgressLog:
    """Logs a line after 10 s, then at doubling intervals of up to a minute."""

    def __init__(self) -> None:
        self._next_time = 10.0

    def update(self, monitor: Monitor) -> None:
        if monitor.elapsed >= self._next_time and not monitor.has_ended:
            self._next_time = monitor.elapsed + min(60, monitor.elapsed)
            percent = "" if monitor.fraction is None else f"{format_percent(monitor.fraction)}, "
            event = {"event": "progress", "fields": get_counters(monitor)}
            log.info("%s%s", percent, format_progress_line(monitor), extra=event)


class HadoopReporter:
    """Hadoop Streaming's counters, which are increments, and a status that keeps a paused task alive."""

    _INTERVAL_SECONDS = 2.0
    _MAX_REASONS = 30  # Hadoop fails a job that has more than 120 counters, its own included

    def __init__(self, stderr: StderrHandler) -> None:
        self._stderr = stderr
        self._next_time = 0.0
        self._reported: Counter[str] = Counter()

    def update(self, monitor: Monitor) -> None:
        if monitor.elapsed < self._next_time and not monitor.has_ended:
            return
        self._next_time = monitor.elapsed + self._INTERVAL_SECONDS
        progress = monitor.progress
        totals = Counter({"crawler,terms": progress.done, "crawler,failed": progress.failures.total()})
        for name in ("unchecked", "requests", "retries"):
            totals[f"crawler,{name}"] = progress.counters[name]
        for index, (reason, count) in enumerate(progress.failures.items()):
            totals[f"crawler failures,{reason if index < self._MAX_REASONS else 'other'}"] += count
        for counter, increment in (totals - self._reported).items():
            self._stderr.write_line(f"reporter:counter:{counter},{increment}")
        self._reported |= totals
        status = format_summary(monitor)[0] if monitor.has_ended else format_progress_line(monitor)
        self._stderr.write_line(f"reporter:status:{status}")


def log_summary(monitor: Monitor, *, as_json: bool) -> None:
    lines = format_summary(monitor)
    if as_json:
        log.info("%s", "; ".join(lines), extra={"event": "summary", "fields": get_counters(monitor)})
    else:
        for line in lines:
            log.info("%s", line)
