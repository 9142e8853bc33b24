"""Services with a limited capacity. The same classes run on the virtual clock and behind a socket."""

import math
import random
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


class Clock(Protocol):
    @property
    def now(self) -> float: ...

    def call_later(self, seconds: float, function: Callable[..., object], *arguments: Any) -> object: ...


class Request(Protocol):
    """A request that a handler must complete exactly once."""

    @property
    def service(self) -> Clock: ...

    @property
    def term(self) -> Any: ...

    @property
    def arrival(self) -> float:
        """The value of `service.now` on arrival."""

    @property
    def in_flight(self) -> int:
        """The requests in flight on arrival, this one included."""

    def send_count(self, headers: Mapping[str, str] | None = None, *, zero: bool = False) -> None: ...

    def send_count_after(self, seconds: float) -> None: ...

    def send_error(self, status: int, headers: Mapping[str, str] | None = None) -> None: ...


class Handler(Protocol):
    def handle_request(self, request: Request) -> None: ...


@dataclass
class FixedLatency:
    """Every response takes `latency` seconds at any concurrency. Subclasses add a limit."""

    latency: float
    """The median response time with no queue."""

    def get_capacity(self, max_concurrency: int) -> float:
        """Return the most responses a second that a client can get at `max_concurrency`."""
        return max_concurrency / self.latency

    def handle_request(self, request: Request) -> None:
        request.send_count_after(self.latency)


@dataclass
class WorkerPool(FixedLatency):
    """Requests queue for a worker. Service times are log-normal, or constant if `sigma` is 0."""

    worker_count: int
    sigma: float = 0
    resizes: dict[float, int] = field(default_factory=dict)
    """The worker count from each of these times on."""
    seed: int = 0

    def __post_init__(self) -> None:
        self.busy_count = 0
        self.queue: deque[Request] = deque()
        self.rng = random.Random(self.seed)

    def get_capacity(self, max_concurrency: int) -> float:
        return min(self.worker_count, max_concurrency) / (self.latency * math.exp(self.sigma**2 / 2))

    def get_worker_count(self, now: float) -> int:
        resized_at = max((time for time in self.resizes if time <= now), default=-1)
        return self.resizes.get(resized_at, self.worker_count)

    def handle_request(self, request: Request) -> None:
        self.queue.append(request)
        self.start_requests(request.arrival)

    def start_requests(self, now: float) -> None:
        while self.queue and self.busy_count < self.get_worker_count(now):
            self.busy_count += 1
            request = self.queue.popleft()
            # Work starts when the previous request was due to end, so late timers cost no capacity.
            ends_at = max(now, request.arrival) + self.latency * self.rng.lognormvariate(0, self.sigma)
            delay = max(0, ends_at - request.service.now)
            request.service.call_later(delay, self.finish_request, request, ends_at)

    def finish_request(self, request: Request, now: float) -> None:
        self.busy_count -= 1
        request.send_count()
        self.start_requests(now)


@dataclass
class LoadShedder(FixedLatency):
    """Responds with HTTP 503 at once when more than `max_in_flight` requests are in flight."""

    max_in_flight: int

    def get_capacity(self, max_concurrency: int) -> float:
        return min(self.max_in_flight, max_concurrency) / self.latency

    def handle_request(self, request: Request) -> None:
        if request.in_flight > self.max_in_flight:
            request.send_error(503)
        else:
            super().handle_request(request)


@dataclass
class RateLimiter(FixedLatency):
    """Responds with `status` at once above `rate` requests a second, by a token bucket or a fixed window."""

    rate: float
    bucket_size: float | None = None
    window_seconds: float = 1
    phase: float = 0
    """The share of the first window that has elapsed at time 0."""
    retry_after: float | None = None
    status: int = 429

    def __post_init__(self) -> None:
        self.tokens, self.refilled_at = self.bucket_size or 0.0, -math.inf

    def get_capacity(self, max_concurrency: int) -> float:
        return min(self.rate, super().get_capacity(max_concurrency))

    def refill_tokens(self, now: float) -> None:
        if self.bucket_size:
            self.tokens = min(self.bucket_size, self.tokens + self.rate * (now - self.refilled_at))
            self.refilled_at = now
            return
        window_start = (math.floor(now / self.window_seconds + self.phase) - self.phase) * self.window_seconds
        if window_start > self.refilled_at:
            self.tokens, self.refilled_at = self.rate * self.window_seconds, window_start

    def handle_request(self, request: Request) -> None:
        self.refill_tokens(request.arrival)
        if self.tokens < 1:
            request.send_error(self.status, _create_retry_headers(self.retry_after))
        else:
            self.tokens -= 1
            self.accept_request(request)

    def accept_request(self, request: Request) -> None:
        request.send_count_after(self.latency)


@dataclass
class QuotaAnnouncer(RateLimiter):
    """A fixed window whose successful responses carry the IETF draft's RateLimit headers."""

    def accept_request(self, request: Request) -> None:
        reset_seconds = self.refilled_at + self.window_seconds - request.arrival
        headers = self.create_headers(round(self.rate * self.window_seconds), int(self.tokens), reset_seconds)
        request.service.call_later(self.latency, request.send_count, headers)

    def create_headers(self, limit: int, remaining: int, reset_seconds: float) -> dict[str, str]:
        state = f'"a";r={remaining};t={math.ceil(reset_seconds)}'
        return {"RateLimit": state, "RateLimit-Policy": f'"a";q={limit}'}


@dataclass
class Phases:
    """Passes each request to the handler whose start time was the last to pass."""

    handlers: Mapping[float, Handler]

    def handle_request(self, request: Request) -> None:
        self.handlers[max(time for time in self.handlers if time <= request.arrival)].handle_request(request)


@dataclass
class FaultInjector:
    """Responds with `status` at once to the requests that match every condition, and passes on the rest."""

    handler: Handler
    status: int
    retry_after: float | None = None
    probability: float = 1
    period: tuple[float, float] = (0, math.inf)
    term: object = None
    min_in_flight: int = 0
    seed: int = 1

    def __post_init__(self) -> None:
        self.rng = random.Random(self.seed)

    def handle_request(self, request: Request) -> None:
        if (
            self.period[0] <= request.arrival < self.period[1]
            and self.term in (None, request.term)
            and request.in_flight >= self.min_in_flight
            and self.rng.random() < self.probability
        ):
            request.send_error(self.status, _create_retry_headers(self.retry_after))
        else:
            self.handler.handle_request(request)


def _create_retry_headers(retry_after: float | None) -> dict[str, str] | None:
    return {"Retry-After": f"{retry_after:g}"} if retry_after else None
