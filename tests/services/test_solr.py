"""A real Solr server, against counts that are computed from the documents."""

import pytest

from tests.services.engines import CORPUS_YEARS, CountChecker, count_lines, get_usage_error, start_or_skip
from tests.support.command import run_crawler
from tests.support.corpus import Corpus
from tests.support.solr import Solr

pytestmark = [pytest.mark.external, pytest.mark.timeout(900)]

BOTH_FIELDS = ("title", "text")
HANDLERS = {
    "/site": {"defType": "edismax", "qf": "title_ws^2 text_ws", "qs": "3", "mm": "100%"},
    "/old": {"defType": "dismax", "qf": "text_ws", "qs": "3"},
    "/english": {"df": "text_ws", "fq": "language_s:en"},
}


def test_solr(tmp_path):
    """It is one test, since the server is slow to start."""
    corpus = Corpus(12_000, years=CORPUS_YEARS)
    with start_or_skip(Solr, ("corpus", "small")) as server:
        url = server.create_index("corpus", corpus.records)
        for name, defaults in HANDLERS.items():
            handler = {"name": name, "class": "solr.SearchHandler", "defaults": defaults}
            server.send_request("POST", "/solr/corpus/config", {"add-requesthandler": handler})
        terms = corpus.create_terms(2000)
        preset = "--service", "solr", "--url", url, "--field", "text_ws"
        assert count_lines(terms, *preset) == corpus.get_expected_rows(terms)
        assert count_lines(["*:*"], "--url", url + "/select?wt=xml&q=${term}") == ["*:*|12000"]
        check_preflight(server, url)
        check_batches(url, corpus)
        check_query_options(url, corpus, tmp_path)
        check_analysed_terms(server, tmp_path)


def check_preflight(server, url):
    preset = "--service", "solr", "--url"
    assert "no documents" in get_usage_error(*preset, f"{server.base_url}/solr/small")
    assert "no field txt_ws; the nearest is text_ws" in get_usage_error(
        *preset, url, "--field", "title_ws,txt_ws"
    )
    assert "no field text; the nearest is text_ws" in get_usage_error(*preset, url, "--field", "text")
    assert "no field title_ws,text_ws" in get_usage_error(*preset, url + "?df=title_ws,text_ws")
    assert "--field" in get_usage_error(*preset, url)
    assert "within --years" in get_usage_error(
        *preset, url + "/site", "--years", "1900", "--date-field", "date_dt"
    )
    assert "dismax parser cannot express" in get_usage_error(*preset, url + "/old", "--match", "any")
    assert "is a keyword" in run_crawler("probe", "en", *preset, url, "--field", "language_s").stderr


def check_batches(url, corpus):
    """Every handler and parameter gives the counts of single searches, which a template sends."""
    first, second = corpus.ranked_words[:2]
    queries = [first, f"{first} {second}", f"-{first}", "*:*", "a AND (", f"{{!term f=title_ws}}{first}"]
    for suffix, is_batched in [
        ("/select?df=text_ws&q.op=AND&fq=year_i:2001&fq=-language_s:de", True),
        ("/site?minExactCount=99999", True),
        ("/old?fq=year_i:2001", True),
        ("/english?indent=true", True),
        ("/english?fq=%7B!collapse+field=year_i%7D", False),
        ("/english?group=true&group.field=language_s", False),
        ("/english?timeAllowed=60000", False),
    ]:
        preset = "--service", "solr", "--url", url + suffix, "--raw"
        assert count_lines(queries, *preset) == count_lines(
            queries, "--url", url + suffix + "&rows=0&q=${term}"
        )
        report = run_crawler("probe", first, *preset).stdout
        assert ("facet.query" in report) == ("at facet_counts" in report) == is_batched, suffix


def check_query_options(url, corpus, directory):
    terms = corpus.create_terms(150)
    checker = CountChecker(corpus, directory, terms)
    preset = "--service", "solr", "--url"
    text = *preset, url, "--field", "text_ws"
    both = *preset, url, "--field", "title_ws^3,text_ws"
    checker.check_counts(*both, fields=BOTH_FIELDS)
    checker.check_counts(*text, "--match", "all")
    checker.check_counts(*both, "--match", "any", "--synonyms", "--exclude", fields=BOTH_FIELDS)
    checker.check_counts(*text, "--synonyms", "--exclude", "--cross")
    for date_field in ("year_i", "date_dt"):
        checker.check_counts(*text, "--synonyms", "--exclude", "--years", "--date-field", date_field)
    checker.check_counts(*both, "--cross", "--years", "--date-field", "date_dt", fields=BOTH_FIELDS)
    query = "--query", "${term} AND language_s:${language}"
    years = "--years", "--date-field", "year_i"
    checker.check_counts(
        *both,
        *query,
        "--synonyms",
        "--exclude",
        "--match",
        "all",
        *years,
        by_language=True,
        fields=BOTH_FIELDS,
    )
    checker.check_counts(*preset, url + "/site", fields=BOTH_FIELDS)
    checker.check_counts(
        *preset, url + "/site", "--match", "any", "--synonyms", "--exclude", *years, fields=BOTH_FIELDS
    )

    # The year filter of a single search must keep the handler's own filter.
    english = CountChecker(corpus, directory, terms, languages=["en"])
    single = url + "/english?timeAllowed=60000"
    english.check_counts(
        *preset,
        single,
        "--years",
        "--date-field",
        "date_dt",
        by_language=True,
        has_totals=False,
        row_count=20,
    )
    english.check_counts(*preset, url + "?fq=language_s:${language}", "--field", "text_ws", by_language=True)


def check_analysed_terms(server, directory):
    """A term that the analyser reduces to no token must not leave the rest of the query to match alone."""
    years = {"the cat": 2001, "dog": 2001, "fox": 2002}
    url = server.create_index("small", [{"a_txt_en": text, "year": year} for text, year in years.items()])
    preset = "--service", "solr", "--url", url, "--field", "a_txt_en"
    assert count_lines(["cat", "!", "the", "*:*"], *preset) == ["cat|1", "!|0", "the|0", "*:*|0"]
    assert count_lines(["cat", "!"], *preset, "--query", "${term} AND year_i:2001") == ["cat|1", "!|0"]
    assert count_lines(["cat the", "!"], *preset, "--match", "all") == ["cat the|1", "!|0"]
    table = directory / "stop-words.csv"
    table.write_text("term,unrelated\ncat,the\nthe,dog\n!,dog\n")
    process = run_crawler(
        "run", table, "--column", "term", "--exclude", "unrelated", "--format", "pipe", *preset
    )
    assert process.stdout.splitlines() == ["cat|1", "the|0", "!|0"]
    process = run_crawler(
        "run", "-", *preset, "--years", "2001", "--date-field", "year_i", input="cat\n!\nfox"
    )
    assert [row.split(",")[2] for row in process.stdout.splitlines()] == ["count", "1", "0", "0"]
