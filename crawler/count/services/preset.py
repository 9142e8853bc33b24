"""`Preset`: the base class of a service that `--service` names. A subclass renders the query AST."""

import abc
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple
from urllib.parse import unquote_plus

from crawler.count.config import Search, parse_years
from crawler.count.http.request import (
    CONTACT_VARIABLE,
    HttpRequest,
    RequestBuilder,
    RequestTemplate,
    merge_headers,
)
from crawler.count.models import Failure, HttpResponse, InvalidQueryError, QueryKey
from crawler.count.query.builder import OTHER, YEAR, QueryBuilder, Scope
from crawler.count.query.nodes import Query, UnsupportedQueryError, YearRange
from crawler.count.query.syntax import TextSyntax
from crawler.count.query.template import TERM, Template
from crawler.count.response.extraction import parse_count, report_partial
from crawler.count.response.parser import ResponseParser
from crawler.count.services.address import Address
from crawler.count.services.base import Send, Service
from crawler.count.services.limits import Endpoint, find_published_limit
from crawler.count.services.preflight import Preflight
from crawler.pipeline.errors import UsageError
from crawler.version import __version__

_TEXT_FIELDS = {
    *("", "all", "all fields", "tw", "text word", "fulltext", "default"),
    *("ti", "title", "ab", "abs", "abstract", "tiab", "title/abstract", "title_abs", "title_and_abstract"),
    *("search", "title.search", "abstract.search", "title_and_abstract.search", "fulltext.search"),
}
"""Fields of running text. In any other, such as an author's name, the control term may have no hits."""
_FIELD = r"[\w.*@/ -]+(?:\^[0-9]+(?:\.[0-9]+)?)?"


class YearCounts(NamedTuple):
    """The result of a search with a histogram."""

    total: int | Failure
    counts: Mapping[int, int]
    default: int | Failure = 0
    """The result of a year that is not in `counts`."""


SearchResult = int | Failure | YearCounts


def create_year_counts(
    total: int | Failure, buckets: Iterable[tuple[object, object]], *, is_complete: bool | None = None
) -> YearCounts:
    """`buckets` are years and counts. By default they are complete if they add up to `total`."""
    pairs = [(parse_count(year), parse_count(count)) for year, count in buckets]
    counts = {year: count for year, count in pairs if year is not None and count is not None}
    if is_complete is None:
        is_complete = isinstance(total, int) and sum(counts.values()) >= total
    return YearCounts(total, counts, 0 if is_complete else report_partial("the list of years is incomplete"))


