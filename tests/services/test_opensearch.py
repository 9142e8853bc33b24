"""A real OpenSearch server, against counts that are computed from the documents."""

import json

import pytest

from tests.services.engines import CORPUS_YEARS, CountChecker, count_lines, get_usage_error, start_or_skip
from tests.support.command import run_crawler, start_crawler, wait_until
from tests.support.corpus import Corpus
from tests.support.opensearch import OpenSearch

pytestmark = [pytest.mark.external, pytest.mark.timeout(900)]

BOTH_FIELDS = ("title", "text")
BY_LANGUAGE = {
    "bool": {"must": {"match_phrase": {"text": "${term}"}}, "filter": {"term": {"language": "${language}"}}}
}


def test_opensearch(tmp_path):
    """It is one test, since the server is slow to start."""
    corpus = Corpus(20_000, years=CORPUS_YEARS)
    with start_or_skip(OpenSearch) as server:
        url = server.create_index("corpus", corpus.records, shard_count=2)
        check_templates(url)
        check_preflight(server, url)
        check_query_options(server, url, CountChecker(corpus, tmp_path, corpus.create_terms(150)))
        check_analysed_terms(server)
        check_restart(server, url, corpus, tmp_path)


def check_templates(url):
    preset = "--service", "opensearch", "--url", url
    assert count_lines(["*", "a AND ("], *preset, "--raw") == ["*|20000", "a AND (|-1"]
    assert count_lines(["*"], "--url", url + "/_count?q=${term}") == ["*|20000"]
    assert count_lines(["*"], "--url", url + "/_search?q=${term}") == ["*|-1"]
    assert count_lines(["*"], "--url", url + "/_search?q=${term}&terminate_after=5") == ["*|-1"]


def check_preflight(server, url):
    preset = "--service", "opensearch", "--url"
    assert "no such index" in get_usage_error(*preset, url + "-absent")
    assert "no documents" in get_usage_error(*preset, server.create_index("empty", []))
    assert "no field txt; the nearest is text" in get_usage_error(*preset, url, "--field", "title,txt")
    assert "no field txt" in get_usage_error(*preset, url, "--query", '{"match": {"txt": ${term}}}')
    assert "no field txt" in get_usage_error(*preset, url, "--query", "txt:${term}")
    assert "within --years" in get_usage_error(*preset, url, "--years", "1900", "--date-field", "date")
    assert "is a keyword" in run_crawler("probe", "en", *preset, url, "--field", "language").stderr
    properties = {"text": {"type": "text"}, "unused": {"type": "text"}, "notes": {"type": "nested"}}
    url = server.create_index("nested", [{"text": "a", "notes": [{"body": "a"}]}], properties=properties)
    assert "no document has the field unused" in get_usage_error(*preset, url, "--field", "unused")
    assert "nested --query" in get_usage_error(*preset, url, "--field", "notes.body")
    assert "is an object" in get_usage_error(*preset, url, "--field", "notes")
    assert "omits the nested field notes" in run_crawler("probe", "a", *preset, url).stderr
    query = '{"nested": {"path": "notes", "query": {"match": {"notes.body": ${term}}}}}'
    assert count_lines(["a"], *preset, url, "--query", query) == ["a|1"]


def check_query_options(server, url, checker):
    preset = "--service", "opensearch", "--url", url
    text = *preset, "--field", "text"
    both = *preset, "--field", "title^3,text"
    checker.check_counts(*preset, fields=BOTH_FIELDS, row_count=20)
    checker.check_counts(*text, "--match", "all")
    checker.check_counts(*both, "--match", "all", "--exclude", fields=BOTH_FIELDS)
    checker.check_counts(*both, "--match", "any", "--synonyms", fields=BOTH_FIELDS)
    checker.check_counts(*text, "--synonyms", "--exclude", "--cross")
    for date_field in ("year", "date"):
        search_count = server.count_searches()
        checker.check_counts(*text, "--synonyms", "--exclude", "--years", "--date-field", date_field)
        assert server.count_searches() - search_count < 2 * 150 * 2, "a term costs one search a shard"
    checker.check_counts(*both, "--cross", "--years", "--date-field", "date", fields=BOTH_FIELDS)

    json_query = "--query", json.dumps(BY_LANGUAGE, indent=1)
    checker.check_counts(*preset, *json_query, by_language=True)
    years = "--years", "--date-field", "year"
    checker.check_counts(
        *preset, *json_query, "--synonyms", "--exclude", "--match", "all", *years, by_language=True
    )
    text_query = "--query", "${term} AND language:${language}"
    checker.check_counts(
        *both, *text_query, "--synonyms", "--exclude", *years, by_language=True, fields=BOTH_FIELDS
    )
    checker.check_counts(
        *preset, "--query", 'title:"${term}" OR text:${term}', "--exclude", fields=BOTH_FIELDS
    )

    source = {
        "query": json.loads(
            json.dumps(BY_LANGUAGE).replace("${term}", "{{q}}").replace("${language}", "{{l}}")
        )
    }
    server.send_request("PUT", "/_scripts/site", {"script": {"lang": "mustache", "source": source}})
    stored = "--query", '{"id": "site", "params": {"q": ${term}, "l": ${language}}}'
    checker.check_counts(*preset, *stored, by_language=True)
    server.send_request(
        "PUT", "/_scripts/all", {"script": {"lang": "mustache", "source": {"query": {"match_all": {}}}}}
    )
    assert count_lines(["a"], *preset, "--query", '{"id": "all", "params": {"q": ${term}}}') == ["a|20000"]

    clauses = [{"match_phrase": {"text": "${term}"}}, {"match_phrase": {"text": "${other}"}}]
    body = {"query": {"bool": {"filter": [*clauses, {"term": {"year": "${year}"}}]}}}
    checker.check_counts("--url", url + "/_count", "--data", json.dumps(body), "--cross", "--years")


def check_analysed_terms(server):
    """A term that the analyser reduces to no token must not leave the rest of the query to match alone."""
    records = [{"text": "the cat", "year": 2001}, {"text": "dog", "year": 2001}]
    url = server.create_index(
        "english", records, properties={"text": {"type": "text", "analyzer": "english"}}
    )
    preset = "--service", "opensearch", "--url", url, "--field", "text"
    assert count_lines(["cat", "!", "the"], *preset) == ["cat|1", "!|0", "the|0"]
    assert count_lines(["cat", "!"], *preset, "--query", "${term} AND year:2001") == ["cat|1", "!|0"]
    assert count_lines(["cat the", "!"], *preset, "--match", "all") == ["cat the|1", "!|0"]


def check_restart(server, url, corpus, directory):
    terms = corpus.create_terms(15_000)
    expected = corpus.get_expected_rows(terms)
    assert max(int(row.rpartition("|")[2]) for row in expected) > 10_000
    input_path, output_path = directory / "terms.txt", directory / "counts.txt"
    input_path.write_text("\n".join(terms), encoding="utf-8")
    search_count = server.count_searches() + 3000
    with start_crawler(
        "run", input_path, output_path, "--service", "opensearch", "--url", url, "--field", "text"
    ) as job:
        wait_until(lambda: server.count_searches() > search_count)
        server.stop()
        assert job.poll() is None
        server.start()
        _, stderr = job.communicate()
    assert job.returncode == 0, stderr
    assert output_path.read_text(encoding="utf-8").splitlines() == expected
