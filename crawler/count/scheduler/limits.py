"""Turns the job's limits, which count searches, into a batch size and limits on requests."""

from math import inf

from crawler.count.scheduler.state import Request, SchedulerConfig
from crawler.count.throttle.controller import ThrottleController
from crawler.count.throttle.limits import Rate

MIN_BATCHES_IN_FLIGHT = 4
MIN_BATCHES_PER_SECOND = 100
SOCKET_RECOVERY_SECONDS = 2.0


class RequestLimits:
    def __init__(self, throttle: ThrottleController, config: SchedulerConfig) -> None:
        self.batch_size = 1
        self.uses_batches = config.batch_size > 1 or config.get_search_id is not None
        self.has_batch_succeeded = False
        self.no_sockets_since = inf
        """Since when not even one connection can be opened."""
        self._throttle = throttle
        self._max_concurrency, self._rate = config.max_concurrency, config.rate
        self._max_batch_size = config.batch_size
        self._max_sockets = self._socket_limit = config.max_concurrency
        self._sockets_changed_at = inf
        self._apply_limits()

    def set_job_limits(self, max_concurrency: int, rate: Rate | None) -> None:
        self._max_concurrency, self._rate = max_concurrency, rate
        self._apply_limits()

    def record_success(self, request: Request) -> bool:
        """Return True, and stop using batches, if a query failed in one and succeeded as a single search."""
        self.has_batch_succeeded |= request.is_batch
        if self.has_batch_succeeded or not (self.uses_batches and request.queries[0].needs_single_request):
            return False
        self.uses_batches, self._max_batch_size = False, 1
        self._apply_limits()
        return True

    def set_max_sockets(self, socket_count: int) -> None:
        self._max_sockets = self._socket_limit = socket_count
        self._apply_limits()

    def lower_socket_limit(self, open_count: int, now: float) -> None:
        """A connection could not be opened for lack of descriptors while `open_count` were in use."""
        self._socket_limit, self._sockets_changed_at = max(1, min(self._socket_limit, open_count)), now
        if not open_count:
            self.no_sockets_since = min(self.no_sockets_since, now)
        self._apply_limits()

    def raise_socket_limit(self, now: float) -> None:
        """Descriptors may have been freed since the last shortage."""
        if now - self._sockets_changed_at >= SOCKET_RECOVERY_SECONDS:
            self.no_sockets_since = inf
            self._socket_limit = min(2 * self._socket_limit, self._max_sockets)
            self._sockets_changed_at = now if self._socket_limit < self._max_sockets else inf
            self._apply_limits()

    def _apply_limits(self) -> None:
        rate = self._rate
        by_rate = int(rate.per_second / MIN_BATCHES_PER_SECOND) if rate else self._max_batch_size
        size = max(1, min(self._max_batch_size, self._max_concurrency // MIN_BATCHES_IN_FLIGHT, by_rate))
        self.batch_size = size
        self._throttle.set_limits(
            min(self._max_concurrency // size, self._socket_limit), rate and rate.divide(size)
        )
