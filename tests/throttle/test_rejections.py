"""429 and 503, on the virtual clock."""

import math
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.count.throttle.controller import ThrottleController
from tests.support.capacity import FaultInjector, FixedLatency, LoadShedder, Phases, RateLimiter
from tests.support.throttle import SimulatedJob, count_max_in_window


def test_503_responses_limit_the_concurrency():
    job = SimulatedJob(LoadShedder(0.05, 32)).run(20)
    assert job.measure().throughput >= 0.97 * 640
    assert job.measure().rejected_share <= 0.01
    assert not job.wrong_keys


@pytest.mark.parametrize(("initial", "final"), [(32, 8), (100, 50), (200, 20)])
def test_a_large_drop_of_a_503_limit_is_not_mistaken_for_noise(initial, final):
    job = SimulatedJob(Phases({0: LoadShedder(0.3, initial), 12: LoadShedder(0.3, final)})).run(50)
    assert job.measure(35).throughput >= 0.95 * final / 0.3
    assert job.measure(35).rejected_share <= 0.02


def test_a_503_limit_is_followed_down_and_up():
    service = LoadShedder(0.05, 32)
    job = SimulatedJob(service).run(5)
    for service.max_in_flight in (8, 48):
        measured = job.run(job.now + 15).measure(job.now - 4)
        assert measured.throughput >= 0.9 * service.get_capacity(512)
        assert measured.rejected_share <= 0.02


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize("options", [{"bucket_size": 20}, {"phase": 0}, {"phase": 0.7}], ids=str)
@pytest.mark.parametrize("seconds", [0.002, 0.05])
def test_the_rate_limit_is_estimated_from_429_responses(seconds, options, retry_after):
    job = SimulatedJob(RateLimiter(seconds, 200, retry_after=retry_after, **options)).run(20)
    assert job.measure().throughput >= 0.85 * 200
    assert job.measure(0.1).rejected_share <= 0.02  # slow start may overshoot the first window
    assert job.controller.is_throttled
    assert job.controller.get_limiting_factor() == "service"
    assert not job.wrong_keys


@pytest.mark.parametrize("retry_after", [None, 1])
def test_a_rate_limit_is_followed_down_and_up(retry_after):
    service = RateLimiter(0.02, 60, bucket_size=10, retry_after=retry_after)
    job = SimulatedJob(service).run(20)
    for service.rate in (15, 45):
        assert job.run(job.now + 200).measure(job.now - 40).throughput >= 0.85 * service.rate


def test_a_rate_limit_is_estimated_from_503_responses():
    measured = SimulatedJob(RateLimiter(0.002, 50, bucket_size=5, status=503)).run(60).measure(10)
    assert measured.throughput >= 0.85 * 50
    assert measured.rejected_share <= 0.02


def test_a_concurrency_limit_is_estimated_from_429_responses():
    measured = SimulatedJob(FaultInjector(FixedLatency(0.1), 429, min_in_flight=6)).run(120).measure(20)
    assert measured.throughput >= 0.8 * 50
    assert measured.rejected_share <= 0.02


@pytest.mark.parametrize(("status", "retry_after"), [(429, None), (503, None), (429, 1)])
def test_a_term_that_is_always_rejected_fails_and_slows_nothing(status, retry_after):
    job = SimulatedJob(
        FaultInjector(FixedLatency(0.05), status, term="w300", retry_after=retry_after), max_concurrency=16
    ).run(15)
    assert job.wrong_keys == ["w300"]
    assert job.measure(10).throughput >= 0.98 * 320
    assert not job.controller.is_throttled


def test_a_term_that_is_always_rejected_fails_in_a_throttled_job_too():
    job = SimulatedJob(FaultInjector(RateLimiter(0.02, 200, bucket_size=20), 429, term="w1000")).run(30)
    assert job.wrong_keys == ["w1000"]
    assert job.measure(5).throughput >= 0.95 * 200


