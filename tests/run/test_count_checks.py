"""The checks that compare many counts: an ignored term, an unflagged cap and a replaced index."""

import itertools

import pytest
from aiohttp import web

from crawler import Progress, Search, UsageError, count_file, count_terms
from crawler.count.counter import window
from crawler.count.counter.checks import NONSENSE_TERM
from crawler.count.models import QueryResult
from tests.support.service import create_feed_response, generate_words, get_hit_count


@pytest.mark.parametrize("term_count", [5, 50_000])
@pytest.mark.parametrize("growth", [0, 1])
def test_a_service_that_ignores_the_term_stops_the_job(serve, term_count, growth):
    index_sizes = itertools.count(500, growth)
    service = serve(lambda *_: create_feed_response(next(index_sizes)))
    with pytest.raises(UsageError, match="ignoring the term"):
        count_terms(generate_words(term_count), service.url)
    assert len(service.requests) < 50_000


def test_a_query_that_adds_the_term_to_a_large_base_passes(serve):
    service = serve(lambda term, _: create_feed_response(5000 + get_hit_count(term) % 9))
    assert [result.count for result in count_terms(generate_words(50), service.url)] == [
        5000 + get_hit_count(term) % 9 for term in generate_words(50)
    ]


def test_a_list_whose_counts_are_all_1_passes(serve):
    service = serve(lambda term, _: create_feed_response(int(term != NONSENSE_TERM)))
    assert [result.count for result in count_terms(generate_words(200), service.url)] == [1] * 200
    assert NONSENSE_TERM in service.received_terms


@pytest.mark.parametrize(
    ("counts", "inexact_indexes"),
    [
        ([5, 1000, 30, 1000, 999], [1, 3]),
        ([10_000, 10_000, 7], [0, 1]),
        ([1000, 1000, 1000, *range(1, 300), 1001], []),
        ([5, 1000, 30], []),
        ([1234, 1234, 3], []),
        ([100, 100, 3], []),
    ],
)
def test_a_shared_round_maximum_is_inexact(serve, counts, inexact_indexes):
    service = serve(
        lambda term, _: create_feed_response(0 if term == NONSENSE_TERM else counts[int(term[1:])])
    )
    results = count_terms(generate_words(len(counts)), service.url)
    expected = [(None, "inexact") if i in inexact_indexes else (n, "ok") for i, n in enumerate(counts)]
    assert [(result.count, result.status) for result in results] == expected


async def test_a_cap_is_found_beyond_the_reorder_window_and_can_be_accepted(serve, job, monkeypatch):
    monkeypatch.setattr(window, "MAX_WINDOW_ROWS", 10)
    job.write(generate_words(1200, "a rather long term that fills a batch "))
    service = serve(lambda term, _: create_feed_response(min(1000, get_hit_count(term) % 1100 + 1)))
    progress = await count_file(job.input, job.output, service.url, progress=Progress())
    assert "|1000\n" not in job.text and job.text.count("|-1\n") == progress.failures["inexact"] > 50
    search = Search(url=service.url, accept=["inexact"])
    progress = await count_file(job.input, job.output, search, update=True)
    assert "|-1\n" not in job.text and not progress.failures


@pytest.mark.parametrize(
    ("get_new_count", "is_refused"), [(lambda n: 2 * n, True), (lambda n: n + n // 50, False)]
)
def test_a_resume_on_another_index_is_refused(service, job, get_new_count, is_refused):
    job.write(generate_words(200))
    assert job.run(service.url, "--max-requests", 100).returncode == 3
    service.handler = lambda term, _: create_feed_response(get_new_count(get_hit_count(term)))
    process = job.run(service.url)
    assert (process.returncode, "add --fresh" in process.stderr) == ((2, True) if is_refused else (0, False))
    assert job.output.exists() != is_refused


async def test_a_failure_is_counted_while_an_earlier_row_is_still_waiting(serve, job):
    progress = Progress()

    def handler(term, request):
        if term == "slow" and not progress.failures:
            return web.Response(status=500)
        return web.Response(status=400) if term == "bad" else None

    job.write(["a", "slow", "bad", "bad", "b"])
    await count_file(job.input, job.output, Search(url=serve(handler).url, retries=20), progress=progress)
    assert (progress.done, progress.failures, progress.histogram.total()) == (5, {"http-400": 2}, 3)


def test_a_repeated_key_is_requested_once_among_the_latest_distinct_keys():
    deduplicator, requested = window.QueryDeduplicator(), []
    terms = generate_words(window.REMEMBERED_KEYS + 20_000)
    for keys in (
        ["kept"],
        terms[: window.REMEMBERED_KEYS],
        ["kept"],
        terms[window.REMEMBERED_KEYS :],
        ["kept", "w0"],
    ):
        new_keys, _ = deduplicator.add(keys, window_size=0)
        deduplicator.finish(new_keys, [QueryResult(1, "ok", "", 0)] * len(new_keys))
        requested += new_keys
    assert (requested.count("kept"), requested.count("w0")) == (1, 2)
