"""A real Meilisearch server, against counts that are computed from the documents."""

import json
from datetime import datetime

import pytest

from tests.services.engines import (
    CORPUS_YEARS,
    CountChecker,
    add_punctuation,
    count_lines,
    get_usage_error,
    normalize_words,
    start_or_skip,
)
from tests.support.command import run_crawler
from tests.support.corpus import Corpus
from tests.support.meilisearch import MASTER_KEY, Meilisearch

pytestmark = [pytest.mark.external, pytest.mark.timeout(900)]

ENV = {"MEILISEARCH_API_KEY": MASTER_KEY}


def test_meilisearch(tmp_path):
    corpus = Corpus(1500, special_words=["NOT", "AND", "OR", "naïve"], years=CORPUS_YEARS)
    records = [
        {**record, "time": datetime.fromisoformat(record["date"]).timestamp()} for record in corpus.records
    ]
    with start_or_skip(Meilisearch) as server:
        settings = {
            "filterableAttributes": ["year", "time", "language"],
            "pagination": {"maxTotalHits": 5000},
        }
        url = server.create_index("corpus", records, searchableAttributes=["title", "text"], **settings)
        terms = add_punctuation([term for term in corpus.create_terms(150) if term.count(" ") < 2])
        check_query_options(url, CountChecker(corpus, tmp_path, terms, normalize=normalize_words, env=ENV))
        check_preflight(server, url)
        check_limits(server)


def check_query_options(url, checker):
    preset = "--service", "meilisearch", "--url", url
    both_fields = "title", "text"
    checker.check_counts(*preset, fields=both_fields)
    checker.check_counts(*preset, "--query", "${term}", "--cross", fields=both_fields)
    checker.check_counts(*preset, "--years", "--date-field", "time", row_count=30, fields=both_fields)
    checker.check_counts(*preset, "--field", "text", "--match", "all", "--years", "--date-field", "year")
    checker.check_counts(
        *preset, "--field", "title,text", "--cross", "--years", "--date-field", "year", fields=both_fields
    )
    checker.check_counts(
        *preset[:-1], url + "?filter=language=${language}", by_language=True, fields=both_fields
    )


def check_preflight(server, url):
    def get_error(*options):
        return get_usage_error("--service", "meilisearch", "--url", *options, env=ENV)

    assert "no documents" in get_error(server.create_index("empty", []))
    assert "not found" in get_error(url + "-absent")
    assert "no field txt; the nearest is text" in get_error(url, "--field", "title,txt")
    assert "filterableAttributes" in get_error(url, "--years", "2001", "--date-field", "date")
    assert "within --years" in get_error(url, "--years", "1900", "--date-field", "year")
    assert "cannot express --match any" in get_error(url, "--match", "any")


def check_limits(server):
    records = [{"text": "the cat. sleeps" if index < 30 else "the dog", "year": 2001} for index in range(35)]
    records.append({"text": "a big cow, a red bird, one big bird", "year": 2001})
    settings = {"pagination": {"maxTotalHits": 20}, "stopWords": ["the"], "filterableAttributes": ["year"]}
    preset = "--service", "meilisearch", "--url", server.create_index("capped", records, **settings)

    def get_statuses(terms, *options, env=ENV):
        lines = count_lines(terms, *preset, "--format", "jsonl", *options, env=env)
        return [(row["count"], row["status"]) for row in map(json.loads, lines)]

    assert get_statuses(["dog", "cat", "!", "the", "dog! dog"], "--accept", "inexact") == [
        (5, "ok"),
        (20, "inexact"),
        (None, "bad-term"),
        (None, "bad-term"),
        (None, "query-changed"),
    ]
    assert get_statuses(["a big bird", "big bird"]) == [(None, "inexact"), (1, "ok")]
    assert get_statuses(["big bird", "bird"], "--field", "text") == [(None, "inexact"), (1, "ok")]
    assert "maxTotalHits" in run_crawler("probe", "cat", *preset, env=ENV).stdout
    assert get_statuses(["dog", "a b c d e f g h i j k"], "--match", "all") == [(5, "ok"), (None, "bad-term")]
    assert get_statuses(["cat"], "--years", "2001", "--date-field", "year") == [(30, "ok")]

    # A key that may only search cannot read the cap.
    key = server.send_request("POST", "/keys", {"actions": ["search"], "indexes": ["*"], "expiresAt": None})[
        "key"
    ]
    assert get_statuses(["dog", "cat"], env={"MEILISEARCH_API_KEY": key}) == [(5, "ok"), (None, "inexact")]
