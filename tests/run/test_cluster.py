"""`run` on Dask: the same output and guarantees as in one process, whatever happens to the workers."""

import asyncio
import random
import subprocess
import sys
import time

import pytest
from aiohttp import web

from crawler import Stopped, UsageError
from crawler.count.distributed.shares import count_usable_workers, get_share
from crawler.count.throttle.limits import Rate
from crawler.pipeline.progress import Progress
from tests.support.cluster import Cluster
from tests.support.command import wait_until
from tests.support.service import create_feed_response, format_rows, generate_words, get_hit_count

external = pytest.mark.external


@pytest.mark.parametrize(
    ("available_count", "max_concurrency", "rate", "expected_count"),
    [(3, 16, None, 3), (8, 2, None, 2), (4, 512, Rate(3), 1), (9, 512, Rate(1000), 5)],
)
def test_the_shares_add_up_to_the_limits(available_count, max_concurrency, rate, expected_count):
    assert count_usable_workers(available_count, max_concurrency, rate) == expected_count
    shares = [get_share(index, expected_count, max_concurrency, rate) for index in range(expected_count)]
    concurrencies, rates = zip(*shares, strict=True)
    assert sum(concurrencies) == max_concurrency and min(concurrencies) >= 1
    assert not rate or sum(share.per_second for share in rates) == pytest.approx(rate.per_second)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The address of a cluster of two workers, for tests that leave it running."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started.address


class SlowHandler:
    """Delays each response of `handler`, so that a second worker has time to join the job."""

    def __init__(self, handler=None, seconds=0.005):
        self.handler, self.seconds = handler, seconds
        self.in_flight = self.max_in_flight = 0

    async def __call__(self, term, request):
        response = self.handler and self.handler(term, request)
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.seconds)
        finally:
            self.in_flight -= 1
        return response


def generate_terms(count, zero_share):
    rng = random.Random(0)
    return [f"zero{index}" if rng.random() < zero_share else f"w{index}" for index in range(count)]


def count_on_both_workers(job, service, scheduler, **options):
    progress = Progress()
    job.count(service.url, scheduler=scheduler, concurrency=16, progress=progress, **options)
    assert [worker.done > 0 for worker in progress.workers.values()] == [True, True]
    return progress


@external
def test_local_workers_give_the_same_output_through_a_burst_of_zeros(serve, job):
    started_at = []

    def handler(term, request):
        if len(service.received_terms) > 2000:
            started_at[:] = started_at or [time.monotonic()]
            if time.monotonic() < started_at[0] + 1.5:
                return create_feed_response(0)
        return web.Response(status=400) if term == "bad" else None

    service = serve(handler)
    terms = job.write([*generate_words(30, "zero"), *generate_words(5000), "w1", "zero", "bad"])
    result = job.run(service.url, "--workers", 2)
    assert (result.returncode, job.text) == (1, format_rows(terms[:-1]) + "bad|-1\n")
    assert result.stderr.count("outage") == 1


@external
def test_the_api_prints_no_dask_log(service):
    script = "import sys, crawler; crawler.count_terms(['a'], crawler.Search(url=sys.argv[1], workers=1))"
    result = subprocess.run([sys.executable, "-c", script, service.url], capture_output=True, text=True)
    assert (result.returncode, result.stderr, service.received_terms[:1]) == (0, "", ["a"])


@external
def test_workers_that_join_and_die_change_nothing_and_share_the_concurrency(serve, job, cluster):
    handler = SlowHandler(seconds=0.02)
    service, terms = serve(handler), job.write(generate_words(4000))
    arguments = ("--scheduler", cluster.address, "--concurrency", 8, "-H", "X-Key: SECRETVALUE")
    with job.start(service.url + "&token=SECRETVALUE", *arguments) as process:
        wait_until(lambda: len(service.received_terms) > 100)
        cluster.add_worker()
        request_count = len(service.received_terms)
        wait_until(lambda: len(service.received_terms) > request_count + 300)
        assert handler.max_in_flight <= 8
        cluster.workers[0].kill()
        stderr = process.communicate()[1]
    assert (process.returncode, job.text) == (0, format_rows(terms))
    assert "lost the worker" in stderr
    assert "SECRETVALUE" not in cluster.read_logs() + stderr


@external
def test_a_lost_scheduler_stops_the_job_and_it_resumes_in_one_process(serve, job, cluster):
    service, terms = serve(), job.write(generate_words(3000))
    started_at = time.monotonic()
    with job.start(service.url, "--scheduler", cluster.address, "--rate", "400/s") as process:
        wait_until(lambda: len(service.received_terms) > 1200)
        assert len(service.received_terms) <= 400 * (time.monotonic() - started_at)
        cluster.scheduler.kill()
        stderr = process.communicate()[1]
    assert process.returncode == 3 and "scheduler" in stderr and "Traceback" not in stderr
    assert (job.run(service.url).returncode, job.text) == (0, format_rows(terms))
    assert len(service.received_terms) < 3600


