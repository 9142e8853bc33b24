"""OpenSearch and Elasticsearch. Manticore has the same response format."""

import fnmatch
import json
import re
from collections.abc import Iterator, Mapping, Sequence

import orjson

from crawler.count.config import MAX_YEAR_COUNT
from crawler.count.http.request import HttpRequest, RequestTemplate, merge_headers
from crawler.count.models import Failure, HttpResponse, QueryKey
from crawler.count.query.builder import Scope
from crawler.count.query.nodes import (
    AllWords,
    And,
    Node,
    Not,
    Or,
    Phrase,
    Query,
    Raw,
    UnsupportedQueryError,
    UserQuery,
    YearRange,
)
from crawler.count.query.syntax import LuceneSyntax, list_query_fields
from crawler.count.query.template import TERM, Template
from crawler.count.response.documents import JsonObject, get_object, get_objects, get_strings
from crawler.count.response.errors import find_error
from crawler.count.response.extraction import ExtractedCount, parse_count, report_inexact, report_partial
from crawler.count.response.formats import merge_searches, register_json_format
from crawler.count.response.parser import ParsedResponse
from crawler.count.services.preflight import (
    Preflight,
    create_empty_index_error,
    create_field_error,
    create_years_error,
)
from crawler.count.services.preset import Preset, SearchResult, YearCounts, create_year_counts
from crawler.pipeline.errors import UsageError

_DEFAULT_CAP = 10_000
_CAPPED = report_inexact("the total is a lower bound; track_total_hits=true lifts the cap")
_TERMINATED = report_inexact("the search ended early; omit terminate_after to lift the cap")
_WITHOUT_TERMINATE_AFTER = r"(?s)(?!.*terminate_after)[^?\n]*/_m?search/?(?:[?\n]|$)"
"""Concurrent segment search and some aggregations set `terminated_early` beside an exact total."""
_YEAR_PATHS = ("aggregations.years.buckets.key*", "aggregations.years.buckets.doc_count")
_RESPONSE_PATHS = ("hits.total", "timed_out", "terminated_early", "_shards", "_clusters", "error", "status")
"""The counts and all that can invalidate them. Every item has a `status`, so the filter drops no item."""
_PRESENTATION_KEYS = {
    *("size", "from", "sort", "_source", "fields", "highlight"),
    *("aggs", "aggregations", "track_total_hits", "rescore", "suggest"),
}
"""The members of a search body that do not affect its total."""
_DATE_TYPES = {"date", "date_nanos"}
_INTEGER_TYPES = {"short", "integer", "long", "unsigned_long"}
_KEYWORD_TYPES = {"keyword", "constant_keyword", "wildcard"}


