"""Presets as pure functions: these tests send no request."""

import json
import pickle
import subprocess
import sys

import pytest
from yarl import URL

from crawler.count.config import Search
from crawler.count.models import HttpResponse
from crawler.count.query.syntax import is_query_syntax
from crawler.count.services.registry import create_service, get_preset_names
from crawler.count.throttle.limits import parse_rate
from crawler.pipeline.errors import UsageError
from tests.services.samples import create_pubmed_json, create_search_response, encode_body

ENGINE_URLS = dict.fromkeys(("solr", "elasticsearch", "opensearch", "omega"), "http://127.0.0.1:9/index")
ENGINE_URLS["meilisearch"] = "http://127.0.0.1:9/indexes/index"
PUBLIC_PRESETS = [name for name in get_preset_names() if name not in ENGINE_URLS]
CONTACT = {"CRAWLER_CONTACT": "me@example.org"}


def create_preset(name, environ=CONTACT, **options):
    service = create_service(Search(service=name, **{"url": ENGINE_URLS.get(name), **options}), environ)
    return pickle.loads(pickle.dumps(service))


def create_key(service, term, **cells):
    return (
        term if service.variables == ("term",) else (term, *(cells.get(n, "") for n in service.variables[1:]))
    )


def build_url(name, term, cells=(), **options):
    service = create_preset(name, **options)
    return URL(service.build_request([create_key(service, term, **dict(cells))], False).target, encoded=True)


@pytest.mark.parametrize(
    ("name", "field", "parameter", "query"),
    [
        ("solr", None, "q", r'"a:b NOT \"c*\" \\"'),
        ("solr", "a^2,b-c", "q", r'(a:"a:b NOT \"c*\" \\" OR b\-c:"a:b NOT \"c*\" \\")'),
        ("omega", None, "P", '"a:b NOT c"'),
        ("omega", "title", "P.S", '"a:b NOT c"'),
        ("pubmed", None, "term", '"a:b NOT c"'),
        ("pubmed", "tiab", "term", '"a:b NOT c"[tiab]'),
        ("europepmc", "title", "query", 'TITLE:"a:b NOT c"'),
        ("arxiv", None, "search_query", 'all:"a:b NOT c"'),
        ("arxiv", "title", "search_query", 'ti:"a:b NOT c"'),
        ("openalex", None, "search.exact", '"a:b NOT c"'),
        ("openalex", "title", "search.title.exact", '"a:b NOT c"'),
        ("openalex", "title_and_abstract", "search.title_and_abstract.exact", '"a:b NOT c"'),
        ("openalex", "abstract", "filter", 'abstract.search.exact:"a:b NOT c"'),
        ("openalex", "search", "search", '"a:b NOT c"'),
        ("openalex", "title.search", "filter", 'title.search:"a:b NOT c"'),
        ("mediawiki", "title", "srsearch", 'intitle:"a:b NOT c"'),
    ],
)
def test_a_term_is_a_phrase(name, field, parameter, query):
    assert build_url(name, 'a:b NOT "c*" \\', field=field).query[parameter] == query


@pytest.mark.parametrize("name", ["solr", "omega", *PUBLIC_PRESETS])
def test_raw_sends_the_term_unchanged(name):
    assert 'ti:"a" OR b*' in build_url(name, 'ti:"a" OR b*', raw=True).query.values()


