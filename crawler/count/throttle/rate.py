"""Estimates a service's rate limit from the requests that it accepted between rejections.

Rejections with no success between them are one block. A run lasts from the end of one block to the start
of the next, and gives an estimate when that block ends. The rate then starts just below the estimate, and
increases slowly until the next block.
"""

from collections import deque
from math import inf

from .limiter import Limiter

MAX_RUN_SAMPLES = 32768
MIN_RUN_SAMPLES_FOR_TAIL = 32
"""The last quarter of a run this long gives an estimate that is free of the initial burst."""
MIN_PROBE_SECONDS, MAX_PROBE_SECONDS = 0.02, 5.0
"""Bounds of the interval between requests during a block."""
PROBE_INTERVAL_RATIO = 1.5

START_RATIO, START_RATIO_AFTER_RETRY_AFTER = 0.97, 0.99
"""The rate after a block, over the estimate."""
INCREASE_RATIO = 0.03
"""The share of the estimate that is added by the end of the increase period. It grows as the 4th power."""
MIN_INCREASE_SECONDS = 2
INCREASE_RETRY_AFTER_RATIO = 30
INCREASE_RUN_RATIO, MAX_INCREASE_REQUESTS = 10, 800
SEARCH_GROWTH_PER_SECOND = 10
"""With no reliable estimate, the rate grows by this multiple of it each second, and then cubically."""
SEARCH_DROP_RATIO = 0.4
"""An estimate below this share of the previous one starts a search."""
OBSOLETE_ESTIMATE_RATIO = 20
STALE_RATIO, STALE_MARGIN_SECONDS = 3, 2

TOLERATED_OVERESTIMATES = 2
OVERESTIMATE_PENALTY, MIN_PENALTY_RATIO = 0.04, 0.5
UNRELIABLE_OVERESTIMATES = 4
UNRELIABLE_INCREASE_SPEEDUP = 3

BUCKET_ITERATIONS, BUCKET_SAMPLES = 12, 256


