"""Templates, the requests that they produce, and their fingerprints."""

import base64
import json
import pickle
from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.count.http.request import MAX_VALUE_LENGTH
from crawler.count.models import InvalidQueryError
from crawler.count.query.template import Template
from crawler.pipeline.errors import UsageError
from tests.http.clients import create_builder

FRAGMENTS = [*"\r\n\0 +&%/?#\"'\\<é東😀", "%41", "${term}", "$${", "{env:HOME}", "a"]
VALUES = st.lists(st.sampled_from(FRAGMENTS)).map("".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${term} {term} {searchTerms} {searchTerms?} ${searchTerms}", "T T T T T"),
        ("${gène name}/${term}", "G/T"),
        ("$${term} $${x} $$ ${} {x}", "${term} ${x} $$ ${} {x}"),
        ("{{term}} {{{term}}} {{#term}}", "{{term}} {{{term}}} {{#term}}"),
        ("{a:{term}} {${term}}", "{a:T} {T}"),
        ("{env:A} ${env:A}", "${term} ${term}"),
        ("$${x} $$${y}", "${x} $${y}"),
    ],
)
def test_placeholder_syntax(text, expected):
    assert Template(text, "text", {"A": " ${term}\n"}).render({"term": "T", "gène name": "G"}) == expected


def test_placeholders_know_their_order_and_quoting():
    template = Template(r'${b} "x \" ${term}" ${a} ${b} {env:A}')
    assert template.variables == ("term", "b", "a")
    assert (
        template.substitute(lambda placeholder: str(placeholder.is_quoted))
        == r'False "x \" True" False False {env:A}'
    )


@settings(derandomize=True, deadline=None, max_examples=100)
@given(VALUES, VALUES)
def test_every_value_is_escaped_for_its_position(term, cell):
    def build_request(data):
        return create_builder("http://h/p/${a b}?q=${term}&c=${a b}", data=data).build((term, cell))

    target = build_request(None).target
    path, _, query = target.partition("?")
    assert target.isascii() and target.isprintable() and " " not in target
    assert [*map(unquote, path.split("/"))] == ["", "p", cell]
    assert parse_qsl(query, keep_blank_values=True) == [("q", term), ("c", cell)]
    assert build_request("q=${term}&c=${a b}").body.decode() == query
    assert json.loads(build_request('{"q": {term}, "c": "<${a b}>"}').body) == {"q": term, "c": f"<{cell}>"}
    if (term + cell).isprintable():
        element = ElementTree.fromstring(build_request("<q c='${a b}'>${term}</q>").body)
        assert (element.text or "", element.get("c")) == (term, cell)


def test_environment_variables_are_escaped_for_their_position():
    value = 'a&b "c"/${term}'
    builder = create_builder(
        "http://me:{env:VALUE}@{env:HOST}/{env:PATH}?v={env:VALUE}",
        {"VALUE": value, "HOST": "h:81", "PATH": "a b/c"},
        headers={"X-Value": "is {env:VALUE}"},
        data='{"q": "${term}", "v": {env:VALUE}}',
    )
    builder = pickle.loads(pickle.dumps(builder))
    headers = builder.get_headers(builder.url)
    assert (builder.url.port, builder.url.raw_path, builder.url.query["v"]) == (81, "/a%20b/c", value)
    assert (headers["X-Value"], headers["Content-Type"]) == (f"is {value}", "application/json")
    assert base64.b64decode(headers["Authorization"].split()[1]).decode() == f"me:{value}"
    assert json.loads(builder.build("a").body) == {"q": "a", "v": value}


def test_a_described_url_gets_no_variable_and_another_origin_no_header():
    builder = create_builder(
        "http://other/?k={env:KEY}&q=${term}",
        {"KEY": "abcd"},
        headers={"X-A": "b"},
        named_url="http://u:p@h/",
    )
    assert builder.build("a").target == "/?k=%7Benv:KEY%7D&q=a"
    assert [*builder.get_headers(builder.url)] == ["User-Agent"]


