"""GitHub's search API."""

from crawler.count.models import Failure
from crawler.count.response.documents import JsonObject
from crawler.count.response.errors import THROTTLED
from crawler.count.response.extraction import ExtractedCount, report_partial
from crawler.count.response.formats import register_json_format
from crawler.count.services.limits import Endpoint, PublishedLimit, register_limit

_SECONDARY_LIMIT = Failure(THROTTLED, "secondary rate limit exceeded", is_retryable=True, retry_after=60)
"""GitHub asks for a pause of at least a minute if it sends no Retry-After."""


@register_limit
def get_limit(endpoint: Endpoint) -> PublishedLimit | None:
    if endpoint.host != "api.github.com" or not endpoint.path.startswith("/search/"):
        return None
    has_higher_limit = "authorization" in endpoint.header_names and endpoint.path != "/search/code"
    return PublishedLimit("30/m" if has_higher_limit else "10/m", 1)


@register_json_format("GitHub search", "incomplete_results")
def extract_count(document: JsonObject) -> ExtractedCount:
    failure = report_partial("the search timed out") if document["incomplete_results"] else None
    return ExtractedCount("total_count", document.get("total_count"), failure)


@register_json_format("GitHub error", "message")
def extract_error(document: JsonObject) -> ExtractedCount | None:
    message = document["message"]
    is_secondary_limit = isinstance(message, str) and "exceeded a secondary rate limit" in message
    return ExtractedCount("total_count", None, _SECONDARY_LIMIT) if is_secondary_limit else None