class RateLimitEstimator(Limiter):
    def __init__(self) -> None:
        self.accepted_times: deque[float] = deque(maxlen=MAX_RUN_SAMPLES)
        """When the latest accepted requests were sent. The caller appends."""
        self.is_pacing = False
        self.blocked_since: float | None = None
        self.estimated_at = -inf
        """Requests that were sent earlier say nothing about the current rate."""
        self._overestimate_count = 0
        """Consecutive blocks that came before the rate had exceeded the estimate."""
        self._estimate = self._rate_at_block = self._increase_seconds = inf
        self._run_started_at = self._probing_until = -inf
        self._probe_seconds = self._retry_after = self._last_block_seconds = 0.0
        self._is_searching = False
        self._shortest_run: list[float] = []
        """The request ages of the run with the fewest requests, which shows the allowed burst."""

    @property
    def was_block_expected(self) -> bool | None:
        """Whether the last block came above the estimate. None while the estimate is converging."""
        if not self._overestimate_count:
            return True
        is_converging = self._overestimate_count <= (UNRELIABLE_OVERESTIMATES if self._retry_after else 1)
        return None if is_converging else False

    def get_interval(self, now: float, in_flight: int, latency: float) -> float:
        return 1 / self._get_rate(now)

    def record_rejection(self, sent_at: float, now: float, retry_after: float | None) -> None:
        if self.blocked_since is None:
            self._rate_at_block = self._get_rate(now) if self.is_pacing else inf
            self.is_pacing, self.blocked_since, self._retry_after = True, now, retry_after or 0.0
        backoff = 0.0 if retry_after else min((now - self.blocked_since) / 2, MAX_PROBE_SECONDS)
        interval = max(MIN_PROBE_SECONDS, PROBE_INTERVAL_RATIO / self._get_valid_estimate(), backoff)
        self._probe_seconds = interval
        self._probing_until = now + (retry_after or interval) + interval + 2 * (now - sent_at)

    def end_block(self, sent_at: float, now: float) -> None:
        """Update the estimate, as a request that was sent during the block was accepted."""
        assert self.blocked_since is not None
        blocked_at, self.blocked_since = self.blocked_since, None
        run = sorted(time for time in self.accepted_times if self._run_started_at <= time < sent_at)
        run = run or [blocked_at]
        ages = [blocked_at - time for time in reversed(run)]
        tail = run[len(run) * 3 // 4 :] if len(run) >= MIN_RUN_SAMPLES_FOR_TAIL else run
        send_rate = len(tail) / max(blocked_at - tail[0], 1e-3)
        block_seconds, previous_estimate = sent_at - blocked_at, self._estimate
        is_stale = self._is_estimate_stale(send_rate, blocked_at, block_seconds)
        if is_stale or len(ages) <= len(self._shortest_run):
            self._shortest_run = ages

        estimate = max(len(run) / (sent_at - run[0]), len(tail) / (sent_at - tail[0]))
        if self._retry_after:
            # The pause may have been longer than the service needed, which makes those averages too low.
            window_rate = len(self._shortest_run) / block_seconds
            bucket_rate = _compute_refill_rate(self._shortest_run, ages)
            estimate = max(estimate, min(max(window_rate, bucket_rate), send_rate))
        was_overestimated = not is_stale and (self._is_searching or self._rate_at_block < previous_estimate)
        self._overestimate_count = self._overestimate_count + 1 if was_overestimated else 0
        penalty = OVERESTIMATE_PENALTY * max(0, self._overestimate_count - TOLERATED_OVERESTIMATES) ** 2
        self._estimate = min(estimate, self._rate_at_block * max(MIN_PENALTY_RATIO, 1 - penalty))
        has_dropped = estimate < SEARCH_DROP_RATIO * previous_estimate
        self._is_searching = is_stale or (has_dropped and not self._is_searching)
        self._increase_seconds = self._compute_increase_seconds(block_seconds, len(run))
        self._run_started_at, self.estimated_at, self._last_block_seconds = sent_at, now, block_seconds
        self.accepted_times.clear()

    def _get_rate(self, now: float) -> float:
        if self.blocked_since is not None:
            # A slow response can end a block long after the last rejection.
            estimate = self._get_valid_estimate()
            return 1 / self._probe_seconds if now < self._probing_until or estimate == inf else estimate
        age = max(0.0, now - self.estimated_at)
        if self._is_searching:
            return self._estimate * (1 + SEARCH_GROWTH_PER_SECOND * age + age**3)
        start_ratio = START_RATIO_AFTER_RETRY_AFTER if self._retry_after else START_RATIO
        return self._estimate * (start_ratio + INCREASE_RATIO * (age / self._increase_seconds) ** 4)

    def _get_valid_estimate(self) -> float:
        """Return the estimate, or infinity if a search has far exceeded it, as after an outage."""
        return inf if self._rate_at_block > OBSOLETE_ESTIMATE_RATIO * self._estimate else self._estimate

    def _is_estimate_stale(self, send_rate: float, blocked_at: float, block_seconds: float) -> bool:
        """It is stale after an outage, or once the job has long been sending well below the allowed rate."""
        was_idle = (
            send_rate < self._rate_at_block / STALE_RATIO
            and blocked_at - self.estimated_at > STALE_RATIO * block_seconds + STALE_MARGIN_SECONDS
        )
        was_outage = block_seconds > STALE_RATIO * self._last_block_seconds + STALE_MARGIN_SECONDS
        return self._estimate == inf or was_idle or was_outage

    def _compute_increase_seconds(self, block_seconds: float, run_length: int) -> float:
        """The more a block costs, in time or in rejections, the longer the period until the next."""
        seconds = max(
            MIN_INCREASE_SECONDS,
            block_seconds,
            INCREASE_RETRY_AFTER_RATIO * self._retry_after,
            min(MAX_INCREASE_REQUESTS, INCREASE_RUN_RATIO * run_length) / self._estimate,
        )
        is_unreliable = self._overestimate_count > UNRELIABLE_OVERESTIMATES  # and probably too low by now
        return seconds / UNRELIABLE_INCREASE_SPEEDUP if is_unreliable else seconds


def _compute_refill_rate(short_run: list[float], long_run: list[float]) -> float:
    """Return the lowest refill rate of a token bucket that `short_run` emptied and that accepted `long_run`.

    Each run is the ages of its requests at the first rejection, in ascending order.
    """
    rate, short_samples, long_samples = 0.0, _sample_run(short_run), _sample_run(long_run)
    for _ in range(BUCKET_ITERATIONS):
        bucket_size = max(count - rate * age for count, age in short_samples)
        rate = max(((count - bucket_size) / age for count, age in long_samples if age > 0), default=0.0)
    return rate


def _sample_run(ages: list[float]) -> list[tuple[int, float]]:
    return [(count, ages[count - 1]) for count in range(len(ages), 0, -1 - len(ages) // BUCKET_SAMPLES)]