@pytest.mark.parametrize(
    ("name", "options", "term", "cells", "expected"),
    [
        # arXiv's user's manual: au:del_maestro ANDNOT (ti:checkerboard OR ti:Pyrochlore)
        (
            "arxiv",
            {"field": "ti", "synonyms": "s", "exclude": "x"},
            "checkerboard",
            {"s": "Pyrochlore", "x": "spin ice"},
            {"search_query": '(ti:"checkerboard" OR ti:"Pyrochlore") ANDNOT ti:"spin ice"'},
        ),
        # The same manual: au:del_maestro AND submittedDate:[202301010600 TO 202401010600]
        (
            "arxiv",
            {"field": "au", "years": "2023"},
            "del_maestro",
            {"year": "2023"},
            {"search_query": 'au:"del_maestro" AND submittedDate:[202301010000 TO 202312312359]'},
        ),
        # OpenAlex's guide to searching: (elmo AND "sesame street") NOT (cookie OR monster)
        (
            "openalex",
            {"exclude": "x", "cross": "file"},
            "elmo",
            {"x": "cookie;monster", "other": "sesame street"},
            {"search.exact": '("elmo" NOT "cookie" NOT "monster") AND "sesame street"'},
        ),
        (
            "openalex",
            {"years": "2020", "url": "http://127.0.0.1:9/works?filter=is_oa:true"},
            "dna",
            {"year": "2020"},
            {"search.exact": '"dna"', "filter": "is_oa:true,publication_year:2020"},
        ),
        # PubMed's user guide: "hip pain"[Title:~4], and all[sb] for every citation
        ("pubmed", {"query": '"${term}"[Title:~4]'}, "hip pain", {}, {"term": '"hip pain"[Title:~4]'}),
        (
            "pubmed",
            {"years": "2008"},
            "",
            {"year": "2008"},
            {"term": "all[sb]", "datetype": "pdat", "mindate": "2008", "maxdate": "2008"},
        ),
        (
            "pubmed",
            {"field": "tiab", "synonyms": "s", "query": "${term} AND humans[mh]"},
            "TP53",
            {"s": "p53; -"},
            {"term": '("TP53"[tiab] OR "p53"[tiab]) AND humans[mh]'},
        ),
        (
            "pubmed",
            {"synonyms": "s", "query": "${term}[ti] AND ${journal}[ta]"},
            "a",
            {"s": "b", "journal": 'J" OR x'},
            {"term": '("a"[ti] AND "J OR x"[ta]) OR ("b"[ti] AND "J OR x"[ta])'},
        ),
        (
            "europepmc",
            {"match": "all", "years": "2014"},
            "gene therapy",
            {"year": "2014"},
            {"query": '("gene" AND "therapy") AND PUB_YEAR:2014'},
        ),
        (
            "europepmc",
            {"query": "${term} AND FIRST_PDATE:[${year}-01-01 TO ${year}-12-31]", "years": "2014"},
            "p53",
            {"year": "2014"},
            {"query": '"p53" AND FIRST_PDATE:[2014-01-01 TO 2014-12-31]'},
        ),
        (
            "mediawiki",
            {"field": "title", "exclude": "x", "years": "2020"},
            "whale",
            {"x": "blue whale", "year": "2020"},
            {"srsearch": 'intitle:"whale" -intitle:"blue whale" creationdate:2020'},
        ),
        ("mediawiki", {"synonyms": "s"}, "a", {"s": "b;c"}, {"srsearch": '"a" OR "b" OR "c"'}),
    ],
)
def test_a_query_has_the_documented_syntax(name, options, term, cells, expected):
    assert expected.items() <= dict(build_url(name, term, cells, **options).query).items()


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ({}, {"multi_match": {"query": 'a"\n', "type": "phrase"}}),
        ({"field": "text^2"}, {"match_phrase": {"text": 'a"\n'}}),
        ({"field": "a^3, b"}, {"multi_match": {"query": 'a"\n', "type": "phrase", "fields": ["a^3", "b"]}}),
        ({"field": "a", "raw": True}, {"query_string": {"query": 'a"\n', "fields": ["a"]}}),
        ({"query": '{\n"match": {"a": ${term}}}'}, {"match": {"a": 'a"\n'}}),
        ({"query": '{"size": 9, "query": {"term": {"a": "$${x} ${term}"}}}'}, {"term": {"a": '${x} a"\n'}}),
        ({"query": "a:${term} OR b"}, {"query_string": {"query": 'a:"a\\"\n" OR b'}}),
    ],
)
def test_a_search_is_two_lines_of_an_msearch(options, query):
    service = create_preset("elasticsearch", url="http://127.0.0.1:9/index/_search?routing=r", **options)
    request = service.build_request(['a"\n'], True)
    url, (_, search, end) = URL(request.target), request.body.split(b"\n")
    assert (url.path, url.query["routing"], end) == ("/index/_msearch", "r", b"")
    assert json.loads(search) == {"size": 0, "track_total_hits": True, "query": query}
    single = service.build_request(['a"\n'], False)
    assert (URL(single.target).path, single.body) == ("/index/_search", search)


