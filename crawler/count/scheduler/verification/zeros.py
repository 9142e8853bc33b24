"""Zero verification. docs/guarantees.md states what it guarantees.

A zero passes two stages:

1. It is *confirmed* by a healthy canary that was sent after the zero came back, once every earlier canary
   has been answered. Any burst of false zeros that it was part of has then ended.
2. Some confirmed zeros are *rechecked*. The others wait for those rechecks, and for enough further canaries
   to reveal a replica that answers 0.

Proof of a false zero invalidates every zero that is held or in flight. Repeated proof means that the
service is *inconsistent*: each zero then needs as many confirmations as the failure rate calls for.
"""

from collections import deque
from itertools import islice
from math import ceil, inf, log
from random import Random

from crawler.count.scheduler.state import UNCONFIRMED, Query, RecheckGroup

CANARY_INTERVAL = (29, 33)
"""The range of searches between canaries. It varies, so as not to fall in step with a load balancer."""
REQUIRED_CANARIES = 24
"""A replica that gets a quarter of the requests escapes this many canaries once in 1,000 times."""
SEARCHES_PER_REQUIRED_CANARY = 8
MAX_HOLD_SECONDS = 10.0
"""After this, a confirmed zero of a slow job no longer waits for `REQUIRED_CANARIES` further ones."""

INITIAL_RECHECKS, RECHECKS_PER_SEARCH, MAX_SAVED_RECHECKS = 12, 0.037, 1000
RESERVED_RECHECKS = 50
"""Where zeros are frequent, this many are kept for unlikely runs, since a random one is probably true."""
RARE_ZERO_SHARE, RARE_ZERO_MARGIN = 0.045, 6
"""Rare zeros are all rechecked, whatever is saved. Well within that share, only held zeros need canaries."""
UNLIKELY_RUN_PROBABILITY, UNLIKELY_RUN_LENGTH = 1e-4, 45
IMPOSSIBLE_RUN_PROBABILITY, RUN_RECHECKS, RUN_CREDIT = 1e-9, 12, 36
"""A run that chance cannot explain gets rechecks even if none are saved, up to a credit for the job."""

CONSISTENCY_CANARIES = 100
"""Two incidents within this many healthy canaries start the inconsistent mode; as many in a row end it."""
MAX_FAILURE_RATE = 0.6
FALSE_ZERO_PROBABILITY = 1e-8