def test_no_rejection_is_query_specific_while_every_request_is_rejected():
    controller, decision = ThrottleController(4, None), None
    for second in range(100):
        decision = controller.record_throttled(second, second + 0.01, 429, None, decision)
        assert not decision.is_query_specific
    assert 10 <= decision.retry_delay <= 30


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("share", [0.002, 0.1])
def test_random_rejections_do_not_throttle_the_job(status, share):
    for seed in range(2):
        job = SimulatedJob(
            FaultInjector(FixedLatency(0.05), status, probability=share, seed=seed), max_concurrency=16
        ).run(40)
        assert job.measure().throughput >= 0.75 * (1 - share) * 320, seed


def test_sporadic_rejections_do_not_slow_a_fast_job():
    job = SimulatedJob(FaultInjector(FixedLatency(0.01), 429, probability=0.001), max_concurrency=64).run(4)
    assert job.measure().throughput >= 0.9 * 6400


def test_a_rate_limit_is_estimated_among_random_rejections():
    services = [
        FaultInjector(RateLimiter(0.02, 20, 20), 429, probability=0.02, seed=seed) for seed in range(3)
    ]
    measurements = [SimulatedJob(service).run(300).measure() for service in services]
    assert mean(measured.throughput for measured in measurements) >= 0.75 * 20
    assert mean(measured.rejected_share for measured in measurements) <= 0.07


@pytest.mark.parametrize(("status", "retry_after"), [(429, None), (503, None), (503, 3)])
def test_a_burst_of_rejections_causes_backoff_and_then_full_recovery(status, retry_after):
    job = SimulatedJob(
        FaultInjector(FixedLatency(0.05), status, period=(3, 6), retry_after=retry_after), max_concurrency=32
    ).run(15)
    assert sum(3.5 <= time < 6 for time in job.start_times) <= 0.1 * 640 * 2.5
    assert job.measure(12).throughput >= 0.9 * 640
    assert not job.wrong_keys


def test_a_pause_stops_all_requests_and_no_burst_follows():
    job = SimulatedJob(FixedLatency(0.1), max_concurrency=100).run(2)
    job.controller.pause_until(5)
    after = [time for time in job.run(5.1).start_times if time > 2]
    assert after[0] >= 5
    assert count_max_in_window(0.01, after) <= 25


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize(("seconds", "rate"), [(0.01, 3), (0.5, 1), (0.5, 10)])
def test_low_rate_limits_are_estimated_with_no_failed_term(seconds, rate, retry_after):
    job = SimulatedJob(
        RateLimiter(seconds, rate, bucket_size=1.5, retry_after=retry_after), max_concurrency=16
    ).run(2000 / rate)
    assert not job.wrong_keys
    assert job.measure(1000 / rate).throughput >= 0.85 * rate
    assert job.measure(1000 / rate).rejected_share <= 0.02


@pytest.mark.parametrize("retry_after", [None, 100])
def test_a_throttled_job_recovers_its_rate_after_an_outage(retry_after):
    job = SimulatedJob(
        FaultInjector(RateLimiter(0.02, 50, bucket_size=10), 503, period=(30, 130), retry_after=retry_after)
    ).run(170)
    assert job.measure(150).throughput >= 0.85 * 50


CALLS = st.tuples(st.integers(0, 9), st.sampled_from([0, 1e-4, 0.05, 2, 500]), st.integers(1, 40))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(CALLS, min_size=20, max_size=60))
def test_any_order_of_events_leaves_the_limit_in_bounds(calls):
    controller, now, decision = ThrottleController(100, None), 0.0, None
    for kind, seconds, repeat_count in calls:
        for _ in range(repeat_count):
            assert 0 <= controller.try_start(now, controller.limit - 1) < math.inf
            sent_at, now = now, now + seconds
            if kind < 3:
                controller.record_success(sent_at, now, decision if kind else None)
            elif kind < 7:
                status, retry_after = 429 if kind % 2 else 503, seconds if kind == 5 else None
                decision = controller.record_throttled(
                    sent_at, now, status, retry_after, decision if kind == 6 else None
                )
            elif kind == 7:
                controller.record_error(sent_at, now, is_timeout=seconds > 1)
            elif kind == 8:
                controller.record_cpu_usage(repeat_count / 40)
            else:
                controller.record_recovery(now)
            assert 1 <= controller.limit <= 100
