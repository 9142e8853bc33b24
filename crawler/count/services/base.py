"""`Service`: all that the scheduler and the executor know of a search service."""

import abc
import hashlib
import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from crawler.count.config import Search
from crawler.count.http.request import MAX_VALUE_LENGTH, HttpRequest, RequestBuilder
from crawler.count.models import Failure, HttpResponse, InvalidQueryError, QueryKey
from crawler.count.query.builder import YEAR, list_variables
from crawler.count.query.template import is_valid_unicode
from crawler.count.response.errors import THROTTLED
from crawler.count.response.parser import ParsedResponse, ResponseParser
from crawler.count.services.discovery import load_service_modules
from crawler.count.services.limits import PublishedLimit
from crawler.pipeline.errors import UsageError

Send = Callable[[HttpRequest], Awaitable[HttpResponse | Failure]]

_DOT_SEGMENTS = frozenset((".", ".."))


class Service(abc.ABC):
    """It does no I/O of its own, and can be pickled. It has no `repr`, since it holds secrets."""

    builder: RequestBuilder
    """The request of a single search."""
    parser: ResponseParser
    limit = PublishedLimit()
    batch_size = 1
    """The most searches in one request."""
    keys_per_search = 1
    """Above 1 if one search answers all years of a term."""
    control_key: QueryKey | None = None
    """A query that is known to have hits."""
    has_year_totals = False
    """Whether the empty term counts all documents, of its year or of all years."""
    marks_inexact_counts = False
    """Whether a response flags every bound, so that a round maximum is not evidence of a cap."""
    described_url: str | None = None
    """The template that a description document gave."""

    def __init__(self, search: Search, placeholders: Sequence[str]) -> None:
        """`placeholders` are the variables of the user's own templates."""
        self.search = search
        self.variables, self.columns = list_variables(search, placeholders)
        self._requires_cells = not set(self.columns).isdisjoint(placeholders)

    def __setstate__(self, state: dict[str, Any]) -> None:
        load_service_modules()
        vars(self).update(state)

    @property
    def fingerprint(self) -> str:
        """A hash of what determines a key's count. It omits the `--years` range and the `--cross` terms."""
        search = self.search
        options = [search.count_path, search.field, search.query, search.match, search.date_field]
        options += [search.synonyms, search.exclude, *self.list_fingerprint_extras()]
        parts = [self.builder.get_fingerprint_parts(), self.variables, bool(search.service and search.raw)]
        return hashlib.sha256(json.dumps([*parts, *options]).encode()).hexdigest()

    def list_fingerprint_extras(self) -> list[str]:
        """Return what determines the counts, but is neither in `builder` nor an option."""
        return []

    def estimate_cost(self, request_count: int) -> str | None:
        return self.limit.estimate_cost(request_count) if self.limit.estimate_cost else None

    def create_key(self, term: str) -> QueryKey | None:
        """Return the key of `term` alone, or None if the request needs the cells of an input row."""
        if self._requires_cells:
            return None
        if len(self.variables) == 1:
            return term
        return (term, *(self.get_default_value(name) for name in self.variables[1:]))

    def get_search_id(self, key: QueryKey) -> QueryKey:
        """Return `key` without its year. If `keys_per_search` is above 1, equal IDs share one search."""
        position = self.variables.index(YEAR)
        return (*key[:position], "", *key[position + 1 :])

    def get_default_value(self, variable: str) -> str:
        return ""

    def set_control(self, default_term: str | None) -> None:
        term = (self.search.control or default_term or "").strip()
        self.control_key = key = self.create_key(term) if term else None
        if self.search.control and key is None:
            raise UsageError("--control is a term with no input row, so it cannot fill ${COLUMN}: omit one")
        self.validate_control()

    def validate_control(self) -> None:
        if (key := self.control_key) and (failure := self.validate_keys([key]).get(key)):
            raise UsageError(f"--control cannot be sent: {failure.detail}")

    def validate_keys(self, keys: Sequence[QueryKey]) -> dict[QueryKey, Failure]:
        """Return a `bad-term` failure for each key that cannot be sent."""
        failures = {}
        for key in self.select_keys_to_validate(keys):
            try:
                self.validate_key(key)
            except InvalidQueryError as error:
                failures[key] = Failure("bad-term", str(error))
        return failures

    def select_keys_to_validate(self, keys: Sequence[QueryKey]) -> Sequence[QueryKey]:
        """Rule out, in bulk, the values that `RequestBuilder.validate` may reject."""
        values: Sequence[Any] = keys if len(self.variables) == 1 else [*itertools.chain.from_iterable(keys)]
        if max(map(len, values), default=0) > MAX_VALUE_LENGTH or not is_valid_unicode("".join(values)):
            return keys
        return () if _DOT_SEGMENTS.isdisjoint(values) else keys

    @abc.abstractmethod
    def validate_key(self, key: QueryKey) -> None:
        """Raise `InvalidQueryError` if `key` cannot be sent."""

    @abc.abstractmethod
    def build_request(self, keys: Sequence[QueryKey], batched: bool) -> HttpRequest:
        """`keys` has one key unless `batched`, and then those of at most `batch_size` searches."""

    @abc.abstractmethod
    def describe_query(self, key: QueryKey) -> str:
        """Return the query as it is sent, without secrets, or "" if `key` cannot be sent."""

    def parse_response(
        self, response: HttpResponse, keys: Sequence[QueryKey], batched: bool
    ) -> list[int | Failure]:
        """Return the result of each key, with secrets redacted. It raises nothing, and is thread-safe."""
        results = self.parse_results(response, keys, batched)
        return (
            self.redact_failures(results, response, keys, batched)
            if Failure in map(type, results)
            else results
        )

    def redact_failures(
        self, results: list[int | Failure], response: HttpResponse, keys: Sequence[QueryKey], batched: bool
    ) -> list[int | Failure]:
        # A detail quotes only the start of a message, which could end inside a secret.
        body = self.builder.redactor.redact_bytes(response.body)
        redacted = (
            results
            if body == response.body
            else self.parse_results(replace(response, body=body), keys, batched)
        )
        return [
            self._finish_failure(result, safe, response.status) if isinstance(result, Failure) else result
            for result, safe in zip(results, redacted, strict=True)
        ]

    def _finish_failure(self, failure: Failure, redacted: int | Failure, status: int) -> Failure:
        source = redacted if isinstance(redacted, Failure) and redacted.reason == failure.reason else failure
        if status == self.limit.throttling_status:
            failure = failure._replace(reason=THROTTLED, is_retryable=True)
        return failure._replace(detail=self.builder.redactor.redact(source.detail))

    def parse_results(
        self, response: HttpResponse, keys: Sequence[QueryKey], batched: bool
    ) -> list[int | Failure]:
        return [self.parser.parse_count(response)]

    def explain_response(self, response: HttpResponse, batched: bool) -> ParsedResponse:
        """Return the document, format and path of a response to one search, for `probe`."""
        return self.parser.parse(response)

    async def run_preflight(self, send: Send) -> list[str]:
        """Check the index, and return notices. It may lower `batch_size` and `keys_per_search`."""
        return []