class OpenSearch(Preset):
    name = "opensearch"
    example_url = "http://localhost:9200/INDEX"
    indexes_punctuation = has_several_fields = requires_date_field = True
    batch_size = 100
    max_histogram_years = MAX_YEAR_COUNT

    _is_json_query = _is_stored_template = False

    def configure(self) -> None:
        self.address.remove_path("/_(?:search|msearch|count)(?:/template)?")
        self.syntax = LuceneSyntax()
        # Compressing so small a response costs the server more than it saves.
        self.headers = {"Accept-Encoding": "identity"}
        self._field_option = {"fields": self.fields} if self.fields else {}
        is_one_field = len(self.fields) == 1 and "*" not in self.fields[0]
        self._only_field = self.field_names[0] if is_one_field else None
        self._may_terminate_early = (
            self._is_stored_template or "terminate_after" in self.address.parameter_names
        )
        self._has_date_type = False
        if self._is_json_query and self.fields:
            raise UsageError("a JSON --query names its own fields: omit --field")

    def parse_user_query(self, text: str) -> Template:
        if not re.match(r'\s*\{\s*["\']', text):
            return Template(text)
        self._is_json_query = True
        template = Template(text, "json")
        try:
            body = json.loads(template.normalize())
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"--query is not valid JSON: {getattr(error, 'msg', 'nested too deeply')}"
            ) from None
        self._is_stored_template = "params" in body and bool(body.keys() & {"id", "source"})
        if "query" in body:
            if others := sorted(body.keys() - _PRESENTATION_KEYS - {"query"}):
                raise UsageError(f'--query is the value of "query", so it cannot have {others[0]}')
            body = body["query"]
        template = Template(json.dumps(body, ensure_ascii=False, separators=(",", ":")), "json")
        if TERM not in template.variables:
            raise UsageError('--query has no ${term} in the value of "query"')
        return template

    def get_scope(self, template: Template) -> Scope:
        return Scope.PHRASE if self._is_json_query else super().get_scope(template)

    def create_template(self, path: str, pairs: Mapping[str, str]) -> RequestTemplate:
        headers = merge_headers(self.headers, self.search.headers)
        if path in ("/_field_caps", "/_render/template"):
            base = self.address.base if path == "/_field_caps" else self.address.parent
            url = f"{base}{path}{'?fields=*' if path == '/_field_caps' else ''}"
            return RequestTemplate(url, merge_headers(headers, {"Content-Type": "application/json"}))
        is_batch = path == "/_msearch"
        paths = [*_RESPONSE_PATHS, *(_YEAR_PATHS if self.search.years else ())]
        paths = ["error", "status", *(f"responses.{name}" for name in paths)] if is_batch else paths
        parameters = {"filter_path": ",".join(paths)}
        endpoint = "/_msearch" if is_batch else "/_search"
        if self._is_stored_template and path != "/_search":
            # This makes the total exact, which the template's own body may not ask for.
            endpoint, parameters["rest_total_hits_as_int"] = f"{endpoint}/template", "true"
        content_type = {"Content-Type": "application/x-ndjson" if is_batch else "application/json"}
        url = self.address.create_url(self.address.base + endpoint, parameters)
        return RequestTemplate(url, merge_headers(headers, content_type))

    def build_search(self, query: Query) -> HttpRequest:
        path = "" if query.expression or not self._is_stored_template else "/_search"
        return self.create_request({}, path=path, body=self._encode_search(query), cells=query.cells)

    def build_batch(self, queries: Sequence[Query]) -> HttpRequest:
        # Each query is sent once, so caching its result costs time and evicts what other users need.
        body = b"".join([b'{"request_cache":false}\n%b\n' % self._encode_search(query) for query in queries])
        return self.create_request({}, path="/_msearch", body=body)

    def describe_search(self, query: Query) -> str:
        return orjson.dumps(self._render_node(query.get_filtered_expression())).decode()

    def _encode_search(self, query: Query) -> bytes:
        expression = query.get_filtered_expression()
        if self._is_stored_template and expression:
            if not isinstance(expression, UserQuery):
                raise UnsupportedQueryError("a stored template is a whole search, and cannot be combined")
            return orjson.dumps(self._render_node(expression))
        body = {"size": 0, "track_total_hits": True, "query": self._render_node(expression)}
        if query.histogram:
            body["aggs"] = {"years": self._render_histogram()}
        return orjson.dumps(body)

    def _render_node(self, node: Node | None) -> object:
        match node:
            case Phrase(text):
                if self._only_field:
                    return {"match_phrase": {self._only_field: text}}
                return {"multi_match": {"query": text, "type": "phrase", **self._field_option}}
            case Raw(text):
                return {"query_string": {"query": text, **self._field_option}}
            case UserQuery(template, Phrase(text) | Raw(text), cells) if self._is_json_query:
                return orjson.Fragment(template.render({**cells, TERM: text} if cells else text))
            case UserQuery():
                return {"query_string": {"query": self.syntax.render(node), **self._field_option}}
            case AllWords(words) if not self.user_query:
                text = " ".join(word.text for word in words if isinstance(word, Phrase))
                if self._only_field:
                    return {"match": {self._only_field: {"query": text, "operator": "and"}}}
                return {
                    "multi_match": {
                        "query": text,
                        "type": "cross_fields",
                        "operator": "and",
                        **self._field_option,
                    }
                }
            case And(operands):
                clauses = {
                    "filter": [self._render_node(each) for each in operands if not isinstance(each, Not)]
                }
                if excluded := [
                    self._render_node(each.operand) for each in operands if isinstance(each, Not)
                ]:
                    clauses["must_not"] = excluded
                return {"bool": clauses}
            case Or(operands):
                return {
                    "bool": {
                        "should": [self._render_node(each) for each in operands],
                        "minimum_should_match": 1,
                    }
                }
            case YearRange(first, last):
                # Only a date field uses `format`, so this fits an integer or keyword field too.
                bounds = {"gte": str(first), "lt": str(last + 1), "format": "yyyy"}
                return {"range": {self.search.date_field: bounds}}
        return {"match_all": {}}

    def _render_histogram(self) -> JsonObject:
        options = {"field": self.search.date_field, "min_doc_count": 1}
        if self._has_date_type:
            return {"date_histogram": {**options, "calendar_interval": "year", "format": "yyyy"}}
        return {"histogram": {**options, "interval": 1}}

    def parse_search(self, response: HttpResponse, key: QueryKey) -> int | Failure:
        document, _, extracted = self.parser.parse(response)
        is_search = isinstance(document, dict) and "hits" in document
        return (self._extract_item(document) if is_search else extracted).get_result()

    def parse_batch(self, response: HttpResponse, search_count: int) -> Sequence[SearchResult]:
        items = self.parser.parse_array(response, "responses", search_count)
        if isinstance(items, Failure):
            return [items] * search_count
        totals = [self._extract_item(item).get_result() for item in items]
        if self.keys_per_search == 1:
            return totals
        return [
            _extract_years(item, total) if isinstance(total, int) else total
            for item, total in zip(items, totals, strict=True)
        ]

    def explain_response(self, response: HttpResponse, batched: bool) -> ParsedResponse:
        parsed = self.parser.parse(response)
        match parsed.document:
            case {"responses": [item]} if batched:
                return ParsedResponse(item, parsed.format_name, self._extract_item(item))
        return parsed

    def _extract_item(self, item: object) -> ExtractedCount:
        extracted = _extract_item_count(item)
        if extracted.failure is _TERMINATED and not self._may_terminate_early:
            extracted = extracted._replace(failure=None)
        return self.parser.apply_count_path(item, extracted)

    async def check_index(self, preflight: Preflight) -> None:
        keys_per_search, self.keys_per_search = self.keys_per_search, 1
        types: dict[str, set[str]] = {}
        with preflight.allow_failure("the field types"):
            document = await preflight.fetch_object(self.create_request({}, path="/_field_caps"), "fields")
            types = {
                name: set(value)
                for name, value in get_object(document, "fields").items()
                if type(value) is dict
            }
        if not await self._count_documents(preflight, {"match_all": {}}):
            raise create_empty_index_error()

        nested = sorted(name for name in types if "nested" in types[name])
        if nested and not (self.fields or self.user_query):
            preflight.notices.append(
                f"a search of all fields omits the nested field {nested[0]}: use --query"
            )
        for field in self.field_names:
            if parent := next((name for name in nested if field.startswith(f"{name}.")), None):
                raise UsageError(
                    f"--field: {field} is in the nested field {parent}, which needs a nested --query"
                )
            if types.get(field, {""}) <= {"object", "nested"}:
                raise UsageError(f"--field: {field} is an object: name its fields, as in {field}.*")
            await self._check_field(preflight, "--field", field, types)
            matches = fnmatch.filter(types, field)
            if matches and all(types[name] <= _KEYWORD_TYPES for name in matches):
                preflight.report_keyword_field(field)
        for field in await self._list_query_fields(preflight):
            if not field.startswith(tuple(f"{name}." for name in nested)):
                await self._check_field(preflight, "--query", field, types)

        if self.years and self.search.date_field:
            field = self.search.date_field
            await self._check_field(preflight, "--date-field", field, types)
            if not await self._count_documents(preflight, self._render_node(self.year_range)):
                raise create_years_error(field, self.search.years)
            field_types = types.get(field, {""})
            self._has_date_type = field_types <= _DATE_TYPES
            if self._has_date_type or field_types <= _INTEGER_TYPES:
                self.keys_per_search = keys_per_search

    async def _check_field(
        self, preflight: Preflight, option: str, field: str, types: Mapping[str, set[str]]
    ) -> None:
        if not await self._count_documents(preflight, {"exists": {"field": field}}):
            raise create_field_error(option, field, types)

    async def _count_documents(self, preflight: Preflight, query: object) -> int:
        body = orjson.dumps({"size": 0, "query": query})
        return await preflight.fetch_count(self.create_request({}, path="/_search", body=body))

    async def _list_query_fields(self, preflight: Preflight) -> list[str]:
        """Return the fields in which `--query` searches for the term."""
        template = self.user_query
        if not template or not self._is_json_query:
            return list_query_fields(template) if template else []
        body = template.render({name: f"${{{name}}}" if name == TERM else "0" for name in template.variables})
        query = orjson.loads(body)
        if self._is_stored_template:
            with preflight.allow_failure("the stored template"):
                request = self.create_request({}, path="/_render/template", body=body.encode())
                query = get_object(
                    await preflight.fetch_object(request, "template_output"), "template_output"
                )
                self._may_terminate_early = "terminate_after" in query
            query = query.get("query")
        return list(dict.fromkeys(_find_term_fields(query))) if len(template.variables) == 1 else []


