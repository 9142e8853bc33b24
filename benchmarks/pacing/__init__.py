"""Default options against six limited services, beside Scrapy and curl; then a sweep on a virtual clock.

`--only crawler` leaves out the peers and the sweep. `--only ablation` disables each throttle mechanism.
"""

import multiprocessing
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.bench import Bench
from benchmarks.pacing.ablation import run_ablation
from benchmarks.pacing.plot import draw_plot
from benchmarks.pacing.trials import (
    AUTOTHROTTLE,
    BARE_LOOP,
    CRAWLER,
    CURL,
    SCRAPY,
    Trial,
    TrialResult,
    run_trials,
)
from tests.support.capacity import FixedLatency, LoadShedder, RateLimiter, WorkerPool
from tests.support.sweep import MAX_CONCURRENCY, list_services, measure_steady_state

PLOT_PATH = Path(__file__).parents[2] / "docs" / "pacing.svg"
TRIAL_SECONDS = 21

ResultsByClient = dict[str, list[TrialResult]]


@dataclass
class Case:
    title: str
    """The part before a colon names the service. Several cases may be variants of one."""
    service: FixedLatency
    min_capacity_share: float | None = None
    max_latency_ratio: float | None = None
    max_rejected_share: float | None = None

    @property
    def resizes(self) -> dict[float, int]:
        return self.service.resizes if isinstance(self.service, WorkerPool) else {}

    @property
    def mean_capacity(self) -> float:
        return self.service.get_capacity(MAX_CONCURRENCY) * (3 / 4 if self.resizes else 1)


def list_cases(seconds: float) -> list[Case]:
    variants = {"a bucket of 20": {"bucket_size": 20}, "a fixed window": {"phase": 0.5}}
    return [
        Case("128 ms, no limit", FixedLatency(0.128)),
        Case("8 workers and a queue", WorkerPool(0.02, 8), min_capacity_share=0.95, max_latency_ratio=1.5),
        Case(
            "503 above 32 in flight", LoadShedder(0.05, 32), min_capacity_share=0.95, max_rejected_share=0.01
        ),
        *(
            Case(
                f"429 above 200/s: {variant}{', Retry-After' if retry_after else ''}",
                RateLimiter(0.02, 200, retry_after=retry_after, **options),
                min_capacity_share=0.85,
                max_rejected_share=0.02,
            )
            for variant, options in variants.items()
            for retry_after in (None, 1)
        ),
        Case("64 workers, 16, then 64", WorkerPool(0.04, 64, resizes={seconds / 3: 16, 2 * seconds / 3: 64})),
        Case(
            "24 workers, log-normal cost",
            WorkerPool(0.03, 24, sigma=1),
            min_capacity_share=0.9,
            max_latency_ratio=1.5,
        ),
    ]


def run_suite(bench: Bench) -> None:
    seconds = TRIAL_SECONDS * bench.scale
    all_cases, has_peers = list_cases(seconds), bench.only != CRAWLER
    cases = [case for case in all_cases if bench.is_selected(case.title) or not has_peers]
    results: dict[str, ResultsByClient] = defaultdict(lambda: defaultdict(list))

    def run_client(client: str, cases: list[Case], run_count: int, parallel_count: int) -> None:
        trials = [Trial(client, case.service, round(case.mean_capacity * seconds), seconds) for case in cases]
        for _ in range(run_count):
            for case, result in zip(cases, run_trials(trials, bench.directory, parallel_count), strict=True):
                results[case.title][client].append(result)

    run_client(CRAWLER, cases, bench.runs if has_peers else bench.reduced_run_count, 1)
    if has_peers:
        run_client(BARE_LOOP, [case for case in cases if type(case.service) is FixedLatency], bench.runs, 1)
        # Trials that leave the CPU mostly idle run concurrently.
        for client, parallel_count in ((SCRAPY, 1), (AUTOTHROTTLE, 9), (CURL, 9)):
            run_client(client, cases, bench.reduced_run_count, parallel_count)

    ratios = defaultdict(list)
    for case in cases:
        speeds = report_case(bench, case, results[case.title])
        if has_peers:
            ratio = speeds[CRAWLER] / max(speeds[SCRAPY], speeds[AUTOTHROTTLE])
            ratios[case.title.partition(":")[0]].append(ratio)
    if has_peers and cases == all_cases:
        ratio = geometric_mean(map(geometric_mean, ratios.values()))
        bench.report_target("times Scrapy's better setting, over the six services", ratio, at_least=3)
    if bench.is_selected("sweep"):
        run_sweep(bench)
    if bench.only == "ablation":
        run_ablation(bench)


