"""MediaWiki's `list=search`, with the query language of CirrusSearch."""

import re

from crawler.count.http.request import CONTACT_VARIABLE, RequestTemplate
from crawler.count.models import Failure
from crawler.count.query.builder import Scope
from crawler.count.query.nodes import (
    Node,
    Or,
    Phrase,
    Query,
    Raw,
    UnsupportedQueryError,
    UserQuery,
    YearRange,
)
from crawler.count.query.syntax import TextSyntax
from crawler.count.query.template import Template
from crawler.count.response.documents import (
    Element,
    JsonObject,
    find_elements,
    get_object,
    get_objects,
    get_strings,
    get_text,
)
from crawler.count.response.errors import get_error_message, report_service_error
from crawler.count.response.extraction import (
    ExtractedCount,
    parse_count,
    report_changed_query,
    report_inexact,
    report_partial,
)
from crawler.count.response.formats import register_json_format, register_xml_format
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit
from crawler.count.services.preflight import Preflight
from crawler.count.services.preset import Preset
from crawler.pipeline.errors import UsageError

_FIELD_KEYWORDS = {"": "", "title": "intitle:", "source": "insource:"}
_WIKIMEDIA_HOST = (
    r"(?:.*\.)?(?:wiki(?:pedia|media|data|books|news|quote|source|versity|voyage)|wiktionary|mediawiki)\.org"
)


class _Syntax(TextSyntax):
    """CirrusSearch has no parentheses, and its OR is reliable only in a list of plain phrases."""

    and_separator = " "
    not_separator = " -"

    def render_years(self, years: YearRange) -> str:
        if years.first == years.last:
            return f"creationdate:{years.first}"
        return f"creationdate:>={years.first} creationdate:<={years.last}"

    def render_conjunction(self, required: list[Node], excluded: list[Node], has_field: bool) -> str:
        if not all(isinstance(node, Phrase) for node in excluded):
            raise UnsupportedQueryError("it can negate only a phrase")
        return super().render_conjunction(required, excluded, has_field)

    def render_disjunction(self, operands: list[Node], has_field: bool) -> str:
        if has_field or self.apply_field(""):
            raise UnsupportedQueryError("its OR does not work with --field")
        return " OR ".join(
            self.render(node) if isinstance(node, Or) else self._render_alternative(node) for node in operands
        )

    def _render_alternative(self, node: Node) -> str:
        if not isinstance(node, Phrase):
            raise UnsupportedQueryError("it has no parentheses")
        return self.render(node)

    def render_operand(self, node: Node, has_field: bool) -> str:
        if isinstance(node, Or | Raw) or (
            isinstance(node, UserQuery) and " OR " in "".join(node.template.literals)
        ):
            raise UnsupportedQueryError("it has no parentheses")
        return self.render(node, has_field=has_field)


class MediaWiki(Preset):
    name = "mediawiki"
    default_url = "https://en.wikipedia.org/w/api.php"
    query_parameter = "srsearch"
    marks_inexact_counts = False
    limit = PublishedLimit(concurrency=1)

    def configure(self) -> None:
        self.reject_raw_field()
        keyword = _FIELD_KEYWORDS.get(self.search.field or "")
        if keyword is None:
            raise UsageError(f"MediaWiki's --field is title or source, got {self.search.field}")
        self.syntax = _Syntax(prefix=keyword)
        if not self.address.base.endswith(".php"):
            self.address.append_path("/api.php")
        self.headers = self.get_contact_headers()
        if re.fullmatch(_WIKIMEDIA_HOST, Endpoint(RequestTemplate(self.address.base), {}).host):
            if not self.headers and "user-agent" not in map(str.lower, self.search.headers):
                raise UsageError(
                    f"Wikimedia requires a contact: set {CONTACT_VARIABLE} to your email address"
                )
            # A digit has hits in every language. No term is certain to have any in a private wiki.
            self.control_term = "1"
        self.parameters = {
            "action": "query",
            "list": "search",
            "srwhat": "text",
            "srinfo": "totalhits",
            "srprop": "",
            "srlimit": "1",
            "maxlag": "5",
            "format": "json",
            "formatversion": "2",
        }

    def get_scope(self, template: Template) -> Scope:
        return Scope.PHRASE if " OR " in "".join(template.literals) else super().get_scope(template)

    def list_endpoints(self, template: RequestTemplate, public: RequestTemplate) -> list[RequestTemplate]:
        return [template]

    async def check_index(self, preflight: Preflight) -> None:
        """A wiki without the `creationdate` keyword searches for it as text, and reports no error."""
        needs_totals = self.years or self.search.cross is not None
        if needs_totals and not await preflight.fetch_count(self.build_search(Query(None))):
            if self.years:
                raise UsageError("--service mediawiki cannot express --years: this wiki lacks creationdate")
            self.has_year_totals = False


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    if not re.fullmatch(_WIKIMEDIA_HOST, endpoint.host):
        return None
    return PublishedLimit("200/m" if "user-agent" in endpoint.header_names else "10/m", 1)


@register_json_format("MediaWiki JSON", "query")
def extract_json_count(document: JsonObject) -> ExtractedCount | None:
    query = get_object(document, "query")
    if not ("searchinfo" in query or ("search" in query and "batchcomplete" in document)):
        return None
    warnings = get_strings(list(get_object(get_object(document, "warnings"), "search").values()))
    listed = get_objects(document, "warnings")
    warnings += [get_error_message(warning) for warning in listed if warning.get("module") != "main"]
    info = get_object(query, "searchinfo")
    return ExtractedCount("query.searchinfo.totalhits", info.get("totalhits"), _check_search(info, warnings))


@register_xml_format("MediaWiki XML", "api")
def extract_xml_count(root: Element) -> ExtractedCount | None:
    for element in find_elements(root, "query", "searchinfo"):
        warnings = [get_text(warning) for warning in find_elements(root, "warnings", "search")]
        failure = _check_search(dict(element.items()), warnings)
        return ExtractedCount("/api/query/searchinfo/@totalhits", element.get("totalhits"), failure)
    return None


def _check_search(info: JsonObject, warnings: list[str]) -> Failure | None:
    # Warnings about a parameter, such as a deprecated `srprop`, do not concern the query.
    lines = [
        line
        for text in warnings
        for line in text.splitlines()
        if not re.search(r"parameter|\bsr[a-z]+", line)
    ]
    if any(re.search("(?i)timed out|partial results", line) for line in lines):
        return report_partial("the search timed out")
    if lines:
        is_answered = parse_count(info.get("totalhits"))
        return report_changed_query(lines[0]) if is_answered else report_service_error(lines[0])
    # In format version 1, true is an empty string and false is absent.
    if info.get("approximate_totalhits", False) is not False:
        return report_inexact("the total is approximate")
    if rewritten := get_strings(info.get("rewrittenquery")):
        return report_changed_query(f"MediaWiki searched instead for: {rewritten[0]}")
    return None
