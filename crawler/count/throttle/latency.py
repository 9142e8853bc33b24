"""Finds how many requests a service processes concurrently, from its latency.

Responses are evaluated in rounds, by the mean logarithm of their latencies, which a few expensive queries
hardly move. (The minimum latency, which TCP Vegas uses, is that of the cheapest query.) The base round is
one with no queue, and the limit is adjusted to keep latency slightly above that round's.
"""

from dataclasses import dataclass
from math import exp, inf, log, sqrt

from .limiter import Limiter

TARGET_LATENCY_RATIO = 1.2
"""The target latency over the base latency: a short queue keeps every worker of the service busy."""
TARGET_EXCESS = log(TARGET_LATENCY_RATIO)
MIN_LATENCY_SECONDS = 1e-6
MAX_LOG_VARIANCE = 4
MIN_UTILIZATION = 0.8
"""Below this share of the limit in flight, something else limits the job: the input, a rate or errors."""

MAX_STANDARD_ERROR = 0.05
"""The precision that a round's log latency needs, so rounds are longer where query costs vary."""
MIN_ROUND_SECONDS = 0.05
MIN_ROUND_SAMPLES = 8
EARLY_END_STANDARD_ERRORS = 4
"""A round ends early if it shows a long queue by this margin."""
MAX_TIMEOUTS_PER_SUCCESS = 0.25
LARGE_LOG_CHANGE = 0.1
SETTLING_ROUND_TRIPS = 1.25
"""After a large change of the limit, the requests in flight reflect the old limit for this long."""

INITIAL_SAMPLES = 16
SLOW_START_MAX_LOAD_RATIO = 3
SLOW_START_MIN_FAST_SHARE = 0.15
SLOW_START_MAX_SPREAD_SECONDS = 1.0
HIGH_LATENCY_SECONDS = 0.1
RESTART_BASE_RATIO, RESTART_REPEAT_RATIO = 1.6, 1.3
"""With no queue at this multiple of the base round's load, or of the last restart's, slow start restarts."""

PROBE_RATIO = 0.7
"""The share of the limit at which the base latency is probed: slightly below the service's capacity."""
PROBE_INTERVAL_ROUNDS = 40
NO_QUEUE_PROBE_DELAY_ROUNDS = 200
"""With no queue a probe costs throughput, so it is this much later."""
PROBE_TOLERANCE = 0.08
NOISY_BASE_STANDARD_ERROR = 0.07
NOISY_BASE_PROBE_INTERVAL_ROUNDS = 10


@dataclass(slots=True)
class Round:
    starts_at: float
    limit: int
    next_check: int
    """The `sample_count` at which to check whether the round can end."""
    load: int = 0
    """The most requests that were in flight."""
    sample_count: int = 0
    increase_count: int = 0
    timeout_count: int = 0
    log_sum: float = 0.0
    log_square_sum: float = 0.0

    @property
    def log_latency(self) -> float:
        return self.log_sum / self.sample_count

    @property
    def variance(self) -> float:
        return max(0.0, self.log_square_sum / self.sample_count - self.log_latency**2)

    @property
    def standard_error(self) -> float:
        return sqrt(self.variance / self.sample_count)

    @property
    def mean_latency(self) -> float:
        """The arithmetic mean, assuming a log-normal distribution."""
        return exp(self.log_latency + min(self.variance, MAX_LOG_VARIANCE) / 2)

    @property
    def is_underutilized(self) -> bool:
        return self.load < MIN_UTILIZATION * self.limit


