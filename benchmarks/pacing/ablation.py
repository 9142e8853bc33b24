"""Disables each mechanism of the throttle in turn, to show that some simulated service needs it."""

import multiprocessing
from copy import deepcopy
from dataclasses import dataclass
from math import inf
from typing import NamedTuple
from unittest import mock

from benchmarks.bench import Bench
from tests.support.capacity import (
    FaultInjector,
    FixedLatency,
    Handler,
    LoadShedder,
    Phases,
    QuotaAnnouncer,
    RateLimiter,
    Request,
    WorkerPool,
)
from tests.support.simulator import TIMEOUT_STATUS
from tests.support.throttle import SimulatedJob

MIN_THROUGHPUT_LOSS, MIN_LATENCY_INCREASE, MIN_REJECTION_INCREASE = 0.015, 0.1, 0.005
"""Smaller changes do not count as an effect."""


def skip_call(*arguments: object, **keywords: object) -> None:
    pass


MECHANISMS: dict[str, tuple[str, object]] = {
    "latency limit": ("latency.TARGET_LATENCY_RATIO", 1e9),
    "slow start": ("latency.SLOW_START_MAX_LOAD_RATIO", 0),
    "slow start: spread requests": ("latency.SLOW_START_MAX_SPREAD_SECONDS", 0),
    "slow start: triple at high latency": ("latency.HIGH_LATENCY_SECONDS", inf),
    "slow start: restart": ("latency.RESTART_BASE_RATIO", inf),
    "rounds: precision": ("latency.MAX_STANDARD_ERROR", inf),
    "rounds: minimum duration": ("latency.MIN_ROUND_SECONDS", 0),
    "rounds: early end": ("latency.EARLY_END_STANDARD_ERRORS", inf),
    "rounds: settling": ("latency.SETTLING_ROUND_TRIPS", 0),
    "rounds: utilization": ("latency.MIN_UTILIZATION", 0),
    "base latency: periodic probe": ("latency.PROBE_INTERVAL_ROUNDS", inf),
    "base latency: later probe with no queue": ("latency.NO_QUEUE_PROBE_DELAY_ROUNDS", 0),
    "base latency: noisy base": ("latency.NOISY_BASE_STANDARD_ERROR", inf),
    "timeouts": ("latency.LatencyLimit.record_timeout", skip_call),
    "overload limit": ("controller.ThrottleController._lower_overload_limit", skip_call),
    "overload limit: probe": ("overload.OverloadLimit.raise_limit", skip_call),
    "overload limit: probe backoff": ("overload.PROBE_BACKOFF_FACTOR", 1),
    "overload limit: descent": ("overload.DESCENT_ROUND_TRIPS", 0),
    "rate estimator": ("rate.RateLimitEstimator.record_rejection", skip_call),
    "rate: tail estimate": ("rate.MIN_RUN_SAMPLES_FOR_TAIL", inf),
    "rate: token bucket model": ("rate.BUCKET_ITERATIONS", 0),
    "rate: backoff in a block": ("rate.MAX_PROBE_SECONDS", 0),
    "rate: probe interval from the estimate": ("rate.PROBE_INTERVAL_RATIO", 0),
    "rate: increase": ("rate.INCREASE_RATIO", 0),
    "rate: slower increase after Retry-After": ("rate.INCREASE_RETRY_AFTER_RATIO", 0),
    "rate: slower increase after a long run": ("rate.MAX_INCREASE_REQUESTS", 0),
    "rate: higher start after Retry-After": ("rate.START_RATIO_AFTER_RETRY_AFTER", 0.97),
    "rate: search": ("rate.SEARCH_GROWTH_PER_SECOND", 0),
    "rate: search after a drop": ("rate.SEARCH_DROP_RATIO", 0),
    "rate: obsolete estimate": ("rate.OBSOLETE_ESTIMATE_RATIO", inf),
    "rate: stale estimate": ("rate.STALE_MARGIN_SECONDS", inf),
    "rate: overestimate penalty": ("rate.OVERESTIMATE_PENALTY", 0),
    "rate: faster increase when unreliable": ("rate.UNRELIABLE_INCREASE_SPEEDUP", 1),
    "quota tracker": ("quota.QuotaTracker.record_quotas", skip_call),
    "noise detection": ("classifier.INEFFECTIVE_SLOWDOWNS", inf),
    "noise: credit": ("classifier.MAX_CREDITS", 0),
    "query-specific: isolation": ("classifier.MAX_ISOLATED_REJECTED_SHARE", -inf),
    "query-specific: probability": ("classifier.MAX_LOAD_PROBABILITY", 0),
    "query-specific: starvation": ("controller.ThrottleController._prevent_starvation", skip_call),
    "retry jitter": ("classifier.RETRY_JITTER", 0),
    "cooldown": ("controller.ThrottleController._compute_cooldown", lambda *_: 0.0),
    "timer catch-up": ("controller.MAX_CATCH_UP_SECONDS", 0),
}
"""The attribute of `crawler.count.throttle` that disables each mechanism, and its value."""