@pytest.mark.parametrize("is_batched", [False, True])
def test_terminated_early_is_exact_under_the_preset(is_batched):
    item = create_search_response(terminated_early=True)
    response = HttpResponse(200, encode_body({"responses": [item]} if is_batched else item), {})
    assert create_preset("opensearch").parse_response(response, ["a"], is_batched) == [42]


def test_a_response_without_its_histogram_has_no_zeros():
    service = create_preset("opensearch", years="2020", date_field="year")
    response = HttpResponse(200, encode_body({"responses": [create_search_response()]}), {})
    assert service.parse_response(response, [("a", "2020")], True)[0].is_retryable


def test_a_partial_solr_batch_has_no_count():
    body = {
        "responseHeader": {"QTime": 1, "partialResults": True},
        "response": {"numFound": 90},
        "facet_counts": {"facet_queries": {"0": 1, "1": 2}},
    }
    results = create_preset("solr").parse_response(HttpResponse(200, encode_body(body), {}), ["a", "b"], True)
    assert [(result.reason, result.reported_count) for result in results] == [("inexact", None)] * 2


def test_openalex_years_that_a_response_omits_are_zero_only_if_it_is_complete():
    service = create_preset("openalex", years="2020-2021")
    keys = [("a", "2020"), ("a", "2021"), ("a", "")]

    def parse_groups(total):
        body = {"meta": {"count": total, "db_response_time_ms": 1}, "group_by": [{"key": "2020", "count": 5}]}
        return service.parse_response(HttpResponse(200, encode_body(body), {}), keys, True)

    assert parse_groups(5) == [5, 0, 5]
    assert parse_groups(6)[1].is_retryable


@pytest.mark.parametrize(
    ("options", "term", "cells", "missing", "expected"),
    [
        ({"synonyms": "s"}, "a", {"s": "Qzx"}, '"qzx"[tiab]', 42),
        ({"synonyms": "s", "exclude": "x"}, "qzx", {"s": "a", "x": "b"}, '"qzx"', 42),
        ({"exclude": "x"}, "a", {"x": "qzx"}, "qzx", 42),
        ({"exclude": "x", "query": "${term} AND humans[mh]"}, "a", {"x": "qzx"}, "qzx", 42),
        ({"match": "any"}, "a qzx", {}, "qzx", 42),
        ({"exclude": "x"}, "qzx", {"x": "a"}, "qzx", "query-changed"),
        ({"match": "all"}, "a qzx", {}, "qzx", "query-changed"),
        ({"synonyms": "s", "match": "all"}, "a", {"s": "b qzx"}, "qzx", "query-changed"),
        ({"synonyms": "s"}, "a", {"s": "q zx"}, '"q zx"', "query-changed"),
        ({"synonyms": "s", "query": "${term}[ti] AND b"}, "a", {"s": "qzx"}, "qzx", "query-changed"),
        ({"synonyms": "s", "query": "${term} AND qzx"}, "a", {"s": "b"}, "qzx", "query-changed"),
    ],
)
def test_pubmed_may_drop_a_word_only_from_an_or_or_not_branch(options, term, cells, missing, expected):
    service = create_preset("pubmed", **options)
    body = encode_body(create_pubmed_json(warninglist={"quotedphrasesnotfound": [missing]}))
    [result] = service.parse_response(
        HttpResponse(200, body, {}), [create_key(service, term, **cells)], False
    )
    assert getattr(result, "reason", result) == expected


def test_a_term_cannot_add_an_openalex_filter():
    url = build_url("openalex", "a,is_oa:true|b", field="abstract")
    assert url.query["filter"] == 'abstract.search.exact:"a is_oa:true b"'


