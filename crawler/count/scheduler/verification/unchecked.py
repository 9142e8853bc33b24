"""Decides what becomes of the zeros of a job that has no hit to verify them with."""

from crawler.count.scheduler.state import Query, SchedulerConfig
from crawler.count.scheduler.verification.zeros import ZeroVerifier
from crawler.pipeline.errors import UsageError

MAX_UNCHECKED_KEYS = 100
BURST_SECONDS = 1.5
"""The job may have run wholly inside a burst of false zeros, so it waits this long and tries again."""


class UncheckedZeroPolicy:
    def __init__(self, config: SchedulerConfig, verifier: ZeroVerifier) -> None:
        self._config = config
        self._verifier = verifier
        self._rechecked_zero_count = 0

    def release(self, now: float, *, is_finished: bool) -> list[Query]:
        """Return the zeros to write as `unchecked`. `is_finished` means that no other result can come."""
        verifier, zeros = self._verifier, self._verifier.unconfirmed
        if not zeros:
            return []
        is_overdue = self._config.is_stream and now - verifier.get_oldest_time() >= self._config.max_outage
        if not is_overdue:
            if not is_finished:
                return []
            if self._rechecked_zero_count < verifier.zero_count:
                if now - zeros[-1].request.received_at >= BURST_SECONDS:
                    self._rechecked_zero_count = verifier.zero_count
                    verifier.recheck_sample(MAX_UNCHECKED_KEYS)
                return []
        if verifier.zero_count >= MAX_UNCHECKED_KEYS:
            raise UsageError(
                f"none of {verifier.zero_count:,} distinct terms has a hit: check that the index is not "
                "empty and that the field exists; if 0 is right for all, add --control with a term "
                "that has hits"
            )
        return verifier.take_unconfirmed()
