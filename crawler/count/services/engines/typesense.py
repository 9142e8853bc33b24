"""Typesense's search and multi-search responses."""

from crawler.count.response.documents import JsonObject, get_objects
from crawler.count.response.extraction import ExtractedCount, report_partial
from crawler.count.response.formats import merge_searches, register_json_format


@register_json_format("Typesense", "found")
def extract_count(document: JsonObject) -> ExtractedCount | None:
    if "found" not in document or not document.keys() & {"search_cutoff", "search_time_ms"}:
        return None
    failure = report_partial("the search reached search_cutoff_ms") if document.get("search_cutoff") else None
    # In a grouped response, `found` counts the groups.
    path = "found_docs" if "found_docs" in document else "found"
    return ExtractedCount(path, document[path], failure)


@register_json_format("Typesense multi-search", "results")
def extract_multi_search_count(document: JsonObject) -> ExtractedCount | None:
    return merge_searches("results", [extract_count(search) for search in get_objects(document, "results")])