@pytest.mark.parametrize("name", ["omega", "meilisearch", *PUBLIC_PRESETS])
def test_a_term_with_no_letter_or_digit_is_not_sent(name):
    failures = create_preset(name).validate_keys(['"*"', "a", "!", "東京", "7"])
    assert {key: failure.reason for key, failure in failures.items()} == {'"*"': "bad-term", "!": "bad-term"}


@pytest.mark.parametrize(
    "options", [{"url": "http://127.0.0.1:9/${term}"}, {"service": "solr", "url": "http://h/c"}]
)
def test_keys_that_no_request_can_hold(options):
    invalid = ["a" * 8193, "\ud800"] + [".."] * ("service" not in options)
    service = create_service(Search(**options), {})
    assert [list(service.validate_keys(["a", key])) for key in invalid] == [[key] for key in invalid]
    assert not service.validate_keys(["a", "é"])


@pytest.mark.parametrize("name", PUBLIC_PRESETS)
@pytest.mark.parametrize("raw", [False, True])
def test_a_public_service_has_a_control_and_a_limit(name, raw):
    service = create_preset(name, raw=raw)
    assert service.builder.url.scheme == "https"
    assert service.control_key
    assert parse_rate(service.limit.rate).per_second <= 10


def test_there_is_no_control_where_none_is_certain_to_have_hits():
    assert create_preset("pubmed", field="au").control_key is None
    assert create_preset("pubmed", query="${term} AND 1800[dp]").control_key is None
    assert create_preset("mediawiki", url="http://127.0.0.1:9/wiki").control_key is None
    assert create_preset("solr", control="a", synonyms="s").control_key == ("a", "")


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("pubmed", "NCBI_API_KEY"),
        ("openalex", "OPENALEX_API_KEY"),
        ("elasticsearch", "ELASTIC_API_KEY"),
        ("meilisearch", "MEILISEARCH_API_KEY"),
    ],
)
def test_a_key_is_sent_and_never_shown(name, variable):
    service = create_preset(name, {variable: "s3cr3t-value", "UNRELATED": "other-value", **CONTACT})
    request = service.build_request(["a"], service.batch_size > 1)
    assert "s3cr3t-value" in f"{request.target} {request.builder.get_headers(request.builder.url)}"
    description = f"{service.builder.describe(request)} {service.describe_query('a')}"
    assert "s3cr3t" not in description
    assert "example.org" not in description
    assert b"other-value" not in pickle.dumps(service)
    assert service.fingerprint == create_preset(name, {variable: "new-value", **CONTACT}).fingerprint


def test_the_fingerprint_covers_the_query_but_not_the_year_range():
    def get_fingerprint(**options):
        return create_preset("openalex", **{"years": "2000-2001", **options}).fingerprint

    variants = [{}, {"field": "title"}, {"match": "all"}, {"raw": True}, {"query": "${term} AND a"}]
    variants += [{"synonyms": "s"}, {"exclude": "s"}, {"url": "https://api.openalex.org/works?filter=a:b"}]
    assert len({get_fingerprint(**options) for options in variants}) == len(variants)
    assert get_fingerprint() == get_fingerprint(years="1990-2020")


def test_a_mirror_has_the_published_limit():
    mirror = create_preset("pubmed", {"NCBI_API_KEY": "key"}, url="http://127.0.0.1:9")
    assert str(mirror.builder.url).startswith("http://127.0.0.1:9/entrez/eutils/esearch.fcgi?")
    assert (mirror.limit.rate, create_preset("pubmed").limit.rate) == ("10/s", "3/s")


def test_the_cost_follows_the_published_budget():
    assert "within" in create_preset("openalex").estimate_cost(100)
    assert create_preset("openalex", {"OPENALEX_API_KEY": "key"}).estimate_cost(3500).startswith("$2.50")
    assert "weekends" in create_preset("pubmed").estimate_cost(1000)
    assert create_preset("solr").estimate_cost(1000) is None


def test_the_users_parameters_and_headers_replace_the_presets():
    assert build_url("pubmed", "a", url="http://127.0.0.1:9/e?db=pmc").query.getall("db") == ["pmc"]
    assert create_preset("mediawiki", headers={"user-agent": "a"}).builder.template.headers == {
        "user-agent": "a"
    }


