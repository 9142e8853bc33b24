"""1.5 million terms against a 128 ms service, with default options, and Ctrl-C once."""

import signal

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.compare import find_difference, read_lines
from benchmarks.measure import measure_command
from benchmarks.servers.scripted import Delay, run_server
from benchmarks.terms import Terms, generate_distinct_terms

LATENCY_SECONDS = 0.128
BLOCKING_CLIENTS_RATE = 10 / LATENCY_SECONDS
"""Terms a second for ten blocking clients: 5 h 20 min for 1.5 million."""
IDEAL_RATE = 512 / LATENCY_SECONDS


def run_suite(bench: Bench) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(1_500_000)))
    interrupt_at = len(terms) / IDEAL_RATE / 2
    with run_server(Delay(LATENCY_SECONDS)) as server:
        job = peers.create_crawler(terms, server.url)
        interrupted = measure_command(
            job.command, stop=lambda seconds: seconds > interrupt_at, stop_signal=signal.SIGINT
        )
        resumed = measure_command(job.command)
        request_count = len(server.get_statistics().status)

    parts = {"until Ctrl-C": interrupted, "resumed": resumed}
    bench.report_table(
        f"{len(terms):,} terms, every response takes 128 ms",
        [
            {"part": name, "status": run.status, "s": run.wall, "CPU s": run.cpu, "peak MB": run.peak_mb}
            for name, run in parts.items()
        ],
    )
    bench.report_check("the exit statuses are 130, then 0", (interrupted.status, resumed.status) == (130, 0))
    assert job.output
    mismatch = find_difference(read_lines(job.output), terms.rows)
    bench.report_check(mismatch or "every row is correct", not mismatch)
    rate = len(terms) / (interrupted.wall + resumed.wall)
    bench.report_figure("minutes in all", (interrupted.wall + resumed.wall) / 60)
    bench.report_figure("times as fast as ten blocking clients could be", rate / BLOCKING_CLIENTS_RATE)
    bench.report_figure("requests beyond one a term", request_count - len(terms))
    bench.report_target("share of the ideal 4,000 terms/s", rate / IDEAL_RATE, at_least=0.9)
    bench.report_target("seconds from Ctrl-C to the exit", interrupted.wall - interrupt_at, at_most=2)
    bench.report_target("peak MB", max(interrupted.peak_mb, resumed.peak_mb), at_most=150)
