"""PubMed, and the `esearch` response of NCBI's other databases."""

import re
from collections.abc import Callable, Collection

from crawler.count.http.request import CONTACT_VARIABLE
from crawler.count.models import QUERY_CHANGED, Failure, HttpResponse, QueryKey
from crawler.count.query.nodes import And, Node, Not, Or, Phrase, Query, UserQuery, list_phrases
from crawler.count.query.syntax import TextSyntax
from crawler.count.response.documents import (
    Element,
    JsonObject,
    find_elements,
    find_text,
    get_object,
    get_strings,
    get_text,
)
from crawler.count.response.errors import report_service_error
from crawler.count.response.extraction import (
    ExtractedCount,
    parse_count,
    report_changed_query,
    report_inexact,
)
from crawler.count.response.formats import register_json_format, register_xml_format
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit
from crawler.count.services.preset import Preset

_HOST = "eutils.ncbi.nlm.nih.gov"
_LARGE_JOB_REQUESTS = 100


class PubMed(Preset):
    name = "pubmed"
    default_url = f"https://{_HOST}/entrez/eutils/esearch.fcgi"
    query_parameter = "term"
    control_term = "protein"

    def configure(self) -> None:
        field = self.search.field
        self.syntax = TextSyntax(suffix=f"[{field}]" if field else "", reserved="[]")
        self.parameters = {
            "db": "pubmed",
            "field": field if self.search.raw else None,
            # `rettype=count` is shorter, but omits the list of dropped words.
            "retmax": "0",
            "retmode": "json",
            "tool": "crawler",
            "email": self.get_variable(CONTACT_VARIABLE),
            "api_key": self.get_variable("NCBI_API_KEY"),
            "datetype": "pdat" if self.years else None,
        }

    def render_parameters(self, query: Query) -> dict[str, str]:
        parameters = {"term": self.syntax.render(query.expression) if query.expression else "all[sb]"}
        if query.years:
            parameters |= {"mindate": str(query.years.first), "maxdate": str(query.years.last)}
        return parameters

    def parse_search(self, response: HttpResponse, key: QueryKey) -> int | Failure:
        parsed = self.parser.parse(response)
        extracted, expression = parsed.extracted, None
        if extracted.failure and extracted.failure.reason == QUERY_CHANGED:
            expression = self.queries.build_query(key).expression
        if expression and isinstance(parsed.document, dict):
            failure = _check_json(parsed.document, lambda words: _survives_removal(expression, words))
            extracted = extracted._replace(failure=failure)
        return extracted.get_result()


def _survives_removal(node: Node, words: Collection[str]) -> bool:
    """Whether dropping `words`, which have no hits, from the query leaves its count unchanged."""
    phrases = [_normalize_phrase(phrase) for phrase in list_phrases(node)]
    return set(words) <= set(phrases) and not _loses_required_operand(node, words)


def _loses_required_operand(node: Node, words: Collection[str]) -> bool:
    def is_dropped(operand: Node) -> bool:
        if isinstance(operand, And | Or):
            return all(map(is_dropped, operand.operands))
        return isinstance(operand, Phrase) and _normalize_phrase(operand.text) in words

    match node:
        case Or(operands) if not is_dropped(node):
            return any(_loses_required_operand(each, words) for each in operands if not is_dropped(each))
        case And(operands):
            return any(_loses_required_operand(operand, words) for operand in operands)
        case Not(operand):
            return not is_dropped(operand) and _loses_required_operand(operand, words)
        case UserQuery(_, operand):
            return _loses_required_operand(operand, words)
    return is_dropped(node)


def _normalize_phrase(text: str) -> str:
    """Return the words of a phrase, without its quotes and search tag."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\[[^\[\]]*\]$", "", text.strip()).lower()))


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    if endpoint.host != _HOST:
        return None
    return PublishedLimit("10/s" if endpoint.has_parameter("api_key") else "3/s", None, _describe_schedule)


def _describe_schedule(request_count: int) -> str | None:
    if request_count <= _LARGE_JOB_REQUESTS:
        return None
    return "free; NCBI asks that large jobs run at weekends, or from 21:00 to 05:00 US Eastern time"


@register_xml_format("PubMed XML", "eSearchResult", results_element="IdList")
def extract_xml_count(root: Element) -> ExtractedCount:
    def list_texts(*path: str) -> list[str]:
        return [get_text(element) for element in find_elements(root, *path)]

    count = find_text(root, "Count")
    if next(root.iterchildren("{*}ERROR", "{*}ErrorList", "{*}WarningList"), None) is None:
        return ExtractedCount("/eSearchResult/Count", count)
    failure = _check_result(
        count,
        errors=list_texts("ERROR"),
        missing=list_texts("ErrorList", "PhraseNotFound"),
        unindexed=list_texts("WarningList", "QuotedPhraseNotFound"),
        ignored=list_texts("ErrorList", "FieldNotFound") + list_texts("WarningList", "PhraseIgnored"),
        messages=list_texts("WarningList", "OutputMessage"),
    )
    return ExtractedCount("/eSearchResult/Count", count, failure)


@register_json_format("PubMed JSON", "esearchresult")
def extract_json_count(document: JsonObject) -> ExtractedCount:
    count = get_object(document, "esearchresult").get("count")
    return ExtractedCount("esearchresult.count", count, _check_json(document))


def _check_json(
    document: JsonObject, are_optional: Callable[[Collection[str]], bool] | None = None
) -> Failure | None:
    result = get_object(document, "esearchresult")
    if result.keys().isdisjoint(("ERROR", "errorlist", "warninglist")):
        return None
    errors, warnings = get_object(result, "errorlist"), get_object(result, "warninglist")
    return _check_result(
        result.get("count"),
        errors=get_strings(result.get("ERROR")),
        missing=get_strings(errors.get("phrasesnotfound")),
        unindexed=get_strings(warnings.get("quotedphrasesnotfound")),
        ignored=get_strings(errors.get("fieldsnotfound")) + get_strings(warnings.get("phrasesignored")),
        messages=get_strings(warnings.get("outputmessages")),
        are_optional=are_optional,
    )


def _check_result(
    count: object,
    *,
    errors: list[str],
    missing: list[str],
    unindexed: list[str],
    ignored: list[str],
    messages: list[str],
    are_optional: Callable[[Collection[str]], bool] | None = None,
) -> Failure | None:
    if errors:
        return report_service_error(errors[0])
    # A phrase that is absent from the phrase index may still occur in papers.
    if phrases := [phrase for phrase in unindexed if " " in _normalize_phrase(phrase)]:
        return report_changed_query(
            f"PubMed's phrase index lacks {', '.join(phrases)}; a proximity search, [tiab:~0], can count it"
        )
    # A word with no hits explains a count of 0. With a larger count, PubMed searched for the rest.
    dropped = missing + unindexed if parse_count(count) else []
    if dropped and are_optional and are_optional(set(map(_normalize_phrase, dropped))):
        dropped = []
    if ignored or dropped:
        return report_changed_query(f"PubMed did not search for: {', '.join(ignored + dropped)}")
    if any(message.startswith("Wildcard search for") for message in messages):
        return report_inexact("PubMed used only some of a wildcard's variations; lengthen the root word")
    return None