class TimedRequest:
    """A request that ends with a timeout unless it is answered within `seconds`."""

    def __init__(self, request: Request, seconds: float) -> None:
        self.service, self.arrival = request.service, request.arrival
        self._request: Request | None = request
        self.service.call_later(seconds, self._expire)

    def send_count(self) -> None:
        if self._request:
            self._request.send_count()
        self._request = None

    def _expire(self) -> None:
        if self._request:
            self._request.send_error(TIMEOUT_STATUS)
        self._request = None


@dataclass
class Timeout:
    pool: WorkerPool
    seconds: float

    def handle_request(self, request: Request) -> None:
        self.pool.handle_request(TimedRequest(request, self.seconds))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Scenario:
    handler: Handler
    seconds: float
    max_concurrency: int = 512
    input_interval: float = 0


class Outcome(NamedTuple):
    throughput: float
    latency: float
    rejected_share: float
    failure_count: int


BUCKET = RateLimiter(0.02, 50, bucket_size=10)
UNLIMITED = FixedLatency(0.1)
SCENARIOS = {
    "no limit, short job": Scenario(FixedLatency(0.128), 1.5),
    "no limit": Scenario(FixedLatency(0.2), 60, 16),
    "no limit, varying cost": Scenario(WorkerPool(0.2, 1000, 0.3), 60, 16),
    "queue": Scenario(WorkerPool(0.02, 8), 10),
    "queue, fast": Scenario(WorkerPool(0.002, 2, 0.1), 3),
    "queue, varying cost": Scenario(WorkerPool(0.03, 24, 1), 10),
    "queue, widely varying cost": Scenario(WorkerPool(0.3, 7, 2), 1500),
    "two workers, widely varying cost": Scenario(WorkerPool(0.03, 2, 2), 1500),
    "workers drop and return": Scenario(WorkerPool(0.2, 64, resizes={10: 16, 20: 64}), 30),
    "workers drop, varying cost": Scenario(WorkerPool(0.2, 64, 1, resizes={10: 6}), 100),
    "workers are added": Scenario(WorkerPool(0.2, 4, resizes={10: 64}), 25),
    "queries get faster": Scenario(Phases({0: WorkerPool(0.2, 16), 10: WorkerPool(0.1, 8)}), 60),
    "queue beyond the timeout": Scenario(Timeout(WorkerPool(0.5, 64, resizes={10: 2}), 2), 200),
    "slow input": Scenario(Phases({0: UNLIMITED, 60: WorkerPool(0.5, 4)}), 90, input_interval=0.05),
    "503": Scenario(LoadShedder(0.05, 32), 8),
    "503, small limit": Scenario(LoadShedder(0.5, 3), 300),
    "503, large limit": Scenario(LoadShedder(0.5, 320), 45),
    "503, limit drops": Scenario(Phases({0: LoadShedder(0.3, 32), 12: LoadShedder(0.3, 8)}), 50),
    "503, limit rises": Scenario(Phases({0: LoadShedder(0.2, 8), 10: LoadShedder(0.2, 32)}), 50),
    **{
        f"429, {name}{', Retry-After' if retry_after else ''}": Scenario(
            RateLimiter(latency, rate, bucket_size, window_seconds, 0.4, retry_after), seconds
        )
        for name, latency, rate, bucket_size, window_seconds, seconds in (
            ("bucket", 0.02, 200, 20, 1, 20),
            ("window", 0.02, 200, None, 1, 20),
            ("large bucket", 0.2, 20, 200, 1, 150),
            ("small bucket", 0.002, 200, 2, 1, 20),
            ("long window", 0.2, 20, None, 10, 200),
            ("low rate", 0.5, 1, 1.5, 1, 1000),
        )
        for retry_after in (None, 1)
    },
    "429, short window": Scenario(RateLimiter(0.06, 600, None, 0.3, 0.4, 0.3), 27),
    "429, high rate": Scenario(RateLimiter(0.02, 2000, 200), 4),
    "429, rate drops and returns": Scenario(
        Phases({0: BUCKET, 20: RateLimiter(0.02, 10, 10), 50: BUCKET}), 100
    ),
    "429 by concurrency": Scenario(FaultInjector(UNLIMITED, 429, min_in_flight=6), 80),
    "429 and noise": Scenario(FaultInjector(RateLimiter(0.02, 20, 20), 429, probability=0.02), 300),
    "429, outage": Scenario(FaultInjector(BUCKET, 503, period=(30, 130)), 170),
    "429, short outage": Scenario(FaultInjector(BUCKET, 429, period=(20, 24)), 54),
    "429 and one rejected query": Scenario(FaultInjector(BUCKET, 429, term="w300"), 100),
    "quota": Scenario(QuotaAnnouncer(0.02, 200, retry_after=1), 15),
    "quota, long window": Scenario(QuotaAnnouncer(0.3, 10, window_seconds=60, retry_after=1), 300),
    "sporadic 429": Scenario(FaultInjector(FixedLatency(0.01), 429, probability=0.001), 4, 64),
    "random 429": Scenario(FaultInjector(UNLIMITED, 429, probability=0.02), 30, 16),
    "random 503": Scenario(FaultInjector(UNLIMITED, 503, probability=0.1), 30, 16),
    "fast errors": Scenario(FaultInjector(UNLIMITED, 500, probability=0.9, period=(3, 6)), 10, 16),
    "burst of 503": Scenario(FaultInjector(UNLIMITED, 503, period=(3, 6)), 15, 32),
    "burst of 429": Scenario(FaultInjector(UNLIMITED, 429, period=(3, 6)), 15, 32),
    "random 429 and one rejected query": Scenario(
        FaultInjector(FaultInjector(UNLIMITED, 429, probability=0.05), 429, term="w100"), 200, 4
    ),
    "one rejected query": Scenario(FaultInjector(UNLIMITED, 429, 1, term="w300"), 15, 16),
}


