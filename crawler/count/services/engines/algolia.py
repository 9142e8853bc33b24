"""Algolia's search and multi-query responses."""

from crawler.count.response.documents import JsonObject, get_object, get_objects
from crawler.count.response.extraction import ExtractedCount, report_inexact
from crawler.count.response.formats import merge_searches, register_json_format


@register_json_format("Algolia", "nbHits")
def extract_count(document: JsonObject) -> ExtractedCount | None:
    is_exhaustive = get_object(document, "exhaustive").get("nbHits", document.get("exhaustiveNbHits"))
    if "nbHits" not in document or (is_exhaustive is None and "processingTimeMS" not in document):
        return None
    failure = None if is_exhaustive is True else report_inexact("nbHits is not exhaustive")
    return ExtractedCount("nbHits", document["nbHits"], failure)


@register_json_format("Algolia multi-query", "results")
def extract_multi_query_count(document: JsonObject) -> ExtractedCount | None:
    return merge_searches("results", [extract_count(search) for search in get_objects(document, "results")])
