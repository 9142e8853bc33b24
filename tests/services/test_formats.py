"""The count of each response format, and each flag that invalidates it."""

import csv
from pathlib import Path

import pytest

from crawler.count.models import Failure
from crawler.count.response import formats
from crawler.count.response.decoding import parse_document
from crawler.count.services.discovery import load_service_modules
from tests.services.samples import (
    BODIES_WITH_42,
    INEXACT_BODIES,
    NAMESPACE,
    TOTAL,
    create_atom,
    create_diagnostic,
    create_mediawiki_json,
    create_pubmed_json,
    create_pubmed_xml,
    create_search_response,
    create_solr_json,
    create_sru,
    encode_body,
    parse_body,
)

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"


@pytest.mark.parametrize("name", BODIES_WITH_42)
def test_a_known_format_needs_no_option(name):
    assert parse_body(BODIES_WITH_42[name]) == 42


def test_every_format_that_has_a_count_has_a_sample():
    load_service_modules()
    entries = [*formats._BY_JSON_KEY.values(), *formats._BY_XML_ROOT.values()]
    documents = [parse_document(encode_body(body), "") for body in BODIES_WITH_42.values()]
    sampled_names = {formats.detect_format(document)[0] for document in documents}
    assert {name for entry in entries for name, _ in entry} - sampled_names == {"GitHub error"}


@pytest.mark.parametrize(("body", "reason", "is_retryable", "expected_text"), INEXACT_BODIES)
def test_a_flagged_number_is_not_a_count(body, reason, is_retryable, expected_text):
    failure = parse_body(body)
    assert (failure.reason, failure.is_retryable) == (reason, is_retryable)
    assert expected_text in failure.detail
    assert "saw 42" in failure.detail
    assert failure.reported_count == (42 if reason in ("inexact", "query-changed") else None)


@pytest.mark.parametrize(("body", "reason"), [row[:2] for row in INEXACT_BODIES])
def test_the_checks_apply_under_a_count_path(body, reason):
    failure = parse_body(body, "number(9)" if isinstance(body, str) else "`9`")
    assert failure.reason == reason
    assert "saw 9" in failure.detail


@pytest.mark.parametrize(
    "body",
    [
        create_pubmed_json(
            0, errorlist={"phrasesnotfound": ["qzx"]}, warninglist={"outputmessages": ["No items found."]}
        ),
        create_pubmed_xml(
            "<WarningList><QuotedPhraseNotFound>qzx[All Fields]</QuotedPhraseNotFound></WarningList>", count=0
        ),
        create_atom("<os:totalResults>0</os:totalResults><entry><error>Nothing matched</error></entry>"),
        create_sru(create_diagnostic(61), count=0),
        {**create_search_response(0), "error": None},
    ],
)
def test_a_true_zero_may_have_a_warning(body):
    assert parse_body(body) == 0


@pytest.mark.parametrize(
    "body",
    [
        {"count": 42},
        {"total": 42, "hits": 42},
        {"meta": {"count": 10, "total": 42}, "results": []},
        {"items": [{"totalResults": 42, "numFound": 42}]},
        {"responseHeader": {"status": 0, "QTime": 1}, "grouped": {"a": {"doclist": {"numFound": 42}}}},
        {"responses": [create_search_response(), create_search_response(7)]},
        "<page><totalResults>42</totalResults></page>",
        "42",
    ],
)
def test_a_key_name_alone_identifies_no_format(body):
    assert parse_body(body).reason == "no-count"


def test_a_total_at_the_default_cap_without_a_relation_is_inexact():
    assert parse_body({"hits": {"total": {"value": 10_000}}}).reason == "inexact"
    assert parse_body({"hits": {"total": {"value": 9_999}}}) == 9_999
    assert parse_body(create_search_response(10_000)) == 10_000


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/index/_search?q=${term}", 42),
        ("/index/_search?q=${term}&terminate_after=42", "inexact"),
        ("/proxy?q=${term}", "inexact"),
    ],
)
def test_terminated_early_is_a_bound_only_with_terminate_after(path, expected):
    result = parse_body(create_search_response(terminated_early=True), url="http://127.0.0.1:9" + path)
    assert getattr(result, "reason", result) == expected


