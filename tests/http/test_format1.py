"""The fingerprints of journal format 1. Version 0.1.0 computed the expected values in the table."""

import json
from pathlib import Path

import pytest

from crawler.count.config import Search
from crawler.count.format1 import compute_format1_fingerprint

TABLE = Path(__file__).with_name("format1_fingerprints.jsonl")
ENVIRON = {
    "KEY": "s/e+c",
    "IDX": " my idx/é ",
    "HOST": "h:81",
    "BASE": "http://u:p@h/x",
    "CRAWLER_CONTACT": "me@x.org",
}


def test_fingerprints_equal_those_of_version_0_1_0():
    cases = [json.loads(line) for line in TABLE.read_text(encoding="utf-8").splitlines()]
    assert len(cases) > 35
    for case in cases:
        actual = compute_format1_fingerprint(Search(**case["options"]), ENVIRON, case["described_url"])
        assert actual == case["expected"], case["options"]


@pytest.mark.parametrize(
    "options",
    [
        {"service": "pubmed", "years": "2000-2001"},
        {"service": "pubmed", "match": "all"},
        {"service": "pubmed", "query": "${term}[ti]"},
        {"service": "openalex"},
        {"service": "openalex", "url": "http://h/"},
        {"service": "meilisearch", "url": "http://h/"},
        {"url": "http://h/?q=${term}&f=${column}"},
        {"url": "http://h/{env:UNSET}?q=${term}"},
    ],
)
def test_a_request_that_version_0_1_0_could_not_send_has_no_fingerprint(options):
    assert compute_format1_fingerprint(Search(**options), ENVIRON) is None


def test_an_escaped_literal_has_the_fingerprint_of_the_text_that_it_sends():
    """Version 0.1.0 sent the unknown `${x}` as text."""
    actual = compute_format1_fingerprint(Search(url="http://h/?q=${term}&f=$${x}"), {})
    assert actual == "ab56fb9ae84ecb366a05be35ebf0554f5d868921fbb1a49e86f984ef1585fb7a"
