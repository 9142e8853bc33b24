"""Solr. A batch is one search for all documents, with a facet query for each term."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import orjson

from crawler.count.config import MAX_YEAR_COUNT
from crawler.count.http.request import HttpRequest, RequestTemplate, merge_headers
from crawler.count.models import Failure, HttpResponse
from crawler.count.query.nodes import Query, YearRange
from crawler.count.query.syntax import LuceneSyntax, escape_field_name, list_query_fields
from crawler.count.query.template import percent_encode
from crawler.count.response.documents import Element, JsonObject, get_object, get_objects, get_strings
from crawler.count.response.errors import get_error_message, report_service_error
from crawler.count.response.extraction import ExtractedCount, parse_count, report_inexact, report_partial
from crawler.count.response.formats import register_json_format, register_xml_format
from crawler.count.response.parser import ParsedResponse
from crawler.count.services.preflight import (
    Preflight,
    PreflightError,
    create_empty_index_error,
    create_field_error,
    create_years_error,
)
from crawler.count.services.preset import Preset, SearchResult, YearCounts, create_year_counts
from crawler.pipeline.errors import UsageError

_BATCH_PARSERS = ("lucene", "edismax", "dismax")
_PER_REQUEST_LIMITS = {"timeAllowed", "cpuAllowed", "memAllowed", "maxHitsAllowed"}
_DEPENDS_ON_QUERY = r"\$\{?q\b|\{!\s*(?:type=)?(?:collapse|knn|vectorSimilarity|frange)"
"""A parameter that refers to `q`, or a filter that is applied after it, acts differently on a facet."""
_LOWER_BOUND = report_inexact("the total is a lower bound; omit minExactCount to lift the cap")
_NO_FACETS = Failure("no-count", "the response has no facet count for the query")
_FORM, _LUKE = "#form", "/admin/luke"


class Solr(Preset):
    name = "solr"
    example_url = "http://localhost:8983/solr/CORE"
    indexes_punctuation = has_several_fields = requires_date_field = True
    repeatable_parameters = ("json.filter",)
    query_parameter = "q"
    batch_size = 100
    max_histogram_years = MAX_YEAR_COUNT

    def configure(self) -> None:
        search, names = self.search, self.field_names
        if not re.search("/(?:select|query|search)$|/solr/(?!solr/)[^/]+/[^/]+$", self.address.base):
            self.address.append_path("/select")
        if search.raw and len(names) > 1:
            raise UsageError("solr takes one --field with --raw: name the other fields in each query")
        self.syntax = LuceneSyntax(names if len(names) > 1 else ())
        is_generated = not (search.raw or search.query)
        self.parameters = {
            "df": names[0] if names else None,
            # A handler that is configured for DisMax would search its own fields and not `df`.
            "defType": "lucene" if names else None,
            # DisMax would apply the handler's slop to a phrase, and its minimum match to alternatives.
            "qs": "0" if is_generated and not names else None,
            "mm": "0" if is_generated and not names else None,
            "rows": "0",
            "wt": "json",
            "echoParams": "none",
            "omitHeader": "false",
            # Solr would otherwise replace ${name} in a term, even between quotes.
            "expandMacros": "false",
        }
        self._query_parser = "lucene"
        self._has_date_type = (search.date_field or "").endswith(("_dt", "_dts"))

    def create_template(self, path: str, pairs: Mapping[str, str]) -> RequestTemplate:
        if path == _LUKE:
            return RequestTemplate(f"{self.address.parent}{_LUKE}?numTerms=0&wt=json", self.search.headers)
        template = super().create_template("", pairs)
        if path != _FORM:
            return template
        content_type = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
        return RequestTemplate(template.url, merge_headers(template.headers, content_type))

    def render_parameters(self, query: Query) -> dict[str, str]:
        parameters = {"q": self.syntax.render(query.expression)} if query.expression else self._match_all()
        return parameters | (_add_filter(self._render_years(query.years)) if query.years else {})

    def _match_all(self) -> dict[str, str]:
        return {"q": "", "q.alt": "*:*"} if self._query_parser == "dismax" else {"q": "*:*"}

    def _render_years(self, years: YearRange) -> str:
        start, end = self._get_bounds(years)
        return f"{escape_field_name(self.search.date_field or '')}:[{start} TO {end}}}"

    def _get_bounds(self, years: YearRange) -> tuple[str, str]:
        suffix = "-01-01T00:00:00Z" if self._has_date_type else ""
        return f"{years.first}{suffix}", f"{years.last + 1}{suffix}"

    def build_batch(self, queries: Sequence[Query]) -> HttpRequest:
        pairs, facets = [], {}
        for index, query in enumerate(queries):
            text = self.syntax.render(query.expression) if query.expression else "*:*"
            parser = self._query_parser if query.expression else "lucene"
            if parser == "lucene" and text.startswith("{!"):
                parser = "query"  # which reads the text's own local parameters, as `q` does
            # Each query is sent once, so caching it would only evict the filters that other users need.
            facet_query = f"{{!{parser} key={index} cache=false}}{text}"
            if self.keys_per_search == 1:
                pairs.append(f"facet.query={percent_encode(facet_query)}")
            else:
                histogram = {"years": self._render_histogram(query.histogram)} if query.histogram else {}
                facets[str(index)] = {"type": "query", "q": facet_query, "facet": histogram}
        pairs.append(
            f"json.facet={percent_encode(orjson.dumps(facets).decode())}" if facets else "facet=true"
        )
        return self.create_request(self._match_all(), path=_FORM, body="&".join(pairs).encode())

    def _render_histogram(self, years: YearRange) -> JsonObject:
        start, end = self._get_bounds(years)
        gap = "+1YEAR" if self._has_date_type else "1"
        return {
            "type": "range",
            "field": self.search.date_field,
            "start": start,
            "end": end,
            "gap": gap,
            "mincount": 1,
        }

    def parse_batch(self, response: HttpResponse, search_count: int) -> Sequence[SearchResult]:
        document, _, extracted = self.parser.parse(response)
        if not isinstance(document, dict) or (extracted.failure and extracted.failure is not _LOWER_BOUND):
            return [extracted.failure or _NO_FACETS] * search_count
        if self.keys_per_search == 1:
            counts = get_object(get_object(document, "facet_counts"), "facet_queries")
            return [_require_count(counts.get(str(index))) for index in range(search_count)]
        facets = get_object(document, "facets")
        # With no document to start from, Solr omits the facets.
        if facets.get("count") == 0:
            return [YearCounts(0, {})] * search_count
        return [_extract_years(get_object(facets, str(index))) for index in range(search_count)]

    def explain_response(self, response: HttpResponse, batched: bool) -> ParsedResponse:
        parsed = self.parser.parse(response)
        path = 'facet_counts.facet_queries."0"' if self.keys_per_search == 1 else 'facets."0"'
        return parsed._replace(extracted=parsed.extracted._replace(path=path)) if batched else parsed

    async def check_index(self, preflight: Preflight) -> None:
        """Searches are single until the handler is known to give the same counts in a batch."""
        batch_form = self.batch_size, self.keys_per_search
        self.batch_size = self.keys_per_search = 1
        parameters = await self._fetch_effective_parameters(preflight)
        self._query_parser = next(iter(parameters.get("defType", ())), "lucene")
        if self._query_parser not in _BATCH_PARSERS:
            self.has_year_totals = False
            self._reject_operators(f"the {self._query_parser} parser")
            return
        if self._query_parser == "dismax":
            self._reject_operators("the dismax parser")
        if not await self._count_documents(preflight):
            raise create_empty_index_error()
        await self._check_fields(preflight, parameters)
        if self.years:
            await self._detect_date_type(preflight)

        texts = [self.search.query or "", *(value for values in parameters.values() for value in values)]
        is_grouped = parameters.get("group", [""])[0] in ("true", "on", "yes")
        if (
            is_grouped
            or parameters.keys() & _PER_REQUEST_LIMITS
            or re.search(_DEPENDS_ON_QUERY, " ".join(texts))
        ):
            return
        if not self.search.count_path:
            self.batch_size, self.keys_per_search = batch_form
            if not await self._accepts_batch(preflight):
                self.batch_size = self.keys_per_search = 1

    async def _fetch_effective_parameters(self, preflight: Preflight) -> dict[str, list[str]]:
        """Return the request's parameters with the handler's defaults, appends and invariants."""
        request = self.create_request({"q": "*:*", "echoParams": "all"})
        response = await preflight.send(request)
        document = self.parser.parse(replace(response, status=200)).document
        header = get_object(document, "responseHeader") if isinstance(document, dict) else {}
        if parameters := get_object(header, "params"):
            return {name: get_strings(value) for name, value in parameters.items()}
        failure = self.parser.parse(response).extracted.failure
        raise PreflightError(failure or Failure("no-count", "the handler does not echo its parameters"))

    def _reject_operators(self, parser: str) -> None:
        search = self.search
        if search.synonyms or search.exclude or search.cross is not None or search.match != "phrase":
            raise UsageError(
                f"{parser} cannot express --match, --synonyms, --exclude or --cross: "
                "give --field, or add defType=edismax to --url"
            )

    async def _check_fields(self, preflight: Preflight, parameters: Mapping[str, list[str]]) -> None:
        search = self.search
        fields = dict.fromkeys(list_query_fields(self.user_query) if self.user_query else (), "--query")
        fields |= dict.fromkeys(self.field_names, "--field")
        if not (fields or search.raw or search.query) and self._query_parser == "lucene":
            fields = dict.fromkeys(
                parameters.get("df", [])[:1], "the handler's default field, used without --field"
            )
        if self.years and search.date_field:
            fields[search.date_field] = "--date-field"
        listed: JsonObject = {}
        if fields:
            with preflight.allow_failure("the field types"):
                luke = await preflight.fetch_object(self.create_request({}, path=_LUKE), "fields")
                listed = get_object(luke, "fields")
        for field, option in fields.items():
            if not await self._count_documents(preflight, f"{escape_field_name(field)}:*"):
                raise create_field_error(option, field, listed)
            # The second of Luke's flags is T if the field is tokenized.
            if option == "--field" and str(get_object(listed, field).get("schema"))[1:2] == "-":
                preflight.report_keyword_field(field)

    async def _detect_date_type(self, preflight: Preflight) -> None:
        """Solr rejects a date as a bound of a numeric field, and a bare year as that of a date field."""
        assert self.year_range and self.search.date_field
        for has_date_type in (False, True):
            self._has_date_type = has_date_type
            if await self._count_documents(preflight, self._render_years(self.year_range)):
                return
        raise create_years_error(self.search.date_field, self.search.years)

    async def _count_documents(self, preflight: Preflight, filter_query: str = "") -> int:
        """Return 0 too if Solr rejects the filter, as it does an undefined field."""
        request = self.create_request(self._match_all() | (_add_filter(filter_query) if filter_query else {}))
        try:
            return await preflight.fetch_count(request)
        except PreflightError as error:
            if filter_query and error.failure.reason == "http-400":
                return 0
            raise

    async def _accepts_batch(self, preflight: Preflight) -> bool:
        """A proxy may forbid POST, a handler may lack facets, and a string field has no range facet."""
        response = await preflight.send(self.build_batch([Query(None, histogram=self.year_range)]))
        return not isinstance(self.parse_batch(response, 1)[0], Failure)


def _add_filter(filter_query: str) -> dict[str, str]:
    """`fq` would replace the handler's default filters, and `json.filter` adds to them."""
    return {"json.filter": orjson.dumps(filter_query).decode()}


