"""Zero verification on the virtual clock: which bursts leave a false zero, and what the checks cost."""

import itertools
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks.bench import Bench
from tests.support.faults import BurstCase

LATENCIES = (0.002, 0.05, 1)
SIGMAS = (0.1, 1)
CONCURRENCIES = (4, 32, 512)
ZERO_SHARES = (0, 0.03, 0.2, 0.5, 0.9, 0.97)
BURST_SIZES = (0, 1, 10, 50, 200)
RARE_ZERO_SHARE, GUARANTEED_BURST_SIZE = 0.03, 50


def run_case(case: BurstCase) -> tuple[bool, float]:
    """Return whether a false zero was written, and the requests beyond one a term, as a share."""
    simulation = case.run()
    return bool(simulation.wrong_keys), len(simulation.start_times) / case.term_count - 1


def run_suite(bench: Bench) -> None:
    grid = itertools.product(
        LATENCIES, SIGMAS, CONCURRENCIES, ZERO_SHARES, BURST_SIZES, range(bench.scale_size(2))
    )
    cases = [
        BurstCase(*values, is_late=is_late)
        for values in grid
        for is_late in (False, True)
        if values[4] or not is_late
    ]
    groups: dict[tuple[float, int, bool], list[tuple[bool, float]]] = defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for case, result in zip(cases, pool.map(run_case, cases, chunksize=16), strict=True):
            groups[case.zero_share, case.burst_size, case.is_late].append(result)

    rows = []
    for share in ZERO_SHARES:
        overheads = [overhead for _, overhead in groups[share, 0, False]]
        row: dict[str, object] = {"true zeros": f"{share:.0%}", "extra requests %": 100 * max(overheads)}
        for size in BURST_SIZES[1:]:
            wrong_counts = [
                sum(wrong for wrong, _ in groups[share, size, is_late]) for is_late in (False, True)
            ]
            row[f"burst of {size}"] = "{}; {}".format(*wrong_counts)
        rows.append(row)
    job_count = len(groups[0, 0, False])
    bench.report_table(
        f"jobs of {job_count} with a false zero; the burst hits requests as they arrive; as they end", rows
    )

    def count_wrong(*, is_late: bool) -> int:
        return sum(
            wrong
            for (share, size, late), results in groups.items()
            if late == is_late and (share <= RARE_ZERO_SHARE or size >= GUARANTEED_BURST_SIZE)
            for wrong, _ in results
        )

    bench.report_check(
        f"the guarantee holds in {len(cases):,} jobs, for bursts on arrival", not count_wrong(is_late=False)
    )
    bench.report_target(
        "guaranteed cases with a false zero, for bursts at the end", count_wrong(is_late=True), at_most=0
    )
    overhead = max(overhead for share in ZERO_SHARES for _, overhead in groups[share, 0, False])
    bench.report_target("extra requests on a healthy service, %", 100 * overhead, at_most=10)