class ZeroVerifier:
    """Holds zeros. They leave through `release`, when final, or `take_queries_to_request`."""

    def __init__(self, rng: Random) -> None:
        self.unconfirmed: deque[Query] = deque()
        self._to_request: list[Query] = []
        self._run_length = 0
        """The zeros that have arrived since the last hit."""
        self.zero_count = 0
        self.is_inconsistent = False
        self.next_canary_at = 0
        """The number of searches at which the next periodic canary is due."""
        self._rng = rng
        self._groups: deque[RecheckGroup] = deque()
        self._canaries_in_flight: dict[Query, float] = {}
        self._healthy_canary_times: list[float] = []
        self._healthy_count = 0
        self._invalid_before = self._incident_ended_at = -inf
        self._healthy_count_at_incident: int | None = None
        self._sample_size = self._sample_failures = self._healthy_run = 0
        self._tokens, self._run_credit = float(INITIAL_RECHECKS), RUN_CREDIT
        self._search_count = self._hit_count = self._confirmed_count = self._open_recheck_count = 0
        self._is_last = False

    @property
    def has_zeros(self) -> bool:
        return bool(self.unconfirmed or self._groups)

    @property
    def needs_periodic_canaries(self) -> bool:
        """False while every zero that could arrive would be rechecked."""
        return self.has_zeros or self._get_rare_zero_margin() < RARE_ZERO_MARGIN

    @property
    def failure_rate(self) -> float:
        """A cautious estimate of the share of canaries that get 0 in the inconsistent mode."""
        return (self._sample_failures + 2) / (self._sample_size + 3)

    @property
    def is_unusable(self) -> bool:
        has_sample = self.is_inconsistent and self._sample_size >= CONSISTENCY_CANARIES
        return has_sample and self.failure_rate > MAX_FAILURE_RATE

    def record_searches(self, search_count: int, *, is_last: bool) -> None:
        """Earn rechecks. `search_count` is the job's total, and `is_last` means that no new key follows."""
        earned = RECHECKS_PER_SEARCH * (search_count - self._search_count)
        self._tokens = min(self._tokens + earned, MAX_SAVED_RECHECKS)
        self._search_count, self._is_last = search_count, is_last

    def add_zero(self, query: Query, *, is_valid: bool) -> None:
        self.close_recheck(query)
        self.zero_count += query.zero_sent_at is None
        query.zero_sent_at = query.request.sent_at
        if not is_valid or query.zero_sent_at < self._invalid_before:
            self._to_request.append(query)
        else:
            query.state = UNCONFIRMED
            self.unconfirmed.append(query)
            self._run_length += 1

    def take_queries_to_request(self) -> list[Query]:
        queries, self._to_request = self._to_request, []
        return queries

    def take_unconfirmed(self) -> list[Query]:
        zeros = list(self.unconfirmed)
        self.unconfirmed.clear()
        return zeros

    def recheck_sample(self, sample_size: int) -> None:
        """Request a random sample of the unconfirmed zeros again."""
        zeros = self.take_unconfirmed()
        self._rng.shuffle(zeros)
        self._to_request += zeros[:sample_size]
        self.unconfirmed.extend(zeros[sample_size:])

    def record_hits(self, count: int) -> None:
        """The zeros before these hits are rechecked first, if so many in a row are unlikely."""
        self._hit_count += count
        length, self._run_length = self._run_length, 0
        if not length:
            return
        probability = self._get_zero_share(length) ** length
        if probability < IMPOSSIBLE_RUN_PROBABILITY and self._tokens < RUN_RECHECKS <= self._run_credit:
            self._run_credit -= RUN_RECHECKS
            self._tokens = RUN_RECHECKS
        if length >= UNLIKELY_RUN_LENGTH or probability < UNLIKELY_RUN_PROBABILITY:
            for query in islice(reversed(self.unconfirmed), length):
                query.is_in_unlikely_run = True

    def close_recheck(self, query: Query) -> None:
        if query.recheck_group:
            query.recheck_group.open_recheck_count -= 1
            self._open_recheck_count -= 1
            query.recheck_group = None

    def start_canary(self, canary: Query, search_count: int, now: float, *, is_idle: bool) -> None:
        """`search_count` includes retries. An early canary may cost a recheck."""
        if not is_idle or self._tokens > INITIAL_RECHECKS:
            self._tokens -= search_count < self.next_canary_at
        self.next_canary_at = search_count + self._rng.randint(*CANARY_INTERVAL)
        self._canaries_in_flight[canary] = now

    def finish_canary(self, canary: Query, has_hits: bool | None) -> None:
        """`has_hits` is None if the canary got no count."""
        sent_at = self._canaries_in_flight.pop(canary, None)
        if sent_at is None or has_hits is None or sent_at < self._invalid_before:
            return
        self._sample_size += 1
        self._sample_failures += not has_hits
        self._healthy_run = self._healthy_run + 1 if has_hits else 0
        self.is_inconsistent &= self._healthy_run < CONSISTENCY_CANARIES
        if has_hits:
            self.record_hits(0)
            self._healthy_count += 1
            self._healthy_canary_times.append(sent_at)

    def record_changed_zero(self, query: Query) -> None:
        """`query` had a zero, and now has hits."""
        assert query.zero_sent_at is not None
        self.close_recheck(query)
        self.zero_count -= 1
        self._confirmed_count -= query.was_confirmed
        self.record_false_zero(query.zero_sent_at, query.request.received_at)

    def record_false_zero(self, sent_at: float, now: float) -> None:
        """The zero of a request that was sent at `sent_at` has proved false."""
        if self.is_inconsistent or sent_at < self._incident_ended_at:
            return
        self.is_inconsistent = self._get_healthy_count_since_incident() < CONSISTENCY_CANARIES and (
            self._healthy_count_at_incident is not None
        )
        self._healthy_count_at_incident, self._incident_ended_at = self._healthy_count, now
        self._sample_size = self._sample_failures = self._healthy_run = 0
        while self._groups:
            self.unconfirmed.extendleft(reversed(self._groups.pop().zeros))
        for query in self.unconfirmed:
            query.zero_count = 0
        self.invalidate_unconfirmed(now)

    def invalidate_unconfirmed(self, sent_before: float) -> None:
        """Request the unconfirmed zeros again, and any zero that was sent before `sent_before`."""
        self._invalid_before = max(self._invalid_before, sent_before)
        self._to_request += self.take_unconfirmed()
        self._healthy_canary_times.clear()
        self._run_length = 0

    def record_first_hit(self, now: float) -> None:
        """The job may have started in a burst, and no canary was there to show it."""
        self._tokens -= len(self.unconfirmed)
        self.invalidate_unconfirmed(now)

    def get_oldest_time(self) -> float:
        """Return when the zero that has been held the longest entered its stage."""
        unconfirmed_at = self.unconfirmed[0].request.received_at if self.unconfirmed else inf
        return min(unconfirmed_at, self._groups[0].confirmed_at if self._groups else inf)

    def get_missing_canary_count(self, now: float, *, is_idle: bool) -> int:
        """Return how many canaries to send now, because the periodic ones will not come in time."""
        if not (is_idle or now - self.get_oldest_time() >= MAX_HOLD_SECONDS):
            return 0
        missing_count = self._get_canary_deficit() if self._groups else 0
        missing_count = max(missing_count, is_idle and bool(self.unconfirmed)) - len(self._canaries_in_flight)
        if is_idle and self._groups and self._has_spare_tokens():
            unseen_count = REQUIRED_CANARIES - (self._healthy_count - self._groups[-1].canary_number)
            spare_count = int(self._tokens - INITIAL_RECHECKS)
            return max(missing_count, min(spare_count, unseen_count - len(self._canaries_in_flight)))
        return missing_count

    def release(self, now: float, *, is_idle: bool) -> list[Query]:
        """Move zeros through both stages, and return those that are final."""
        if self._healthy_canary_times:
            self._confirm_zeros(now)
        final: list[Query] = []
        groups = self._groups
        while groups and not groups[0].open_recheck_count and self._get_canary_deficit() <= 0:
            has_enough_canaries = self._healthy_count - groups[0].canary_number >= REQUIRED_CANARIES
            is_complete = is_idle and not (self._has_open_checks() or self._has_spare_tokens())
            if not (has_enough_canaries or is_complete or now - groups[0].confirmed_at >= MAX_HOLD_SECONDS):
                break
            final += groups.popleft().zeros
        return final

    def _confirm_zeros(self, now: float) -> None:
        first_unanswered_at = next(iter(self._canaries_in_flight.values()), inf)
        times = self._healthy_canary_times
        confirmed_until = max((time for time in times if time <= first_unanswered_at), default=-inf)
        self._healthy_canary_times = [time for time in times if time > first_unanswered_at]
        zeros = []
        while self.unconfirmed and self.unconfirmed[0].request.received_at <= confirmed_until:
            zeros.append(self.unconfirmed.popleft())
        if not zeros:
            return
        group = RecheckGroup([], now, self._healthy_count)
        required_count = self._get_required_zero_count()
        for query in sorted(zeros, key=lambda query: not query.is_in_unlikely_run):
            query.zero_count += 1
            self._confirmed_count += not query.was_confirmed
            query.was_confirmed = True
            if query.zero_count < required_count:
                self._to_request.append(query)
            elif query.zero_count == 1 and self._can_recheck(query):
                self._tokens -= 1
                self._open_recheck_count += 1
                query.recheck_group = group
                group.open_recheck_count += 1
                self._to_request.append(query)
            else:
                group.zeros.append(query)
        if group.zeros:
            self._groups.append(group)

    def _can_recheck(self, query: Query) -> bool:
        reserve = 0 if query.is_in_unlikely_run else RESERVED_RECHECKS
        return self._get_rare_zero_margin() >= 0 or self._tokens >= 1 + reserve

    def _has_open_checks(self) -> bool:
        return bool(self._canaries_in_flight or self._open_recheck_count or self.unconfirmed)

    def _has_spare_tokens(self) -> bool:
        """At the end of the input, unused rechecks pay for the canaries that the last zeros lack."""
        return self._is_last and self._tokens >= INITIAL_RECHECKS + 1

    def _get_required_zero_count(self) -> int:
        if not self.is_inconsistent:
            return 1
        rate = self.failure_rate if self._sample_size >= REQUIRED_CANARIES else MAX_FAILURE_RATE
        return ceil(log(FALSE_ZERO_PROBABILITY) / log(min(rate, MAX_FAILURE_RATE)))

    def _get_canary_deficit(self) -> int:
        """Return how many more healthy canaries the job needs before any zero is final."""
        required_count = REQUIRED_CANARIES
        if self._healthy_count_at_incident is None:
            required_count = min(required_count, 2 + self._search_count // SEARCHES_PER_REQUIRED_CANARY)
        return required_count - self._get_healthy_count_since_incident()

    def _get_healthy_count_since_incident(self) -> int:
        return self._healthy_count - (self._healthy_count_at_incident or 0)

    def _get_zero_share(self, excluded_count: int) -> float:
        """Return the share of zeros among the keys so far, without the last `excluded_count`."""
        zero_count = max(0, self.zero_count - excluded_count)
        return (zero_count + 1) / (zero_count + self._hit_count + 2)

    def _get_rare_zero_margin(self) -> float:
        """Return how many more zeros would still count as rare."""
        return INITIAL_RECHECKS + RARE_ZERO_SHARE * self._search_count - self._confirmed_count
