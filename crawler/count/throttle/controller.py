"""Combines the limiters into one concurrency limit and one start time for the next request.

It does no I/O and has no clock: the caller passes monotonic seconds.
"""

from collections import deque
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from math import inf
from typing import Literal

from .classifier import RejectionClassifier, RejectionHistory
from .cpu import CpuLimit
from .headers import parse_quotas
from .latency import LatencyLimit
from .limiter import Limiter
from .limits import Rate
from .overload import OverloadLimit
from .quota import QuotaTracker
from .rate import RateLimitEstimator

MAX_CATCH_UP_SECONDS = 0.004
"""The lateness that is recovered. Timers have 1 ms resolution, and 5000/s needs five requests a tick."""
IDLE_SECONDS = 4 * MAX_CATCH_UP_SECONDS
"""A later start is not a late timer, and none of its delay is recovered."""
RATE_MARGIN = 1.005
"""Stretches the interval of `--rate`, to allow for network jitter."""
MAX_ADAPTIVE_DELAY_SECONDS = 0.25
"""An adaptive interval may shrink, so it is evaluated again after this long."""
DEFAULT_LATENCY_SECONDS = 0.1
START_INTERVAL_SMOOTHING = 0.01
MAX_START_INTERVAL_ERROR_SECONDS = 1.0
"""Bounds the effect of one long stall on the mean interval between starts."""
MIN_THROTTLED_SHARE, MIN_RATE_LIMITED_SHARE = 0.7, 0.85
"""An interval limits the job if it is this share of the mean interval between starts."""
LONG_RESET_SECONDS = 60.0
"""An exhausted quota with a later reset is a pause, which the job reports or stops for."""
RECOVERY_DIVISOR = 4
"""After an outage, slow start begins at the limit divided by this."""


@dataclass(frozen=True)
class ThrottleDecision:
    """How to handle one throttled request."""

    is_query_specific: bool
    """The service rejects this query while it serves others, so the attempt counts against its retries."""
    cooldown_seconds: float
    """How long to keep the slot, so that a fast rejection does not raise the request rate."""
    retry_delay: float
    history: RejectionHistory