class Preset(Service):
    """A subclass implements `configure`, and overrides the methods after it as it needs."""

    subclasses: ClassVar[dict[str, type["Preset"]]] = {}
    name: ClassVar[str]
    default_url: ClassVar[str] = ""
    """The public address. A mirror in `--url` has the same limit."""
    example_url: ClassVar[str] = ""
    indexes_punctuation: ClassVar[bool] = False
    """Whether a term with no letter or digit can be searched for."""
    has_several_fields: ClassVar[bool] = False
    requires_date_field: ClassVar[bool] = False

    max_histogram_years: ClassVar[int] = 0
    """The most years that one search can count separately."""
    repeatable_parameters: ClassVar[tuple[str, ...]] = ()
    """Varying parameters that `--url` may have too."""

    marks_inexact_counts = True

    syntax: TextSyntax
    query_parameter = ""
    """The URL parameter that holds the query, if any."""
    parameters: Mapping[str, str | None] = {}
    """The query parameters that every search has, unless `--url` has them."""
    headers: Mapping[str, str] = {}
    control_term: str | None = None

    def __init_subclass__(cls) -> None:
        Preset.subclasses[cls.name] = cls

    def __init__(self, search: Search, environ: Mapping[str, str]) -> None:
        self.search = search
        self._validate_options()
        self.fields = [field.strip() for field in (search.field or "").split(",") if field.strip()]
        self.field_names = [field.partition("^")[0].strip() for field in self.fields]
        """`fields` without their boosts, which do not affect a count."""
        self.address = Address(search.url or self.default_url, self.default_url or self.example_url)
        if self.default_url and not self.address.has_path:
            self.address.append_path("/" + self.default_url.split("/", 3)[3])
        self.user_query = self.parse_user_query(search.query) if search.query else None
        placeholders = [*self.address.variables, *(self.user_query.variables if self.user_query else ())]
        super().__init__(search, placeholders)
        if search.cross is not None and OTHER in placeholders:
            raise UsageError("under --service, --cross joins the terms itself: omit ${other}")
        self.years = parse_years(search.years) if search.years and YEAR not in placeholders else None
        """The years that the preset filters by. With `${year}`, the user's template does it."""
        self.year_range = YearRange(self.years[0], self.years[-1]) if self.years else None
        if self.years and self.requires_date_field and not search.date_field:
            raise UsageError(f"under --service {self.name}, --years needs --date-field")
        self.has_year_totals = not self.address.variables and (bool(self.years) or not search.years)

        self._environ = environ
        self._builders: dict[tuple[str, ...], RequestBuilder] = {}
        self.configure()
        if self.years and len(self.years) <= self.max_histogram_years:
            self.keys_per_search = len(self.years) + 1  # each year, and all years together
        if self.address.variables:
            self.batch_size = self.keys_per_search = 1
        self.builder = self._get_builder("", *filter(None, [self.query_parameter]))
        template = self.builder.template
        # The service is pickled for workers, which must not receive unrelated variables.
        names = re.findall(r"\{env:([^{}]*)\}", " ".join([template.url, *template.headers.values()]))
        self._environ = {name: environ[name] for name in names if name in environ}
        self.parser = ResponseParser(search.count_path, template.url)
        public = replace(template, url=f"{self.default_url}?{template.url.partition('?')[2]}")
        limits = (
            find_published_limit(Endpoint(each, environ)) for each in self.list_endpoints(template, public)
        )
        self.limit = next(filter(None, limits), self.limit)

        self.queries = QueryBuilder(
            search,
            self.variables,
            template=self.user_query,
            scope=self.get_scope(self.user_query) if self.user_query else Scope.ROW,
            filters_years=bool(self.years),
            indexes_punctuation=self.indexes_punctuation,
        )
        self._validate_expressiveness()
        is_text_search = (search.field or "").lower() in _TEXT_FIELDS and not search.query
        self.set_control(self.control_term if is_text_search else None)

    @abc.abstractmethod
    def configure(self) -> None:
        """Validate the preset's own options, and set its attributes."""

    def render_parameters(self, query: Query) -> dict[str, str]:
        """Return the URL parameters that vary. The default puts the whole query in `query_parameter`."""
        expression = query.get_filtered_expression() or YearRange(1000, 2999)
        return {self.query_parameter: self.syntax.render(expression)}

    def build_search(self, query: Query) -> HttpRequest:
        return self.create_request(self.render_parameters(query), cells=query.cells)

    def describe_search(self, query: Query) -> str:
        parameters = self.render_parameters(query)
        text = parameters.pop(self.query_parameter, "")
        return " & ".join(filter(None, [text, *(f"{name}={value}" for name, value in parameters.items())]))

    def parse_search(self, response: HttpResponse, key: QueryKey) -> int | Failure:
        return self.parser.parse_count(response)

    def build_batch(self, queries: Sequence[Query]) -> HttpRequest:
        """A preset implements this and `parse_batch` if it raises `batch_size` or `keys_per_search`."""
        return self.build_search(queries[0])

    def parse_batch(self, response: HttpResponse, search_count: int) -> Sequence[SearchResult]:
        return [self.parser.parse_count(response)]

    async def check_index(self, preflight: Preflight) -> None:
        """Raise `UsageError` if the index or a field would make counts wrong."""

    def parse_user_query(self, text: str) -> Template:
        return Template(text)

    def get_scope(self, template: Template) -> Scope:
        return self.syntax.get_scope(template)

    def list_endpoints(self, template: RequestTemplate, public: RequestTemplate) -> list[RequestTemplate]:
        """Return the requests whose published limit applies. A mirror has that of the public address."""
        return [public, template]

    def get_variable(self, name: str) -> str | None:
        """Return the placeholder of an environment variable that is set. Its value is then redacted."""
        return f"{{env:{name}}}" if self._environ.get(name, "").strip() else None

    def get_contact_headers(self) -> dict[str, str]:
        contact = self.get_variable(CONTACT_VARIABLE)
        return {"User-Agent": f"crawler/{__version__} ({contact})"} if contact else {}

    def take_parameter(self, name: str) -> list[Template]:
        """Remove the user's parameter `name` from the address, for the preset to send in its own way."""
        return [Template(text, decode=unquote_plus) for text in self.address.remove_parameter(name)]

    def reject_raw_field(self) -> None:
        if self.search.raw and self.search.field:
            raise UsageError(f"{self.name} takes no --field with --raw: name the field in each query")

    def create_request(
        self,
        parameters: Mapping[str, str],
        *,
        path: str = "",
        body: bytes | None = None,
        cells: Mapping[str, str] | None = None,
    ) -> HttpRequest:
        """`path` is appended to the address, and `cells` fill its `${COLUMN}` placeholders."""
        builder = self._get_builder(path, *parameters)
        if len(builder.variables) == 1:
            return builder.build(next(iter(parameters.values()), ""), body)
        values = {
            **(cells or {}),
            **dict(zip(_list_names(len(parameters)), parameters.values(), strict=True)),
        }
        return builder.build([values.get(name, "") for name in builder.variables], body)

    def create_template(self, path: str, pairs: Mapping[str, str]) -> RequestTemplate:
        """Return the template of the endpoint `path`, whose URL starts with the placeholders of `pairs`."""
        defaults = {name: value for name, value in self.parameters.items() if name not in pairs}
        url = self.address.create_url(self.address.base + path, defaults, map("=".join, pairs.items()))
        return RequestTemplate(url, merge_headers(self.headers, self.search.headers))

    def _get_builder(self, path: str, *parameter_names: str) -> RequestBuilder:
        key = (path, *parameter_names)
        if key not in self._builders:
            placeholders = (f"${{{name}}}" for name in _list_names(len(parameter_names)))
            template = self.create_template(path, dict(zip(parameter_names, placeholders, strict=True)))
            self._builders[key] = RequestBuilder(template, self._environ)
        return self._builders[key]

    def list_fingerprint_extras(self) -> list[str]:
        return self.address.removed_parameters

    @property
    def may_reject_keys(self) -> bool:
        """Whether rendering may raise `InvalidQueryError`."""
        return not self.indexes_punctuation or bool(self.user_query and len(self.user_query.variables) > 1)

    def select_keys_to_validate(self, keys: Sequence[QueryKey]) -> Sequence[QueryKey]:
        return keys if self.may_reject_keys else super().select_keys_to_validate(keys)

    def validate_key(self, key: QueryKey) -> None:
        for value in [key] if isinstance(key, str) else filter(None, key):
            self.builder.validate(value)
        self.describe_search(self.queries.build_query(key))

    def describe_query(self, key: QueryKey) -> str:
        try:
            return self.describe_search(self.queries.build_query(key))
        except InvalidQueryError:
            return ""

    def build_request(self, keys: Sequence[QueryKey], batched: bool) -> HttpRequest:
        if not batched:
            return self.build_search(self.queries.build_query(keys[0]))
        if self.keys_per_search == 1:
            return self.build_batch([self.queries.build_query(key) for key in keys])
        queries = []
        for key, years in self._group_years(keys).items():
            query = self.queries.build_query(key)
            if numbers := [int(year) for year in years if year]:
                query.histogram = YearRange(min(numbers), max(numbers))
                query.years = query.histogram if len(numbers) == len(years) else None
            queries.append(query)
        return self.build_batch(queries)

    def parse_results(
        self, response: HttpResponse, keys: Sequence[QueryKey], batched: bool
    ) -> list[int | Failure]:
        if not batched:
            return [self.parse_search(response, keys[0])]
        if self.keys_per_search == 1:
            results = self.parse_batch(response, len(keys))
            return [result.total if isinstance(result, YearCounts) else result for result in results]
        searches = self._group_years(keys)
        selected: list[int | Failure] = [0] * len(keys)
        for years, result in zip(searches.values(), self.parse_batch(response, len(searches)), strict=True):
            for year, indexes in years.items():
                for index in indexes:
                    selected[index] = _select_year(result, year)
        return selected

    def _group_years(self, keys: Sequence[QueryKey]) -> dict[QueryKey, dict[str, list[int]]]:
        """Map each search, as its key without a year, to its years and their indexes in `keys`."""
        position = self.variables.index(YEAR)
        searches: dict[QueryKey, dict[str, list[int]]] = {}
        for index, key in enumerate(keys):
            searches.setdefault(self.get_search_id(key), {}).setdefault(key[position], []).append(index)
        return searches

    async def run_preflight(self, send: Send) -> list[str]:
        preflight = Preflight(self, send)
        if not self.address.variables:
            with preflight.allow_failure("the index and its fields"):
                await self.check_index(preflight)
        elif not self.default_url:
            preflight.notices.append("--url varies by row, so the index and its fields are not checked")
        self.validate_control()  # the index's settings may rule it out
        return preflight.notices

    def _validate_options(self) -> None:
        search = self.search
        if not (search.url or self.default_url):
            raise UsageError(
                f"--service {self.name} needs the index's address, as in --url {self.example_url}"
            )
        if search.data is not None:
            raise UsageError("--service supplies the request: omit --data, or use --query")
        if search.field and not re.fullmatch(f"{_FIELD}(?:,{_FIELD})*,?", search.field.strip()):
            raise UsageError(f"--field {search.field} is not a field name")
        if search.field and not self.has_several_fields and re.search("[,^]", search.field):
            raise UsageError(f"{self.name} takes one --field, without a boost, got {search.field}")
        if search.date_field and not re.fullmatch(r"[\w.@/ -]+", search.date_field):
            raise UsageError(f"--date-field {search.date_field} is not a field name")
        if search.date_field and self.default_url:
            raise UsageError(f"{self.name} has its own year filter: omit --date-field")
        if search.raw and search.match != "phrase":
            raise UsageError("--raw sends each term as a query, so --match does not apply: omit one")
        if search.query and TERM not in Template(search.query).variables:
            raise UsageError(
                "--query has no ${term}, which the shell may have expanded: put it in single quotes"
            )

    def _validate_expressiveness(self) -> None:
        """Render each option alone and then all together, so that an error names its cause."""
        search = self.search
        options = {
            "--query": search.query and {TERM: "a"},
            f"--match {search.match}": search.match != "phrase" and {TERM: "a b"},
            "--synonyms": search.synonyms and {search.synonyms: "c"},
            "--exclude": search.exclude and {search.exclude: "d"},
            "--years": self.years and {YEAR: str(self.years[0])},
            "--cross": search.cross is not None and {OTHER: "e"},
        }
        samples = {option: values for option, values in options.items() if values}
        samples[" with ".join(samples)] = dict(ChainMap(*reversed(samples.values())))
        required = dict.fromkeys([TERM, *(self.user_query.variables if self.user_query else ())], "a")
        for option, values in samples.items():
            key = tuple((required | values).get(name, "") for name in self.variables)
            try:
                request = self.build_search(self.queries.build_query(key))
            except (UnsupportedQueryError, InvalidQueryError) as error:
                raise UsageError(f"--service {self.name} cannot express {option}: {error}") from None
            for name in re.findall(r"[?&]([^=&]+)=\$\{(?:term|_[0-9]+)\}", request.builder.template.url):
                if name in self.address.parameter_names and name not in self.repeatable_parameters:
                    raise UsageError(
                        f"the preset puts its query in the parameter {name}: omit that from --url"
                    )


def _list_names(parameter_count: int) -> list[str]:
    return [f"_{index}" if index else TERM for index in range(parameter_count)]


def _select_year(result: SearchResult, year: str) -> int | Failure:
    if isinstance(result, YearCounts):
        return result.counts.get(int(year), result.default) if year else result.total
    if not year:
        return result
    if isinstance(result, Failure):
        return result._replace(reported_count=None)
    return Failure("no-count", "the response has no counts by year")