def _require_count(value: object) -> int | Failure:
    count = parse_count(value)
    return _NO_FACETS if count is None else count


def _extract_years(facet: JsonObject) -> SearchResult:
    total = _require_count(facet.get("count"))
    if isinstance(total, Failure):
        return total
    buckets = get_objects(get_object(facet, "years"), "buckets")
    pairs = ((str(bucket.get("val"))[:4], bucket.get("count")) for bucket in buckets)
    # The range facet has every year of the search, and the total may have others.
    return create_year_counts(total, pairs, is_complete=not total or "years" in facet)


@register_json_format("Solr JSON", "response", "responseHeader", "grouped")
def extract_json_count(document: JsonObject) -> ExtractedCount | None:
    response, header = get_object(document, "response"), get_object(document, "responseHeader")
    failure = _check_header(header, is_exact=response.get("numFoundExact") is not False)
    if "numFound" in response:
        return ExtractedCount("response.numFound", response["numFound"], failure)
    # Every group command has the same `matches`.
    for name in get_object(document, "grouped"):
        if "matches" in (command := get_object(document["grouped"], name)):
            return ExtractedCount(f"grouped.{json.dumps(name)}.matches", command["matches"], failure)
    return ExtractedCount("response.numFound", None, failure) if "QTime" in header else None