@pytest.mark.parametrize(
    "body", [{"version": "6.9"}, "<responseWrapper><version>6.9</version></responseWrapper>"]
)
def test_a_europe_pmc_response_with_only_a_version_is_retryable(body):
    assert parse_body(body).is_retryable


@pytest.mark.parametrize(
    "body",
    [
        create_pubmed_json(0, warninglist={"quotedphrasesnotfound": ['"bedside thirst scale"[tiab]']}),
        create_pubmed_xml('<WarningList><QuotedPhraseNotFound>"a-b"</QuotedPhraseNotFound></WarningList>', 0),
    ],
)
def test_a_phrase_outside_pubmeds_phrase_index_is_not_a_zero(body):
    failure = parse_body(body)
    assert failure.reason == "query-changed"
    assert "proximity" in failure.detail


def test_a_mediawiki_warning_with_no_results_is_not_a_zero():
    body = create_mediawiki_json(
        {"totalhits": 0}, warnings={"search": {"warnings": "The query is too complex."}}
    )
    assert parse_body(body).reason == "service-error"
    deprecation = {"search": {"warnings": 'The value "score" to parameter "srprop" has been deprecated.'}}
    assert parse_body(create_mediawiki_json({"totalhits": 0}, warnings=deprecation)) == 0


@pytest.mark.parametrize("status", [403, 429])
def test_githubs_secondary_limit_needs_a_pause_of_a_minute(status):
    failure = parse_body({"message": "You have exceeded a secondary rate limit."}, status=status)
    assert (failure.reason, failure.retry_after) == ("http-429", 60)


def test_a_meilisearch_total_at_the_default_cap_is_inexact():
    assert "maxTotalHits" in parse_body({"processingTimeMs": 1, "totalHits": 1000}).detail


def test_outside_a_feed_the_least_nested_namespaced_total_is_read():
    nested = "<item><os:totalResults>7</os:totalResults></item>"
    assert parse_body(f'<page xmlns:os="{NAMESPACE}">{nested}{TOTAL}</page>') == 42
    assert parse_body(f'<rss xmlns:os="{NAMESPACE}">{TOTAL}<channel/></rss>') == 42
    assert parse_body(f'<page xmlns:os="urn:other">{TOTAL}</page>').reason == "no-count"


def test_omega_shows_an_error_as_a_search_for_no_word():
    assert parse_body('<results DBSize="9" Matches="0"><queryterms/></results>').reason == "service-error"


@pytest.mark.parametrize(
    "term", ["Error", "timed out", "http://arxiv.org/api/errors#x", "rate limit exceeded"]
)
def test_an_echoed_term_is_no_error(term):
    assert (
        parse_body(create_atom(f"<title>{term}</title>{TOTAL}<entry><id>e</id><title>{term}</title></entry>"))
        == 42
    )
    assert parse_body(create_solr_json({"params": {"q": term, "error": term}})) == 42


def list_samples():
    listing = SHARED_DIRECTORY / "samples.tsv"
    if not listing.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the public samples are absent"))]
    rows = csv.DictReader(listing.read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return [pytest.param(row, id=row["file"]) for row in rows if row["expected"]]


@pytest.mark.parametrize("sample", list_samples())
def test_a_public_sample_gives_its_expected_value(sample):
    body, path = (SHARED_DIRECTORY / sample["file"]).read_bytes(), sample["count_path"] or None
    kind, _, reported_count = sample["expected"].partition(":")
    result = parse_body(body, path, status=int(sample["status"]))
    if kind.isdigit():
        assert result == int(kind)
    elif kind == "error":
        assert isinstance(result, Failure)
        assert parse_body(body, path).reason == "service-error"
    else:
        assert result.reason == {"none": "no-count", "inexact": "inexact"}[kind]
        assert reported_count in result.detail