def test_a_column_in_the_url_disables_batches_and_totals():
    service = create_preset(
        "solr", url="http://127.0.0.1:9/${core}?fq=a:${kind}", years="2000", date_field="y"
    )
    assert (service.columns, service.batch_size, service.has_year_totals) == (("core", "kind"), 1, False)
    url = URL(service.build_request([("t", "c/1", "k&", "2000")], False).target, encoded=True)
    assert (url.raw_path, url.query["fq"], url.query["q"]) == ("/c%2F1/select", "a:k&", '"t"')


@pytest.mark.parametrize(
    ("url", "rate", "concurrency"),
    [
        ("https://EUTILS.ncbi.nlm.nih.gov:443/e?term=${term}", "3/s", None),
        ("https://eutils.ncbi.nlm.nih.gov/e?term=${term}&api_key={env:KEY}", "10/s", None),
        ("http://{env:HOST}/api/query?search_query=${term}", "1/3s", 1),
        ("https://www.ebi.ac.uk/europepmc/x?query=${term}", "500/m", None),
        ("https://api.openalex.org/works?search=${term}", "10/s", None),
        ("https://api.openalex.org/works?search=${term}&api_key={env:KEY}", "30/s", None),
        ("https://api.crossref.org/works?query=${term}", "1/s", 1),
        ("https://api.crossref.org/works?query=${term}&mailto=a@b.c", "3/s", 3),
        ("https://u:p@api.github.com/search/issues?q=${term}", "10/m", 1),
        ("https://de.wikipedia.org/w/api.php?srsearch=${term}", "10/m", 1),
        ("https://notwikipedia.org/?q=${term}&from=api.crossref.org", None, None),
    ],
)
def test_a_known_hosts_limit_applies_to_a_template(url, rate, concurrency):
    service = create_service(Search(url=url), {"KEY": "k", "HOST": "export.arxiv.org"})
    assert (service.limit.rate, service.limit.concurrency) == (rate, concurrency)


@pytest.mark.parametrize(
    ("options", "is_accepted"),
    [
        ({"url": 'http://h/?q="${term}" AND "${other}"'}, True),
        ({"url": "http://h/?q=%22${term}%22+%22${other}%22&y=1"}, True),
        ({"url": "http://h/?q=ti:${other}+AND+ti:${term}"}, True),
        ({"url": "http://h/", "data": '{"q": "\\"${term}\\" AND \\"${other}\\""}'}, True),
        ({"url": "http://h/", "data": '{"must": [{"a": ${term}}, {"b": 1}, {"a": ${other}}]}'}, True),
        ({"url": "http://h/", "data": '{"must": [{"a": ${term}}, {"b": ${other}}]}'}, False),
        ({"url": "http://h/", "data": '{"phrase": "${term} ${other}"}'}, False),
        ({"url": 'http://h/?q="${term} ${other}"~5'}, False),
        ({"url": "http://h/?q=ti:${term} AND ${other}"}, False),
        ({"url": "http://h/?q=${term} AND ${other}[au]"}, False),
        ({"url": "http://h/?q=${term} OR ${other}"}, False),
        ({"url": "http://h/?title=${term}&author=${other}"}, False),
        ({"url": "http://h/?q=${term}"}, False),
    ],
)
def test_a_template_takes_cross_only_as_a_symmetric_conjunction(options, is_accepted):
    if is_accepted:
        service = create_service(Search(cross="file", **options), {})
        assert service.describe_query(("zq", "")) == service.describe_query(("zq", "zq"))
        assert not service.has_year_totals
    else:
        with pytest.raises(UsageError, match="--cross needs"):
            create_service(Search(cross="file", **options), {})


