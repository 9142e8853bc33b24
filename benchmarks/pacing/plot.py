"""Draws a run against the service whose workers drop and return."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.pacing.trials import TrialResult
from tests.support.capacity import WorkerPool

STEP_SECONDS = 0.2
CLIENT_COLOR, SERVICE_COLOR = "#1f6feb", "#8b949e"


def draw_plot(result: TrialResult, service: WorkerPool, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    in_flight = defaultdict(list)
    for arrival, count in zip(result.statistics.arrival, result.statistics.in_flight, strict=True):
        in_flight[int(arrival / STEP_SECONDS)].append(count)
    steps = sorted(in_flight)[:-1]
    times = [(step + 0.5) * STEP_SECONDS for step in steps]
    edges = [0, *service.resizes, times[-1]]
    worker_counts = [service.get_worker_count(time) for time in edges[:-1]]

    figure = Figure(figsize=(8, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.stairs(
        worker_counts,
        edges,
        baseline=None,
        color=SERVICE_COLOR,
        linestyle="--",
        label="the service's workers",
    )
    top.plot(times, [mean(in_flight[step]) for step in steps], color=CLIENT_COLOR, label="requests in flight")
    top.set(ylabel="concurrency", title="Default options, while the service's capacity changes")
    capacity = [count / service.latency for count in worker_counts]
    throughput = [
        len(result.get_latencies(step * STEP_SECONDS, (step + 1) * STEP_SECONDS)) / STEP_SECONDS
        for step in steps
    ]
    bottom.stairs(
        capacity, edges, baseline=None, color=SERVICE_COLOR, linestyle="--", label="the service's capacity"
    )
    bottom.plot(times, throughput, color=CLIENT_COLOR, label="counts received")
    bottom.set(ylabel="terms a second", xlabel="seconds")
    for axes in (top, bottom):
        axes.set(xlim=(0, times[-1]), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper center")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pacing"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
