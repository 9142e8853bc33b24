"""Meilisearch."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import orjson

from crawler.count.config import MAX_YEAR_COUNT
from crawler.count.http.request import HttpRequest, RequestTemplate, merge_headers
from crawler.count.models import INEXACT, Failure, HttpResponse, InvalidQueryError, QueryKey
from crawler.count.query.builder import has_alphanumeric, require_alphanumeric
from crawler.count.query.nodes import Node, Query, Raw, UnsupportedQueryError, YearRange, list_phrases
from crawler.count.query.syntax import TextSyntax
from crawler.count.response.documents import JsonObject, get_object, get_objects, get_strings
from crawler.count.response.extraction import (
    ExtractedCount,
    parse_count,
    report_changed_query,
    report_inexact,
)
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

_DEFAULT_MAX_TOTAL_HITS = 1000
_MAX_QUERY_TERMS = 10
"""Meilisearch ignores the words after this many. A phrase counts as one."""
_QUERY_TERM = re.compile(r'"[^"]*"|[^\W_]+')
_PHRASE_BREAK = re.compile(r"[^\W_](?=[^\w\n]*?(?:[.,] |[!;?¡§¶¿。、！；？]))[^\w\n]++[^\W_]")
"""At these separators Meilisearch ends a phrase and starts another, which need not be adjacent."""
_WORD_BREAK = re.compile(r"[^\W_][^\w\n]+[^\W_]")
_THREE_WORDS = re.compile(r"[^\W_](?:[^\w\n]++[^\W_]++){2}")
_MAX_YEAR, _MAX_UNIX_SECONDS = 9999, 10**11
_BATCH_PATH = "/multi-search"


class _Syntax(TextSyntax):
    and_separator = " "
    reserved_characters = '"'

    def render_conjunction(self, required: list[Node], excluded: list[Node], has_field: bool) -> str:
        if excluded:
            raise UnsupportedQueryError("not every version has a NOT operator, and none reports its absence")
        return super().render_conjunction(required, excluded, has_field)

    def render_disjunction(self, operands: list[Node], has_field: bool) -> str:
        raise UnsupportedQueryError("it has no OR operator")

    def render_group(self, text: str) -> str:
        return text


class Meilisearch(Preset):
    name = "meilisearch"
    example_url = "http://localhost:7700/indexes/INDEX"
    has_several_fields = requires_date_field = True
    batch_size = 100
    max_histogram_years = MAX_YEAR_COUNT

    def configure(self) -> None:
        self.address.remove_path("/search")
        self._root, separator, self._index = self.address.base.rpartition("/indexes/")
        if not separator or "/" in self._index:
            raise UsageError(
                f"--service meilisearch needs the index's address, as in --url {self.example_url}"
            )
        self._filters = self.take_parameter("filter")
        if self.address.parameters:
            raise UsageError("under --service meilisearch, the only parameter of --url is filter")
        self.syntax = _Syntax()
        key = self.get_variable("MEILISEARCH_API_KEY")
        self.headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {key}"} if key else {}
        )
        self._stop_words: frozenset[str] = frozenset()
        self._max_total_hits = _DEFAULT_MAX_TOTAL_HITS
        self._max_facet_values = 0
        self._phrase_failures = {
            _PHRASE_BREAK: report_changed_query("Meilisearch splits the phrase at its punctuation"),
            _THREE_WORDS: report_inexact(
                "Meilisearch also counts documents that have the phrase's word pairs apart"
            ),
        }
        """The phrases that Meilisearch does not match exactly."""
        if self.fields:
            self._phrase_failures[_WORD_BREAK] = report_inexact(
                "Meilisearch also counts documents that have the phrase outside --field"
            )
        self._document_count: int | None = None
        self._ticks_per_second = 0
        """The unit of `--date-field` if it is a Unix time, and 0 if it is a year."""

    def create_template(self, path: str, pairs: Mapping[str, str]) -> RequestTemplate:
        url = self._root + path if path == _BATCH_PATH else self.address.base + (path or "/search")
        return RequestTemplate(url, merge_headers(self.headers, self.search.headers))

    def build_search(self, query: Query) -> HttpRequest:
        return self.create_request({}, body=orjson.dumps(self._render_search(query)), cells=query.cells)

    def build_batch(self, queries: Sequence[Query]) -> HttpRequest:
        searches = [{"indexUid": self._index, **self._render_search(query)} for query in queries]
        return self.create_request({}, path=_BATCH_PATH, body=orjson.dumps({"queries": searches}))

    def describe_search(self, query: Query) -> str:
        search = self._render_search(query)
        return " & ".join(
            filter(None, [search["q"], *(f"filter={text}" for text in search.get("filter", ()))])
        )

    def _render_search(self, query: Query) -> JsonObject:
        text = self._render_text(query.expression) if query.expression else ""
        search: JsonObject = {"q": text, "hitsPerPage": 0, "matchingStrategy": "all"}
        if self.fields:
            search["attributesToSearchOn"] = self.field_names
        cells = query.cells or {}
        filters = [
            template.substitute(
                lambda placeholder: _quote_value(cells[placeholder.name], placeholder.is_quoted)
            )
            for template in self._filters
        ]
        if filters := filters + ([self._render_years(query.years)] if query.years else []):
            search["filter"] = filters
        if query.histogram:
            search["facets"] = [self.search.date_field]
        return search

    def _render_text(self, expression: Node) -> str:
        text = self.syntax.render(expression)
        if len(_QUERY_TERM.findall(text)) > _MAX_QUERY_TERMS:
            raise InvalidQueryError(
                f"Meilisearch ignores all after the first {_MAX_QUERY_TERMS} words or phrases"
            )
        # A query with nothing left to search for matches every document.
        if isinstance(expression, Raw):
            require_alphanumeric(text)
        if self._stop_words:
            words = re.findall(r"[^\W_]+", " ".join(list_phrases(expression)).lower())
            if self._stop_words.issuperset(words):
                raise InvalidQueryError("the term has only stop words of the index")
        return text

    def _render_years(self, years: YearRange) -> str:
        start, end = (
            int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * self._ticks_per_second
            if self._ticks_per_second
            else year
            for year in (years.first, years.last + 1)
        )
        field = f'"{self.search.date_field}"'
        return f"{field} >= {start} AND {field} < {end}"

    def parse_results(
        self, response: HttpResponse, keys: Sequence[QueryKey], batched: bool
    ) -> list[int | Failure]:
        results = super().parse_results(response, keys, batched)
        return [self._check_key(key, result) for key, result in zip(keys, results, strict=True)]

    def _check_key(self, key: QueryKey, result: int | Failure) -> int | Failure:
        if isinstance(result, Failure):
            is_capped_total = result.reason == INEXACT and not any(key)
            return self._document_count if is_capped_total and self._document_count else result
        text = key if isinstance(key, str) else "\n".join(key)
        if (
            not result
            or self.search.raw
            or not any(pattern.search(text) for pattern in self._phrase_failures)
        ):
            return result
        expression = self.queries.build_query(key).expression
        for pattern, failure in self._phrase_failures.items():
            if expression and any(map(pattern.search, list_phrases(expression))):
                return ExtractedCount("totalHits", result, failure).get_result()
        return result

    def parse_search(self, response: HttpResponse, key: QueryKey) -> int | Failure:
        return self.explain_response(response, False).extracted.get_result()

    def explain_response(self, response: HttpResponse, batched: bool) -> ParsedResponse:
        parsed = self.parser.parse(response)
        match parsed.document:
            case {"results": [dict(search)]} | dict(search) if "totalHits" in search:
                return ParsedResponse(search, parsed.format_name, self._extract_total(search))
        return parsed

    def parse_batch(self, response: HttpResponse, search_count: int) -> Sequence[SearchResult]:
        searches = self.parser.parse_array(response, "results", search_count)
        if isinstance(searches, Failure):
            return [searches] * search_count
        return [self._parse_item(search if isinstance(search, dict) else {}) for search in searches]

    def _parse_item(self, search: JsonObject) -> SearchResult:
        total = self._extract_total(search).get_result()
        distribution = get_object(search, "facetDistribution").get(self.search.date_field or "")
        if not isinstance(distribution, dict):
            return YearCounts(0, {}) if total == 0 else total
        # `maxTotalHits` does not limit the counts of a facet.
        return create_year_counts(
            total, distribution.items(), is_complete=len(distribution) < self._max_facet_values
        )

    def _extract_total(self, search: JsonObject) -> ExtractedCount:
        return self.parser.apply_count_path(search, _extract_total(search, self._max_total_hits))

    async def check_index(self, preflight: Preflight) -> None:
        keys_per_search, self.keys_per_search = self.keys_per_search, 1
        match_all_response = await self._fetch_search(preflight, Query(None))
        if not match_all_response["totalHits"]:
            raise create_empty_index_error()
        # If the key may not read the settings, the total of all documents may be the cap.
        self._max_total_hits = parse_count(match_all_response["totalHits"]) or self._max_total_hits
        with preflight.allow_failure("maxTotalHits and the stop words"):
            settings = await preflight.fetch_object(self.create_request({}, path="/settings"), "pagination")
            cap = parse_count(get_object(settings, "pagination").get("maxTotalHits"))
            self._max_total_hits = cap or self._max_total_hits
            self._stop_words = frozenset(word.lower() for word in get_strings(settings.get("stopWords")))
            if set(get_strings(settings.get("searchableAttributes")) or ["*"]) <= {*self.field_names}:
                self._phrase_failures.pop(_WORD_BREAK, None)
            if settings.get("proximityPrecision") == "byAttribute":
                cause = "Meilisearch splits the phrase at its words, since proximityPrecision is byAttribute"
                self._phrase_failures = {_WORD_BREAK: report_changed_query(cause)}
            # `distinctAttribute` applies to a total, but not to facets or statistics.
            if not settings.get("distinctAttribute"):
                self._max_facet_values = (
                    parse_count(get_object(settings, "faceting").get("maxValuesPerFacet")) or 0
                )
        with preflight.allow_failure("the fields"):
            stats = await preflight.fetch_object(self.create_request({}, path="/stats"), "fieldDistribution")
            known_fields = get_object(stats, "fieldDistribution")
            options = dict.fromkeys(self.field_names, "--field") | {
                self.search.date_field or "*": "--date-field"
            }
            for field, option in options.items():
                if (
                    "*" not in field
                    and field not in known_fields
                    and field.partition(".")[0] not in known_fields
                ):
                    raise create_field_error(option, field, known_fields)
            if self._max_facet_values and not self._filters:
                self._document_count = parse_count(stats.get("numberOfDocuments"))
        if self.years:
            await self._check_date_field(preflight)
            if not self._ticks_per_second and keys_per_search < self._max_facet_values:
                self.keys_per_search = keys_per_search

    async def _check_date_field(self, preflight: Preflight) -> None:
        field = self.search.date_field or ""
        response = await preflight.send(self.build_search(Query(None, histogram=self.year_range)))
        if response.status == 400:
            raise UsageError(f"--date-field: add {field} to the index's filterableAttributes")
        document = self.parser.parse(response).document
        statistics = (
            get_object(get_object(document, "facetStats"), field) if isinstance(document, dict) else {}
        )
        maximum = statistics.get("max", 0)
        if isinstance(maximum, int | float) and maximum > _MAX_YEAR:
            self._ticks_per_second = 1000 if maximum > _MAX_UNIX_SECONDS else 1
        if not (await self._fetch_search(preflight, Query(None, self.year_range)))["totalHits"]:
            raise create_years_error(field, self.search.years)

    async def _fetch_search(self, preflight: Preflight, query: Query) -> JsonObject:
        search = self._render_search(query)
        search.pop("attributesToSearchOn", None)
        return await preflight.fetch_object(self.create_request({}, body=orjson.dumps(search)), "totalHits")


def _quote_value(cell: str, is_quoted: bool) -> str:
    if "\\" in cell:
        raise InvalidQueryError("a cell in Meilisearch's filter cannot hold a backslash")
    text = cell.replace('"', '\\"')
    return text if is_quoted else f'"{text}"'


def _extract_total(search: JsonObject, max_total_hits: int) -> ExtractedCount:
    total = search.get("totalHits")
    failure = report_inexact("the total is at the index's maxTotalHits; raise that setting to lift the cap")
    return ExtractedCount("totalHits", total, failure if total == max_total_hits else None)


@register_json_format("Meilisearch", "processingTimeMs")
def extract_count(document: JsonObject) -> ExtractedCount | None:
    if "estimatedTotalHits" in document:
        failure = report_inexact("the total is an estimate; send hitsPerPage=0 for an exact one")
        extracted = ExtractedCount("estimatedTotalHits", document["estimatedTotalHits"], failure)
    elif "totalHits" in document and "processingTimeMs" in document:
        extracted = _extract_total(document, _DEFAULT_MAX_TOTAL_HITS)
    else:
        return None
    text = document.get("query")
    if isinstance(text, str) and text.strip() and not has_alphanumeric(text):
        return extracted._replace(
            failure=Failure("bad-term", "text with no letter or digit matches every document")
        )
    return extracted


@register_json_format("Meilisearch multi-search", "results")
def extract_multi_search_count(document: JsonObject) -> ExtractedCount | None:
    return merge_searches("results", [extract_count(search) for search in get_objects(document, "results")])
