"""Crossref's lists of works, members and the like. It has no preset, since it has no phrase search."""

from crawler.count.response.documents import JsonObject, get_object
from crawler.count.response.errors import get_error_message, report_service_error
from crawler.count.response.extraction import ExtractedCount
from crawler.count.response.formats import register_json_format
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    if endpoint.host != "api.crossref.org":
        return None
    return PublishedLimit("3/s", 3) if endpoint.has_parameter("mailto") else PublishedLimit("1/s", 1)


@register_json_format("Crossref", "message")
def extract_count(document: JsonObject) -> ExtractedCount | None:
    message = get_object(document, "message")
    if "status" not in document or not ("message-type" in document or "total-results" in message):
        return None
    failure = None if document["status"] == "ok" else report_service_error(get_error_message(document))
    return ExtractedCount('message."total-results"', message.get("total-results"), failure)
