"""A stateful property test: whatever the service does, each query ends once and the limits hold."""

from collections import Counter
from random import Random

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from crawler import CrawlerError
from crawler.count.http.failures import READ_TIMEOUT, TOO_MANY_OPEN_FILES
from crawler.count.models import Failure, HttpResponse, ResumeState
from crawler.count.scheduler.scheduler import Scheduler
from crawler.count.scheduler.state import SchedulerConfig
from crawler.count.throttle.limits import Rate
from tests.support.service import get_hit_count

RESPONSE_KINDS = ["count", "count", "zero", "timeout", "descriptors", 400, 429, 500, 503, "pause"]


class SchedulerMachine(RuleBasedStateMachine):
    """A key that starts with `bad` always gets HTTP 500, and others get whatever the rule draws."""

    @initialize(
        max_concurrency=st.sampled_from([1, 3, 16]),
        batch_size=st.sampled_from([1, 1, 4]),
        retries=st.integers(0, 2),
        rate=st.sampled_from([None, None, Rate(20)]),
        max_requests=st.sampled_from([None, None, None, 30]),
    )
    def create_scheduler(self, **options):
        self.config = SchedulerConfig(max_outage=1e6, **options)
        self.scheduler = Scheduler(self.config, ResumeState(), Random(0))
        self.now, self.is_stopped = 0.0, False
        self.keys, self.results, self.in_flight, self.unparsed, self.start_times = [], {}, [], [], []
        self.queries, self.given_counts, self.given_reasons = {}, set(), set()

    @rule(prefixes=st.lists(st.sampled_from(["w", "w", "zero", "bad"]), min_size=1, max_size=8))
    def submit_keys(self, prefixes):
        keys = [f"{prefix}{len(self.keys) + index}" for index, prefix in enumerate(prefixes)]
        self.keys += keys
        self.scheduler.submit(keys, self.now)
        self.advance_clock(0)

    @precondition(lambda self: self.in_flight)
    @rule(index=st.integers(0, 15), kind=st.sampled_from(RESPONSE_KINDS), is_parsed=st.booleans())
    def send_response(self, index, kind, is_parsed):
        request = self.in_flight.pop(index % len(self.in_flight))
        response, outcomes = create_response(kind, request.keys)
        for key, outcome in zip(request.keys, outcomes, strict=True):
            self.given_counts.add((key, outcome))
            self.given_reasons.add((key, getattr(outcome, "reason", None)))
        self.unparsed.append((request, outcomes))
        if self.scheduler.handle_response(request, response, self.now) or is_parsed:
            self.advance_clock(0)

    @rule(kind=st.sampled_from(RESPONSE_KINDS), round_count=st.integers(1, 12))
    def respond_to_all(self, kind, round_count):
        """An outage, or a healthy period."""
        for _ in range(round_count):
            for _ in range(len(self.in_flight)):
                self.send_response(0, kind, is_parsed=False)
            self.advance_clock(0.2)

    @rule(seconds=st.sampled_from([0.001, 0.1, 3, 40]))
    def advance_clock(self, seconds):
        if self.is_stopped:
            return
        self.now += seconds
        if self.unparsed:
            self.scheduler.handle_outcomes(*zip(*self.unparsed, strict=True))
            self.unparsed = []
        try:
            keys, results = self.scheduler.update(self.now)
        except CrawlerError:
            self.is_stopped = True
            return
        for key, result in zip(keys, results, strict=True):
            assert key in self.keys and key not in self.results
            if result.hit_count is None:
                assert (key, result.status) in self.given_reasons
            else:
                assert (key, result.hit_count) in self.given_counts
            self.results[key] = result
        while request := self.scheduler.get_next_request(self.now):
            self.in_flight.append(request)
            self.start_times.append(self.now)
            self.queries.update({query.key: query for query in request.queries if not query.is_canary})

    @invariant()
    def check_limits(self):
        config = self.config
        assert sum(len(request.keys) for request in self.in_flight) <= config.max_concurrency
        assert all(len(request.keys) <= config.batch_size for request in self.in_flight)
        assert len(self.start_times) <= (config.max_requests or len(self.start_times))
        assert not config.rate or sum(time > self.now - 1 for time in self.start_times) <= 21
        assert all(query.failure_count <= config.retries for query in self.queries.values())
        in_flight = Counter(query for request in self.in_flight for query in request.queries)
        assert all(count == 1 and query.state.name == "IN_FLIGHT" for query, count in in_flight.items())

    def teardown(self):
        """Once the service is healthy, every query ends."""
        if not hasattr(self, "scheduler"):
            return
        self.scheduler.is_input_exhausted = True
        for _ in range(2000):
            if self.is_stopped or len(self.results) == len(self.keys):
                return
            self.respond_to_all("count", 1)
            self.advance_clock(2)
            self.check_limits()
        raise AssertionError(f"no result for {set(self.keys) - set(self.results)}")


def create_response(kind, keys):
    if kind in ("timeout", "descriptors"):
        failure = READ_TIMEOUT if kind == "timeout" else TOO_MANY_OPEN_FILES
        return failure, [failure] * len(keys)
    if kind in ("count", "zero"):
        error = Failure("http-500", "HTTP 500", True)
        outcomes = [
            error if key.startswith("bad") else get_hit_count(key) * (kind == "count") for key in keys
        ]
        return HttpResponse(200, b"", {}), outcomes
    status, headers = (429, {"retry-after": "2"}) if kind == "pause" else (kind, {})
    return HttpResponse(status, b"", headers), [Failure(f"http-{status}", "", status != 400)] * len(keys)


TestScheduler = SchedulerMachine.TestCase
TestScheduler.settings = settings(
    max_examples=100,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
