"""Xapian Omega. Its `opensearch` template is an ordinary feed; its `xml` template is read here."""

import functools
import re
from dataclasses import replace

from crawler.count.http.request import RequestTemplate
from crawler.count.models import Failure
from crawler.count.query.nodes import Query
from crawler.count.query.syntax import TextSyntax
from crawler.count.query.template import Template
from crawler.count.response.documents import Element, find_elements, is_element
from crawler.count.response.extraction import ExtractedCount
from crawler.count.response.formats import register_xml_format
from crawler.count.services.preflight import Preflight, create_empty_index_error, create_years_error
from crawler.count.services.preset import Preset
from crawler.pipeline.errors import UsageError

_PREFIXES = {"title": "S", "author": "A", "topic": "B"}
_MIN_HITS = 2_000_000_000
"""Omega estimates its total unless it must check at least as many documents as the database has."""
_FEED_PARAMETER = re.compile("(?:^|[?&])FMT=opensearch(?=&|$)")
_NO_WORD = Failure("service-error", "Omega searched for no word: the query or the database is invalid")


class Omega(Preset):
    name = "omega"
    example_url = "'http://localhost/cgi-bin/omega/omega?DB=default'"
    repeatable_parameters = ("N", "FMT")

    def configure(self) -> None:
        search = self.search
        prefix = _PREFIXES.get(search.field or "", search.field)
        if prefix and not re.fullmatch("[A-Z]+", prefix):
            raise UsageError(
                f"Omega's --field is {', '.join(_PREFIXES)} or a term prefix in capitals, got {prefix}"
            )
        self._slot = search.date_field or "0"
        if not re.fullmatch("[0-9]+", self._slot):
            raise UsageError(f"Omega's --date-field is the number of a value slot, got {self._slot}")
        self.syntax = TextSyntax()
        self.query_parameter = f"P.{prefix}" if prefix else "P"
        # The feed is cheaper, but shows a query that does not parse as a count of 0.
        self.parameters = {
            "FMT": "xml" if search.raw or search.query else "opensearch",
            "MINHITS": str(_MIN_HITS),
        }

    def render_parameters(self, query: Query) -> dict[str, str]:
        if query.expression:
            parameters = {self.query_parameter: self.syntax.render(query.expression)}
        else:
            # With no query, a negated filter on a term that no document has matches them all.
            parameters = {"N": "XNOMATCHnomatch", "FMT": "opensearch"}
        if years := query.years:
            parameters |= {f"START.{self._slot}": str(years.first), f"END.{self._slot}": str(years.last)}
        return parameters

    async def check_index(self, preflight: Preflight) -> None:
        document = self.parser.parse(await preflight.send(self.create_request({"FMT": "xml"}))).document
        if is_element(document) and document.get("DBSize") == "0":
            raise create_empty_index_error()
        if self.years and not await preflight.fetch_count(self.build_search(Query(None, self.year_range))):
            raise create_years_error(f"value in slot {self._slot}", self.search.years)


def _join_parameters(template: RequestTemplate) -> str:
    return f"{template.url}&{template.data or ''}"


def request_exact_totals(template: RequestTemplate) -> RequestTemplate:
    """Add MINHITS to a template that requests Omega's feed, which has no flag for an estimate."""
    if re.search("[?&]MINHITS=", _join_parameters(template)):
        return template
    add_parameter = functools.partial(_FEED_PARAMETER.sub, rf"\g<0>&MINHITS={_MIN_HITS}")
    return replace(
        template, url=add_parameter(template.url), data=template.data and add_parameter(template.data)
    )


def list_feed_query_variables(template: RequestTemplate) -> tuple[str, ...]:
    """Return the variables in the query parameters of a template that requests Omega's feed.

    For a query with no word, Omega counts all documents that match the filters, and its feed has no flag.
    """
    parameters = _join_parameters(template)
    if not _FEED_PARAMETER.search(parameters):
        return ()
    return Template(" ".join(re.findall(r"[?&]P(?:\.\w+)?=([^&]*)", parameters))).variables


@register_xml_format("Xapian Omega XML", "results")
def extract_count(root: Element) -> ExtractedCount | None:
    matches = root.get("Matches")
    if matches is None or root.get("DBSize") is None:
        return None
    # No template prints Omega's errors. After one, or for a query with no word, only the filters match.
    has_words = find_elements(root, "queryterms", "queryterm")
    return ExtractedCount("/results/@Matches", matches, None if has_words else _NO_WORD)
