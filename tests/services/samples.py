"""Response bodies that were written for these tests, in each service's format."""

import functools
import json

from crawler.count.config import Search
from crawler.count.models import HttpResponse
from crawler.count.services.registry import create_service

NAMESPACE = "http://a9.com/-/spec/opensearch/1.1/"
TOTAL = "<os:totalResults>42</os:totalResults>"


def parse_body(body, path=None, *, status=200, content_type="", url="http://127.0.0.1:9/?q=${term}"):
    response = HttpResponse(status, encode_body(body), {"content-type": content_type})
    return _create_cached_service(url, path).parse_response(response, ["term"], False)[0]


@functools.cache
def _create_cached_service(url, count_path):
    return create_service(Search(url=url, count_path=count_path), {})


def encode_body(body):
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def create_rss(content=TOTAL, prolog='<?xml version="1.0"?>\n'):
    return f'{prolog}<rss version="2.0" xmlns:os="{NAMESPACE}">\n<channel>{content}</channel>\n</rss>\n'


def create_atom(content=TOTAL):
    return f'<feed xmlns="http://www.w3.org/2005/Atom" xmlns:os="{NAMESPACE}">{content}</feed>'


def create_rdf(content=TOTAL):
    return (
        f'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/" '
        f'xmlns:os="{NAMESPACE}"><channel rdf:about="a>b">{content}</channel><item/></rdf:RDF>'
    )


def create_search_response(value=42, relation="eq", *, successful=3, failed=0, **extra):
    shards = {"total": 3, "successful": successful, "skipped": 0, "failed": failed}
    hits = {"total": {"value": value, "relation": relation}, "hits": []}
    return {"took": 7, "timed_out": False, "_shards": shards, "hits": hits, **extra}


def create_solr_json(header=(), **response):
    return {
        "responseHeader": {"status": 0, "QTime": 7, **dict(header)},
        "response": {"numFound": 42, "start": 0, "docs": [], **response},
    }


def create_solr_xml(header="", attributes="", extra=""):
    return (
        f'<response><lst name="responseHeader"><int name="status">0</int>{header}</lst>'
        f'<result name="match" numFound="1"/>'
        f'<result name="response" numFound="42" {attributes}/>{extra}</response>'
    )


def create_pubmed_json(count=42, **extra):
    return {"header": {"type": "esearch"}, "esearchresult": {"count": str(count), "retmax": "0", **extra}}


def create_pubmed_xml(extra="", count=42):
    return (
        '<?xml version="1.0"?><!DOCTYPE eSearchResult PUBLIC "-//X//EN" "http://127.0.0.1:9/none.dtd">'
        f"<eSearchResult><Stack><TermSet><Count>7</Count></TermSet></Stack><Count>{count}</Count>{extra}</eSearchResult>"
    )


def create_mediawiki_json(info=(), **extra):
    return {
        "batchcomplete": True,
        **extra,
        "query": {"searchinfo": {"totalhits": 42, **dict(info)}, "search": []},
    }


def create_sru(extra="", count=42):
    return (
        '<z:searchRetrieveResponse xmlns:z="http://www.loc.gov/zing/srw/"><z:version>1.2</z:version>'
        f"<z:numberOfRecords>{count}</z:numberOfRecords>{extra}</z:searchRetrieveResponse>"
    )


def create_diagnostic(number):
    uri = f"<uri>info:srw/diagnostic/1/{number}</uri>"
    return f"<z:diagnostics><diagnostic>{uri}<message>Cannot do that</message></diagnostic></z:diagnostics>"


