"""Finding a service's capacity from its latency, on the virtual clock."""

import pytest

from crawler.count.throttle.controller import ThrottleController
from tests.support.capacity import FaultInjector, FixedLatency, WorkerPool
from tests.support.throttle import SimulatedJob


def test_a_job_starts_with_four_requests_and_never_exceeds_max_concurrency():
    job = SimulatedJob(FixedLatency(0.1), max_concurrency=16).run(0.09)
    assert len(job.start_times) == 4
    assert max(job.run(step / 20).controller.limit for step in range(2, 100)) == 16
    assert job.controller.get_limiting_factor() == "ceiling"


def test_a_slow_service_with_no_limit_soon_reaches_max_concurrency():
    assert SimulatedJob(FixedLatency(0.128)).run(1).controller.limit == 512


def test_a_queue_is_kept_short():
    job = SimulatedJob(WorkerPool(0.02, 8)).run(20)
    assert job.measure().throughput >= 0.98 * 400
    assert job.measure().latency <= 1.5 * 0.02
    assert job.controller.get_limiting_factor() == "service"


@pytest.mark.parametrize("seed", range(2))
def test_varying_costs_are_not_mistaken_for_a_queue(seed):
    service = WorkerPool(0.03, 24, sigma=1, seed=seed)
    measured = SimulatedJob(service).run(20).measure()
    assert measured.throughput >= 0.9 * service.get_capacity(512)
    assert measured.latency <= 1.5 * 0.03


def test_the_limit_follows_the_capacity_down_and_up_within_three_seconds():
    job = SimulatedJob(WorkerPool(0.05, 64, resizes={4: 16, 8: 64})).run(11)
    for resized_at, workers in ((4, 16), (8, 64)):
        measured = job.measure(resized_at + 2, resized_at + 3)
        assert measured.throughput >= 0.8 * workers / 0.05
        assert measured.latency <= 2 * 0.05


@pytest.mark.parametrize("factor", [0.3, 1.5, 5])
@pytest.mark.parametrize("workers", [2, 16, 1000])
def test_queries_that_change_their_cost_are_not_mistaken_for_a_queue(workers, factor):
    service = WorkerPool(0.1, workers)
    job = SimulatedJob(service, max_concurrency=32).run(5)
    service.latency *= factor
    measured = job.run(5 + 150 * service.latency).measure(5 + 100 * service.latency)
    assert measured.throughput >= 0.85 * service.get_capacity(32)
    assert measured.latency <= 2 * service.latency


def test_a_few_very_slow_terms_cost_no_concurrency():
    class TailLatency:
        def handle_request(self, request):
            request.send_count_after(5 if request.term.endswith("500") else 0.02)

    job = SimulatedJob(TailLatency(), max_concurrency=64)
    assert min(job.run(step / 10).controller.limit for step in range(3, 60)) == 64


def test_a_slow_input_neither_raises_the_limit_nor_slows_the_job_later():
    job = SimulatedJob(FixedLatency(0.05), max_concurrency=64, input_interval=0.1).run(60)
    assert job.controller.limit <= 6
    job.release_input()
    assert job.run(63).controller.limit == 64


@pytest.mark.parametrize("probability", [1, 0.5])
def test_fast_errors_never_raise_the_rate(probability):
    service = FaultInjector(FixedLatency(0.05), 500, probability=probability, period=(3, 9))
    job = SimulatedJob(service, max_concurrency=16).run(8)
    assert sum(time >= 4 for time in job.start_times) / 4 <= 1.02 * 16 / 0.05


def test_timeouts_lower_the_limit_and_a_recovery_restores_it():
    job = SimulatedJob(FixedLatency(0.1), max_concurrency=64).run(2)
    for second in range(3, 40):
        job.controller.record_error(second - 0.5, second, is_timeout=True)
    assert job.controller.limit == 1
    job.controller.pause_until(40)
    job.run(40).controller.record_recovery(40)
    assert job.run(42).controller.limit == 64


@pytest.mark.parametrize(("running_share", "waiting_share"), [(0.98, 0), (0.5, 0.48)])
def test_a_cpu_bound_client_keeps_enough_in_flight_to_batch(running_share, waiting_share):
    job = SimulatedJob(WorkerPool(0.001, 1))  # its own queue looks like a service with one worker
    for step in range(1, 12):
        job.run(step / 4).controller.record_cpu_usage(running_share, waiting_share)
    assert 64 <= job.run(3).controller.limit <= 128
    assert job.controller.get_limiting_factor() == "cpu"


@pytest.mark.parametrize("service", [WorkerPool(0.002, 2), WorkerPool(0.03, 24, sigma=1)])
def test_fast_responses_are_not_mistaken_for_a_cpu_bound_client(service):
    job = SimulatedJob(service)
    for step in range(1, 28):
        job.run(step / 4).controller.record_cpu_usage(0.6, 0.05)
    assert job.measure(5).latency < 2 * service.latency
    assert job.controller.get_limiting_factor() == "service"


def test_a_new_max_concurrency_takes_effect():
    controller = ThrottleController(1, None)
    controller.set_limits(64, None)
    assert controller.limit == 4
    job = SimulatedJob(FixedLatency(0.05), max_concurrency=64).run(2)
    job.controller.set_limits(8, None)
    assert job.controller.limit == 8
    job.run(4).controller.set_limits(100, None)
    assert job.run(6).controller.limit == 100
