"""OpenAlex."""

import functools
from collections.abc import Sequence

from crawler.count.http.request import HttpRequest
from crawler.count.models import Failure, HttpResponse, InvalidQueryError
from crawler.count.query.nodes import Query
from crawler.count.query.syntax import TextSyntax
from crawler.count.response.documents import JsonObject, get_object, get_objects
from crawler.count.response.extraction import ExtractedCount, report_partial
from crawler.count.response.formats import register_json_format
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit
from crawler.count.services.preset import Preset, SearchResult, create_year_counts

_HOST = "api.openalex.org"
_SEARCH_TIMEOUT_MS = 5000
_DOLLARS_PER_SEARCH = 0.001
_PAGING_KEYS = {"count", "page", "per_page", "next_cursor", "groups_count", "timed_out"}
_SEARCH_PARAMETERS = {
    **dict.fromkeys(("", "default"), "search.exact"),
    **dict.fromkeys(("title", "display_name"), "search.title.exact"),
    "title_and_abstract": "search.title_and_abstract.exact",
}
"""The unstemmed searches. Other fields have only a filter."""
_OTHER_ENTITIES = ("/authors", "/sources", "/institutions", "/topics", "/keywords", "/publishers", "/funders")
"""These have no unstemmed search."""


class OpenAlex(Preset):
    name = "openalex"
    default_url = f"https://{_HOST}/works"
    control_term = "protein"
    max_histogram_years = 200

    def configure(self) -> None:
        field = self.search.field or ""
        is_works = not self.address.base.endswith(_OTHER_ENTITIES)
        self.query_parameter = (_SEARCH_PARAMETERS if is_works else {"": "search"}).get(field, "filter")
        has_exact_form = is_works and field in ("abstract", "fulltext")
        self._filter_name = f"{field}.search.exact" if has_exact_form else f"{field}.search"
        if field == "search":  # a field that names the search itself is sent as it is, and so is stemmed
            self.query_parameter = field
        elif field.endswith(".search"):
            self._filter_name = field
        self._user_filters = self.take_parameter("filter")
        self.syntax = TextSyntax(reserved=",|")
        self.parameters = {"api_key": self.get_variable("OPENALEX_API_KEY")}

    def render_parameters(self, query: Query) -> dict[str, str]:
        parameters = {}
        filters = [
            template.substitute(
                lambda placeholder: _validate_filter_value((query.cells or {})[placeholder.name])
            )
            for template in self._user_filters
        ]
        if query.expression and self.query_parameter == "filter":
            filters.append(f"{self._filter_name}:{self.syntax.render(query.expression)}")
        elif query.expression:
            parameters[self.query_parameter] = self.syntax.render(query.expression)
        if years := query.years:
            span = years.first if years.first == years.last else f"{years.first}-{years.last}"
            filters.append(f"publication_year:{span}")
        return parameters | ({"filter": ",".join(filters)} if filters else {})

    def build_search(self, query: Query) -> HttpRequest:
        # `select` is an error beside `group_by`, and `per_page` would limit the groups.
        output_parameters = (
            {"group_by": "publication_year"} if query.histogram else {"per_page": "1", "select": "id"}
        )
        user_names = self.address.parameter_names
        parameters = self.render_parameters(query) | {
            k: v for k, v in output_parameters.items() if k not in user_names
        }
        return self.create_request(parameters, cells=query.cells)

    def parse_batch(self, response: HttpResponse, search_count: int) -> Sequence[SearchResult]:
        document, _, extracted = self.parser.parse(response)
        total = extracted.get_result()
        if isinstance(total, Failure) or not isinstance(document, dict):
            return [total]
        groups = get_objects(document, "group_by")
        return [create_year_counts(total, ((group.get("key"), group.get("count")) for group in groups))]


def _validate_filter_value(cell: str) -> str:
    if "," in cell:
        raise InvalidQueryError(
            "a cell in OpenAlex's filter cannot hold a comma, which starts another filter"
        )
    return cell


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    if endpoint.host != _HOST:
        return None
    has_key = endpoint.has_parameter("api_key") or "authorization" in endpoint.header_names
    estimate_cost = functools.partial(_estimate_cost, 1000 if has_key else 100)
    return PublishedLimit("30/s" if has_key else "10/s", None, estimate_cost)


def _estimate_cost(free_search_count: int, request_count: int) -> str:
    budget = f"the free budget of {free_search_count:,} searches a day"
    if request_count <= free_search_count:
        return f"within {budget}"
    dollars, day_count = (
        (request_count - free_search_count) * _DOLLARS_PER_SEARCH,
        -(-request_count // free_search_count),
    )
    return f"${dollars:,.2f} beyond {budget}, or {day_count:,} days within it"


@register_json_format("OpenAlex", "meta")
def extract_count(document: JsonObject) -> ExtractedCount | None:
    meta = get_object(document, "meta")
    # Other services have a `meta.count` too, and in some it is the length of the page.
    has_only_paging = "results" in document and {"count"} <= meta.keys() <= _PAGING_KEYS
    if "db_response_time_ms" not in meta and not has_only_paging:
        return None
    milliseconds = meta.get("db_response_time_ms")
    is_partial = meta.get("timed_out") or (
        isinstance(milliseconds, int | float) and milliseconds >= _SEARCH_TIMEOUT_MS
    )
    return ExtractedCount(
        "meta.count", meta.get("count"), report_partial("the search timed out") if is_partial else None
    )
