"""The Python API: types, journals, the progress bar and data frames."""

import asyncio
import contextlib
import datetime
import itertools
import json
import re

import pandas
import polars
import pytest
from aiohttp import web

from crawler import Progress, Result, Search, UsageError, count_file, count_frame, count_terms, iter_counts
from crawler.count.config import parse_max_age, resolve_search
from crawler.count.throttle.limits import parse_rate
from tests.support.service import generate_words, get_hit_count

UNUSED_URL = "http://127.0.0.1:9/?q=${term}"


def reject_bad_term(term, request):
    return web.Response(status=400) if term == "bad" else None


def test_count_terms_skips_blank_terms_and_accepts_integers(service):
    assert count_terms([" a ", "", 7157], service.url) == [
        Result("a", get_hit_count("a"), "ok", "", 1),
        Result("7157", get_hit_count("7157"), "ok", "", 3),
    ]
    assert count_terms([], service.url) == []


def test_a_term_that_cannot_be_encoded_fails_alone(service, tmp_path):
    for _ in range(2):
        results = count_terms(["a", "b\udc80", "a\0"], service.url, journal=tmp_path / "j", update=True)
        assert [result.count for result in results[:2]] == [get_hit_count("a"), None]


def test_values_are_converted_to_the_command_line_types(tmp_path):
    search = Search(field=["title", "body"], data={"q": "${term}"}, years=range(2000, 2003), cacert=tmp_path)
    assert (search.field, json.loads(search.data)) == ("title,body", {"q": "${term}"})
    assert (search.years, search.cacert) == ("2000-2002", str(tmp_path))
    for rate in (10, 2.5, 1 / 3):
        assert parse_rate(Search(rate=rate).rate).per_second == pytest.approx(rate)
    assert parse_max_age("1.5d") == parse_max_age(datetime.timedelta(hours=36)) == 129_600


