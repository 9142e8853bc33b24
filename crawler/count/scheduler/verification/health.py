"""Tracks whether the service is healthy: sends canaries, and opens and closes the circuit breaker."""

import logging
from collections.abc import Callable
from math import inf
from random import Random

from crawler.count.models import Failure, QueryKey, ResumeState
from crawler.count.scheduler.state import Query, SchedulerConfig
from crawler.count.scheduler.verification.breaker import CircuitBreaker
from crawler.count.scheduler.verification.canaries import CanaryPool
from crawler.count.scheduler.verification.failures import FailureTracker
from crawler.count.scheduler.verification.zeros import ZeroVerifier
from crawler.pipeline.errors import Stopped, UsageError

LOST_HITS = "a term that had hits now has 0"
MAX_CANARY_ERRORS = 2
MAX_INCONSISTENT_ZEROS = 10
"""An inconsistent service is down, too, after this many failed canaries in a row."""
UNPROVEN_CANARY_SECONDS = 10.0
"""How long to wait for canaries that have had no hits in this run, when they may simply be wrong."""


class HealthMonitor:
    def __init__(
        self, config: SchedulerConfig, resume: ResumeState, rng: Random, log: Callable[[int, str], None]
    ) -> None:
        control_keys = [] if config.control_key is None else [config.control_key]
        self.pool = CanaryPool([*control_keys, *(key for key, _ in resume.sample)])
        self.breaker = CircuitBreaker()
        self.zeros = ZeroVerifier(rng)
        self.failures = FailureTracker()
        self.is_outage_reported = False
        self._max_outage, self._rng, self._log = config.max_outage, rng, log
        self._fallback_key: QueryKey | None = None
        """Until a key has hits, canaries use this one, and show only that the service answers."""
        self._has_seen_hit = self._is_inconclusive = False
        self._probe: Query | None = None
        self._canaries_in_flight = self._error_run = self._zero_run = 0
        self._unproven_message = ""
        if resume.sample and resume.must_match:
            self._unproven_message = (
                "the terms that had hits in the journal now have 0: if the index has been replaced, "
                "add --fresh; if it is being rebuilt, run the same command later"
            )
        elif control_keys and not config.is_control_trusted:
            self._unproven_message = "the --control term has 0 hits: check the term, the index and --field"

    @property
    def is_steady(self) -> bool:
        return self._has_seen_hit and self.breaker.is_closed

    @property
    def is_holding_results(self) -> bool:
        """Whether any result waits for canaries."""
        return bool(self.failures.unconfirmed) or (self.zeros.has_zeros and self.pool.has_keys)

    @property
    def outage_deadline(self) -> float:
        return inf if self.breaker.is_closed else self.breaker.opened_at + self._max_outage

    def record_hits(self, keys: list[QueryKey], last_sent_at: float) -> None:
        self._has_seen_hit = True
        self.pool.add(keys)
        self.zeros.record_hits(len(keys))
        self.failures.record_success(last_sent_at)

    def record_zero(self, query: Query) -> None:
        self.zeros.add_zero(query, is_valid=self.breaker.is_closed)
        if not self.pool.has_keys:
            self._fallback_key = query.key
            self.failures.record_success(query.request.sent_at)

    def record_throttled(self, query: Query, *, is_answered: bool) -> None:
        """`is_answered` means that some query of the job has had a count."""
        self.failures.record_throttled(query.request.received_at)
        if self._fallback_key is None or not is_answered:
            self._fallback_key = query.key

    def get_due_canary_count(self, now: float, *, is_idle: bool, is_blocked: bool) -> int:
        """Return how many canaries to send at once. `is_blocked` means that no other request is coming."""
        count = self.zeros.get_missing_canary_count(now, is_idle=is_idle) if self.pool.has_keys else 0
        needs_check = self._is_inconclusive or self.failures.needs_health_check(now, is_blocked=is_blocked)
        return max(count, int(needs_check and not self._canaries_in_flight))

    def create_canary(self, search_count: int, now: float, *, is_idle: bool) -> Query:
        canary = self._create_query(None)
        if self.pool.has_keys:
            self.zeros.start_canary(canary, search_count, now, is_idle=is_idle)
        return canary

    def create_probe(self, queued_key: QueryKey | None) -> Query:
        """Return the next request of an outage. `queued_key` is a key that has no result yet.

        After a false zero, hits for another old key may come from a cache. So probes take turns: a failed
        key twice, then another old key while few have failed, then a key that no cache holds.
        """
        pool, probe_count, key = self.pool, self.breaker.probe_count, None
        if (failed_keys := list(pool.failed_keys)) and self.breaker.cause == LOST_HITS:
            if probe_count % 4 == 3 and queued_key is not None:
                key = queued_key
            elif probe_count % 4 < 2 or pool.may_be_outage:
                key = failed_keys[-1] if probe_count < 2 else self._rng.choice(failed_keys)
            else:
                key = pool.get_random_key(self._rng)
        self.breaker.start_probe()
        self._probe = self._create_query(key)
        self._probe.needs_hits = key is None or key != queued_key
        return self._probe

    def handle_canary(
        self, canary: Query, outcome: int | Failure, *, is_throttled: bool = False, is_cancelled: bool = False
    ) -> None:
        self._canaries_in_flight -= 1
        request, breaker = canary.request, self.breaker
        has_hits = outcome > 0 if isinstance(outcome, int) else None
        is_healthy = has_hits or (has_hits is not None and not self.pool.has_keys)
        self.zeros.finish_canary(canary, has_hits)
        self._has_seen_hit |= bool(has_hits)
        if is_throttled:
            self.failures.record_throttled(request.received_at)
        if is_healthy:
            self.failures.record_success(request.sent_at)
        if canary is self._probe:
            self._handle_probe(canary, outcome, is_healthy=is_healthy)
        elif not breaker.is_closed or request.sent_at < breaker.closed_at or is_cancelled:
            return
        elif is_healthy:
            self._error_run = self._zero_run = 0
        elif isinstance(outcome, Failure):
            # A failure may be due to the load, or to another query of the batch.
            is_load = is_throttled and not self.failures.is_only_throttled(request.received_at)
            self._is_inconclusive = len(request.keys) == 1 and not is_load
            self._error_run += self._is_inconclusive
            if self._error_run >= MAX_CANARY_ERRORS:
                self._open_breaker(_describe_failure(outcome), request.received_at)
        else:
            self._zero_run += 1
            if not self.zeros.is_inconsistent or self._zero_run >= MAX_INCONSISTENT_ZEROS:
                self.pool.record_zero(canary.key, request.sent_at)
                self._open_breaker(LOST_HITS, request.received_at)

    def take_recovery(self) -> bool:
        """Return True once after an outage that was reported has ended."""
        has_recovered = self.is_outage_reported and self.breaker.is_closed
        self.is_outage_reported &= not has_recovered
        return has_recovered

    def check_outage(self, now: float) -> None:
        """Report an outage once it has lasted, and raise when the job must stop."""
        if self.zeros.is_unusable:
            raise Stopped(
                f"the service is inconsistent: {self.zeros.failure_rate:.0%} of the requests for terms "
                "that had hits get 0; check its replicas"
            )
        seconds, cause = self.breaker.get_outage_seconds(now), self.breaker.cause
        if not seconds:
            return
        is_unproven = self._unproven_message and cause == LOST_HITS and not self._has_seen_hit
        if is_unproven and seconds >= min(UNPROVEN_CANARY_SECONDS, self._max_outage):
            raise UsageError(self._unproven_message)
        if seconds >= self._max_outage:
            raise Stopped(f"{cause}; stopped after {seconds:.0f} s of outage (--max-outage)")
        if not self.is_outage_reported:
            self.is_outage_reported = True
            self._log(logging.WARNING, f"outage: {cause}; pausing for up to {self._max_outage:g} s")

    def _create_query(self, key: QueryKey | None) -> Query:
        if key is None:
            key = self.pool.take_key() if self.pool.has_keys else self._fallback_key
        assert key is not None
        canary = Query(key)
        canary.is_canary = True
        self._canaries_in_flight += 1
        self._is_inconclusive = False
        return canary

    def _open_breaker(self, cause: str, now: float) -> None:
        self.breaker.open(cause, now)
        self.zeros.invalidate_unconfirmed(now)

    def _handle_probe(self, probe: Query, outcome: int | Failure, *, is_healthy: bool) -> None:
        request, breaker, pool = probe.request, self.breaker, self.pool
        self._probe = None
        if not is_healthy:
            if outcome == 0 and probe.needs_hits:
                pool.record_zero(probe.key, request.sent_at)
            breaker.open(
                _describe_failure(outcome) if isinstance(outcome, Failure) else LOST_HITS, request.received_at
            )
            return
        if probe.key in pool.failed_keys:
            self.zeros.record_false_zero(pool.failed_keys[probe.key], request.received_at)
            pool.restore_failed()
        elif not probe.needs_hits:
            pool.add([probe.key])
            pool.discard_failed()  # the search works, so their documents were deleted
        if self.is_outage_reported:
            seconds = request.received_at - breaker.opened_at
            self._log(logging.INFO, f"the service is back after {seconds:.0f} s; continuing")
        self._error_run = self._zero_run = 0
        self.zeros.invalidate_unconfirmed(request.sent_at)
        breaker.close(request.sent_at)


def _describe_failure(failure: Failure) -> str:
    if failure.reason == "http-401":
        return f"the credentials have expired ({failure.detail}); renew them, or have --header-command do so"
    return f"the service is down ({failure.detail})"