@pytest.mark.parametrize(
    "value", [".", "..", "x" * (MAX_VALUE_LENGTH + 1), "\ud800"], ids=lambda v: repr(v[:2])
)
def test_values_that_cannot_be_sent_are_invalid(value):
    builder = create_builder("http://h/${column}?q=${term}")
    builder.validate((".", "..."))
    with pytest.raises(InvalidQueryError):
        builder.validate(("a", value))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"url": "http://${term}.h/"}, "host"),
        ({"url": "http://h:${port}/${term}"}, "host cannot hold"),
        ({"url": "http://h/#${term}"}, "after #"),
        ({"url": "http://h/?q=a"}, "no .{term} placeholder"),
        ({"url": "http://xn--<a>/${term}"}, "host"),
        ({"url": "http://h/\udcff${term}"}, "template is not valid UTF-8"),
        ({"url": "http://h/{env:BYTES}${term}"}, "BYTES is not valid UTF-8"),
        ({"url": "http://h:port/${term}"}, "port"),
        ({"url": "http://a b/${term}"}, "host"),
        ({"url": "http://h/${term}?k={env:EMPTY}"}, "EMPTY"),
        ({"url": "http://h/", "data": '{"q": "${term}"'}, "not valid JSON"),
        ({"url": "http://h/", "data": '{"q": ""}'}, "single quotes"),
        ({"url": "http://h/${term}", "headers": {"X": "{env:LINES}"}}, "line break"),
        ({"url": "http://h/${term}", "headers": {"X\r\nY": "a"}}, "name"),
        ({"url": "http://h/${term}", "headers": {"X": "${column}"}}, "header cannot hold"),
    ],
)
def test_an_invalid_template_is_refused_with_the_cause(template, message):
    environ = {"EMPTY": "", "BYTES": "\udcff", "LINES": "a\r\nY: b"}
    with pytest.raises(UsageError, match=message):
        create_builder(environ=environ, **template).require_placeholder()


def test_a_line_break_in_a_variable_does_not_reach_the_request_line():
    builder = create_builder("{env:BASE}/x/y/{env:A}?b={env:A}", {"BASE": "http://h/x\r\ny", "A": "a\r\nb"})
    assert builder.build("").target == "/xy/x/y/a%0D%0Ab?b=a%0D%0Ab"


def compute_fingerprint(url="http://h/s?q=${term}&n=1", environ=None, **template):
    return json.dumps(create_builder(url, environ, **template).get_fingerprint_parts())


@pytest.mark.parametrize(
    "template",
    [
        {"url": "http://me:pw@h/s?api_key=abc&q={term}&n=1&token=x"},
        {"url": 'http://me:p"w@h/s?q=${term}&n=1&email={env:CRAWLER_CONTACT}&k={env:API_KEY}'},
        {"headers": {"Authorization": "Bearer x", "X-Api-Key": "y", "X-Own": "{env:API_KEY}"}},
        {"headers": {"User-Agent": "crawler/9.9 ({env:CRAWLER_CONTACT})", "From": "{env:CRAWLER_CONTACT}"}},
    ],
)
def test_credentials_and_contact_details_are_not_in_the_fingerprint(template):
    environ = {"CRAWLER_CONTACT": "me@example.org", "API_KEY": "abcd"}
    assert compute_fingerprint(environ=environ, **template) == compute_fingerprint()


def test_a_new_key_in_the_body_or_the_path_is_the_same_job():
    for data in ('{"apiKey": "%s", "q": "x"}', '{"token": %s}', "q=x&password=%s"):
        assert compute_fingerprint(data=data % 1) == compute_fingerprint(data=data % 2)
    assert len({compute_fingerprint("http://h/{env:KEY}/${term}", {"KEY": key}) for key in "ab"}) == 1


@pytest.mark.parametrize(
    "template",
    [
        *(
            {"url": f"http://h/s?q=${{term}}&{name}=%s"}
            for name in ("n", "author_key", "news_key", "device_key")
        ),
        *({"url": f"http://h/s?q=${{term}}&{name}=%s"} for name in ("app_id", "page_token", "session")),
        {"url": "http://h/s?key=%s${term}"},
        {"url": "http://h/s?q=${%s}"},
        {"url": "http://h/{env:AUTHOR_KEY}?q=${term}"},
        {"headers": {"Accept-Language": "%s"}},
        {"headers": {"X-Tenant-Key": "%s"}},
        {"headers": {"X-Scope": "%s {env:API_KEY}"}},
        {"data": "author_key=%s"},
        {"data": '{"filter": {"key": "%s"}}'},
        {"data": '{"key": ["%s"]}'},
        {"data": "<q>%s</q>"},
    ],
    ids=str,
)
def test_any_other_change_is_another_job(template):
    fingerprints = {
        compute_fingerprint(
            environ={"AUTHOR_KEY": value, "API_KEY": "abcd"},
            **json.loads(json.dumps(template).replace("%s", value)),
        )
        for value in "ab"
    }
    assert len(fingerprints) == 2
