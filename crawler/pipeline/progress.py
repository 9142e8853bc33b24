"""A job's counters. The job writes them on its event loop, and displays read them.

One-off notices go to the `crawler` logger instead.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

State = Literal["running", "throttled", "outage", "done", "stopped"]
Limit = Literal["service", "rate", "ceiling", "cpu", "input"]

MAX_FAILURE_EXAMPLES = 1000


@dataclass
class WorkerProgress:
    """One worker of a cluster. `done` is in the job's unit."""

    done: int = 0
    concurrency: int = 0
    state: State = "running"


@dataclass(kw_only=True)
class Progress:
    """The live state of a job. No text in it may contain a secret."""

    title: str = ""
    unit: Literal["terms", "bytes"] = "terms"
    """The unit of `done` and `total`."""
    started: float = field(default_factory=time.monotonic)
    state: State = "running"
    cause: str = ""
    """Why the job is in an outage, or why it stopped."""
    total: int | None = None
    done: int = 0
    top: list[tuple[int, str]] = field(default_factory=list)
    """The highest counts and their keys, in descending order."""
    workers: dict[str, WorkerProgress] = field(default_factory=dict)
    limited_by: Limit | None = None

    failures: Counter[str] = field(default_factory=Counter)
    """The number of failures by reason."""
    failure_examples: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """By reason, the key and the detail of the first `MAX_FAILURE_EXAMPLES` failures."""
    on_failure: Callable[[str, str, str], None] | None = field(default=None, repr=False, compare=False)
    """Called with the key, the reason and the detail of every failure."""
    histogram: Counter[int] = field(default_factory=Counter)
    """The number of keys by the digit count of their result. A result of 0 has 0 digits."""

    counters: Counter[str] = field(default_factory=Counter)
    """Named totals. `kept` is the part of `done` that an earlier run did."""
    gauges: dict[str, float] = field(default_factory=dict)
    """Named measurements. One that is unknown is absent."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Labels that describe the job, such as its input and output."""
    figures: list[str] = field(default_factory=list)
    """SVG documents for the report."""

    waiting_for: str = ""
    """The key of the first unfinished row, which blocks the ordered output."""
    # Values of time.monotonic(), or None where they do not apply.
    waiting_since: float | None = None
    """Requests are in flight, and no response has arrived since this time."""
    paused_since: float | None = None
    retry_at: float | None = None
    give_up_at: float | None = None

    def record_failure(self, key: str, reason: str, detail: str, count: int = 1) -> None:
        """Add `count` failed rows that share one key."""
        self.failures[reason] += count
        examples = self.failure_examples.setdefault(reason, [])
        if len(examples) < MAX_FAILURE_EXAMPLES:
            examples.append((key, detail))
        if self.on_failure:
            for _ in range(count):
                self.on_failure(key, reason, detail)
