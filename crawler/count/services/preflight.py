"""What the presets' checks of an index share: requests with retries, notices and error messages."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator

from crawler.count.http.request import HttpRequest
from crawler.count.models import Failure, HttpResponse
from crawler.count.response.documents import JsonObject
from crawler.count.response.extraction import shorten_message
from crawler.count.response.parser import report_error_status
from crawler.count.services.base import Send, Service
from crawler.pipeline.backoff import get_backoff
from crawler.pipeline.errors import Stopped, UsageError

_MAX_ATTEMPTS = 5
_TRANSIENT_STATUSES = (429, 502, 503, 504)


class PreflightError(Exception):
    """The server forbids a check, or its response does not answer it. The job goes on."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Preflight:
    def __init__(self, service: Service, send: Send) -> None:
        self.notices: list[str] = []
        self._service = service
        self._send = send

    @contextlib.contextmanager
    def allow_failure(self, subject: str) -> Iterator[None]:
        """Turn a `PreflightError` into a notice that `subject` is not checked."""
        try:
            yield
        except PreflightError as error:
            detail = self._service.builder.redactor.redact(error.failure.detail)
            self.notices.append(f"cannot check {subject}, so the job goes on without that check: {detail}")

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Return the response with secrets redacted from an error's body."""
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            response = await self._send(request)
            if isinstance(response, Failure):
                is_transient = response.is_retryable and response.reason != "timeout"
            else:
                # A pause that the server asks for is the scheduler's to keep.
                is_transient = (
                    response.status in _TRANSIENT_STATUSES and "retry-after" not in response.headers
                )
            if not is_transient or attempt == _MAX_ATTEMPTS:
                break
            await asyncio.sleep(get_backoff(attempt, 0.25, 1.25))
        if isinstance(response, HttpResponse):
            if response.status >= 300:
                response.body = self._service.builder.redactor.redact_bytes(response.body)
            if response.status == 404 and b"index_not_found" in response.body:
                raise UsageError(f"--url: {report_error_status(response).detail}")
            return response
        if response.reason == "unreachable":
            origin = self._service.builder.url.origin()
            raise Stopped(f"{origin}: {response.detail}; check the address, and that the service is up")
        raise PreflightError(response)

    async def fetch_count(self, request: HttpRequest) -> int:
        """Return the total of a search, which may be a lower bound."""
        result = self._service.parser.parse_count(await self.send(request))
        if isinstance(result, int):
            return result
        if result.reported_count:
            return result.reported_count
        raise PreflightError(result)

    async def fetch_object(self, request: HttpRequest, required_key: str) -> JsonObject:
        parsed = self._service.parser.parse(await self.send(request))
        if isinstance(parsed.document, dict) and required_key in parsed.document:
            return parsed.document
        failure = parsed.extracted.failure
        if not failure or failure.reason == "no-count":
            failure = Failure("no-count", f"the response has no {required_key}")
        raise PreflightError(failure)

    def report_keyword_field(self, field: str) -> None:
        self.notices.append(f"the field {field} is a keyword: a term matches only a document's whole value")


def create_empty_index_error() -> UsageError:
    return UsageError("the index at --url has no documents, so every count would be 0")


def create_field_error(option: str, field: str, known_fields: Collection[str]) -> UsageError:
    """`field` is absent or has no documents. `known_fields` is empty if the server does not list them."""
    import difflib

    others = [name for name in known_fields if name != field and not name.startswith("_")]
    is_absent = known_fields and field not in known_fields
    problem = f"the index has no field {field}" if is_absent else f"no document has the field {field}"
    nearest = difflib.get_close_matches(field, others, 1, 0)
    return UsageError(
        f"{option}: {problem}" + (f"; the nearest is {shorten_message(nearest[0])}" if nearest else "")
    )


def create_years_error(field: str, years: str | None) -> UsageError:
    return UsageError(
        f"no document has a {field} within --years {years}: --date-field must hold a date or a year"
    )
