"""Users' own templates: a value stays text, and a query that would give a wrong count is not sent."""

import json

import pytest
from lxml import etree

from crawler.count.config import Search
from crawler.count.models import HttpResponse
from crawler.count.services.registry import create_service
from crawler.pipeline.errors import UsageError

MEILISEARCH_URL = "http://127.0.0.1:9/indexes/books"


@pytest.mark.parametrize("term", ["AT&T", "a < b", "]]><x/>", '"a"'])
def test_a_term_stays_text_inside_and_after_a_cdata_section(term):
    data = "<s><a><![CDATA[<${term}> & ${term} {env:KEY}]]></a><b>${term}</b></s>"
    service = create_service(Search(url="http://127.0.0.1:9/", data=data), {"KEY": "k&k"})
    root = etree.fromstring(service.build_request([term], False).body)
    assert [child.text for child in root] == [f"<{term}> & {term} k&k", term]


@pytest.mark.parametrize(
    ("parameter", "key", "expected"),
    [
        ("a=%22%24%7Bb%7D%7Bterm%7D%22", "x", 'a="${b}{term}"'),
        ("a=%22${b+c}%22", ("x", "y"), 'a="y"'),
    ],
)
def test_decoding_a_filter_changes_no_placeholder(parameter, key, expected):
    service = create_service(Search(service="meilisearch", url=f"{MEILISEARCH_URL}?filter={parameter}"), {})
    assert json.loads(service.build_request([key], False).body)["filter"] == [expected]


def test_a_query_that_no_term_can_be_sent_with_is_a_usage_error():
    with pytest.raises(UsageError, match=r"cannot express --query.*first 10 words"):
        create_service(Search(service="meilisearch", url=MEILISEARCH_URL, query="w " * 10 + "${term}"), {})


async def test_a_control_term_that_is_a_stop_word_of_the_index_is_a_usage_error():
    async def send_request(request):
        return HttpResponse(200, b'{"totalHits": 9, "pagination": {}, "stopWords": ["the"]}', {})

    service = create_service(Search(service="meilisearch", url=MEILISEARCH_URL, control="the"), {})
    with pytest.raises(UsageError, match=r"--control.*stop words"):
        await service.run_preflight(send_request)


@pytest.mark.parametrize(
    ("parameters", "keys", "invalid_keys"),
    [
        ('P="${term}"&FMT=opensearch&B=Tx', ["a", "!", "€", "C++"], ["!", "€"]),
        ("FMT=opensearch&P.S=${term}&B=${tag}", [("a", "!"), ("!", "a")], [("!", "a")]),
        ("FMT=opensearch&P=a&B=K${term}", ["!"], []),
        ("P=${term}", ["!"], []),
    ],
)
def test_omegas_feed_is_not_requested_for_a_query_with_no_word(parameters, keys, invalid_keys):
    service = create_service(Search(url=f"http://127.0.0.1:9/omega?{parameters}"), {})
    assert list(service.validate_keys(keys)) == invalid_keys
