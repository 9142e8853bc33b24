from pathlib import Path

import pytest

from crawler.count.config import Search
from crawler.count.services.registry import create_service
from crawler.pipeline.errors import UsageError
from tests.services.samples import NAMESPACE

DESCRIPTION_URL = "http://user:password@host/about/opensearch.xml"
SAMPLE_DIRECTORY = Path(__file__).parents[3] / "shared/descriptions"


def create_described_service(content, **options):
    document = f'<OpenSearchDescription xmlns="{NAMESPACE}">{content}</OpenSearchDescription>'
    return create_service(Search(description=DESCRIPTION_URL, **options), {}, document.encode())


def create_url(template, media_type="application/rss+xml", attributes="", children=""):
    return (
        f'<Url type="{media_type}" template="{template.replace("&", "&amp;")}" {attributes}>{children}</Url>'
    )


@pytest.mark.parametrize(
    ("content", "template"),
    [
        (create_url("http://h/?q={searchTerms?}&n={count?}&x={geo:box?}"), "http://h/?q=${term}&n=1&x="),
        (
            create_url("http://h/{searchTerms}/{startIndex}", attributes='indexOffset="0"'),
            "http://h/${term}/0",
        ),
        (
            create_url("http://h/{searchTerms}/{startPage}/{language}/{inputEncoding}"),
            "http://h/${term}/1/*/UTF-8",
        ),
        (
            create_url("http://h/{o:searchTerms}/{x:count?}", attributes=f'xmlns:o="{NAMESPACE}"'),
            "http://h/${term}/",
        ),
        (create_url("http://h/?q=${searchTerms}"), "http://h/?q=%24${term}"),
        (create_url("../find?q={searchTerms}"), "http://host/find?q=${term}"),
        (create_url("http://h/?q={searchTerms}\n     &a=b"), "http://h/?q=${term}&a=b"),
        (create_url("http://h/", children='<Param name="q" value="{searchTerms}"/>'), "http://h/?q=${term}"),
        (
            create_url(
                "http://h/?q={searchTerms}", children='<Parameter name="b" value="{geo:box}" minimum="0"/>'
            ),
            "http://h/?q=${term}",
        ),
        ("<Url>\n http://h/?q={searchTerms}&amp;n={count}\n</Url>", "http://h/?q=${term}&n=1"),
        (create_url("http://h/?q={searchTerms}&k={env:HOME?}"), "http://h/?q=${term}&k="),
    ],
)
def test_a_template_is_filled(content, template):
    assert create_described_service(content).described_url == template


def test_the_best_usable_template_is_selected():
    service = create_described_service(
        create_url("http://h/self", "application/opensearchdescription+xml", 'rel="self"')
        + create_url("http://h/page?{searchTerms}", "application/xhtml+xml")
        + create_url("http://h/hints?{searchTerms}", "application/x-suggestions+json")
        + create_url("http://h/post?{searchTerms}", attributes='method="post"')
        + create_url("http://h/json?{searchTerms}", "application/json")
        + create_url("http://h/atom?{searchTerms}", "application/atom+xml; charset=utf-8"),
        headers={"X-Key": "k"},
    )
    assert service.described_url == "http://h/atom?${term}"
    assert (service.builder.template.named_url, service.builder.template.headers) == (
        DESCRIPTION_URL,
        {"X-Key": "k"},
    )


def test_a_known_hosts_limit_applies():
    assert (
        create_described_service(create_url("https://export.arxiv.org/api/query?q={searchTerms}")).limit.rate
        == "1/3s"
    )


def test_a_service_without_utf8_gets_only_ascii_terms():
    service = create_described_service(
        create_url("http://h/{searchTerms}") + "<InputEncoding>EUC-JP</InputEncoding>"
    )
    assert list(service.validate_keys(["tokyo", "東京"])) == ["東京"]


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("", "no template"),
        (create_url("http://h/{searchTerms}", "text/html"), "text/html template gives no feed"),
        (create_url("http://h/{searchTerms}", attributes='method="POST"'), "uses POST"),
        (create_url("http://h/{count}"), "no {searchTerms}"),
        (create_url("http://h/{searchTerms}/{geo:box}"), "requires {geo:box}"),
        (create_url("http://h/{searchTerms}/{env:HOME}"), "requires {env:HOME}"),
        (create_url("http://h/{searchTerms}/{env{x?}:HOME}"), "stray brace"),
        (create_url("ftp://h/{searchTerms}"), "http or https"),
        (create_url("http://[h/{searchTerms}"), "http or https"),
        ("<open>", "not well-formed"),
    ],
)
def test_a_description_without_a_usable_template_gives_the_cause(content, expected_text):
    with pytest.raises(UsageError) as error:
        create_described_service(content)
    assert expected_text in str(error.value)


@pytest.mark.parametrize(
    "document", [b"", b"{}", b"<html>", b"<rss/>", b'<!DOCTYPE a [<!ENTITY e "x">]><a/>']
)
def test_another_kind_of_document_is_refused(document):
    with pytest.raises(UsageError, match="not a description document"):
        create_service(Search(description=DESCRIPTION_URL), {}, document)


@pytest.mark.skipif(not SAMPLE_DIRECTORY.exists(), reason="the public samples are absent")
@pytest.mark.parametrize(
    ("name", "expected_text"),
    [("ceos-html-only.xml", "text/html"), ("modaps-no-searchterms.xml", "no {searchTerms}")],
)
def test_the_public_samples_have_no_usable_template(name, expected_text):
    with pytest.raises(UsageError) as error:
        create_service(Search(description=DESCRIPTION_URL), {}, (SAMPLE_DIRECTORY / name).read_bytes())
    assert expected_text in str(error.value)