@register_xml_format("Solr XML", "response", results_element="result")
def extract_xml_count(root: Element) -> ExtractedCount | None:
    parts = _index_children(root)
    if not parts.keys() & {"response", "responseHeader"}:
        return None
    response = parts.get("response", root)
    if "error" in parts:
        error = _read_values(parts["error"])
        failure: Failure | None = report_service_error(
            get_error_message(error), status=parse_count(error.get("code"))
        )
    else:
        header = _read_values(parts["responseHeader"]) if "responseHeader" in parts else {}
        failure = _check_header(header, is_exact=response.get("numFoundExact") != "false")
    if "response" not in parts and "grouped" in parts and len(parts["grouped"]):
        matches = _read_values(parts["grouped"][0]).get("matches")
        return ExtractedCount('/response/lst[@name="grouped"]/lst[1]/*[@name="matches"]', matches, failure)
    return ExtractedCount('/response/result[@name="response"]/@numFound', response.get("numFound"), failure)


def _index_children(parent: Element) -> dict[str, Element]:
    return {child.get("name", ""): child for child in parent.iterchildren("*")}


def _read_values(parent: Element) -> JsonObject:
    return {
        name: False if child.text == "false" else child.text
        for name, child in _index_children(parent).items()
    }


def _check_header(header: JsonObject, *, is_exact: bool) -> Failure | None:
    if status := parse_count(header.get("status")):
        return report_service_error(f"Solr's status is {status}", status=status)
    if header.get("partialResults"):
        return report_partial("the results are partial: the search timed out or lost a shard")
    if header.get("segmentTerminatedEarly"):
        return report_inexact("the search ended early; omit segmentTerminateEarly to lift the cap")
    return None if is_exact else _LOWER_BOUND