class Elasticsearch(OpenSearch):
    name = "elasticsearch"

    def configure(self) -> None:
        super().configure()
        key = self.get_variable("ELASTIC_API_KEY")
        if key and not re.match("[^/]*//[^/]*@", self.address.base):
            self.headers = {**self.headers, "Authorization": f"ApiKey {key}"}


def _find_term_fields(clause: object) -> Iterator[str]:
    if isinstance(clause, list):
        for item in clause:
            yield from _find_term_fields(item)
    elif isinstance(clause, dict):
        for kind, body in clause.items():
            if not isinstance(body, dict | list) or "${term}" not in str(body):
                continue
            if isinstance(body, dict) and re.fullmatch(r"match(_\w+)?|terms?|prefix|fuzzy|wildcard", kind):
                yield from (name for name, value in body.items() if "${term}" in str(value))
            elif isinstance(body, dict) and isinstance(body.get("query"), str):
                fields = get_strings(body.get("fields")) + get_strings(body.get("default_field"))
                yield from (field.partition("^")[0] for field in fields)
            elif kind not in ("has_child", "has_parent"):
                yield from _find_term_fields(body)


def _extract_years(item: JsonObject, total: int) -> YearCounts:
    buckets = get_objects(get_object(get_object(item, "aggregations"), "years"), "buckets")
    return create_year_counts(
        total,
        ((bucket.get("key_as_string", bucket.get("key")), bucket.get("doc_count")) for bucket in buckets),
    )


