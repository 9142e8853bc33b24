"""`--rate`, on the virtual clock and through the command."""

import time
from subprocess import CompletedProcess

import pytest
from aiohttp import web

from crawler.count.throttle.limits import parse_rate
from tests.support.capacity import FaultInjector, FixedLatency, Phases, RateLimiter
from tests.support.command import run_crawler, start_crawler, wait_until
from tests.support.service import create_feed_response, format_rows, generate_words, get_hit_count
from tests.support.throttle import SimulatedJob, count_max_in_window


@pytest.mark.parametrize("text", ["1/m", "1/3s", "10/s", "500/m", "199/s", "5000/s"])
def test_the_rate_is_reached_and_never_exceeded_even_after_a_pause(text):
    rate = parse_rate(text)
    seconds = max(2 * rate.seconds, 50 / rate.per_second)
    job = SimulatedJob(FixedLatency(0.02), rate=text, max_outage=3600).run(seconds)
    assert job.measure(seconds / 2).throughput >= 0.95 * rate.per_second
    assert job.controller.get_limiting_factor() == "rate"
    job.controller.pause_until(1.5 * seconds)
    job.run(2.5 * seconds)
    assert count_max_in_window(rate.seconds, job.start_times) <= rate.requests
    assert count_max_in_window(0.5 / rate.per_second, job.start_times) <= max(1, rate.per_second / 200 + 1)


def test_a_rate_that_is_not_what_limits_the_job_is_not_reported():
    assert (
        SimulatedJob(FixedLatency(0.1), max_concurrency=4, rate="100/s")
        .run(10)
        .controller.get_limiting_factor()
        == "ceiling"
    )
    assert (
        SimulatedJob(RateLimiter(0.02, 20, bucket_size=5), rate="100/s")
        .run(30)
        .controller.get_limiting_factor()
        == "service"
    )


@pytest.mark.parametrize(
    "service",
    [
        FaultInjector(FixedLatency(0.02), 500, period=(10, 50)),
        Phases({0: FixedLatency(0.02), 10: FixedLatency(40), 12: FixedLatency(0.02)}),
    ],
    ids=["outage", "stall"],
)
def test_the_rate_is_reported_as_the_limit_again_after_a_gap(service):
    job = SimulatedJob(service, rate="5/s", max_concurrency=4).run(60)
    assert job.controller.get_limiting_factor() == "rate"


def run_with_rate(rate, service, terms):
    """Return the finished process, and a time just before its second request."""
    process = start_crawler("run", "-", "--url", service.url, "--rate", rate)
    print(terms[0], file=process.stdin, flush=True)
    wait_until(lambda: service.received_terms)
    time.sleep(0.3)  # idle time, which must not cause a burst
    started = time.monotonic()
    stdout, stderr = process.communicate("\n".join(terms[1:]))
    return CompletedProcess(process.args, process.returncode, stdout, stderr), started


def assert_rate_at_most(per_second, arrivals, started):
    """A busy machine can record an arrival late but never early, so each is measured from the start."""
    assert all(arrival - started >= index / per_second for index, arrival in enumerate(arrivals[1:]))


def test_retries_redirects_and_canaries_all_count(serve):
    arrivals = []

    def handler(term, request):
        arrivals.append(time.monotonic())
        if request.path == "/search" and term.endswith("1"):
            return web.Response(status=302, headers={"Location": f"/moved?q={term}"})
        return web.Response(status=500) if term.endswith("2") and service.term_counts[term] == 1 else None

    service = serve(handler)
    terms = generate_words(24) + generate_words(3, "zero")
    result, started = run_with_rate("15/s", service, terms)
    assert result.stdout == format_rows(terms)
    assert len(arrivals) >= len(terms) + 3 + 3 + 1
    assert_rate_at_most(15, arrivals, started)
    assert "limited by the rate limit" in result.stderr


def test_a_high_rate_holds_too(serve):
    arrivals = []
    service = serve(lambda term, request: arrivals.append(time.monotonic()))
    result, started = run_with_rate("500/s", service, generate_words(1000))
    assert result.stdout == format_rows(generate_words(1000))
    assert_rate_at_most(500, arrivals, started)


def test_throttling_turns_no_term_into_a_failure_even_with_no_retries(serve):
    bucket = RateLimiter(0, 100, bucket_size=5)

    def handler(term, request):
        bucket.refill_tokens(time.monotonic())
        if bucket.tokens < 1:
            return web.Response(status=429)
        bucket.tokens -= 1
        return None

    result = run_crawler(
        "run", "-", "--url", serve(handler).url, "--retries", 0, input="\n".join(generate_words(150))
    )
    assert (result.returncode, result.stdout) == (0, format_rows(generate_words(150)))


@pytest.mark.parametrize(("status", "headers"), [(429, {}), (503, {}), (429, {"Retry-After": "1"})])
def test_one_term_that_is_always_rejected_exhausts_its_retries(serve, status, headers):
    service = serve(lambda term, _: web.Response(status=status, headers=headers) if term == "w7" else None)
    result = run_crawler(
        "run", "-", "--url", service.url, "--retries", 1, input="\n".join(generate_words(50))
    )
    assert result.returncode == 1
    assert result.stdout == format_rows(generate_words(7)) + "w7|-1\n" + format_rows(generate_words(50)[8:])


def test_zeros_are_finished_under_a_quota_that_every_request_exhausts(serve):
    def handler(term, request):
        response = create_feed_response(get_hit_count(term))
        response.headers.update({"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "0.1"})
        return response

    terms = ["a", "zero1", "zero2", "b", "c", "zero3", "zero4"]
    assert run_crawler("run", "-", "--url", serve(handler).url, input="\n".join(terms)).stdout == format_rows(
        terms
    )
