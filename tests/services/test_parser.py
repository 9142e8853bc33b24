"""Feed variants, damaged responses, limits, `--count-path` and batches."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.count.config import Search
from crawler.count.models import Failure, HttpResponse
from crawler.count.response.count_path import list_numeric_fields
from crawler.count.response.decoding import parse_document
from crawler.count.response.documents import MAX_JSON_DEPTH, MAX_XML_DEPTH
from crawler.count.response.feed_scanner import FeedScanner
from crawler.count.response.trimming import MIN_JSON_BYTES
from crawler.count.services.registry import create_service
from crawler.pipeline.errors import UsageError
from tests.services.samples import (
    ARXIV_ERROR,
    BODIES_WITH_42,
    INEXACT_BODIES,
    NAMESPACE,
    TOTAL,
    create_atom,
    create_pubmed_json,
    create_rdf,
    create_rss,
    create_search_response,
    encode_body,
    parse_body,
)

SCANNER = FeedScanner()
OTHER_TOTAL = "<os:totalResults>7</os:totalResults>"
MISPLACED_TOTALS = [
    f"<!-- {OTHER_TOTAL} -->",
    f"<title><![CDATA[</title>{OTHER_TOTAL}]]></title>",
    f"<title>{OTHER_TOTAL}</title>",
    f"<item>{OTHER_TOTAL}</item>",
    f"<entry><source>{OTHER_TOTAL}</source></entry>",
    f"<?note {OTHER_TOTAL} ?>",
    "<title>&lt;os:totalResults&gt;7&lt;/os:totalResults&gt;</title>",
    '<os:Query totalResults="7" searchTerms="totalResults>7"/>',
]


@pytest.mark.parametrize("feed", [create_rss, create_rdf, create_atom])
@pytest.mark.parametrize("misplaced", MISPLACED_TOTALS)
def test_only_the_total_of_the_channel_is_read(feed, misplaced):
    assert parse_body(feed(misplaced + TOTAL)) == parse_body(feed(TOTAL + misplaced)) == 42
    assert parse_body(feed(misplaced)).reason == "no-count"


@pytest.mark.parametrize("name", ["totalResults", "opensearch:totalResults", "openSearch:totalResults"])
def test_any_prefix_or_none(name):
    declared = f'xmlns:{name.partition(":")[0]}="{NAMESPACE}"' if ":" in name else ""
    assert parse_body(create_rss(f"<{name} {declared}>42</{name}>")) == 42
    assert parse_body(create_rss(f"<title>a & b</title><{name}>42</{name}>")) == 42


@pytest.mark.parametrize(
    ("text", "count"), [("\n 42\n", 42), ("1,553", 1553), ("<![CDATA[42]]>", 42), ("0", 0)]
)
def test_number_formats(text, count):
    assert parse_body(create_rss(f"<os:totalResults>{text}</os:totalResults>")) == count


@pytest.mark.parametrize("text", ["", "-1", "1_000", "٤٢", "1.553", "1,5", "about 42", "1000+", "9" * 5000])
def test_text_that_is_not_a_count(text):
    assert parse_body(create_rss(f"<os:totalResults>{text}</os:totalResults>")).reason == "no-count"


@pytest.mark.parametrize("value", [True, -1, 1.5, 1e30, 10**30, None, [42], {"a": 42}])
def test_a_json_value_that_is_not_a_count(value):
    assert parse_body({"n": value}, "n").reason == "no-count"


@pytest.mark.parametrize("before", [OTHER_TOTAL, "<os:totalResults/>", f"<title>&</title>{OTHER_TOTAL}"])
def test_two_different_totals_are_no_count(before):
    assert parse_body(create_rss(before + TOTAL)).reason == "no-count"


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("utf-16", ""),
        ("utf-8-sig", ""),
        ("utf-16-be", "text/xml; charset=UTF-16BE"),
        ("shift_jis", "text/html"),
    ],
)
def test_encodings(encoding, label):
    feed = create_rss(f"<title>東京</title>{TOTAL}", f'<?xml version="1.0" encoding="{encoding}"?>')
    assert parse_body(feed.encode(encoding), content_type=label) == 42
    assert parse_body('{"q": "東京", "totalResults": 42}'.encode(encoding), content_type=label) == 42


@pytest.mark.parametrize("defect", ["AT&T", "a < b", "&nbsp;", "\x01", "<b>open", "<br>", "<?php echo>"])
def test_a_malformed_feed_has_a_count(defect):
    assert parse_body(create_rss(f"<title>{defect}</title>{TOTAL}<item>{OTHER_TOTAL}</item>")) == 42
    assert (
        parse_body(create_atom(f"{TOTAL}<entry><title>{defect}</title></entry>") + "\nserved in 3 ms") == 42
    )


def test_a_malformed_error_feed_is_still_an_error():
    entry = "<entry><id>http://arxiv.org/api/errors#a&b</id></entry>"
    assert parse_body(create_atom(TOTAL + entry)).reason == "service-error"


@pytest.mark.parametrize("value", ['"\\ud83d"', "NaN", '"a\tb"'])
def test_lenient_json_has_a_count(value):
    assert parse_body(f'{{"totalResults": 42, "snippet": {value}}}') == 42


@pytest.mark.parametrize("name", BODIES_WITH_42)
def test_every_truncation_is_retryable(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "feedparser", None)
    body = encode_body(BODIES_WITH_42[name]).rstrip()
    results = {parse_body(body[:end]) for end in range(len(body))}
    assert {(failure.reason, failure.is_retryable) for failure in results} == {("cut-off", True)}


@pytest.mark.parametrize("delimiter", ["<![CDATA[", "<!--"])
def test_an_end_tag_in_truncated_text_is_ignored(delimiter):
    assert parse_body(create_rss(f"{TOTAL}<item><title>{delimiter}")).reason == "cut-off"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("entity", ['e "42"', 'e SYSTEM "secret.txt"', '% p SYSTEM "secret.txt"'])
def test_declared_entities_are_refused(entity, encoding):
    prolog = f"<!-- <rss> --><!DOCTYPE rss [<!ENTITY {entity}>]>"
    assert parse_body(create_rss(TOTAL, prolog).encode(encoding)).reason == "entities"


def test_an_entity_declaration_in_cdata_is_text():
    assert (
        parse_body(create_rss(f'<item><title><![CDATA[<!ENTITY e "x">]]></title>{OTHER_TOTAL}</item>{TOTAL}'))
        == 42
    )


def test_nesting_has_a_limit():
    def nest_xml(depth):
        return create_rss(TOTAL + "<a>" * (depth - 2) + "</a>" * (depth - 2))

    def nest_json(depth):
        return '{"totalResults": 42, "a": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    for nested, limit in [(nest_xml, MAX_XML_DEPTH), (nest_json, MAX_JSON_DEPTH)]:
        assert parse_body(nested(limit)) == 42
        assert {parse_body(nested(depth)).reason for depth in (limit + 2, 1_000_000)} == {"too-deep"}


@pytest.mark.parametrize(
    "page",
    [
        "<!DOCTYPE html><html><title>Sign in</title>42",
        f'<?xml version="1.0"?><!-- c --><html><title>Sign in</title>{TOTAL}</html>',
        "Welcome <title>Sign in</title>",
    ],
)
def test_an_html_page(page):
    failure = parse_body(page, content_type="text/html")
    assert (failure.reason, failure.is_retryable) == ("html", False)
    assert "Sign in" in failure.detail


@pytest.mark.parametrize("status", [304, 400, 401, 404, 408, 425, 429, 500, 501, 503, 599])
def test_an_http_error_overrides_a_count(status):
    failure = parse_body(create_rss(), status=status)
    assert failure.reason == f"http-{status}"
    assert failure.is_retryable == (status in (408, 425, 429, 500, 503, 599))


@pytest.mark.parametrize(
    "body",
    [
        "no such key\nsecond line",
        {"message": "no such key"},
        {"error": "Bad", "message": "no such key"},
        {"errors": [{"detail": "no such key"}]},
        {"error": {"root_cause": [{"type": "t", "reason": "no such key"}], "reason": "all failed"}},
        "<error><text>no such key</text></error>",
        "<html><title>no such key</title>",
    ],
)
def test_an_http_error_quotes_the_service(body):
    assert parse_body(body, status=403).detail.endswith("no such key")


@pytest.mark.parametrize(
    ("body", "status", "url"),
    [
        ({"message": "API rate limit exceeded"}, 403, "http://127.0.0.1:9/"),
        ("Rate exceeded.", 200, "http://127.0.0.1:9/"),
        ("", 406, "https://export.arxiv.org/api/query"),
    ],
)
def test_throttling_under_another_status_is_429(body, status, url):
    failure = parse_body(body, status=status, url=url + "?q=${term}")
    assert (failure.reason, failure.is_retryable) == ("http-429", True)


@pytest.mark.parametrize(
    "member", [{"error": True}, {"errors": ["no"]}, {"success": False}, {"status": "error"}]
)
def test_an_error_in_an_unknown_format_overrides_its_count(member):
    assert parse_body({"n": 0, **member}, "n").reason == "service-error"
    assert parse_body({"n": 0, "error": "OK", "errors": [], "success": True, "status": "ok"}, "n") == 0


def test_only_the_first_items_of_an_array_are_listed():
    fields = list(list_numeric_fields({"ids": [1] * 99, "a": {"b": {"n": 42}}}))
    assert ("a.b.n", 42) in fields[:5]


def test_a_detail_is_one_short_printable_line():
    detail = parse_body({"error": "a\x1b[2J\nb\u202e \ud800 " + "word " * 10_000}).detail
    assert detail.isprintable()
    assert len(detail) < 250


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({"a": [{"b-c": "42"}]}, 'a[0]."b-c"'),
        ("42", "@"),
        ('<a><b n="42"/></a>', "//@n"),
        ("<a><n>42</n></a>", "n"),
        (create_atom(), "/feed/os:totalResults"),
        (create_atom(), "//*[local-name()='totalResults']/text()"),
        ("<a><n>40</n><n>2</n></a>", "sum(//n)"),
    ],
)
def test_a_count_path(body, path):
    assert parse_body(body, path) == 42


@pytest.mark.parametrize(
    ("body", "path", "expected_text"),
    [
        ({"a": 1}, "b", "no value at b"),
        ({"a": 1}, "//a", "not JMESPath"),
        ({"a": 1}, "length(a)", "does not work"),
        ("<a/>", "a[*].b", "XPath"),
        ("<a/>", "//x:y", "prefix"),
        ("<a><n>1</n><n>2</n></a>", "//n", "2 different"),
        (create_rss(), "//other", "no value at"),
    ],
)
def test_a_count_path_that_finds_no_count(body, path, expected_text):
    failure = parse_body(body, path)
    assert failure.reason == "no-count"
    assert expected_text in failure.detail


@pytest.mark.parametrize("path", ["a[", "$.a b", "\0", "(" * 5000])
def test_a_path_in_neither_language_is_refused(path):
    with pytest.raises(UsageError, match="neither JMESPath"):
        parse_body("{}", path)


@pytest.mark.parametrize("name", BODIES_WITH_42)
def test_every_listed_number_is_found_by_its_path(name):
    body = encode_body(BODIES_WITH_42[name])
    fields = dict(list_numeric_fields(parse_document(body, "")))
    assert 42 in fields.values()
    assert {path: parse_body(body, path) for path in fields} == fields


def parse_batch(status, body, search_count):
    service = create_service(Search(service="opensearch", url="http://127.0.0.1:9/index"), {})
    return service.parse_response(HttpResponse(status, encode_body(body), {}), ["a"] * search_count, True)


def test_each_search_of_a_batch_has_its_own_result():
    def create_error(status):
        return {"error": {"type": "some_exception", "reason": "queue of 1,017"}, "status": status}

    items = [
        create_search_response(1),
        create_error(400),
        create_error(429),
        create_error(503),
        create_error(404),
        create_search_response(timed_out=True),
        5,
        create_search_response(0),
    ]
    first, *failures, last = parse_batch(200, {"responses": items}, len(items))
    assert (first, last) == (1, 0)
    assert [(failure.reason, failure.is_retryable) for failure in failures] == [
        ("service-error", False),
        ("http-429", True),
        ("service-error", True),
        ("http-404", False),
        ("inexact", True),
        ("no-count", False),
    ]
    assert not any("1,017" in failure.detail for failure in failures if failure.is_retryable)


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (200, {"responses": [create_search_response()]}, "no-count"),
        (200, '{"responses": [', "cut-off"),
        (200, {"error": "closed"}, "service-error"),
        (200, "<html>", "html"),
        (503, "", "http-503"),
    ],
)
def test_an_invalid_response_fails_the_whole_batch(status, body, reason):
    assert [failure.reason for failure in parse_batch(status, body, 2)] == [reason] * 2


FRAGMENTS = [
    TOTAL,
    *MISPLACED_TOTALS,
    "<a>",
    "</a>",
    "<a/>",
    '<a b="/>">x</a>',
    "<!--",
    "-->",
    "<![CDATA[",
    "]]>",
    " ",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([create_rss, create_rdf, create_atom]), st.lists(st.sampled_from(FRAGMENTS), max_size=5)
)
def test_the_fast_path_agrees_with_the_parsers(feed, fragments):
    text = feed("".join(fragments))
    scanned, parsed = SCANNER.scan(text.encode()), parse_body(text.encode("utf-16"))
    assert scanned in (None, parsed) or (
        scanned == 42 and isinstance(parsed, Failure) and parsed.reason == "no-count"
    )


def test_ordinary_feeds_take_the_fast_path():
    assert [SCANNER.scan(encode_body(BODIES_WITH_42[name])) for name in ("RSS", "RDF", "Atom")] == [42] * 3


def add_results(body):
    """Return a large form of `body`, which takes the path that skips the search results."""
    if isinstance(body, dict):
        return {"padding": [{"error": "a result", "text": "word " * 99}] * 99, **body}
    results = "<a><Count>7</Count><error>a result</error></a>" * 99
    for root, element in [
        ("eSearchResult", "IdList"),
        ("responseWrapper", "resultList"),
        ("response", "result"),
    ]:
        body = body.replace(f"<{root}>", f'<{root}><{element} name="other">{results}</{element}>')
    return body.replace("<z:version>", f"<z:records>{results}</z:records><z:version>")


@pytest.mark.parametrize("body", [*BODIES_WITH_42.values(), *(row[0] for row in INEXACT_BODIES)])
def test_skipping_the_results_changes_no_count_or_failure(body):
    assert parse_body(add_results(body)) == parse_body(body)
    assert parse_body(encode_body(add_results(body)).rstrip()[:-2]).reason == "cut-off"


@pytest.mark.parametrize(
    "text", ["<!-- </IdList><Count>7</Count><IdList> -->", "<![CDATA[</IdList>]]>", "<IdList></IdList>"]
)
def test_text_that_resembles_the_end_of_the_results_is_ignored(text):
    body = f"<eSearchResult><IdList>{'<Id>1</Id>' * 200}{text}</IdList><Count>42</Count></eSearchResult>"
    assert parse_body(body) == 42


def test_a_count_path_sees_every_item_of_a_large_response():
    body = add_results({"page": {"total": 42}})
    assert (parse_body(body, "length(padding)"), parse_body(body, "page.total")) == (99, 42)


@pytest.mark.parametrize(
    "body",
    [
        create_pubmed_json(0, warninglist={"quotedphrasesnotfound": ["a", "b", '"c d"']}),
        create_pubmed_json(errorlist={"phrasesnotfound": ["", "", "qzx"]}),
        {"results": [{"found": 7, "search_time_ms": 1}, None, {"found": 42, "search_time_ms": 1}]},
        '{"timed_out": false, "hits": {"total": 42}, "timed_out": true}',
    ],
)
def test_skipping_the_results_hides_no_later_item_or_repeated_key(body):
    small = encode_body(body)
    assert isinstance(parse_body(small), Failure)
    assert parse_body(b'{"padding": "%b", %b' % (b"x" * MIN_JSON_BYTES, small[1:])) == parse_body(small)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_total_in_another_letter_case_is_only_a_fallback(encoding):
    assert parse_body(create_rss(TOTAL + OTHER_TOTAL.lower()).encode(encoding)) == 42
    assert parse_body(create_rss(OTHER_TOTAL.lower()).encode(encoding)) == 7


def test_a_solr_group_name_may_hold_a_lone_surrogate():
    assert parse_body({"grouped": {"\ud800": {"matches": 42}}}) == 42


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("defect", ["", "&"])
def test_only_an_atom_feed_can_hold_an_arxiv_error(encoding, defect):
    feed = create_rdf().replace("<item/>", ARXIV_ERROR + defect)
    assert parse_body(feed.encode(encoding)) == 42
