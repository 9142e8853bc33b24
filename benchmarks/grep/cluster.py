"""A real `dask scheduler` and two workers: against one process and a Dask Bag, and on one large archive."""

from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.compare import Contender
from benchmarks.grep.workloads import MB, URL, Workload
from benchmarks.measure import Sample
from tests.support.cluster import Cluster

ARCHIVE_MEMORY_MB = 200


def measure_dask(bench: Bench) -> None:
    with Cluster(bench.directory / "cluster") as cluster:
        measure_archive(bench, cluster)
        measure_throughput(bench, cluster)


def measure_archive(bench: Bench, cluster: Cluster) -> None:
    workload = Workload("of distinct lines in one archive, on Dask", "access", 450, ["GET"], layout="gzip")
    path = workload.get_path(bench)
    crawler = workload.create_crawler(
        [path], "--scheduler", cluster.address, "--memory", ARCHIVE_MEMORY_MB * MB
    )
    bench.compare(workload.title, [crawler, workload.create_ripgrep(path)], runs=1)
    statuses = [Path(f"/proc/{worker.pid}/status").read_text() for worker in cluster.workers]
    peak_mb = max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / MB
    bench.report_target("a worker's peak MB above --memory", peak_mb - ARCHIVE_MEMORY_MB, at_most=400)


def measure_throughput(bench: Bench, cluster: Cluster) -> None:
    workload = Workload("access log on Dask, -o for URLs", "access", 2000, [URL], "o")
    path = workload.get_path(bench)
    processes = {"scheduler": [cluster.scheduler], "workers": cluster.workers}
    initial_seconds: dict[str, float] = {}

    def get_cpu_seconds() -> dict[str, float]:
        return {
            name: sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in group)
            for name, group in processes.items()
        }

    def get_used_seconds(_: Sample) -> dict[str, float]:
        return {f"{name} CPU s": total - initial_seconds[name] for name, total in get_cpu_seconds().items()}

    def create_contender(paths: list[Path]) -> Contender:
        hooks = {"before": lambda: initial_seconds.update(get_cpu_seconds()), "after": get_used_seconds}
        return workload.create_crawler(paths, "--scheduler", cluster.address, name="two workers", **hooks)

    contenders = [
        create_contender([path]),
        workload.create_crawler([path], name="one process"),
        workload.create_crawler([path], "--workers", 2, name="--workers 2"),
        workload.create_script("Dask Bag", path, env={"SCHEDULER": cluster.address}),
    ]
    results = bench.compare(workload.title, contenders, runs=bench.reduced_run_count)
    bench.report_target(
        "time on two workers ÷ one process", results.get_ratio("one process", "two workers"), at_most=1.5
    )
    bench.report_figure(
        "time with --workers 2, start-up included ÷ one process",
        results.get_ratio("one process", "--workers 2"),
    )
    bench.report_target("times Dask Bag", results.get_ratio("two workers", "Dask Bag"), at_least=3)

    once = results["two workers"]
    five_times = bench.compare("the same file five times", [create_contender([path] * 5)], runs=1)[
        "two workers"
    ]
    costs = {"command": five_times.cpu - once.cpu} | {
        name: five_times.extra[f"{name} CPU s"] - once.extra[f"{name} CPU s"] for name in processes
    }
    for name, seconds in costs.items():
        bench.report_figure(
            f"{name}: CPU seconds for each further gigabyte", seconds / (4 * path.stat().st_size / 1e9)
        )
    bottleneck_seconds = max(costs["command"], costs["scheduler"], 0.01)
    bench.report_figure(
        "workers that the command and the scheduler can supply", costs["workers"] / bottleneck_seconds
    )