OPENSEARCH = {"service": "opensearch", "url": "http://h/index"}
MEILISEARCH = {"service": "meilisearch", "url": "http://h/indexes/index"}
WIKI = {"service": "mediawiki", "url": "http://h/wiki"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--url TEMPLATE"),
        ({"service": "bing"}, "choose from arxiv"),
        ({"service": "solr"}, "index's address"),
        ({"service": "solr", "url": "http://h/c?q=${term}"}, "only an address"),
        ({"service": "solr", "url": "http://h/c?q=a"}, "parameter q"),
        ({"service": "solr", "url": "http://h/c", "field": "a,b", "raw": True}, "one --field"),
        ({"service": "pubmed", "data": "a=b"}, "--data"),
        ({"service": "pubmed", "field": "{env:HOME}"}, "not a field"),
        ({"service": "pubmed", "field": "ti,ab"}, "one --field"),
        ({"service": "pubmed", "query": " AND a"}, "single quotes"),
        ({"service": "pubmed", "query": "${term} ${other}", "cross": "file"}, "joins the terms itself"),
        ({"service": "pubmed", "query": "${term} ${a}", "control": "b"}, "no input row"),
        ({"service": "pubmed", "control": "!"}, "--control cannot be sent"),
        ({"service": "pubmed", "raw": True, "match": "all"}, "--match does not apply"),
        ({"service": "pubmed", "years": "2000", "date_field": "a"}, "omit --date-field"),
        ({"service": "pubmed", "years": "2000", "url": "http://h/e?mindate=1990"}, "parameter mindate"),
        ({"service": "arxiv", "field": "colour"}, "one of all"),
        ({"service": "arxiv", "field": "ti", "raw": True}, "in each query"),
        ({"service": "omega", "url": "http://h/o", "field": "colour"}, "term prefix"),
        ({"service": "mediawiki"}, "CRAWLER_CONTACT"),
        ({**WIKI, "synonyms": "s", "field": "title"}, "cannot express --synonyms"),
        ({**WIKI, "synonyms": "s", "years": "2000"}, "cannot express --synonyms with --years"),
        ({**MEILISEARCH, "synonyms": "s"}, "cannot express --synonyms"),
        ({**MEILISEARCH, "exclude": "s"}, "cannot express --exclude"),
        ({**MEILISEARCH, "url": "http://h/index"}, "index's address"),
        ({**OPENSEARCH, "years": "2000"}, "needs --date-field"),
        ({**OPENSEARCH, "query": '{"match": ${term}'}, "not valid JSON"),
        ({**OPENSEARCH, "query": '{"query": {"match": {"a": ${term}}}, "min_score": 1}'}, "min_score"),
        ({**OPENSEARCH, "query": '{"match": {"a": ${term}}}', "field": "a"}, "omit --field"),
        (
            {**OPENSEARCH, "query": '{"id": "a", "params": {"q": ${term}}}', "exclude": "x"},
            "express --exclude",
        ),
        ({"url": "http://h/?q=${term}", "field": "a"}, "--field works only with --service"),
        ({"url": "http://h/?q=${term}", "synonyms": "a"}, "--synonyms works only with --service"),
        ({"url": "http://h/?q=${term}", "years": "2000"}, "year} in the template"),
    ],
)
def test_invalid_options_are_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message):
        create_service(Search(**options), {})


def test_is_query_syntax():
    queries = ["a AND b", "NOT a", '"two words"', "title:cat", "cancer[tiab]", "neuro*", "cat -dog"]
    texts = ["rock and roll", "NOT", "C++", "A*", "12:30", "http://a.b", "Note: this", "x-ray", "AT&T"]
    assert list(filter(is_query_syntax, queries + texts)) == queries


def test_an_unpickled_service_knows_every_format_and_imports_no_unused_library():
    script = (
        "import pickle, sys; service, response = pickle.load(sys.stdin.buffer); "
        "print(service.parse_response(response, ['a'], False), {'lxml', 'aiohttp'} & {*sys.modules})"
    )
    service = create_service(Search(url="http://127.0.0.1:9/?q=${term}"), {})
    data = pickle.dumps((service, HttpResponse(200, encode_body(create_pubmed_json()), {})))
    assert subprocess.check_output([sys.executable, "-c", script], input=data) == b"[42] set()\n"
