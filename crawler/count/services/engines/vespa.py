"""Vespa's query response."""

from crawler.count.response.documents import JsonObject, get_object
from crawler.count.response.errors import find_error
from crawler.count.response.extraction import ExtractedCount, report_partial
from crawler.count.response.formats import register_json_format


@register_json_format("Vespa", "root")
def extract_count(document: JsonObject) -> ExtractedCount | None:
    root = get_object(document, "root")
    fields = get_object(root, "fields")
    if "totalCount" not in fields:
        return None
    failure = find_error(root)
    if not failure and get_object(root, "coverage").get("full") is not True:
        failure = report_partial("the search did not cover every document")
    return ExtractedCount("root.fields.totalCount", fields["totalCount"], failure)