def report_case(bench: Bench, case: Case, results: ResultsByClient) -> dict[str, float]:
    """Report one service's figures. Return each client's correct rows a second."""

    def get_median(get_figure: Callable[[TrialResult], float], client: str = CRAWLER) -> float:
        return median(map(get_figure, results[client]))

    speeds = {client: get_median(lambda result: result.rows_per_second, client) for client in results}
    capacity, service = case.mean_capacity, case.service
    rows = [
        {
            "contender": client,
            "correct rows/s": speeds[client],
            "% of capacity": 100 * speeds[client] / capacity,
            "% after start-up": 100
            * get_median(lambda result: result.rows_per_second_after_startup, client)
            / capacity,
            "failed rows": round(get_median(lambda result: result.failed_count, client)),
            "% rejected": 100 * get_median(lambda result: result.rejected_share, client),
            "median ms": 1000 * get_median(TrialResult.get_median_latency, client),
        }
        for client in results
    ]
    bench.report_table(case.title, rows)
    bench.report_check("every row of crawler", all(result.is_exact for result in results[CRAWLER]))
    if BARE_LOOP in results:
        bench.report_target(
            "share of the best fixed concurrency", speeds[CRAWLER] / speeds[BARE_LOOP], at_least=0.9
        )
    if case.min_capacity_share:
        bench.report_target("share of capacity", speeds[CRAWLER] / capacity, at_least=case.min_capacity_share)
    if case.max_latency_ratio:
        latency_ratio = get_median(TrialResult.get_median_latency) / service.latency
        bench.report_target("latency over unloaded", latency_ratio, at_most=case.max_latency_ratio)
    if case.max_rejected_share:
        rejected_share = get_median(lambda result: result.rejected_share)
        bench.report_target("share rejected", rejected_share, at_most=case.max_rejected_share)
    for resized_at, worker_count in case.resizes.items():
        period, start, end = (
            f"in the third second with {worker_count} workers",
            resized_at + 2,
            resized_at + 3,
        )
        throughput = median(len(result.get_latencies(start, end)) for result in results[CRAWLER])
        latency = median(result.get_median_latency(start, end) for result in results[CRAWLER])
        bench.report_target(
            f"share of capacity {period}", throughput * service.latency / worker_count, at_least=0.8
        )
        bench.report_target(f"latency over unloaded {period}", latency / service.latency, at_most=2)
    if isinstance(service, WorkerPool) and service.resizes and bench.scale == 1:
        by_speed = sorted(results[CRAWLER], key=lambda result: result.rows_per_second)
        draw_plot(by_speed[len(by_speed) // 2], service, PLOT_PATH)
    return speeds


def run_sweep(bench: Bench) -> None:
    names, services = zip(*list_services()[:: max(1, round(1 / bench.scale))], strict=True)
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.map(measure_steady_state, services, chunksize=1)
    families = defaultdict(list)
    for name, result in zip(names, results, strict=True):
        families[name].append(result)
    rows = [
        {
            "services": name,
            "cases": len(family),
            "on target": sum(result.meets_targets for result in family),
            "min share": min(result.capacity_share for result in family),
            "max latency": max(result.latency_ratio for result in family),
            "max % rejected": 100 * max(result.rejected_share for result in family),
        }
        for name, family in families.items()
    ]
    bench.report_table("the sweep, on a virtual clock", rows)
    misses = [result for result in results if not result.meets_targets]
    if misses:
        bench.report_table(
            "the sweep's misses", [vars(miss) | {"service": str(miss.service)} for miss in misses]
        )
    bench.report_target(
        "cases below 85% of capacity, or above 2× latency or 2% rejected", len(misses), at_most=0
    )
    bench.report_check(
        "no term failed because of a limit", not any(result.failure_count for result in results)
    )