@external
@pytest.mark.parametrize(("zero_share", "burst_length"), [(0, 5), (0.01, 50), (0.4, 150)])
def test_a_short_burst_leaves_no_false_zero(serve, job, scheduler, zero_share, burst_length):
    arrivals = []

    def handler(term, request):
        arrivals.append(time.monotonic())
        is_in_burst = 2500 < len(arrivals) <= 2500 + burst_length and arrivals[-1] < arrivals[2500] + 2
        return create_feed_response(0) if is_in_burst else None

    service = serve(SlowHandler(handler))
    terms = job.write(generate_terms(4000, zero_share))
    count_on_both_workers(job, service, scheduler)
    assert job.text == format_rows(terms)


@external
def test_a_replica_that_answers_0_leaves_no_false_zero(serve, job, scheduler):
    rng = random.Random(1)
    service = serve(SlowHandler(lambda *_: create_feed_response(0) if rng.random() < 0.25 else None))
    terms = job.write(generate_terms(3000, 0.02))
    count_on_both_workers(job, service, scheduler)
    assert job.text == format_rows(terms)


@external
def test_a_healthy_service_gets_few_extra_requests_and_all_are_counted(serve, job, scheduler):
    service, terms = serve(SlowHandler()), job.write(generate_terms(5000, 0.3))
    progress = count_on_both_workers(job, service, scheduler)
    assert job.text == format_rows(terms)
    assert progress.counters["requests"] == len(service.received_terms) <= 1.1 * len(terms)
    assert progress.gauges["latency_seconds"] >= 0.005


@external
@pytest.mark.parametrize(
    ("create_response", "message"),
    [
        (lambda: create_feed_response(0), "--control"),
        (lambda: create_feed_response(777), "ignor"),
        (lambda: web.Response(status=403), "403"),
    ],
)
def test_an_unusable_service_leaves_the_output_untouched(serve, job, scheduler, create_response, message):
    job.write(generate_words(1000))
    job.output.write_text("old|1\n")
    with pytest.raises(UsageError, match=message):
        job.count(serve(lambda *_: create_response()).url, scheduler=scheduler)
    assert job.text == "old|1\n"


@external
def test_an_unflagged_cap_is_not_written_as_a_count(serve, job, scheduler):
    terms = job.write(generate_words(2000))
    job.count(
        serve(lambda term, _: create_feed_response(min(get_hit_count(term) // 9, 10_000))).url,
        scheduler=scheduler,
    )
    counts = [get_hit_count(term) // 9 for term in terms]
    assert [int(row.partition("|")[2]) for row in job.text.split()] == [
        n if n < 10_000 else -1 for n in counts
    ]


@external
@pytest.mark.parametrize("max_requests", [30, 6000])
def test_max_requests_is_exact_and_the_job_resumes_on_the_same_index(serve, job, scheduler, max_requests):
    service, terms = serve(SlowHandler()), job.write(generate_terms(7000, 0.1))
    with pytest.raises(Stopped, match=f"--max-requests {max_requests} "):
        job.count(service.url, scheduler=scheduler, concurrency=16, max_requests=max_requests)
    assert len(service.received_terms) == max_requests
    service.handler = lambda term, _: create_feed_response(3 * get_hit_count(term))
    with pytest.raises(UsageError, match="--fresh"):
        job.count(service.url, scheduler=scheduler)
    service.handler = None
    job.count(service.url, scheduler=scheduler, max_requests=7900 - max_requests * 8 // 10)
    assert job.text == format_rows(terms)


@external
def test_retry_after_pauses_every_worker(serve, job, scheduler):
    arrivals = []

    def handler(term, request):
        arrivals.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "3"}) if len(arrivals) == 2000 else None

    terms = job.write(generate_words(6000))
    count_on_both_workers(job, serve(SlowHandler(handler)), scheduler)
    assert job.text == format_rows(terms)
    assert not [arrival for arrival in arrivals if 1.5 < arrival - arrivals[1999] < 3]


@external
def test_a_term_that_always_gets_a_long_pause_stops_only_one_run(serve, job, scheduler):
    def handler(term, request):
        return web.Response(status=429, headers={"Retry-After": "3600"}) if term == "bad" else None

    service, terms = serve(handler), job.write([*generate_words(1000), "bad"])
    with pytest.raises(Stopped, match="--max-outage"):
        job.count(service.url, scheduler=scheduler, retries=0)
    job.count(service.url, scheduler=scheduler, retries=0)
    assert job.text == format_rows(terms[:-1]) + "bad|-1\n"