class LatencyLimit(Limiter):
    """Raises `max_concurrency` in slow start, then follows the latency, and probes the base periodically.

    `is_pacing` is true during slow start, which spreads its requests to avoid bursts.
    """

    max_concurrency: int

    def __init__(self, initial_limit: int, upper_bound: int) -> None:
        self.max_concurrency = min(initial_limit, upper_bound)
        self.is_pacing = True
        self.latency: float | None = None
        self.min_round_latency = inf
        self.round = Round(-inf, self.max_concurrency, INITIAL_SAMPLES)
        self._lower_bound, self._upper_bound = 1, upper_bound
        self._initial_limit = initial_limit
        self._exact_limit = float(self.max_concurrency)
        self._base_latency = inf
        """That of the base round or, until there is one, of the first responses."""
        self._base_round: Round | None = None
        self._previous_round: Round | None = None
        self._rounds_before_probe: list[Round] = []
        """The round before each step of the probe in progress."""
        self._rounds_until_probe = self._slow_start_samples = self._peak_limit = 0
        self._restart_threshold = inf

    def get_interval(self, now: float, in_flight: int, latency: float) -> float:
        return min(self.latency or 0.0, SLOW_START_MAX_SPREAD_SECONDS) / (2 * self.max_concurrency)

    def record_latency(self, seconds: float, now: float) -> None:
        current = self.round
        seconds += MIN_LATENCY_SECONDS
        if self.is_pacing:
            self._advance_slow_start(seconds)
        if now >= current.starts_at:
            log_latency = log(seconds)
            current.log_sum += log_latency
            current.log_square_sum += log_latency * log_latency
            current.sample_count += 1
            if current.sample_count >= current.next_check:
                self._check_round(current, now)

    def record_timeout(self, sent_at: float, now: float) -> None:
        """A few timeouts are expensive queries. Many mean a queue longer than `--timeout`."""
        if sent_at >= self.round.starts_at:
            self.round.timeout_count += 1
            if self.round.timeout_count > 1 + MAX_TIMEOUTS_PER_SUCCESS * self.round.sample_count:
                self.exit_slow_start()
                self._set_limit(self.max_concurrency / 2)
                self.restart_round(now)

    def set_bounds(self, lower_bound: int, upper_bound: int) -> None:
        self._lower_bound, self._upper_bound = lower_bound, upper_bound
        has_started = self._slow_start_samples or not self.is_pacing
        self._set_limit(self._exact_limit if has_started else self._initial_limit)

    def restart_round(self, starts_at: float) -> None:
        min_samples = INITIAL_SAMPLES if self.is_pacing else MIN_ROUND_SAMPLES
        self.round = Round(starts_at, self.max_concurrency, max(self.max_concurrency, min_samples))

    def enter_slow_start(self, now: float, limit: int | None = None) -> None:
        """Raise the limit with every fast response, until few are fast."""
        self.is_pacing = True
        self._rounds_before_probe.clear()
        self._set_limit(limit or self._exact_limit)
        self.restart_round(now)

    def exit_slow_start(self) -> None:
        self.is_pacing = False

    def _set_limit(self, limit: float) -> None:
        self._exact_limit = min(max(limit, self._lower_bound), self._upper_bound)
        self.max_concurrency = int(self._exact_limit)

    def _advance_slow_start(self, seconds: float) -> None:
        self._slow_start_samples += 1
        if self._slow_start_samples <= INITIAL_SAMPLES and not self._base_round:
            mean = self._base_latency if self._slow_start_samples > 1 else seconds
            self.latency = self._base_latency = mean * (seconds / mean) ** (1 / self._slow_start_samples)
        load = max(self.round.load, self._previous_round.load if self._previous_round else 0)
        has_headroom = self.max_concurrency < min(SLOW_START_MAX_LOAD_RATIO * load, self._upper_bound)
        if has_headroom and seconds <= TARGET_LATENCY_RATIO * self._base_latency:
            self.round.increase_count += 1
            # The first slow start doubles the limit in each round trip, or triples it at high latency.
            step = 0.5 if self._base_round else 2 if self._base_latency > HIGH_LATENCY_SECONDS else 1
            self._set_limit(self._exact_limit + step)

    def _check_round(self, current: Round, now: float) -> None:
        if not (self.is_pacing or self._is_conclusive(current, now)):
            current.next_check += max(MIN_ROUND_SAMPLES, current.sample_count // 8)
            return
        self.latency = exp(current.log_latency)
        self.min_round_latency = min(self.min_round_latency, self.latency)
        current.load = min(current.load, self.max_concurrency) or self.max_concurrency
        if self.is_pacing:
            if not self._base_round:  # the first responses include the time to connect
                upper_estimate = exp(current.log_latency + 3 * current.standard_error)
                self._base_latency = min(self._base_latency, upper_estimate)
            self.is_pacing = current.increase_count > SLOW_START_MIN_FAST_SHARE * current.sample_count
        elif self._rounds_before_probe:
            self._evaluate_probe(current, now)
        else:
            self._adjust_limit(current, now)
        self._previous_round = current
        must_settle = not self.is_pacing and abs(log(self.max_concurrency / current.limit)) > LARGE_LOG_CHANGE
        self.restart_round(now + SETTLING_ROUND_TRIPS * current.mean_latency if must_settle else now)

    def _is_conclusive(self, current: Round, now: float) -> bool:
        if now - current.starts_at < MIN_ROUND_SECONDS:
            return False
        error = current.standard_error
        return error <= MAX_STANDARD_ERROR * (1 if self._base_round else 2) or (
            current.sample_count >= INITIAL_SAMPLES
            and not self._rounds_before_probe
            and self._get_excess(current) > 2 * TARGET_EXCESS + EARLY_END_STANDARD_ERRORS * error
        )

    def _get_excess(self, measured: Round) -> float:
        """Return the logarithm of the latency of `measured` over the base latency."""
        return measured.log_latency - log(self._base_latency) if self._base_round else 0.0

    def _compute_target_limit(self, measured: Round) -> float:
        """Return the limit at which `measured` would have had the target latency, by Little's law."""
        assert self._base_round
        service_time = self._base_round.mean_latency
        queue_time = max(0.0, exp(measured.log_latency) - self._base_latency)
        target_queue_time = (TARGET_LATENCY_RATIO - 1) * self._base_latency
        return measured.load * (service_time + target_queue_time) / (service_time + queue_time)

    def _adjust_limit(self, ended: Round, now: float) -> None:
        excess, limit = self._get_excess(ended), self.max_concurrency
        is_at_bound = limit == self._upper_bound
        self._rounds_until_probe -= 1
        probe_delay = NO_QUEUE_PROBE_DELAY_ROUNDS if is_at_bound or excess < TARGET_EXCESS / 2 else 0
        is_base_stale = self._rounds_until_probe < -probe_delay or excess < -2 * TARGET_EXCESS
        if self._base_round is None:
            is_fast = ended.log_latency < log(TARGET_LATENCY_RATIO * self._base_latency)
            if is_at_bound and is_fast and limit > MIN_ROUND_SAMPLES:
                self._set_base_round(ended)  # as fast as the first responses, so there is no queue
            elif not ended.is_underutilized:
                self._probe_base_latency(ended, ended.load)
        elif is_base_stale and not ended.is_underutilized:
            self._probe_base_latency(ended, ended.load)
        elif excess > TARGET_EXCESS * (2 if is_at_bound else 1):  # jitter is no reason to leave the bound
            self._decrease_limit(ended)
        elif ended.is_underutilized:
            pass
        elif excess < TARGET_EXCESS / 3 and self._restart_threshold <= limit < self._upper_bound:
            self._restart_threshold = RESTART_REPEAT_RATIO * limit
            self.enter_slow_start(now)
        else:
            self._set_limit(self._exact_limit * max(1, self._compute_target_limit(ended) / ended.load))
            self._peak_limit = max(self._peak_limit, self.max_concurrency)

    def _decrease_limit(self, ended: Round) -> None:
        previous = self._previous_round
        if not previous or self._get_excess(previous) <= TARGET_EXCESS:
            return  # one slow round may be transient
        limit = min(self._exact_limit, max(map(self._compute_target_limit, (previous, ended))))
        if limit + 0.5 < PROBE_RATIO * self._peak_limit or self.max_concurrency <= self._lower_bound:
            self._probe_base_latency(ended, limit)  # the queries may have become slower, with no queue
        else:
            self._set_limit(limit)

    def _probe_base_latency(self, ended: Round, limit: float) -> None:
        self._rounds_before_probe.append(ended)
        self._set_limit(PROBE_RATIO * limit)

    def _evaluate_probe(self, ended: Round, now: float) -> None:
        previous, is_first_step = self._rounds_before_probe[-1], len(self._rounds_before_probe) == 1
        latency_drop = previous.log_latency - ended.log_latency
        margin = ended.standard_error if self._base_round or not is_first_step else 0
        # If latency fell as much as the load did, no throughput was lost: there is still a queue.
        has_queue = latency_drop > log(previous.load / ended.load) - PROBE_TOLERANCE + margin
        # A higher base latency needs a second step, as the service may have changed during the first.
        has_risen = is_first_step and ended.log_latency > log(TARGET_LATENCY_RATIO * self._base_latency)
        if self.max_concurrency > self._lower_bound and (has_queue or has_risen):
            self._probe_base_latency(ended, ended.load)
            return
        self._rounds_before_probe.clear()
        self._set_base_round(ended)
        self._set_limit(max(ended.load, min(previous.load, self._compute_target_limit(previous))))
        self._peak_limit = limit = self.max_concurrency
        if latency_drop < TARGET_EXCESS / 3 and ended.load < previous.load <= limit < self._upper_bound:
            self.enter_slow_start(now)

    def _set_base_round(self, base: Round) -> None:
        # A noisy base errs towards a short queue, and is soon probed again.
        is_noisy = base.standard_error > NOISY_BASE_STANDARD_ERROR
        self._base_round, self._base_latency = base, exp(base.log_latency + is_noisy * base.standard_error)
        self._peak_limit, self._restart_threshold = self.max_concurrency, RESTART_BASE_RATIO * base.load + 1
        self._rounds_until_probe = NOISY_BASE_PROBE_INTERVAL_ROUNDS if is_noisy else PROBE_INTERVAL_ROUNDS
