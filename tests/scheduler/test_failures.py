"""Outages, retries, throttling and batches, on the virtual clock."""

from collections import Counter
from itertools import pairwise

import pytest

from crawler import Stopped, UsageError
from crawler.count.http.failures import RESPONSE_TIMEOUT, TOO_MANY_OPEN_FILES
from crawler.count.models import Failure, LongPauseError, ResumeState
from crawler.pipeline.backoff import get_backoff
from tests.support.service import generate_words
from tests.support.simulator import Simulation

UNREACHABLE = Failure("unreachable", "cannot connect to the service: connection refused", True)


class Scripted:
    """`get_error(request)` returns None, a status, a status with headers, or a transport failure."""

    def __init__(self, get_error, latency=0.02):
        self.get_error, self.latency = get_error, latency

    def handle_request(self, request):
        match self.get_error(request):
            case None:
                request.send_count_after(self.latency)
            case Failure() as failure:
                request.fail(failure)
            case (status, headers):
                request.send_error(status, headers)
            case status:
                request.send_error(status)


def fail_between(start, end, error):
    return Scripted(lambda request: error if start <= request.arrival < end else None)


def fail_term(error):
    return Scripted(lambda request: error if "bad" in request.keys else None)


def get_messages(simulation):
    return " ".join(message for _, message in simulation.scheduler.notices)


def test_the_backoff_doubles_up_to_its_limit():
    assert [get_backoff(attempt, 0.25, 15) for attempt in (1, 2, 3, 7, 5000)] == [0.25, 0.5, 1, 15, 15]


@pytest.mark.parametrize("error", [401, 403, 429, 500, 503, UNREACHABLE])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_an_outage_uses_up_no_retry(error, batch_size):
    options = {"retries": 0, "max_concurrency": 16, "batch_size": batch_size}
    simulation = Simulation(fail_between(0.2, 60, error), generate_words(600), **options).run()
    assert simulation.wrong_keys == []
    assert "outage" in get_messages(simulation) and "is back" in get_messages(simulation)
    assert len(simulation.start_times) < 750


def test_probes_slow_down_to_one_in_five_seconds_until_max_outage():
    simulation = Simulation(fail_between(0.1, 1e9, 500), max_outage=100)
    with pytest.raises(Stopped, match=r"down \(HTTP 500\).*100 s"):
        simulation.run()
    gaps = [later - earlier for earlier, later in pairwise(simulation.start_times)]
    assert gaps[-3:] == pytest.approx([5] * 3, abs=0.1) and simulation.wrong_keys == []


def test_a_lasting_401_is_reported_as_expired_credentials():
    with pytest.raises(Stopped, match=r"credentials have expired.*--header-command"):
        Simulation(fail_between(0.1, 1e9, 401)).run()


def test_an_outage_too_short_for_a_canary_fails_no_term():
    simulation = Simulation(fail_between(0.2, 0.21, 403), generate_words(2000), retries=0).run()
    assert simulation.wrong_keys == [] and any(status == 403 for _, status, _ in simulation.log)


@pytest.mark.parametrize(("status", "attempt_count"), [(500, 3), (400, 1), (404, 1)])
def test_a_bad_term_uses_up_its_own_retries(status, attempt_count):
    simulation = Simulation(fail_term(status), [*generate_words(50), "bad", "last"], retries=2).run()
    assert (simulation.wrong_keys, simulation.results["bad"].status) == (["bad"], f"http-{status}")
    assert simulation.requested_keys.count("bad") == attempt_count


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("index", [0, 50])
def test_a_term_that_is_always_throttled_fails_alone(status, index):
    terms = generate_words(50)
    terms.insert(index, "bad")
    assert Simulation(fail_term(status), terms, retries=1).run(until=3600).wrong_keys == ["bad"]


@pytest.mark.parametrize("error", [403, UNREACHABLE])
@pytest.mark.parametrize(
    ("index", "concurrency", "batch_size"), [(300, 1, 1), (300, 512, 1), (999, 16, 1), (300, 512, 100)]
)
def test_a_term_that_triggers_a_firewall_fails_alone(error, index, concurrency, batch_size):
    block_times = []

    def get_error(request):
        if "bad" in request.keys:
            block_times.append(request.arrival)
        return error if block_times and request.arrival < block_times[-1] + 1 else None

    terms = generate_words(1000)
    terms[index] = "bad"
    simulation = Simulation(Scripted(get_error), terms, max_concurrency=concurrency, batch_size=batch_size)
    assert simulation.run(until=100).is_finished and simulation.wrong_keys == ["bad"]
    assert len(block_times) <= 5


def test_a_first_term_that_triggers_a_firewall_fails_alone():
    block_times = []

    def get_error(request):
        block_times.extend([request.arrival] * (request.term == "bad"))
        return 403 if block_times and request.arrival < block_times[-1] + 1 else None

    simulation = Simulation(Scripted(get_error, 0.001), ["bad", *generate_words(5)], max_concurrency=1).run()
    assert simulation.wrong_keys == ["bad"]


@pytest.mark.parametrize("status", [200, 302, 429, 503])
def test_retry_after_pauses_the_whole_job(status):
    class Pausing:
        def handle_request(self, request):
            headers = {"Retry-After": 7} if len(request.service.start_times) == 5 else None
            request.send_error(status, headers) if headers and status > 200 else request.send_count(headers)

    simulation = Simulation(Pausing(), generate_words(10), max_concurrency=1, retries=0).run()
    assert simulation.start_times[5] - simulation.start_times[4] >= 7 and simulation.wrong_keys == []


