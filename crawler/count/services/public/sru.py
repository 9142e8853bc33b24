"""SRU, the search protocol of library catalogues, versions 1.1 to 2.0."""

from crawler.count.models import Failure
from crawler.count.response.documents import Element, find_elements, find_text
from crawler.count.response.extraction import ExtractedCount, report_inexact, shorten_message
from crawler.count.response.formats import register_xml_format

_TRANSIENT_DIAGNOSTICS = ("/1/1", "/1/2")
"""General system error, and system temporarily unavailable."""
_POSITION_OUT_OF_RANGE = "/1/61"
"""Some servers report this whenever nothing matches."""


@register_xml_format("SRU", "searchRetrieveResponse", results_element="records")
def extract_count(root: Element) -> ExtractedCount:
    return ExtractedCount("numberOfRecords", find_text(root, "numberOfRecords"), _check_response(root))


def _check_response(root: Element) -> Failure | None:
    for diagnostic in find_elements(root, "diagnostics", "*"):
        uri = find_text(diagnostic, "uri") or ""
        if not uri.endswith(_POSITION_OUT_OF_RANGE):
            parts = (uri, find_text(diagnostic, "message"), find_text(diagnostic, "details"))
            detail = shorten_message(": ".join(filter(None, parts))) or "the response has a diagnostic"
            return Failure("service-error", detail, uri.endswith(_TRANSIENT_DIAGNOSTICS))
    precision = (find_text(root, "resultCountPrecision") or "exact").rpartition("/")[2]
    if precision == "exact":
        return None
    return report_inexact(f"the total's precision is {shorten_message(precision)}")