BODIES_WITH_42 = {
    "RSS": create_rss(f"<title>t</title><image><url>u</url></image>{TOTAL}<item><title>7</title></item>"),
    "RDF": create_rdf(),
    "Atom": create_atom(f'<link href="a"/>{TOTAL}<entry><id>e</id></entry>'),
    "feed as JSON": {"feed": {"opensearch:itemsPerPage": 7, "opensearch:totalResults": 42}},
    "feed as JSON, bare": {"startIndex": 1, "totalResults": "42"},
    "feed as JSON, with $t": {"feed": {"openSearch$totalResults": {"$t": "42"}}},
    "feed as JSON, search-results": {"search-results": {"opensearch:totalResults": "42"}},
    "feed as JSON-LD": {"@graph": [{"@type": "channel", "opensearch:totalResults": "42"}]},
    "Solr": {"match": {"numFound": 1}, **create_solr_json(numFoundExact=True)},
    "Solr XML": create_solr_xml('<bool name="partialResults">false</bool>', 'numFoundExact="true"'),
    "Elasticsearch": create_search_response(),
    "Elasticsearch 6": create_search_response(hits={"total": 42, "hits": []}),
    "Elasticsearch _count": {"count": 42, "_shards": {"total": 1, "successful": 1, "failed": 0}},
    "Elasticsearch _msearch of one": {"took": 1, "responses": [create_search_response()]},
    "PubMed": create_pubmed_json(),
    "PubMed XML": create_pubmed_xml(),
    "Europe PMC": {"version": "6.9", "hitCount": 42, "request": {"pageSize": 1}},
    "Europe PMC XML": "<responseWrapper><version>6</version><hitCount>42</hitCount></responseWrapper>",
    "Crossref": {"status": "ok", "message-type": "work-list", "message": {"total-results": 42}},
    "OpenAlex": {"meta": {"count": 42, "db_response_time_ms": 7, "per_page": 1}, "results": []},
    "MediaWiki": create_mediawiki_json(warnings={"main": {"warnings": "Unrecognized parameter: x."}}),
    "MediaWiki XML": '<api><query><searchinfo totalhits="42"/></query></api>',
    "SRU": create_sru(),
    "GitHub": {"total_count": 42, "incomplete_results": False, "items": []},
    "Solr, grouped": {"responseHeader": {"QTime": 1}, "grouped": {"category": {"matches": 42, "ngroups": 7}}},
    "Solr XML, grouped": (
        '<response><lst name="responseHeader"/>'
        '<lst name="grouped"><lst name="category"><int name="matches">42</int></lst></lst></response>'
    ),
    "other XML": f'<page xmlns:x="{NAMESPACE}"><a><x:totalResults>42</x:totalResults></a></page>',
    "Manticore": {"timed_out": False, "hits": {"total": 42, "total_relation": "eq", "hits": []}},
    "Meilisearch": {"hits": [], "query": "a", "processingTimeMs": 1, "totalHits": 42},
    "Meilisearch multi-search": {"results": [{"query": "a", "processingTimeMs": 1, "totalHits": 42}]},
    "Algolia multi-query": {"results": [{"nbHits": 42, "exhaustiveNbHits": True}]},
    "Typesense": {"found": 42, "out_of": 90, "search_cutoff": False, "search_time_ms": 1},
    "Typesense multi-search": {"results": [{"found": 42, "search_time_ms": 1}]},
    "Algolia": {"nbHits": 42, "exhaustive": {"nbHits": True}, "processingTimeMS": 1},
    "Algolia, older": {"nbHits": 42, "exhaustiveNbHits": True},
    "Vespa": {"root": {"fields": {"totalCount": 42}, "coverage": {"full": True}}},
    "Omega XML": '<results DBSize="90" Matches="42"><queryterms><queryterm term="a"/></queryterms></results>',
}

ARXIV_ERROR = "<entry><id>http://arxiv.org/api/errors#bad</id><summary>bad query</summary></entry>"

