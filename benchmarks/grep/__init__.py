"""`crawler grep` against ripgrep, GNU grep and a Polars script; its start-up, growth and memory; and on Dask.

`--only` selects a part by name: ripgrep, gnu_and_polars, targets, growth or dask. The inputs (about 7 GB) are
generated once into the temporary directory, and reused by later runs.
"""

import subprocess
import sys
from statistics import geometric_mean

from benchmarks.bench import Bench
from benchmarks.compare import Contender
from benchmarks.grep.cluster import measure_dask
from benchmarks.grep.workloads import ADDRESSES, LONG_LINES, MB, TINY, WORKLOADS, Workload

LARGE_MEGABYTES = 300
MEMORY_MB = 200
MAX_OVERHEAD_MB = 400


def run_suite(bench: Bench) -> None:
    for program in ("grep", "rg"):
        print(subprocess.check_output([program, "--version"], text=True).splitlines()[0])
    for part in (compare_ripgrep, compare_gnu_and_polars, measure_targets, measure_growth, measure_dask):
        if bench.is_selected(part.__name__):
            part(bench)


def compare_ripgrep(bench: Bench) -> None:
    rows, ratios = [], {}
    for workload in WORKLOADS:
        path = workload.get_path(bench)
        results = bench.compare(
            workload.title, [workload.create_crawler([path]), workload.create_ripgrep(path)]
        )
        ratios[workload.title] = ratio = results.get_ratio("crawler", "ripgrep")
        rows.append({"workload": workload.title, "seconds": results["crawler"].wall, "times ripgrep": ratio})
    bench.report_table("all workloads", rows)
    bench.report_target(
        f"times ripgrep, geometric mean of {len(ratios)}", geometric_mean(ratios.values()), at_least=2
    )
    large_ratios = [ratios[each.title] for each in WORKLOADS if each.megabytes >= LARGE_MEGABYTES]
    bench.report_figure(
        f"times ripgrep from {LARGE_MEGABYTES} MB, geometric mean of {len(large_ratios)}",
        geometric_mean(large_ratios),
    )
    bench.report_target(f"times ripgrep from {LARGE_MEGABYTES} MB, at worst", min(large_ratios), at_least=0.6)


def compare_gnu_and_polars(bench: Bench) -> None:
    ratios: dict[str, list[float]] = {"GNU grep": [], "Polars": []}
    for workload in WORKLOADS:
        if workload.megabytes >= LARGE_MEGABYTES:
            path = workload.get_path(bench)
            peers = [workload.create_gnu_grep(path)] + [workload.create_script("Polars", path)] * (
                not workload.options
            )
            results = bench.compare(
                workload.title, [workload.create_crawler([path]), *peers], runs=bench.reduced_run_count
            )
            for peer in peers:
                ratios[peer.name].append(results.get_ratio("crawler", peer.name))
    for name, minimum in (("GNU grep", 1), ("Polars", 0.9)):
        bench.report_figure(
            f"times {name} from {LARGE_MEGABYTES} MB, geometric mean of {len(ratios[name])}",
            geometric_mean(ratios[name]),
        )
        bench.report_target(
            f"times {name} from {LARGE_MEGABYTES} MB, at worst", min(ratios[name]), at_least=minimum
        )


def measure_targets(bench: Bench) -> None:
    baseline = Contender("import asyncio", [sys.executable, "-c", "import asyncio"], read=None)
    results = bench.compare(TINY.title, [TINY.create_crawler([TINY.get_path(bench)]), baseline])
    bench.report_target(
        "time for 1 MB ÷ import asyncio", results.get_ratio("import asyncio", "crawler"), at_most=2.5
    )
    startup_seconds = results["crawler"].wall
    for workload in (ADDRESSES, LONG_LINES):
        path = workload.get_path(bench)
        results = bench.compare(
            workload.title, [workload.create_crawler([path]), workload.create_gnu_grep(path)]
        )
        ratio = (results["crawler"].wall - startup_seconds) / results["GNU grep"].wall
        bench.report_target(f"time after start-up ÷ GNU grep: {workload.title}", ratio, at_most=2)


def measure_growth(bench: Bench) -> None:
    """Every line is distinct, so both sizes spill to disk."""
    results = []
    for megabytes in (100, 1000):
        workload = Workload(f"of distinct lines, --memory {MEMORY_MB}M", "access", megabytes, ["GET"])
        path = workload.get_path(bench)
        contenders = [
            workload.create_crawler([path], "--memory", MEMORY_MB * MB),
            workload.create_gnu_grep(path),
        ]
        results.append(bench.compare(workload.title, contenders, runs=1)["crawler"])
    small, large = results
    bench.report_target("growth in time at ten times the size", large.wall / small.wall, at_most=11)
    bench.report_target("peak MB above --memory", large.peak_mb - MEMORY_MB, at_most=MAX_OVERHEAD_MB)
