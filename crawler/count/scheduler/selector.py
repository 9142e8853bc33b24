"""Chooses the queries of the next request: a probe, a canary, a suspect, or queued ones."""

from math import inf
from random import Random

from crawler.count.scheduler.limits import RequestLimits
from crawler.count.scheduler.queue import QueryQueue
from crawler.count.scheduler.retry import RetryPolicy
from crawler.count.scheduler.state import IN_FLIGHT, Query, Request
from crawler.count.scheduler.verification.health import HealthMonitor

RANDOM_ORDER_ZEROS = range(4, 1000)
"""While a job has this many zeros and no hit, it sends keys in random order."""


class RequestSelector:
    def __init__(
        self,
        queue: QueryQueue,
        health: HealthMonitor,
        retry_policy: RetryPolicy,
        limits: RequestLimits,
        rng: Random,
    ) -> None:
        self.canary_due_at = inf
        """The request number at which the next periodic canary is sent."""
        self._queue, self._health, self._retry_policy = queue, health, retry_policy
        self._limits, self._rng = limits, rng
        self._due_canary_count = 0
        self._extra_search_count = 0
        """The searches that batches have held, besides one a request."""
        self._is_idle = False

    @property
    def sends_new_keys(self) -> bool:
        """Whether, apart from retries and periodic canaries, each request is simply the next new key."""
        is_special = self._limits.uses_batches or self._retry_policy.is_isolating or self._queue.split_batches
        return self._health.is_steady and not is_special and self._due_canary_count <= 0

    def plan_canaries(self, now: float, *, is_idle: bool) -> None:
        health = self._health
        self._is_idle = is_idle
        is_blocked = is_idle or self._retry_policy.is_isolating
        self._due_canary_count = health.get_due_canary_count(now, is_idle=is_idle, is_blocked=is_blocked)
        self._plan_periodic_canary()

    def has_request(self, now: float, open_request_count: int) -> bool:
        breaker = self._health.breaker
        if not breaker.is_closed:
            return now >= breaker.next_probe_at
        if self._due_canary_count > 0:
            return True
        if self._retry_policy.is_isolating:
            return not (open_request_count or self._health.failures.unconfirmed)
        return self._queue.is_ready

    def create_request(self, request_number: int, now: float) -> Request:
        queries, health = self._choose_queries(request_number, now), self._health
        first = queries[0]
        is_batch = self._limits.uses_batches and not first.needs_single_request
        if first.is_canary:  # the batch endpoint may be what is failing
            is_batch &= self._limits.has_batch_succeeded
        request = Request(queries, [query.key for query in queries], is_batch, now)
        request.is_first_attempt = False
        # A load balancer may tie a connection to one replica.
        request.new_connection = not health.breaker.is_closed or (
            first.is_canary and health.zeros.is_inconsistent
        )
        for query in queries:
            query.state = IN_FLIGHT
            request.no_cache |= query.is_canary or query.zero_sent_at is not None
        if first.zero_sent_at is not None:
            request.avoid_connection = first.request.connection_id
        self._extra_search_count += min(len(queries), self._limits.batch_size) - 1
        self._plan_periodic_canary()
        return request

    def _choose_queries(self, request_number: int, now: float) -> list[Query]:
        queue, health, limits = self._queue, self._health, self._limits
        search_count = request_number + self._extra_search_count
        if not health.breaker.is_closed:
            keys = queue.new_keys or [query.key for query in queue.retries]
            return [health.create_probe(self._rng.choice(keys) if keys else None)]
        if self._due_canary_count > 0:
            self._due_canary_count -= 1
            return [health.create_canary(search_count, now, is_idle=self._is_idle)]
        if self._retry_policy.suspects:
            return [self._retry_policy.take_suspect()]
        is_canary_due = request_number >= self.canary_due_at
        can_share = limits.batch_size > 1 and limits.has_batch_succeeded and not queue.has_special_request
        if is_canary_due and not can_share:
            return [health.create_canary(search_count, now, is_idle=False)]
        if not health.pool.has_keys and health.zeros.zero_count in RANDOM_ORDER_ZEROS:
            queue.promote_random_key(self._rng)
        queries = queue.take_queries(limits.batch_size - is_canary_due, is_batch=limits.uses_batches)
        if is_canary_due:
            queries.append(health.create_canary(search_count, now, is_idle=False))
        return queries

    def _plan_periodic_canary(self) -> None:
        zeros = self._health.zeros
        is_needed = self._health.pool.has_keys and zeros.needs_periodic_canaries
        self.canary_due_at = zeros.next_canary_at - self._extra_search_count if is_needed else inf
