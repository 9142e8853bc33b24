"""Turn a response into a count: parse the body, detect its format, and apply the format's checks."""

import contextlib
import functools
import re
from typing import Any, NamedTuple

from crawler.count.models import Failure, HttpResponse
from crawler.count.response.count_path import CountPath
from crawler.count.response.decoding import decode_body, parse_document
from crawler.count.response.documents import HtmlPageError, MalformedXmlError, ParseError
from crawler.count.response.errors import (
    find_error,
    get_error_message,
    is_throttling_message,
    report_http_error,
    report_service_error,
)
from crawler.count.response.extraction import ExtractedCount, shorten_message
from crawler.count.response.feed import extract_malformed_count
from crawler.count.response.feed_scanner import FeedScanner
from crawler.count.response.formats import RESULTS_ELEMENTS, detect_format
from crawler.count.response.trimming import MIN_JSON_BYTES, MIN_XML_BYTES, parse_trimmed_json, trim_xml

UNKNOWN_FORMAT = Failure(
    "no-count", "the response has no known format; `crawler probe` helps to find a --count-path"
)


class ParsedResponse(NamedTuple):
    document: object
    """None if the status is an error or the body cannot be parsed."""
    format_name: str | None
    extracted: ExtractedCount


class ResponseParser:
    """It can be pickled. Its methods raise nothing, and are thread-safe."""

    def __init__(self, count_path: str | None = None, request_template: str = "") -> None:
        """`request_template` is the URL, then the body on later lines."""
        self._request_template = request_template
        self._scanner = FeedScanner()
        self._count_path = CountPath(count_path) if count_path else None

    def parse_count(self, response: HttpResponse) -> int | Failure:
        """Equivalent to `parse(response).extracted.get_result()`, with fast paths."""
        body = response.body
        if response.status == 200:
            if not self._count_path and (count := self._scanner.scan(body)) is not None:
                return count
            if len(body) >= MIN_XML_BYTES and type(result := self._parse_trimmed(response)) is int:
                return result
        return self.parse(response).extracted.get_result()

    def _parse_trimmed(self, response: HttpResponse) -> int | Failure | None:
        body, count_path = response.body, self._count_path
        if body.startswith(b"{"):
            is_trimmable = len(body) >= MIN_JSON_BYTES and (not count_path or count_path.has_only_keys)
            document = parse_trimmed_json(body) if is_trimmable else None
            return self._extract_count(document).extracted.get_result() if document else None
        if count_path or not (trimmed := trim_xml(body, self._results_start_tags)):
            return None
        _, format_name, extracted = self.parse(HttpResponse(200, trimmed[0], response.headers))
        return extracted.get_result() if RESULTS_ELEMENTS.get(format_name or "") == trimmed[1] else None

    @functools.cached_property
    def _results_start_tags(self) -> re.Pattern[bytes]:
        names = "|".join(RESULTS_ELEMENTS.values()).encode()
        return re.compile(rb"<(?P<name>(?:\w+:)?(?:%b))(?:\s[^<>]*)?(?<!/)>" % names)

    def parse(self, response: HttpResponse) -> ParsedResponse:
        if not 200 <= response.status < 300:
            return ParsedResponse(None, None, ExtractedCount("", None, report_error_status(response)))
        try:
            document = parse_document(response.body, response.headers.get("content-type", ""))
        except ParseError as error:
            recovered = isinstance(error, MalformedXmlError) and extract_malformed_count(error)
            if recovered and not self._count_path:
                return ParsedResponse(None, "OpenSearch feed (malformed)", recovered)
            return ParsedResponse(None, None, ExtractedCount("", None, _report_parse_error(error, response)))
        return self._extract_count(document)

    def _extract_count(self, document: object) -> ParsedResponse:
        format_name, extracted = detect_format(document) or (None, ExtractedCount("", None))
        if declared_error := find_error(document):
            extracted = extracted._replace(failure=declared_error)
        elif extracted.exempt_requests and re.match(extracted.exempt_requests, self._request_template):
            extracted = extracted._replace(failure=None)
        elif not format_name and not self._count_path:
            extracted = extracted._replace(failure=UNKNOWN_FORMAT)
        return ParsedResponse(document, format_name, self.apply_count_path(document, extracted))

    def parse_array(self, response: HttpResponse, key: str, length: int) -> list[Any] | Failure:
        """Return the array `key` of a batch response, which must have `length` items."""
        if response.status == 200:
            with contextlib.suppress(ParseError):
                document = parse_document(response.body, response.headers.get("content-type", ""))
                items = document.get(key) if isinstance(document, dict) and not find_error(document) else None
                if isinstance(items, list) and len(items) == length:
                    return items
        parsed = self.parse(response)
        failure = find_error(parsed.document) if parsed.document is not None else parsed.extracted.failure
        return failure or Failure("no-count", "the response does not answer each search")

    def apply_count_path(self, document: object, extracted: ExtractedCount) -> ExtractedCount:
        """Take the value from `--count-path`, if it is given. A failure of the format still applies."""
        if not self._count_path:
            return extracted
        selected = self._count_path.extract_count(document)
        return selected._replace(failure=extracted.failure) if extracted.failure else selected


def _report_parse_error(error: ParseError, response: HttpResponse) -> Failure:
    if is_throttling_message(message := _get_plain_message(error, response)):
        return report_service_error(message)
    has_title = isinstance(error, HtmlPageError) and error.title
    title = f' titled "{shorten_message(message)}"' if has_title else ""
    return error.failure._replace(detail=shorten_message(error.failure.detail) + title)


def _get_plain_message(error: ParseError, response: HttpResponse) -> str:
    """Return the title of an HTML page, or the first line of a body that has no markup."""
    if isinstance(error, HtmlPageError) and error.title:
        return error.title
    text = decode_body(response.body, response.headers.get("content-type", ""))
    return "" if text.startswith(("<", "{", "[")) else text.partition("\n")[0]


def report_error_status(response: HttpResponse) -> Failure:
    """The status decides the reason, and the body gives the service's message."""
    try:
        document = parse_document(response.body, response.headers.get("content-type", ""))
    except ParseError as error:
        return report_http_error(response.status, _get_plain_message(error, response))
    detected = detect_format(document)
    if failure := find_error(document) or (detected and detected[1].failure):
        return report_http_error(response.status, failure.detail)._replace(retry_after=failure.retry_after)
    return report_http_error(
        response.status, get_error_message(document) if isinstance(document, dict) else ""
    )