@pytest.mark.parametrize(
    ("terms", "fields", "options", "message"),
    [
        ("abc", {}, {}, "terms must be a list"),
        (None, {}, {}, "terms must be a list"),
        (["a", 1.5], {}, {}, "terms[1] must be a str or an int, got float"),
        (["a", "b", None], {}, {}, "terms[2] must be a str or an int, got NoneType"),
        (pandas.DataFrame({"a": ["x"]}), {}, {}, "use count_frame"),
        (["a"], {}, {"journal": ""}, "journal must not be an empty path"),
        ([True], {}, {}, "terms[0]"),
        (["a"], {"field": ["a", 1]}, {}, "field[1] must be a str, got int"),
        (["a"], {"headers": {"X-Key": 5}}, {}, "headers['X-Key'] must be a str"),
        (["a"], {"headers": ["A: b"]}, {}, "headers must be a mapping"),
        (["a"], {"data": {"q": {1}}}, {}, "data cannot be written as JSON"),
        (["a"], {"timeout": "5"}, {}, "timeout must be a number, got str"),
        (["a"], {"timeout": -3}, {}, "greater than 0 seconds, got -3"),
        (["a"], {"concurrency": 2.5}, {}, "concurrency must be an int"),
        (["a"], {"rate": 0}, {}, "rate must be"),
        (["a"], {"raw": "no"}, {}, "raw must be a bool"),
        (["a"], {"accept": "timeout"}, {}, "--accept must be one of inexact, query-changed"),
        (["a"], {"years": "2025-2000"}, {}, "earlier year"),
        (["a"], {"years": "20-25"}, {}, "four-digit"),
        (["a"], {"data": "@absent.json"}, {}, "--data: cannot read absent.json"),
        (["a"], {"data": "q=${term}&l=${lang}"}, {}, "column 'lang'"),
        (["a"], {}, {"progress": "yes"}, "progress must be"),
        (["a"], {}, {"journal": 5}, "journal must be a str or a path"),
        (["a"], {}, {"update": True}, "--update requires journal=PATH"),
        (["a"], {}, {"journal": "j", "max_age": "30"}, "such as 30d"),
        (["a"], {}, {"journal": "j", "update": True, "fresh": True}, "only one"),
    ],
)
def test_an_invalid_argument_raises_usage_error(terms, fields, options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        count_terms(terms, Search(url=UNUSED_URL, **fields), **options)


@pytest.mark.parametrize(
    "options", [{"input": 1}, {"search": {}}, {"column": []}, {"limit": "5"}, {"plot": 1}]
)
async def test_count_file_names_an_argument_of_the_wrong_type(options):
    with pytest.raises(UsageError, match=f"^{next(iter(options))} must be"):
        await count_file(**{"input": "-", "output": "-", "search": UNUSED_URL, **options})


def test_a_template_file_loses_its_byte_order_mark_and_final_line_break(tmp_path):
    (tmp_path / "body").write_bytes(b"\xef\xbb\xbfq=${term}\r\n")
    assert resolve_search(Search(data=f"@{tmp_path / 'body'}")).data == "q=${term}"


async def test_iter_counts_yields_each_result_before_an_async_source_continues(service):
    received = asyncio.Queue()

    async def generate_terms():
        for term in ("a", "b"):
            yield term
            assert await received.get() == term
        for term in generate_words(3000):
            yield term
        raise KeyError("source")

    with pytest.raises(KeyError, match="source"):
        async for result in iter_counts(generate_terms(), service.url):
            assert result.count == get_hit_count(result.term)
            received.put_nowait(result.term)


async def test_closing_iter_counts_stops_an_endless_job(service):
    tasks, progress = asyncio.all_tasks(), Progress()
    async with contextlib.aclosing(iter_counts(itertools.count(), service.url, progress=progress)) as results:
        assert await anext(results) == Result("0", get_hit_count("0"), "ok", "", 1)
    assert progress.done and asyncio.all_tasks() == tasks


def test_count_terms_keeps_a_journal_and_shows_a_bar(service, tmp_path, capsys):
    count_terms(["a", "b"], service.url, journal=tmp_path / "journal")
    results = count_terms(
        ["c", "a", "b"], service.url, journal=tmp_path / "journal", update=True, progress=True
    )
    assert [result.count for result in results] == list(map(get_hit_count, "cab"))
    assert sorted(service.received_terms) == ["a", "b", "c"]
    assert "3/3" in capsys.readouterr().err


def test_provenance_gives_the_query_without_secrets_and_its_time(service):
    (result,) = count_terms(["a b"], service.url + "&api_key=hunter22", provenance=True)
    assert "q=a%20b" in result.query and "hunter22" not in result.query
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(result.retrieved_at)
    assert abs(age.total_seconds()) < 120


def test_count_frame_aligns_counts_with_a_pandas_index(serve):
    frame = pandas.DataFrame({"name": ["a", None, " ", "bad", "a"], "count": 1}, index=[9, 9, 3, 1, 0])
    actual = count_frame(frame, "name", serve(reject_bad_term).url)
    assert list(frame) == ["name", "count"] and list(actual) == [
        "name",
        "count",
        "count_2",
        "status",
        "detail",
    ]
    expected = pandas.Series(
        [get_hit_count("a"), None, None, None, get_hit_count("a")], frame.index, "Int64", "count_2"
    )
    pandas.testing.assert_series_equal(actual["count_2"], expected)
    assert actual["status"].fillna("null").tolist() == ["ok", "null", "null", "http-400", "ok"]


@pytest.mark.parametrize("library", [pandas, polars])
def test_count_frame_searches_float_identifiers_as_integers_with_their_columns(service, library):
    frame = library.DataFrame(
        {"id": [7157.0, float("nan"), 7157.0, 7157.0], "Lang": ["de", "de", "a&b", "de"]}
    )
    actual = count_frame(frame, "id", service.url + "&lang=${lang}", provenance=True)
    assert isinstance(actual, library.DataFrame)
    assert [None if pandas.isna(count) else count for count in actual["count"]] == [
        get_hit_count("7157"),
        None,
        *[get_hit_count("7157")] * 2,
    ]
    assert sorted(request.query["lang"] for request in service.requests) == ["a&b", "de"]
    assert actual["query"][2].endswith("q=7157&lang=a%26b")
    assert count_frame(frame.head(0), "id", service.url).shape == (0, 5)


@pytest.mark.parametrize(
    ("frame", "column", "message"),
    [
        ({"a": ["x"]}, "a", "frame must be a pandas or Polars DataFrame, got dict"),
        (polars.DataFrame({"a": ["x"]}), "b", "no column 'b'; its columns are 'a'"),
        (polars.DataFrame({"a": ["x"]}), ["a"], "column must be"),
        (pandas.DataFrame([["x", "y"]], columns=["a", "a"]), "a", "2 columns named 'a'"),
        (pandas.DataFrame({"a": ["x", datetime.date(2020, 3, 1)]}), "a", "frame['a'].iloc[1] must be"),
    ],
)
def test_count_frame_refuses_an_invalid_frame_or_column(frame, column, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        count_frame(frame, column, UNUSED_URL)
