"""Attributes an HTTP 429 or 503 to the load, to one query, or to noise that occurs at any load."""

from dataclasses import dataclass
from math import inf

INITIAL_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.1, 30.0
RETRY_JITTER = 1 / 3
GOLDEN_RATIO_FRACTION = 0.618
"""Its multiples are evenly distributed modulo 1, which gives jitter with no random generator."""

ISOLATED_REJECTIONS, ISOLATED_REJECTIONS_AFTER_THROTTLING = 2, 4
"""This many consecutive isolated rejections are specific to the query."""
MAX_ISOLATED_REJECTED_SHARE = 0.2
MIN_IMPROBABLE_REJECTIONS, MAX_LOAD_PROBABILITY = 5, 1e-8

LEAK_PER_SUCCESS = 0.005
SUCCESSES_PER_CREDIT, MAX_CREDITS = 1000, 2
"""A long period with no slowdown earns credit for sporadic rejections."""
INEFFECTIVE_SLOWDOWNS = 4
"""This many slowdowns with no effect show that the rejections do not depend on the load."""
MIN_NOISE_SHARE, MAX_NOISE_SHARE = 0.001, 0.5
NOISE_LEAK_RATIO, MIN_NOISE_LEAK, MAX_NOISE_LEAK = 3, 0.01, 0.4
NOISE_THRESHOLD = 8
NOISE_LIFETIME_RATIO = 100
"""Noise is tolerated for this multiple of the successes that it took to detect."""


@dataclass(frozen=True)
class RejectionHistory:
    """One query's rejections, and the classifier's counters at the latest."""

    rejection_count: int
    isolated_count: int
    """Consecutive rejections between which other queries succeeded and none was throttled for the load."""
    load_probability: float
    """The probability that the load alone selected this query every time."""
    sent_at: float
    success_count: int
    rejected_query_count: int
    recovered_query_count: int

    @property
    def is_query_specific(self) -> bool:
        threshold = (
            ISOLATED_REJECTIONS_AFTER_THROTTLING if self.recovered_query_count else ISOLATED_REJECTIONS
        )
        return self.isolated_count >= threshold or (
            self.rejection_count >= MIN_IMPROBABLE_REJECTIONS and self.load_probability < MAX_LOAD_PROBABILITY
        )

    @property
    def backoff_seconds(self) -> float:
        """Exponential, with jitter so that retries do not synchronise with a window or with responses."""
        jitter = 1 - RETRY_JITTER * (self.success_count * GOLDEN_RATIO_FRACTION % 1)
        return jitter * min(
            INITIAL_RETRY_SECONDS * 2.0 ** min(self.rejection_count - 1, 10), MAX_RETRY_SECONDS
        )


class RejectionClassifier:
    """Counts successes and rejections. Only a query's first rejection is evidence of load."""

    def __init__(self) -> None:
        self.success_count = 0
        self.last_success_sent_at = -inf
        self.recovered_query_count = 0
        """Queries that succeeded after a rejection."""
        self._rejected_query_count = 0
        self._bucket_level, self._leaked_at_count = 0.0, 0
        self._noise_share, self._noise_expires_at_count = 0.0, 0
        self._ineffective_slowdowns = 0
        self._slowed_at_count = 0
        self._noise_baseline = 0, 0
        """The counts of successes and of rejected queries at the first ineffective slowdown."""

    def record_rejection(self, previous: RejectionHistory | None, sent_at: float) -> RejectionHistory:
        """Return the history of a query after one more rejection."""
        if previous is None:
            self._rejected_query_count += 1
            rejection_count, isolated_count, probability = 1, 0, 1.0
        else:
            has_later_success = self.last_success_sent_at >= previous.sent_at
            succeeded = self.success_count - previous.success_count if has_later_success else 0
            rejected = self._rejected_query_count - previous.rejected_query_count
            is_isolated = (
                self.recovered_query_count == previous.recovered_query_count
                and rejected <= 1 + MAX_ISOLATED_REJECTED_SHARE * succeeded
            )
            rejection_count = previous.rejection_count + 1
            isolated_count = previous.isolated_count + (succeeded > 0) if is_isolated else 0
            probability = previous.load_probability * (rejected + 1) / (succeeded + rejected + 1)
        counters = self.success_count, self._rejected_query_count, self.recovered_query_count
        return RejectionHistory(rejection_count, isolated_count, probability, sent_at, *counters)

    def detect_overload(self, has_retry_after: bool, concurrency: int) -> bool:
        """Add a first rejection to a leaky bucket that successes drain. Return whether it overflows."""
        # A rejection with Retry-After costs a pause, so it counts double and gets no credit.
        weight, leak, threshold = 1 + has_retry_after, LEAK_PER_SUCCESS, 1.0
        earned_credit = (self.success_count - self._slowed_at_count) // SUCCESSES_PER_CREDIT
        credit = 0 if has_retry_after else min(MAX_CREDITS, earned_credit)
        if self.success_count < self._noise_expires_at_count and self._noise_share > MIN_NOISE_SHARE:
            leak = weight * min(NOISE_LEAK_RATIO * self._noise_share + MIN_NOISE_LEAK, MAX_NOISE_LEAK)
            # Rejections return at once, ahead of the successes that were sent with them.
            threshold = weight * (NOISE_THRESHOLD + 2 * self._noise_share * concurrency)
        leaked, self._leaked_at_count = (
            leak * (self.success_count - self._leaked_at_count),
            self.success_count,
        )
        self._bucket_level = min(max(-credit, self._bucket_level - leaked) + weight, threshold + 1)
        return self._bucket_level > threshold

    def detect_noise(self, *, was_expected: bool | None) -> bool:
        """Record a slowdown. Return whether a small share of rejections persists at any load.

        A rejection `was_expected` if the job was probing above its estimate. Random rejections often occur
        then too, so that only lowers the tolerated share. None is no evidence either way.
        """
        if self.success_count == self._slowed_at_count:  # every request is rejected, which is not random
            return False
        self._slowed_at_count = self.success_count
        if was_expected:  # there is a limit, which may have caused some of the supposed noise
            self._noise_share /= 2
        if was_expected is not False:
            return False
        if not self._ineffective_slowdowns:
            self._noise_baseline = self.success_count, self._rejected_query_count
        self._ineffective_slowdowns += 1
        if self._ineffective_slowdowns < INEFFECTIVE_SLOWDOWNS:
            return False
        self._ineffective_slowdowns = 0
        succeeded = self.success_count - self._noise_baseline[0]
        rejected = self._rejected_query_count - self._noise_baseline[1]
        if rejected >= MAX_NOISE_SHARE * succeeded:
            return False
        self._noise_share, self._bucket_level = rejected / succeeded, 0.0
        self._noise_expires_at_count = 2 * self.success_count + NOISE_LIFETIME_RATIO * succeeded
        return True
