"""The OpenSearch feed format: RSS, RDF, Atom, other XML and JSON. feedparser reads malformed feeds."""

import io
import re

from crawler.count.models import Failure
from crawler.count.response.documents import (
    Element,
    JsonObject,
    MalformedXmlError,
    find_elements,
    find_text,
    get_local_name,
    get_object,
    get_text,
)
from crawler.count.response.errors import report_service_error
from crawler.count.response.extraction import ExtractedCount, report_inexact
from crawler.count.response.formats import ANY_ROOT, register_json_format, register_xml_format

MAX_FEEDPARSER_LENGTH = 64 * 1024
"""The most characters outside a feed's items that are passed to feedparser, which reads 1 MB a second."""

_FEED_ROOTS = ("rss", "RDF", "feed")
_NAMESPACES = [
    f"{scheme}://a9.com/-/spec/{name}{slash}"
    for scheme in ("http", "https")
    for name in ("opensearch/1.1", "opensearch/1.0", "opensearchrss/1.0")
    for slash in ("/", "")
]
_ARXIV_ERROR_ID = re.compile(r"https?://(?:\w+\.)?arxiv\.org/api/errors")
_SEVERAL_TOTALS = Failure("no-count", "the feed has several totalResults")
_JSON_KEYS = [
    "totalResults",
    *(f"{prefix}{joiner}totalResults" for prefix in ("opensearch", "openSearch", "os") for joiner in ":$"),
]
_JSON_WRAPPERS = ("feed", "channel", "search-results", "properties")


@register_xml_format("OpenSearch feed", *_FEED_ROOTS)
def extract_feed_count(root: Element) -> ExtractedCount:
    parents = [root, *find_elements(root, "channel")]
    totals = [
        child for parent in parents for child in parent if get_local_name(child).lower() == "totalresults"
    ]
    # As in `FeedScanner`, the name in the specification's letter case takes precedence.
    extracted = _extract_total(
        [total for total in totals if get_local_name(total) == "totalResults"] or totals
    )
    for entry in find_elements(root, "entry")[:1] if get_local_name(root) == "feed" else ():
        if _ARXIV_ERROR_ID.match(find_text(entry, "id") or ""):
            return extracted._replace(failure=report_service_error(find_text(entry, "summary") or ""))
    return extracted


@register_xml_format("XML with OpenSearch elements", ANY_ROOT)
def extract_namespaced_count(root: Element) -> ExtractedCount | None:
    """Outside a feed, only the namespace identifies `totalResults`. The least nested ones are the page's."""
    totals = list(root.iter(*(f"{{{namespace}}}totalResults" for namespace in _NAMESPACES)))
    if not totals:
        return None
    depths = [len(list(total.iterancestors())) for total in totals]
    min_depth = min(depths)
    return _extract_total([total for total, depth in zip(totals, depths, strict=True) if depth == min_depth])


def _extract_total(totals: list[Element]) -> ExtractedCount:
    values = {get_text(total) for total in totals}
    if len(values) > 1:
        return ExtractedCount("totalResults", None, _SEVERAL_TOTALS)
    return ExtractedCount("totalResults", values.pop() if values else None)


@register_json_format("OpenSearch feed as JSON", *_JSON_KEYS, *_JSON_WRAPPERS, "rss", "@graph")
def extract_json_feed_count(document: JsonObject) -> ExtractedCount | None:
    if extracted := _extract_json_total("", document):
        return extracted
    parents = {f"{_quote_key(key)}.": get_object(document, key) for key in _JSON_WRAPPERS if key in document}
    parents["rss.channel."] = get_object(get_object(document, "rss"), "channel")
    match document.get("@graph"):
        case [{"@type": "channel"} as channel, *_]:
            parents['"@graph"[0].'] = channel
    return next(filter(None, (_extract_json_total(path, parent) for path, parent in parents.items())), None)


def _extract_json_total(parent_path: str, parent: JsonObject) -> ExtractedCount | None:
    for key in _JSON_KEYS:
        if key in parent:
            path, value = parent_path + _quote_key(key), parent[key]
            if isinstance(value, dict) and "$t" in value:
                path, value = f'{path}."$t"', value["$t"]
            is_estimate = parent.get("exactCount") is False
            failure = report_inexact("the total is an estimate") if is_estimate else None
            return ExtractedCount(path, value, failure)
    return None


def _quote_key(key: str) -> str:
    return key if key.isalpha() else f'"{key}"'


def extract_malformed_count(error: MalformedXmlError) -> ExtractedCount | None:
    root_name = error.root_name.rpartition(":")[2]
    if root_name not in _FEED_ROOTS:
        return None
    if root_name == "feed" and re.search(rf"<id>\s*+{_ARXIV_ERROR_ID.pattern}", error.markup):
        return ExtractedCount("totalResults", None, report_service_error("the feed's entry is an error"))
    item_pattern = r"(?s)<((?:\w++:)?(?:item|entry))(?:\s[^<>]*+)?(?:(?<=/)>|>.*?(?:</\1\s*+>|\Z))"
    head = re.sub(item_pattern, "", error.markup)
    if len(head) > MAX_FEEDPARSER_LENGTH:
        return None
    if len(re.findall(r"(?i)<(?:[\w.-]++:)?totalResults[\s>]", head)) > 1:
        return ExtractedCount("totalResults", None, _SEVERAL_TOTALS)

    import feedparser

    try:
        # feedparser would open a bytes argument as a path.
        fields = feedparser.parse(
            io.BytesIO(head.encode()),
            response_headers={"content-type": "application/xml; charset=utf-8"},
            resolve_relative_uris=False,
            sanitize_html=False,
        ).feed
    except Exception:  # feedparser has no exception class, and unusual markup raises many built-in ones.
        return None
    totals = (value for key, value in fields.items() if key.rpartition("_")[2] == "totalresults")
    return ExtractedCount("totalResults", next(totals, None))
