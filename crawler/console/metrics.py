"""A job's counters as Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from crawler.console.formatting import LIMIT_LABELS, STATE_LABELS
from crawler.console.monitor import Monitor
from crawler.console.status import get_counters
from crawler.version import __version__

# A key of `get_counters`, the metric's type, its name and its help text.
_METRICS: list[tuple[str, type[Counter | Gauge], str, str]] = [
    ("done", Counter, "processed_{unit}", "The {unit} done, of those in the input."),
    ("total", Gauge, "input_{unit}", "The {unit} in the input."),
    ("seconds_left", Gauge, "remaining_seconds", "An estimate of the time left."),
    ("files", Counter, "files", "Files read."),
    ("matches", Counter, "matches", "Matches found."),
    ("kept", Counter, "kept_terms", "Terms that an earlier run had counted."),
    ("unchecked", Counter, "unchecked_terms", "Zeros that could not be checked."),
    ("requests", Counter, "requests", "Requests sent."),
    ("retries", Counter, "retries", "Requests that were retries."),
    ("concurrency", Gauge, "concurrency", "Requests in flight."),
    ("latency_seconds", Gauge, "reply_latency_seconds", "A recent typical response time."),
]


def create_registry(monitor: Monitor) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_JobCollector(monitor))
    ProcessCollector(registry=registry)
    return registry


class _JobCollector(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        """A value that is not known yet is omitted."""
        values, progress = get_counters(self._monitor), self._monitor.progress
        unit = progress.unit
        # Prometheus sets the label `job` itself.
        info = Gauge("crawler_job_info", "The command and its version.", labels=["command", "version"])
        info.add_metric([self._monitor.command, __version__], 1)
        yield info
        states = {str(state): int(state == progress.state) for state in STATE_LABELS}
        yield _create_family(Gauge, "state", "1 for the job's state.", "state", states)
        for key, metric_type, name, help_text in _METRICS:
            if values.get(key) is not None:
                yield metric_type(
                    f"crawler_{name}".format(unit=unit), help_text.format(unit=unit), values[key]
                )
        if progress.workers:
            done = {name: worker.done for name, worker in progress.workers.items()}
            yield _create_family(Counter, f"worker_processed_{unit}", f"The {unit} done.", "worker", done)
        if "failures" in values:
            yield _create_family(Counter, "failed_terms", "Terms with no count.", "reason", progress.failures)
            limits = {str(limit): int(limit == values["limited_by"]) for limit in LIMIT_LABELS}
            yield _create_family(Gauge, "limited_by", "1 for what limits the job.", "limit", limits)


def _create_family(
    metric_type: type[Counter | Gauge], name: str, help_text: str, label: str, values: Mapping[str, int]
) -> Metric:
    family = metric_type(f"crawler_{name}", help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
