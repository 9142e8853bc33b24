"""Outages and false counts through real sockets. tests/scheduler has the schedules, on a virtual clock."""

import asyncio
import email.utils
import itertools
import resource
import time
from random import Random

import pytest
from aiohttp import web

from crawler import Search, Stopped, UsageError, count_terms, iter_counts
from crawler.count.scheduler import scheduler
from tests.support.command import run_crawler, wait_until
from tests.support.faults import generate_terms
from tests.support.service import create_feed_response, format_rows, generate_words, get_hit_count


def get_counts(terms, service, **options):
    return [result.count for result in count_terms(terms, Search(url=service.url, **options))]


def test_a_restart_of_the_service_changes_nothing(service, job):
    service.handler = lambda *_: asyncio.sleep(600) if len(service.received_terms) > 150 else None
    terms = job.write(generate_words(800))
    with job.start(service.url, "--retries", 0, "--rate", "500/s") as process:
        wait_until(lambda: len(service.received_terms) > 150)
        service.stop()
        service.handler = None
        assert "outage" in process.stderr.readline()
        service.start()
        assert (process.wait(), job.text) == (0, format_rows(terms))


@pytest.mark.parametrize("zero_share", [0, 0.5])
def test_a_burst_of_zeros_leaves_no_false_zero(serve, zero_share):
    """The burst lasts for three canaries. One of a fixed length could miss them all, or span many probes."""
    rng, canary_count = Random(1), 0

    async def handler(term, request):
        nonlocal canary_count
        is_false_zero = len(service.requests) > 500 and canary_count < 3
        canary_count += is_false_zero and "Cache-Control" in request.headers and get_hit_count(term) > 0
        await asyncio.sleep(0.01 * rng.lognormvariate(0, 0.8))
        return create_feed_response(0) if is_false_zero else None

    terms, service = generate_terms(1000, zero_share, rng), serve(handler)
    assert get_counts(terms, service) == [*map(get_hit_count, terms)]
    assert canary_count == 3


def test_a_replica_that_answers_zero_changes_no_count(serve):
    request_numbers = itertools.count()
    service = serve(lambda *_: None if next(request_numbers) % 4 else create_feed_response(0))
    terms = generate_terms(300, 0.1, Random(1))
    assert get_counts(terms, service) == [*map(get_hit_count, terms)]
    assert any(request.headers.get("Cache-Control") == "no-cache" for request in service.requests)


def test_an_empty_index_leaves_the_output_untouched(service, job):
    job.write(generate_words(150, "zero"))
    job.output.write_text("old|1\n")
    process = job.run(service.url)
    assert (process.returncode, job.text) == (2, "old|1\n") and "--control" in process.stderr
    assert (job.run(service.url, "--control", "w").returncode, job.text) == (
        0,
        format_rows(generate_words(150, "zero")),
    )


def test_a_short_list_of_zeros_is_unchecked_and_says_so_under_quiet(service):
    process = run_crawler(
        "run", "-", "--url", service.url, "--format", "csv", "--quiet", input="zero1\nzero2\nzero1\n"
    )
    assert process.returncode == 0 and "unchecked" in process.stderr
    assert process.stdout.splitlines()[1:] == [
        "zero1,0,unchecked,,1",
        "zero2,0,unchecked,,2",
        "zero1,0,unchecked,,3",
    ]


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_pauses_the_whole_job(serve, is_date):
    arrival_times = []

    def handler(term, request):
        arrival_times.append(time.monotonic())
        value = email.utils.formatdate(time.time() + 2, usegmt=True) if is_date else "1"
        return web.Response(status=429, headers={"Retry-After": value}) if len(arrival_times) == 5 else None

    assert get_counts(generate_words(6), serve(handler), concurrency=1, retries=0) == [
        *map(get_hit_count, generate_words(6))
    ]
    assert arrival_times[5] - arrival_times[4] >= 0.99


def test_a_refused_connection_or_silence_stops_a_job_that_has_no_count(serve):
    stopped, silent = serve(), serve(lambda *_: asyncio.sleep(60))
    stopped.stop()
    with pytest.raises(Stopped, match="connection refused"):
        get_counts(generate_words(3), stopped, retries=0)
    with pytest.raises(Stopped, match="no response within --timeout"):
        get_counts(generate_words(1000), silent, timeout=0.3)


def test_a_login_page_stops_a_job_that_has_no_count(serve):
    page = "<!doctype html><html><body>Sign in</body></html>"
    service = serve(lambda *_: web.Response(text=page, content_type="text/html"))
    with pytest.raises(UsageError, match="HTML"):
        get_counts(generate_words(2), service)


def test_too_few_descriptors_fail_no_term(serve, job):
    terms = job.write(generate_words(600))
    process = job.run(
        serve(lambda *_: asyncio.sleep(0.03)).url,
        *("--retries", 0),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)),
    )
    assert (process.returncode, job.text) == (0, format_rows(terms))


def test_max_requests_counts_redirects(serve):
    def handler(term, request):
        if request.path == "/search":
            return web.Response(status=302, headers={"Location": f"/next?q={term}"})
        return None

    service = serve(handler)
    with pytest.raises(Stopped, match="--max-requests 25"):
        get_counts(generate_words(100), service, max_requests=25)
    assert len(service.requests) == 25


@pytest.mark.parametrize("status", [504, 200])
def test_a_late_second_response_moves_no_count_to_another_term(serve, status, monkeypatch):
    for name in ("MIN_RESULT_HOLD_SECONDS", "MAX_RESULT_HOLD_SECONDS"):  # a stalled server may exceed it
        monkeypatch.setattr(scheduler, name, 60)

    def handler(term, request):
        if term == "w100" and service.term_counts[term] == 1:
            body = create_feed_response(get_hit_count(term)).body
            head = b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n"
            request.transport.write(head % (status, len(body)) + body)
            return asyncio.sleep(0.003)
        return None

    service = serve(handler)
    assert get_counts(generate_words(300), service, concurrency=4) == [
        *map(get_hit_count, generate_words(300))
    ]


async def test_the_api_streams_and_leaves_nothing_running(service):
    async def generate_endless_terms():
        for number in itertools.count():
            yield f"w{number}"
            await asyncio.sleep(0.001)

    tasks = asyncio.all_tasks()
    results = iter_counts(generate_endless_terms(), service.url)
    first = await anext(results)
    await results.aclose()
    await asyncio.sleep(0)
    assert (first.term, first.count, first.line, asyncio.all_tasks()) == ("w0", get_hit_count("w0"), 1, tasks)
