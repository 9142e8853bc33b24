"""Simulated services that give false zeros, and the cases of the zero verification sweep."""

import math
from dataclasses import dataclass
from random import Random

from tests.support.simulator import Simulation

MAX_LATENCY_SECONDS = 25


def generate_terms(count, zero_share, rng):
    return [f"zero{index}" if rng.random() < zero_share else f"w{index}" for index in range(count)]


class LogNormalService:
    """Answers after a log-normal delay. A subclass decides which requests get a false zero."""

    def __init__(self, latency=0.02, sigma=0.0, seed=0):
        self.latency, self.sigma, self.rng = latency, sigma, Random(seed)
        self.false_zero_count = 0

    def is_false_zero(self, request):
        return False

    def get_latency(self):
        return min(MAX_LATENCY_SECONDS, self.latency * self.rng.lognormvariate(0, self.sigma))

    def handle_request(self, request):
        is_zero = self.is_false_zero(request)
        self.false_zero_count += is_zero
        request.service.call_later(self.get_latency(), lambda: request.send_count(zero=is_zero))


class ZeroBurst(LogNormalService):
    """From request `start` on, gives 0 to `request_count` requests and for at least `seconds`."""

    def __init__(self, start, request_count=0, seconds=0.0, **options):
        super().__init__(**options)
        self.start, self.request_count, self.seconds = start, request_count, seconds
        self._seen_count, self._started_at = 0, math.inf

    def is_false_zero(self, request):
        self._seen_count += 1
        if self._seen_count <= self.start:
            return False
        self._started_at = min(self._started_at, request.service.now)
        is_in_count = self._seen_count <= self.start + self.request_count
        return is_in_count or request.service.now < self._started_at + self.seconds


class LateZeroBurst(ZeroBurst):
    """The same, but it affects requests as they end and not as they arrive."""

    def handle_request(self, request):
        request.service.call_later(self.get_latency(), self._send_count, request)

    def _send_count(self, request):
        is_zero = self.is_false_zero(request)
        self.false_zero_count += is_zero
        request.send_count(zero=is_zero)


@dataclass(frozen=True)
class BurstCase:
    latency: float
    sigma: float
    concurrency: int
    zero_share: float
    burst_size: int
    """In requests. 0 is a healthy service."""
    seed: int
    term_count: int = 1000
    batch_size: int = 1
    is_late: bool = False

    def run(self):
        rng = Random(repr(self))
        terms = generate_terms(self.term_count, self.zero_share, rng)
        start = rng.randrange(self.term_count // self.batch_size + 1) if rng.random() < 0.8 else 0
        service = (LateZeroBurst if self.is_late else ZeroBurst)(
            start, self.burst_size, latency=self.latency, sigma=self.sigma, seed=rng.random()
        )
        options = {"max_concurrency": self.concurrency, "batch_size": self.batch_size, "max_outage": math.inf}
        return Simulation(service, terms, seed=rng.random(), **options).run()
