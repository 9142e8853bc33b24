"""Decides when a job that has no count yet stops, instead of writing a million failures."""

from collections import Counter

from crawler.count.http.failures import RESPONSE_TIMEOUT
from crawler.count.models import Failure
from crawler.count.scheduler.state import UNCONFIRMED, Query
from crawler.count.scheduler.verification.failures import FailedAttempt
from crawler.pipeline.errors import CrawlerError, Stopped, UsageError

MAX_SEARCHES = 100
"""How many distinct terms are tried before one has a count."""
UNREACHABLE_SECONDS, REJECTED_SECONDS = 3.0, 6.0
BLOCK_SECONDS = 2.0
"""The first term may have made a firewall block the client, so another is tried after this delay."""
REJECTIONS = {
    "http-401": "check the key or the login",
    "http-403": "check the key or the login",
    "http-404": "check the URL's path",
    "http-407": "check the proxy's login",
    "html": "use the address of the service's feed or API",
    "certificate": "",
    "tls": "",
}
"""The failure reasons that mean that the request itself is wrong, each with its advice."""


class StartupCheck:
    def __init__(self, service_name: str, *, is_active: bool) -> None:
        self.is_active = is_active
        self._failed_queries: set[Query] = set()
        self._held_queries: list[Query] = []
        """The failed queries that have no attempt left."""
        self._service_name = service_name
        self._first_failure_at = 0.0
        self._latest_failures: dict[str, Failure] = {}
        self._reason_counts: Counter[str] = Counter()
        self._is_reachable = self._has_waited_for_block = False

    def record_failure(self, attempt: FailedAttempt) -> None:
        failure = attempt.failure
        if not self._reason_counts:
            self._first_failure_at = attempt.request.received_at
        self._failed_queries.update(attempt.queries)
        self._reason_counts[failure.reason] += 1
        self._latest_failures[failure.reason] = failure
        self._is_reachable |= failure.reason != "unreachable" and failure != RESPONSE_TIMEOUT

    def hold_query(self, query: Query) -> None:
        query.state = UNCONFIRMED
        self._held_queries.append(query)

    def finish(self) -> list[Query]:
        """Return the held queries. The failures so far may have been an outage, and use up no retry."""
        self.is_active = False
        for query in self._failed_queries:
            query.failure_count = 0
        return self._held_queries

    def take_query_to_retry(self) -> Query | None:
        """Return the query that was sent last, once, if every failure was HTTP 403."""
        if (
            self._has_waited_for_block
            or len(self._held_queries) < 2
            or [*self._reason_counts] != ["http-403"]
        ):
            return None
        self._has_waited_for_block = True
        self._held_queries.sort(key=lambda query: query.request.sent_at)
        return self._held_queries.pop()

    def check_failures(self, now: float, *, is_idle: bool, search_count: int) -> list[Query]:
        """Raise if the job must stop. Once no query has an attempt left (`is_idle`), return the failed."""
        if error := self._get_error(now, is_idle=is_idle, search_count=search_count):
            raise error
        if not is_idle:
            return []
        queries, self._held_queries = self._held_queries, []
        return queries

    def _get_error(self, now: float, *, is_idle: bool, search_count: int) -> CrawlerError | None:
        if not self._reason_counts:
            return None
        failure = self._latest_failures[self._reason_counts.most_common(1)[0][0]]
        message, seconds = f"{self._service_name}: {failure.detail}", now - self._first_failure_at
        if not self._is_reachable:
            if is_idle or failure == RESPONSE_TIMEOUT or seconds >= UNREACHABLE_SECONDS:
                return Stopped(f"{message}; check the address, and that the service is up")
        elif self._reason_counts.keys() <= REJECTIONS.keys():
            if is_idle or seconds >= REJECTED_SECONDS:
                return UsageError("; ".join(filter(None, (message, REJECTIONS[failure.reason]))))
        elif is_idle and search_count >= MAX_SEARCHES:
            advice = "" if "probe" in failure.detail else "; `crawler probe TERM` shows a response"
            if failure.reported_count is not None:
                advice = f"; --accept {failure.reason} writes the service's number"
            return (Stopped if failure.is_retryable else UsageError)(
                f"{self._service_name}: none of the first {MAX_SEARCHES} terms has a count: "
                f"{failure.detail}{advice}"
            )
        return None