def test_a_term_that_always_gets_a_long_pause_stops_only_the_first_run():
    service, terms = fail_term((429, {"Retry-After": 3600})), [*generate_words(20), "bad", "last"]
    with pytest.raises(LongPauseError, match=r"come back at 2027-") as raised:
        Simulation(service, terms).run()
    assert raised.value.keys == ["bad"]
    simulation = Simulation(service, terms, resume=ResumeState(throttled_keys={"bad"})).run(until=600)
    assert simulation.is_finished and simulation.wrong_keys == ["bad"]


def test_a_spent_quota_fails_no_term_that_an_earlier_run_stopped_at():
    resume = ResumeState([("w", 1)], throttled_keys={"w0"})
    simulation = Simulation(Scripted(lambda _: (429, {"Retry-After": 3600})), ["w0"], resume=resume)
    with pytest.raises(LongPauseError):
        simulation.run()
    assert simulation.results == {}


@pytest.mark.parametrize(
    ("error", "exception", "message", "max_seconds"),
    [
        (UNREACHABLE, Stopped, "connection refused", 3.1),
        (RESPONSE_TIMEOUT, Stopped, "--timeout", 1),
        (403, UsageError, "403; check the key", 6.1),
        (404, UsageError, "404; check the URL", 6.1),
        (400, UsageError, "first 100 terms", 10),
        (500, Stopped, "first 100 terms", 60),
        (429, Stopped, r"down.*429", 70),
    ],
)
def test_a_job_with_no_count_stops_early(error, exception, message, max_seconds):
    simulation = Simulation(Scripted(lambda _: error), generate_words(5000), max_outage=60)
    with pytest.raises(exception, match=message):
        simulation.run()
    assert simulation.now <= max_seconds and len(set(simulation.requested_keys)) <= 100


def test_a_short_list_with_no_count_ends_with_failures():
    assert len(Simulation(Scripted(lambda _: 500), generate_words(99)).run().wrong_keys) == 99


@pytest.mark.parametrize("index", [0, 350])
@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_failed_batch_is_bisected(index, status):
    terms = generate_words(500)
    terms[index] = "bad"
    simulation = Simulation(fail_term(status), terms, batch_size=100).run()
    assert simulation.wrong_keys == ["bad"] and len(simulation.start_times) < 40


@pytest.mark.parametrize("resume", [None, ResumeState([("w", 1)])])
def test_a_forbidden_batch_endpoint_gives_way_to_single_searches(resume):
    service = Scripted(lambda request: 403 if request.is_batch else None)
    simulation = Simulation(service, generate_words(500), batch_size=100, resume=resume).run()
    assert simulation.wrong_keys == [] and len(simulation.start_times) < 600
    assert "single searches" in get_messages(simulation)


def test_keys_that_share_a_search_share_a_request():
    keys = [(term, str(year)) for term in generate_words(20) for year in range(26)]
    options = {"get_search_id": lambda key: key[0], "get_count": lambda _: 1}
    assert len(Simulation(Scripted(lambda _: None), keys, **options).run().start_times) == 20


def test_the_batch_size_follows_the_limits_both_ways():
    scheduler = Simulation(None, batch_size=100).scheduler
    scheduler.set_limits(40, None)
    assert scheduler.limits.batch_size == 10
    scheduler.set_limits(512, None)
    assert scheduler.limits.batch_size == 100


def test_concurrency_recovers_after_a_shortage_of_descriptors():
    def get_error(request):
        return TOO_MANY_OPEN_FILES if request.arrival < 2 and request.in_flight > 4 else None

    simulation = Simulation(Scripted(get_error), retries=0, max_concurrency=32).run(until=2)
    assert simulation.scheduler.throttle.limit <= 8
    assert simulation.run(until=12).scheduler.throttle.limit == 32 and simulation.wrong_keys == []


def test_a_lasting_shortage_of_descriptors_stops_the_job():
    with pytest.raises(Stopped, match="ulimit"):
        Simulation(fail_between(0.1, 1e9, TOO_MANY_OPEN_FILES), generate_words(5000)).run(until=60)


def test_max_requests_is_exact_and_keeps_the_zeros_that_it_paid_for():
    terms = [f"zero{index}" if index % 2 else f"w{index}" for index in range(1000)]
    simulation = Simulation(Scripted(lambda _: None), terms, max_requests=200)
    with pytest.raises(Stopped, match="--max-requests 200"):
        simulation.run()
    counts = Counter(result.hit_count > 0 for result in simulation.results.values())
    assert len(simulation.start_times) == 200 and counts[False] >= 0.8 * counts[True]


@pytest.mark.parametrize("is_retryable", [False, True])
def test_an_accepted_status_counts_as_a_count(is_retryable):
    class Estimating:
        def handle_request(self, request):
            request.respond(200, [Failure("inexact", "an estimate", is_retryable, 70)])

    simulation = Simulation(Estimating(), generate_words(150), accepted_statuses=["inexact"], retries=1).run()
    assert {result[:3] for result in simulation.results.values()} == {(70, "inexact", "an estimate")}


def test_the_recent_results_of_a_desynchronised_connection_are_requested_again():
    class Shifting:
        """Connection 1 gives wrong counts for a moment, and then bytes that no request asked for."""

        def handle_request(self, request):
            simulation = request.service
            if request.connection_id == 1 and 1 <= request.arrival < 1.03:
                simulation.call_later(0.02, request.respond, 200, [1])
                simulation.call_later(1.05 - request.arrival, simulation.scheduler.invalidate_connection, 1)
            else:
                request.send_count_after(0.02)

    simulation = Simulation(Shifting(), generate_words(400), max_concurrency=4).run()
    assert simulation.wrong_keys == [] and len(simulation.requested_keys) > 400