INEXACT_BODIES = [
    (create_search_response(relation="gte"), "inexact", False, "track_total_hits"),
    (create_search_response(timed_out=True), "inexact", True, "timed out"),
    (create_search_response(successful=2), "inexact", True, "2 of 3 shards"),
    (create_search_response(failed=1), "inexact", True, "shards"),
    (create_search_response(terminated_early=True), "inexact", False, "terminate_after"),
    (
        create_search_response(_clusters={"total": 2, "successful": 1, "skipped": 1}),
        "inexact",
        True,
        "cluster",
    ),
    (create_search_response(_shards={"total": 0, "successful": 0}), "service-error", True, "no index"),
    ({"count": 42, "_shards": {"total": 2, "successful": 1}}, "inexact", True, "1 of 2"),
    ({"responses": [create_search_response(timed_out=True)]}, "inexact", True, "timed out"),
    (create_solr_json(numFoundExact=False), "inexact", False, "minExactCount"),
    (create_solr_json({"partialResults": True}), "inexact", True, "partial"),
    (create_solr_json({"segmentTerminatedEarly": True}), "inexact", False, "segmentTerminateEarly"),
    (create_solr_json({"status": 500}), "service-error", True, "500"),
    (
        {**create_solr_json(), "error": {"msg": "no such field", "code": 400}},
        "service-error",
        False,
        "no such field",
    ),
    (create_solr_xml('<bool name="partialResults">true</bool>'), "inexact", True, "partial"),
    (create_solr_xml(attributes='numFoundExact="false"'), "inexact", False, "minExactCount"),
    (create_solr_xml(extra='<lst name="error"><str name="msg">no</str></lst>'), "service-error", False, "no"),
    (create_pubmed_json(errorlist={"phrasesnotfound": ["qzx"]}), "query-changed", False, "qzx"),
    (create_pubmed_json(warninglist={"quotedphrasesnotfound": ['"q z"']}), "query-changed", False, "q z"),
    (create_pubmed_json(warninglist={"phrasesignored": ["the"]}), "query-changed", False, "the"),
    (
        create_pubmed_json(warninglist={"outputmessages": ["Wildcard search for 'a*' ..."]}),
        "inexact",
        False,
        "wildcard",
    ),
    (create_pubmed_json(ERROR="Search Backend failed"), "service-error", True, "Backend"),
    (
        create_pubmed_xml("<ErrorList><PhraseNotFound>qzx</PhraseNotFound></ErrorList>"),
        "query-changed",
        False,
        "qzx",
    ),
    (
        create_pubmed_xml("<ErrorList><FieldNotFound>zz</FieldNotFound></ErrorList>"),
        "query-changed",
        False,
        "zz",
    ),
    (create_pubmed_xml("<ERROR>Invalid db</ERROR>"), "service-error", False, "Invalid db"),
    ({"hitCount": 42, "errCode": 404, "errMsg": "No criteria"}, "service-error", False, "No criteria"),
    ({"status": "failed", "message": {"total-results": 42}}, "service-error", False, "error"),
    (create_mediawiki_json({"approximate_totalhits": True}), "inexact", False, "approximate"),
    (create_mediawiki_json({"approximate_totalhits": ""}), "inexact", False, "approximate"),
    (create_mediawiki_json({"rewrittenquery": "other"}), "query-changed", False, "other"),
    (create_mediawiki_json(warnings={"search": {"*": "The search timed out"}}), "inexact", True, "timed out"),
    (create_mediawiki_json(error={"code": "maxlag", "info": "Waiting 7 s"}), "http-429", True, "maxlag"),
    (create_sru(create_diagnostic(10)), "service-error", False, "Cannot do that"),
    (create_sru(create_diagnostic(2)), "service-error", True, "1/2"),
    (
        create_sru("<z:resultCountPrecision>info:x/estimate</z:resultCountPrecision>"),
        "inexact",
        False,
        "estimate",
    ),
    ({"hits": {"total": 42, "total_relation": "gte", "hits": []}}, "inexact", False, "lower bound"),
    ({"meta": {"count": 42, "db_response_time_ms": 5012}, "results": []}, "inexact", True, "timed out"),
    ({"meta": {"count": 42, "timed_out": True}, "results": []}, "inexact", True, "timed out"),
    ({"found": 42, "out_of": 90, "search_cutoff": True}, "inexact", True, "cutoff"),
    ({"results": [{"found": 42, "search_cutoff": True}]}, "inexact", True, "cutoff"),
    ({"nbHits": 42, "exhaustive": {"nbHits": False}}, "inexact", False, "exhaustive"),
    ({"results": [{"nbHits": 42, "processingTimeMS": 1}]}, "inexact", False, "exhaustive"),
    ({"root": {"fields": {"totalCount": 42}, "coverage": {"full": False}}}, "inexact", True, "cover"),
    (
        {
            "root": {
                "fields": {"totalCount": 42},
                "coverage": {"full": True},
                "errors": [{"message": "Timed out"}],
            }
        },
        "service-error",
        True,
        "Timed out",
    ),
    ({"processingTimeMs": 1, "estimatedTotalHits": 42}, "inexact", False, "hitsPerPage"),
    ({"processingTimeMs": 1, "totalHits": 42, "query": "!"}, "bad-term", False, "every document"),
    ('<results DBSize="42" Matches="42"><queryterms/></results>', "service-error", False, "no word"),
    (
        create_mediawiki_json(warnings={"search": {"*": "A simpler query was run"}}),
        "query-changed",
        False,
        "simpler",
    ),
    ({"total_count": 42, "incomplete_results": True}, "inexact", True, "timed out"),
    ({"properties": {"totalResults": 42, "exactCount": False}}, "inexact", False, "estimate"),
    (create_atom(TOTAL + ARXIV_ERROR), "service-error", False, "bad query"),
    (create_rss(TOTAL + "<error>index offline</error>"), "service-error", False, "index offline"),
]