def run_scenario(scenario: Scenario) -> Outcome:
    job = SimulatedJob(
        deepcopy(scenario.handler),
        max_concurrency=scenario.max_concurrency,
        input_interval=scenario.input_interval,
    )
    measured = job.run(scenario.seconds, response_count=30_000).measure()
    return Outcome(measured.throughput, measured.latency, measured.rejected_share, len(job.wrong_keys))


def run_without(mechanism: str) -> list[Outcome]:
    attribute, value = MECHANISMS[mechanism]
    with mock.patch(f"crawler.count.throttle.{attribute}", value):
        return [run_scenario(scenario) for scenario in SCENARIOS.values()]


def compute_harm(expected: Outcome, actual: Outcome) -> float:
    """Return how much worse `actual` is. From 1 on, it counts as an effect."""
    return max(
        (1 - actual.throughput / expected.throughput) / MIN_THROUGHPUT_LOSS,
        (actual.latency / expected.latency - 1) / MIN_LATENCY_INCREASE,
        (actual.rejected_share - expected.rejected_share) / MIN_REJECTION_INCREASE,
        abs(actual.failure_count - expected.failure_count) / max(1, expected.failure_count),
    )


def run_ablation(bench: Bench) -> None:
    with multiprocessing.get_context("spawn").Pool() as pool:
        baseline = pool.map(run_scenario, SCENARIOS.values())
        ablations = pool.map(run_without, MECHANISMS, chunksize=1)
    rows, ineffective_count = [], 0
    for mechanism, outcomes in zip(MECHANISMS, ablations, strict=True):
        harms = list(map(compute_harm, baseline, outcomes))
        _, name, expected, actual = max(zip(harms, SCENARIOS, baseline, outcomes, strict=True))
        ineffective_count += max(harms) < 1
        rows.append(
            {
                "disabled": mechanism,
                "worse services": sum(harm >= 1 for harm in harms),
                "the worst": name,
                "throughput ratio": actual.throughput / expected.throughput,
                "latency ratio": actual.latency / expected.latency,
                "added % rejected": 100 * (actual.rejected_share - expected.rejected_share),
                "added failures": actual.failure_count - expected.failure_count,
            }
        )
    bench.report_table("ablation, on a virtual clock", rows)
    bench.report_target("mechanisms with no effect", ineffective_count, at_most=0)