@register_json_format("Elasticsearch or OpenSearch _search", "hits", "took")
def extract_search_count(document: JsonObject) -> ExtractedCount | None:
    hits = get_object(document, "hits")
    total = hits.get("total")
    if type(total) is dict:
        path, value = "hits.total.value", total.get("value")
        # A `filter_path` may have removed the relation.
        relation = total.get("relation", "gte" if value == _DEFAULT_CAP else "eq")
    elif document.keys() & {"_shards", "timed_out"} or (total is not None and "hits" in hits):
        path, value, relation = "hits.total", total, hits.get("total_relation", "eq")
    else:
        return None
    failure = _check_coverage(document) or (None if relation == "eq" else _CAPPED)
    if not failure and document.get("terminated_early"):
        return ExtractedCount(path, value, _TERMINATED, _WITHOUT_TERMINATE_AFTER)
    return ExtractedCount(path, value, failure)


@register_json_format("Elasticsearch or OpenSearch _count", "count")
def extract_count_endpoint(document: JsonObject) -> ExtractedCount | None:
    if not get_object(document, "_shards"):
        return None
    failure = _check_coverage(document) or (_TERMINATED if document.get("terminated_early") else None)
    return ExtractedCount("count", document["count"], failure)


@register_json_format("Elasticsearch or OpenSearch _msearch", "responses")
def extract_multi_search_count(document: JsonObject) -> ExtractedCount | None:
    items = get_objects(document, "responses")
    if not any("hits" in item or "error" in item for item in items):
        return None
    return merge_searches("responses", [_extract_item_count(item) for item in items])


def _extract_item_count(item: object) -> ExtractedCount:
    if not isinstance(item, dict):
        return ExtractedCount("hits.total", None)
    if "error" in item and (failure := find_error(item)):
        # A missing index or permission is an error of the request, as it is outside a batch.
        if item.get("status") in (401, 403, 404):
            failure = failure._replace(reason=f"http-{item['status']}")
        return ExtractedCount("hits.total", None, failure)
    return extract_search_count(item) or ExtractedCount("hits.total", None)


def _check_coverage(document: JsonObject) -> Failure | None:
    if document.get("timed_out"):
        return report_partial("the search timed out")
    shards = get_object(document, "_shards")
    total, successful = shards.get("total"), shards.get("successful")
    if shards.get("failed") or (type(total) is int and type(successful) is int and successful < total):
        return report_partial(f"only {parse_count(successful)} of {parse_count(total)} shards responded")
    if total == 0:
        return Failure("service-error", "no shard was searched: no index matches --url", is_retryable=True)
    if "_clusters" in document:
        clusters = get_object(document, "_clusters")
        if any(clusters.get(state) for state in ("skipped", "partial", "failed", "running")):
            return report_partial("not every cluster responded")
    return None