class ThrottleController:
    def __init__(self, max_concurrency: int, rate: Rate | None, initial_concurrency: int = 4) -> None:
        self.paused_until = self._previous_paused_until = -inf
        self._measure_from = -inf
        """The latency of a request that was sent earlier is ignored."""
        self._initial_concurrency = initial_concurrency
        self._latency_limit = LatencyLimit(initial_concurrency, max_concurrency)
        self._overload_limit = OverloadLimit()
        self._cpu_limit = CpuLimit()
        self._rate_estimator = RateLimitEstimator()
        self._quota_tracker = QuotaTracker()
        self._classifier = RejectionClassifier()
        self._rollback: tuple[RejectionHistory, RateLimitEstimator] | None = None
        """The single query that began a block of rejections, and the estimator before it."""
        self._cooldown_deadlines: deque[float] = deque()
        """When each slot that a fast error freed may be used again."""
        self._last_start = self._spread_until = -inf
        self._service_interval = self._mean_start_interval = 0.0
        self._unpaced_count = 0
        self._may_delay = True
        """False while nothing can delay a start. Every event that could change that sets it."""
        self.set_limits(max_concurrency, rate)

    @property
    def limit(self) -> int:
        """The most requests that may be in flight now."""
        return self._latency_limit.max_concurrency

    @property
    def latency(self) -> float | None:
        """A recent typical response time."""
        return self._latency_limit.latency

    @property
    def needs_headers(self) -> bool:
        """False once the service has shown that it sends no RateLimit headers."""
        return self._quota_tracker.is_pacing

    @property
    def is_throttled(self) -> bool:
        """Whether the service's rate limit is delaying the job."""
        is_paused = self._last_start < max(self.paused_until, self._quota_tracker.exhausted_until)
        if is_paused or self._rate_estimator.blocked_since is not None:
            return True
        return self._service_interval > max(
            self._rate_interval, MIN_THROTTLED_SHARE * self._mean_start_interval
        )

    def get_limiting_factor(self) -> Literal["service", "rate", "ceiling", "cpu"]:
        if self.is_throttled:
            return "service"
        if self._rate_interval > MIN_RATE_LIMITED_SHARE * self._mean_start_interval:
            return "rate"
        if self._cpu_limit.is_cpu_bound:
            return "cpu"
        return "ceiling" if self.limit >= self._max_concurrency else "service"

    def set_limits(self, max_concurrency: int, rate: Rate | None) -> None:
        self._max_concurrency = max_concurrency
        self._rate_interval = RATE_MARGIN / rate.per_second if rate else 0.0
        self._may_delay = True
        self._update_bounds()

    def try_start(self, now: float, in_flight: int) -> float:
        """Record the start of a request and return 0, or return the seconds after which to call again."""
        latency_limit, start = self._latency_limit, now
        if self._may_delay or latency_limit.is_pacing:
            start = self._get_start_time(now, in_flight)
            if start > now:
                return start - now
            self._unpaced_count -= self._unpaced_count > 0
        if self._last_start > self.paused_until:
            error = start - self._last_start - self._mean_start_interval
            if error > MAX_START_INTERVAL_ERROR_SECONDS:
                error = MAX_START_INTERVAL_ERROR_SECONDS
            self._mean_start_interval += START_INTERVAL_SMOOTHING * error
        self._last_start = start
        if in_flight >= latency_limit.round.load:
            latency_limit.round.load = in_flight + 1
        return 0.0

    def record_success(
        self, sent_at: float, received_at: float, previous_decision: ThrottleDecision | None = None
    ) -> None:
        """Record a response with a count. `previous_decision` is that of the query's last rejection."""
        classifier, blocked_since = self._classifier, self._rate_estimator.blocked_since
        classifier.success_count += 1
        if sent_at > classifier.last_success_sent_at:
            classifier.last_success_sent_at = sent_at
        if previous_decision is not None:
            classifier.recovered_query_count += 1
        if blocked_since is not None and sent_at > blocked_since:
            self._end_block(sent_at, received_at)
        self._rate_estimator.accepted_times.append(sent_at)
        if sent_at >= self._measure_from:
            self._latency_limit.record_latency(received_at - sent_at, received_at)
        if classifier.success_count >= self._overload_limit.next_probe:
            self._overload_limit.raise_limit(self.limit, classifier.success_count)
            self._update_bounds()

    def record_error(self, sent_at: float, received_at: float, is_timeout: bool) -> None:
        """Record any failure but throttling. A fast one leaves its slot empty for a typical response time."""
        if is_timeout:
            self._latency_limit.record_timeout(sent_at, received_at)
            return
        self._rate_estimator.accepted_times.append(sent_at)
        if cooldown_seconds := self._compute_cooldown(sent_at, received_at):
            self._cooldown_deadlines.append(received_at + cooldown_seconds)
            self._may_delay = True

    def record_throttled(
        self,
        sent_at: float,
        received_at: float,
        status: int,
        retry_after: float | None,
        previous_decision: ThrottleDecision | None,
    ) -> ThrottleDecision:
        """Record an HTTP 429 or 503. `previous_decision` is that of the query's last rejection."""
        previous = previous_decision.history if previous_decision else None
        history = self._classifier.record_rejection(previous, sent_at)
        self._quota_tracker.expect_quotas()
        self._may_delay = True
        estimator = self._rate_estimator
        if not previous:
            self._rollback = None
        if self._rollback and self._rollback[0] is previous:
            # The one query that slowed the job is rejected again. If others succeeded, it was the cause.
            if history.isolated_count:
                self._rate_estimator, self._rollback = self._rollback[1], None
            else:
                self._rollback = history, self._rollback[1]
        elif estimator.blocked_since is not None:
            estimator.record_rejection(sent_at, received_at, retry_after)
        elif not previous and self._classifier.detect_overload(bool(retry_after), self.limit):
            # HTTP 503 that persists with one request in flight signals a rate limit, as HTTP 429 does.
            if status == 503 and not retry_after and self._overload_limit.max_concurrency > 1:
                self._lower_overload_limit(received_at)
            elif sent_at >= estimator.estimated_at:
                self._rollback = history, copy(estimator)
                estimator.record_rejection(sent_at, received_at, retry_after)
        if previous and retry_after:
            self._prevent_starvation(history, previous, received_at + retry_after)
        cooldown_seconds = self._compute_cooldown(sent_at, received_at)
        retry_delay = (retry_after or 0) + history.backoff_seconds
        return ThrottleDecision(history.is_query_specific, cooldown_seconds, retry_delay, history)

    def record_headers(self, headers: Mapping[str, str], now: float, wall_time: float) -> None:
        """Stay within the quota of a response's RateLimit headers. The caller applies `Retry-After`."""
        quotas = parse_quotas(headers, wall_time)
        if quotas is not None:
            self._quota_tracker.record_quotas(quotas, now, self.latency or DEFAULT_LATENCY_SECONDS)
            self._may_delay = True
            if self._quota_tracker.exhausted_until > now + LONG_RESET_SECONDS:
                self.pause_until(self._quota_tracker.exhausted_until)

    def pause_until(self, time: float) -> None:
        """Start nothing before `time`, and then spread the first requests over a round trip."""
        if time > self.paused_until:
            self._previous_paused_until, self.paused_until = self.paused_until, time
            self._spread_until = time + (self.latency or 0.0)
            self._latency_limit.restart_round(self._spread_until)
            self._may_delay = True

    def record_recovery(self, now: float) -> None:
        """Record the end of an outage, whose errors said nothing about the service's capacity."""
        self._classifier.success_count += 1
        self._cooldown_deadlines.clear()
        self._mean_start_interval = 0.0
        self._overload_limit = OverloadLimit()
        self._update_bounds()
        self._latency_limit.enter_slow_start(
            now, max(self._initial_concurrency, self.limit // RECOVERY_DIVISOR)
        )

    def set_latency_sampling(self, is_enabled: bool) -> None:
        self._measure_from = -inf if is_enabled else inf

    def reset_latency(self, now: float) -> None:
        """Discard all latency measurements."""
        self._measure_from = now
        self._latency_limit = LatencyLimit(self._initial_concurrency, self._max_concurrency)
        self._update_bounds()

    def record_cpu_usage(self, running_share: float, waiting_share: float = 0) -> None:
        """Record the shares of recent time in which the process ran, and waited for a core."""
        interval = self._mean_start_interval
        required_concurrency = self._latency_limit.min_round_latency / interval if interval else inf
        self._cpu_limit.record_usage(running_share, waiting_share, required_concurrency)
        self._update_bounds()

    def _get_service_limiters(self) -> tuple[Limiter, ...]:
        return self._overload_limit, self._rate_estimator, self._quota_tracker

    def _update_bounds(self) -> None:
        """Pass the other limiters' bounds to the latency limit, which moves between them."""
        bounds = (limiter.max_concurrency for limiter in (*self._get_service_limiters(), self._cpu_limit))
        self._latency_limit.set_bounds(
            self._cpu_limit.min_concurrency, int(min(self._max_concurrency, *bounds))
        )

    def _get_start_time(self, now: float, in_flight: int) -> float:
        """Return the scheduled time of a request that may start now, or else a time to check again."""
        latency_limit, cooldowns = self._latency_limit, self._cooldown_deadlines
        while cooldowns and cooldowns[0] <= now:
            cooldowns.popleft()
        if cooldowns and in_flight + len(cooldowns) >= latency_limit.max_concurrency:
            return cooldowns[0]
        latency, interval, is_pacing = latency_limit.latency or DEFAULT_LATENCY_SECONDS, 0.0, False
        for limiter in self._get_service_limiters():
            if limiter.is_pacing:
                interval, is_pacing = max(interval, limiter.get_interval(now, in_flight, latency)), True
        self._service_interval = interval
        if latency_limit.is_pacing or now < self._spread_until:
            interval = max(interval, latency_limit.get_interval(now, in_flight, latency))
        start_interval = self._rate_interval if self._unpaced_count else max(interval, self._rate_interval)
        due = max(self._last_start + start_interval, self.paused_until, self._quota_tracker.exhausted_until)
        if now < due:
            return min(due, now + MAX_ADAPTIVE_DELAY_SECONDS) if interval else due
        self._may_delay = bool(
            is_pacing or interval or cooldowns or self._rate_interval or self._unpaced_count
        )
        return max(due, now - MAX_CATCH_UP_SECONDS) if now - due < IDLE_SECONDS else now

    def _prevent_starvation(
        self, history: RejectionHistory, previous: RejectionHistory, until: float
    ) -> None:
        """Keep a query that always gets `Retry-After` from pausing the job indefinitely."""
        if history.is_query_specific and self.paused_until == until:
            self.paused_until = self._previous_paused_until
        elif history.recovered_query_count == previous.recovered_query_count:
            # Other queries start with its retry, and show whether the service accepts them.
            self._unpaced_count = self._initial_concurrency

    def _end_block(self, sent_at: float, now: float) -> None:
        self._rate_estimator.end_block(sent_at, now)
        self._latency_limit.restart_round(now + (self.latency or 0.0))
        self._discard_limits_if_noise(now, self._rate_estimator.was_block_expected)

    def _lower_overload_limit(self, now: float) -> None:
        success_count = self._classifier.success_count
        was_probing = self._overload_limit.lower_limit(self.limit, success_count, now, self.latency or 0.0)
        self._latency_limit.exit_slow_start()
        self._update_bounds()
        self._discard_limits_if_noise(now, was_probing)

    def _discard_limits_if_noise(self, now: float, was_expected: bool | None) -> None:
        if self._classifier.detect_noise(was_expected=was_expected):
            self._rate_estimator, self._overload_limit = RateLimitEstimator(), OverloadLimit()
            self._rollback = None
            self._update_bounds()
            self._latency_limit.enter_slow_start(now)

    def _compute_cooldown(self, sent_at: float, received_at: float) -> float:
        return max(0.0, sent_at + (self.latency or DEFAULT_LATENCY_SECONDS) - received_at)
