"""Runs one client against one service on a socket. Each trial has its own server and directory."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.compare import Contender, read_lines
from benchmarks.measure import measure_command
from benchmarks.servers.scripted import Handler, Request, Statistics, run_server
from benchmarks.terms import Terms, generate_distinct_terms
from tests.support.capacity import FixedLatency

CRAWLER, BARE_LOOP = "crawler", "bare loop, 512 in flight"
SCRAPY, AUTOTHROTTLE, CURL = "Scrapy, defaults", "Scrapy, AutoThrottle", "curl --parallel --retry 5"
STAGGER_SECONDS = 1.0
"""The delay between the starts of concurrent trials, since starting takes more CPU than running."""


def create_curl(terms: Terms, url: str) -> Contender:
    contender = peers.create_curl(terms, url, "--retry", 5)
    return replace(contender, command=["stdbuf", "-oL", *contender.command])


CLIENTS: dict[str, Callable[[Terms, str], Contender]] = {
    CRAWLER: peers.create_crawler,
    BARE_LOOP: lambda terms, url: peers.create_bare_loop(terms, url, "--concurrency", 512),
    SCRAPY: lambda terms, url: peers.create_scrapy(terms, url, {}),
    AUTOTHROTTLE: lambda terms, url: peers.create_scrapy(terms, url, {"AUTOTHROTTLE_ENABLED": True}),
    CURL: create_curl,
}


@dataclass
class ServiceAdapter(Handler):
    service: FixedLatency

    def handle_request(self, request: Request) -> None:
        self.service.handle_request(request)


@dataclass
class Trial:
    client: str
    service: FixedLatency
    term_count: int
    seconds: float
    """The time limit for Scrapy and curl. The other clients run to the end of the terms."""


@dataclass
class TrialResult:
    rows_per_second: float
    """Correct rows only."""
    rows_per_second_after_startup: float
    failed_count: int
    """Rows with -1 or, from curl, an error."""
    is_exact: bool
    """Whether the output is every correct row, in order."""
    statistics: Statistics

    @property
    def rejected_share(self) -> float:
        return 1 - self.statistics.statuses[200] / len(self.statistics.status)

    def get_latencies(self, start: float = 0, end: float = math.inf) -> list[float]:
        """Return those of the successful responses between `start` and `end`."""
        rows = zip(self.statistics.arrival, self.statistics.latency, self.statistics.status, strict=True)
        return [
            latency for arrival, latency, status in rows if status == 200 and start <= arrival + latency < end
        ]

    def get_median_latency(self, start: float = 0, end: float = math.inf) -> float:
        return median(self.get_latencies(start, end) or [math.inf])


def run_trial(trial: Trial, parent_directory: Path) -> TrialResult:
    """Start-up time counts for clients that run to the end, and not for those with a time limit."""
    runs_to_end = trial.client in (CRAWLER, BARE_LOOP)
    with (
        tempfile.TemporaryDirectory(dir=parent_directory) as directory,
        run_server(ServiceAdapter(trial.service)) as server,
    ):
        terms, stdout = (
            Terms(Path(directory, "terms.txt"), generate_distinct_terms(trial.term_count)),
            Path(directory, "stdout"),
        )
        contender = CLIENTS[trial.client](terms, server.url)
        sample = measure_command(
            contender.command,
            stdout=stdout,
            env=None if runs_to_end else {"PYTHONUNBUFFERED": "1"},
            stop=None if runs_to_end else lambda elapsed: elapsed > trial.seconds + 2,
        )
        statistics, rows = server.get_statistics(), read_lines(contender.output or stdout)
    correct_count = len(set(rows) & set(contender.expected or ()))
    active_seconds = max(statistics.arrival) + median(statistics.latency)
    return TrialResult(
        rows_per_second=correct_count / (sample.wall if runs_to_end else active_seconds),
        rows_per_second_after_startup=correct_count / active_seconds,
        failed_count=len(rows) - correct_count,
        is_exact=rows == contender.expected,
        statistics=statistics,
    )


def run_trials(trials: Sequence[Trial], directory: Path, parallel_count: int) -> list[TrialResult]:
    def run_staggered(index: int) -> TrialResult:
        time.sleep(STAGGER_SECONDS * index if index < parallel_count else 0)
        return run_trial(trials[index], directory)

    with ThreadPoolExecutor(parallel_count) as pool:
        return list(pool.map(run_staggered, range(len(trials))))
