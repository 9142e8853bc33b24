"""200,000 terms through 50 kills and a service with every kind of fault: is each row still correct?"""

import random
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from math import inf

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.compare import Rows, read_lines
from benchmarks.measure import Sample, measure_command
from benchmarks.servers.scripted import Handler, Request, Server, run_server
from benchmarks.terms import Terms, create_term

SEED = 2027
STALL_TIMEOUT_SECONDS = 300
"""With no new term for this long, a run has stalled. Two close bursts can slow it for minutes."""

Fault = Callable[[Request], None]
RANDOM_FAULTS: dict[str, Fault] = {
    "reset": Request.reset_connection,
    "short read": lambda request: request.send_truncated(random.uniform(0.1, 0.99), is_length_adjusted=False),
    "unclosed feed": lambda request: request.send_truncated(
        random.uniform(0.1, 0.99), is_length_adjusted=True
    ),
    "5xx": lambda request: request.send_error(random.choice([500, 502, 503, 504])),
    "429": lambda request: request.send_error(429),
}
BURST_FAULTS: dict[str, Fault] = {
    "zeros": lambda request: request.send_count(zero=True),
    "zeros for 50 requests": lambda request: request.send_count(zero=True),
    "503s": lambda request: request.send_error(503),
    "429s with Retry-After": lambda request: request.send_error(429, {"Retry-After": 1}),
    "resets": Request.reset_connection,
}


class FaultyHandler(Handler):
    """One request in 200 has a fault. At each of `burst_starts` distinct terms, all fail for 1 to 2 s."""

    def __init__(self, burst_starts: list[int]) -> None:
        self.burst_starts = sorted(zip(burst_starts, cycle(BURST_FAULTS)), reverse=True)
        self.rng = random.Random(SEED)
        self.terms: set[str] = set()
        self.burst, self.burst_end, self.remaining_count = "", 0.0, inf

    def handle_request(self, request: Request) -> None:
        if request.term not in self.terms:
            self.terms.add(request.term)
            request.record_event("distinct terms")
        if (
            request.arrival >= self.burst_end
            and self.burst_starts
            and len(self.terms) >= self.burst_starts[-1][0]
        ):
            self.burst, self.burst_end = self.burst_starts.pop()[1], request.arrival + self.rng.uniform(1, 2)
            self.remaining_count = 50 if "50 requests" in self.burst else inf
            request.record_event(f"burst of {self.burst}")
        if request.arrival < self.burst_end and self.remaining_count > 0:
            self.remaining_count -= 1
            BURST_FAULTS[self.burst](request)
        elif self.rng.random() < 1 / 200:
            fault = self.rng.choice(list(RANDOM_FAULTS))
            request.record_event(fault)
            RANDOM_FAULTS[fault](request)
        else:
            request.send_count()


def generate_mixed_terms(count: int, rng: random.Random) -> Iterator[str]:
    """A tenth are true zeros, some of them in runs of 60, and one in twenty repeats an earlier term."""
    for index in range(count):
        number = rng.randrange(index + 1) if rng.random() < 0.05 else index
        yield create_term(number, zero=number % 11 == 3 or number % 5000 >= 4940)


def count_faulty_rows(rows: Rows, expected: Rows) -> dict[str, int]:
    """Faulty rows by kind. A row with a wrong count is also an expected row that is missing."""
    actual, reference = Counter(rows), Counter(expected)
    extra_rows = actual - reference
    return {
        "wrong": sum(count for row, count in extra_rows.items() if row not in reference),
        "missing": (reference - actual).total(),
        "repeated": sum(count for row, count in extra_rows.items() if row in reference),
        "misplaced": sum(
            row != expected_row and row in reference
            for row, expected_row in zip(rows, expected, strict=False)
        ),
    }


@dataclass
class KillCondition:
    """Decides when to kill one run: after `delay`, at `term_count` distinct terms, or when it has stalled."""

    server: Server
    delay: float = inf
    term_count: float = inf
    requested_count: int = 0
    progressed_at: float = 0
    is_stalled: bool = False

    def __call__(self, seconds: float) -> bool:
        if (requested_count := self.server.get_events()["distinct terms"]) > self.requested_count:
            self.requested_count, self.progressed_at = requested_count, seconds
        self.is_stalled = seconds - self.progressed_at > STALL_TIMEOUT_SECONDS
        return self.is_stalled or seconds > self.delay or requested_count >= self.term_count


def generate_kill_conditions(
    kill_count: int, term_count: int, server: Server, rng: random.Random
) -> Iterator[KillCondition]:
    """Each run but the last is killed at a random term, or one time in five during its start-up."""
    for kill_at_count in sorted(rng.sample(range(term_count * 97 // 100), kill_count)):
        is_early = rng.random() < 0.2
        yield (
            KillCondition(server, delay=rng.uniform(0, 0.5))
            if is_early
            else KillCondition(server, term_count=kill_at_count)
        )
    yield KillCondition(server)


def run_suite(bench: Bench) -> None:
    rng = random.Random(SEED)
    size, kill_count = bench.scale_size(200_000), bench.scale_size(50)
    terms = Terms(bench.directory / "terms.txt", generate_mixed_terms(size, rng))
    distinct_count = len(set(terms.terms))
    bursts = [distinct_count - 30, *rng.sample(range(distinct_count), max(3, bench.scale_size(19)))]
    with run_server(FaultyHandler(bursts)) as server:
        job = peers.create_crawler(terms, server.url)
        assert job.output
        runs: list[Sample] = []
        for condition in generate_kill_conditions(kill_count, distinct_count, server, rng):
            runs.append(measure_command(job.command, stop=condition))
            if runs[-1].status != -signal.SIGKILL or condition.is_stalled or job.output.exists():
                break
        statistics = server.get_statistics()

    bench.report_table(
        "what the service did", [{"event": name, "times": n} for name, n in sorted(statistics.events.items())]
    )
    bench.report_figure("seconds in all", sum(run.wall for run in runs))
    bench.report_figure("requests for each term", len(statistics.status) / size)
    bench.report_figure("peak MB", max(run.peak_mb for run in runs))
    last = runs[-1]
    bench.report_figure("seconds for the longest run", max(run.wall for run in runs))
    bench.report_check(
        f"it was killed {len(runs) - 1} times of {kill_count} before it ended", len(runs) == kill_count + 1
    )
    if last.status:
        outcome = "stalled" if condition.is_stalled else f"ended with status {last.status}"
        bench.report_check(f"the last run {outcome}:\n{last.stderr[-1000:]}", False)
        if not job.output.exists():
            return
    for kind, rows in count_faulty_rows(read_lines(job.output), terms.rows).items():
        bench.report_check(f"{rows} {kind} rows in {size:,}", not rows)
