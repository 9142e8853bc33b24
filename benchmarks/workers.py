"""`run --workers 2` beside one process, and what a term costs the coordinator."""

from dataclasses import replace

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.compare import Comparison
from benchmarks.servers.nginx import run_nginx
from benchmarks.terms import Terms, generate_distinct_terms

TWO_WORKERS, ONE_PROCESS = "--workers 2", "one process"


def compare_modes(bench: Bench, title: str, terms: Terms, url: str) -> Comparison:
    contenders = [
        replace(job, after=lambda run: {"coordinator CPU s": run.own_cpu})
        for job in (
            peers.create_crawler(terms, url, "--workers", 2, name=TWO_WORKERS),
            peers.create_crawler(terms, url, name=ONE_PROCESS),
        )
    ]
    return bench.compare(title, contenders, unit="terms", runs=bench.reduced_run_count)


def run_suite(bench: Bench) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(500_000)))
    with run_nginx(bench.directory) as server:
        small = compare_modes(
            bench, "ten terms: the cost of starting", terms.take_first(10), server.get_url()
        )
        large = compare_modes(bench, "nginx, a 4 KB feed, all cores", terms, server.get_url())

    bench.report_target(
        f"{TWO_WORKERS}, times {ONE_PROCESS}", large.get_ratio(TWO_WORKERS, ONE_PROCESS), at_least=1.3
    )
    coordinator_cpu = (
        large[TWO_WORKERS].extra["coordinator CPU s"] - small[TWO_WORKERS].extra["coordinator CPU s"]
    )
    worker_cpu = large[TWO_WORKERS].cpu - small[TWO_WORKERS].cpu - coordinator_cpu
    bench.report_target(
        "the coordinator's CPU time for a term, without start-up, in µs",
        1e6 * coordinator_cpu / len(terms),
        at_most=6,
    )
    bench.report_figure("the workers' CPU time for a term, in µs", 1e6 * worker_cpu / len(terms))
    bench.report_figure("CPU-bound workers that one coordinator can supply", worker_cpu / coordinator_cpu)
