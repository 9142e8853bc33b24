"""Drives the real `Scheduler` against a simulated service, on a virtual clock.

A handler has `handle_request(request)`, and ends each request once: see `SimulatedRequest`.
"""

import heapq
import itertools
import math
from random import Random

from crawler import CrawlerError
from crawler.count.models import Failure, HttpResponse, ResumeState
from crawler.count.scheduler.scheduler import Scheduler
from crawler.count.scheduler.state import SchedulerConfig
from tests.support.service import get_hit_count

NETWORK_SECONDS = 0.0001
"""The delay in each direction, to which up to as much again is added at random."""
TIMER_RESOLUTION_SECONDS = 0.001
PARSE_DELAY_SECONDS = 0.01
EPOCH = 1_800_000_000
"""The wall-clock time at the start."""
TIMEOUT_STATUS = 408


class SimulatedRequest:
    """A request as the service sees it."""

    def __init__(self, service, request, connection_id):
        self.service, self.request, self.connection_id = service, request, connection_id
        self.keys, self.term = request.keys, request.keys[0]
        self.no_cache, self.is_batch = request.no_cache, request.is_batch
        self.arrival, self.in_flight = 0.0, 0

    def send_count(self, headers=None, *, zero=False):
        self.respond(200, [0 if zero else self.service.get_count(key) for key in self.keys], headers)

    def send_count_after(self, seconds):
        self.service.call_later(seconds, self.send_count)

    def send_error(self, status, headers=None):
        reason = "timeout" if status == TIMEOUT_STATUS else f"http-{status}"
        failure = Failure(reason, f"HTTP {status}", status in (TIMEOUT_STATUS, 429) or status >= 500)
        self.respond(status, [failure] * len(self.keys), headers)

    def fail(self, failure):
        """End the request with a transport error."""
        self.service.send_response(self, failure, [failure] * len(self.keys))

    def respond(self, status, outcomes, headers=None):
        headers = {name.lower(): str(value) for name, value in (headers or {}).items()}
        self.service.send_response(self, HttpResponse(status, b"", headers, self.connection_id), outcomes)


class Simulation:
    """A job over `keys`, or over endless ones. With `input_interval`, one key arrives in each interval.

    Further keywords are those of `SchedulerConfig`. An error that stops the job is raised by `run`.
    """

    def __init__(
        self,
        handler,
        keys=None,
        *,
        seed=0,
        throttle=None,
        input_interval=0,
        resume=None,
        get_count=get_hit_count,
        **config,
    ):
        self.handler, self.get_count = handler, get_count
        self.config = SchedulerConfig(**{"max_concurrency": 512, **config})
        self.scheduler = Scheduler(self.config, resume or ResumeState(), Random(seed), throttle)
        self.scheduler.wall_clock_offset = EPOCH
        self.now = 0.0
        self.log = []
        """The time, status and latency of every response, at the service."""
        self.start_times = []
        self.requested_keys = []
        self.results = {}
        self.result_times = {}
        self.max_in_flight = self.submitted_count = 0
        self._keys = iter(keys) if keys is not None else (f"w{index}" for index in itertools.count())
        self._input_interval, self._is_input_finished = input_interval, False
        self._rng = Random(seed)
        self._events, self._sequence = [], itertools.count()
        self._unparsed, self._idle_connections = [], []
        self._connection_ids = itertools.count(1)
        self._in_flight = self._at_service = 0
        self._timer_at = math.inf
        self.call_later(0, self._read_input)

    @property
    def is_finished(self):
        return self._is_input_finished and len(self.results) == self.submitted_count

    @property
    def wrong_keys(self):
        """The keys whose result is a failure or a wrong count."""
        return [key for key, result in self.results.items() if result.hit_count != self.get_count(key)]

    def run(self, until=math.inf, response_count=math.inf):
        """Run until the job has finished, the time is `until`, or the log has `response_count` entries."""
        while not self.is_finished and len(self.log) < response_count:
            assert self._events or until < math.inf, "the job is stuck"
            if not self._events or self._events[0][0] > until:
                self.now = until
                break
            self.now, _, function, arguments = heapq.heappop(self._events)
            function(*arguments)
        return self

    def call_later(self, seconds, function, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._sequence), function, arguments))

    def send_response(self, request, response, outcomes):
        self._at_service -= 1
        self.log.append((self.now, getattr(response, "status", 0), self.now - request.arrival))
        self.call_later(self._get_network_delay(), self._receive_response, request, response, outcomes)

    def _get_network_delay(self):
        return NETWORK_SECONDS * (1 + self._rng.random())

    def _read_input(self):
        self._submit_keys(1 if self._input_interval else 4096)
        if self._input_interval and not self._is_input_finished:
            self.call_later(self._input_interval, self._read_input)
        self._update_scheduler()

    def _submit_keys(self, count):
        keys = list(itertools.islice(self._keys, count))
        self.submitted_count += len(keys)
        self.scheduler.submit(keys, self.now)
        self.scheduler.is_input_exhausted = self._is_input_finished = len(keys) < count

    def _update_scheduler(self):
        if not (self._input_interval or self._is_input_finished) and self.scheduler.queued_count < 2048:
            self._submit_keys(4096)
        try:
            self._record_results(*self.scheduler.update(self.now))
        except CrawlerError:
            self._record_results(*self.scheduler.take_results())
            raise
        self._send_requests()

    def _record_results(self, keys, results):
        for key, result in zip(keys, results, strict=True):
            assert key not in self.results, f"{key!r} has a second result"
            self.results[key], self.result_times[key] = result, self.now

    def _send_requests(self):
        while request := self.scheduler.get_next_request(self.now):
            self._in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self._in_flight)
            self.start_times.append(self.now)
            self.requested_keys += request.keys
            simulated = SimulatedRequest(self, request, self._acquire_connection(request))
            self.call_later(self._get_network_delay(), self._handle_arrival, simulated)
        deadline = self.scheduler.get_next_deadline(self.now)
        if deadline < self._timer_at - TIMER_RESOLUTION_SECONDS:
            ticks = max(1, math.ceil((deadline - self.now) / TIMER_RESOLUTION_SECONDS))
            self._timer_at = self.now + ticks * TIMER_RESOLUTION_SECONDS
            self.call_later(ticks * TIMER_RESOLUTION_SECONDS, self._handle_timer)

    def _acquire_connection(self, request):
        idle = self._idle_connections
        if request.new_connection:
            idle.clear()
        for index in range(len(idle)):
            if idle[index] != request.avoid_connection:
                return idle.pop(index)
        return next(self._connection_ids)

    def _handle_timer(self):
        if self.now >= self._timer_at:
            self._timer_at = math.inf
            self._update_scheduler()

    def _handle_arrival(self, request):
        self._at_service += 1
        request.arrival, request.in_flight = self.now, self._at_service
        self.handler.handle_request(request)

    def _receive_response(self, simulated, response, outcomes):
        self._in_flight -= 1
        self._idle_connections.append(simulated.connection_id)
        is_error = self.scheduler.handle_response(simulated.request, response, self.now)
        if not self._unparsed:
            self.call_later(PARSE_DELAY_SECONDS, self._parse_responses, self._unparsed)
        self._unparsed.append((simulated.request, outcomes))
        self._send_requests()
        if is_error or not self._in_flight:
            self._parse_responses(self._unparsed)

    def _parse_responses(self, unparsed):
        if unparsed is self._unparsed:
            self._unparsed = []
            self.scheduler.handle_outcomes(*zip(*unparsed, strict=True))
            self._update_scheduler()
