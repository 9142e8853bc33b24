"""Holds final results for a moment, in case their connection turns out to have lost synchronisation.

A response that no request asked for means that earlier ones may have been matched to the wrong queries.
"""

from collections import deque
from math import inf
from typing import NamedTuple

from crawler.count.models import OK, QueryKey, QueryResult
from crawler.count.scheduler.state import FINISHED, Query, Request

MAX_REMEMBERED_CONNECTIONS = 10_000

_new_tuple = tuple.__new__
"""Builds a named tuple in half the time of its constructor."""


class _Batch(NamedTuple):
    queries: list[Query]
    counts: list[int | None]


class ResultBuffer:
    def __init__(self) -> None:
        self._open_batch = _Batch([], [])
        self._batches: deque[tuple[float, _Batch]] = deque()
        self._invalid_connections: dict[int, None] = {}

    @property
    def oldest_time(self) -> float:
        return self._batches[0][0] if self._batches else inf

    def add(self, query: Query, count: int | None, status: str) -> None:
        """A count that `--accept` covers keeps the status of its failure."""
        query.state = FINISHED
        if query.failure:
            query.status, query.detail = query.failure.reason, query.failure.detail
        elif status is not OK:
            query.status = status
        self._open_batch.queries.append(query)
        self._open_batch.counts.append(count)

    def add_failure(self, query: Query) -> None:
        assert query.failure
        self.add(query, query.failure.reported_count, query.failure.reason)

    def add_hits(self, requests: list[Request], counts: list[int]) -> list[QueryKey]:
        """Finish the one query of each request, and return their keys."""
        add_query = self._open_batch.queries.append
        for request in requests:
            query = request.queries[0]
            query.request, query.state = request, FINISHED
            request.queries, request.response = (), None
            add_query(query)
        self._open_batch.counts.extend(counts)
        return [request.keys[0] for request in requests]

    def close_batch(self, now: float) -> None:
        if self._open_batch.queries:
            self._batches.append((now, self._open_batch))
            self._open_batch = _Batch([], [])

    def invalidate_connection(self, connection_id: int) -> None:
        self._invalid_connections[connection_id] = None
        if len(self._invalid_connections) > MAX_REMEMBERED_CONNECTIONS:
            del self._invalid_connections[next(iter(self._invalid_connections))]

    def take_results(
        self, until: float, wall_clock_offset: float
    ) -> tuple[list[QueryKey], list[QueryResult], list[Query]]:
        """Return the keys and results of the batches closed by `until`, and the queries to repeat."""
        if until == inf:
            self.close_batch(until)
        rows: list[tuple[Query, int | None]] = []
        while self._batches and self._batches[0][0] <= until:
            rows += zip(*self._batches.popleft()[1], strict=True)
        discarded = []
        if self._invalid_connections:
            # The same result twice is accepted, since some servers end every response with stray bytes.
            for query, count in rows:
                if (
                    query.request.connection_id in self._invalid_connections
                    and count != query.discarded_count
                ):
                    query.discarded_count, query.status, query.detail = count, OK, ""
                    discarded.append(query)
            discarded_set = set(discarded)
            rows = [row for row in rows if row[0] not in discarded_set]
        results = [
            _new_tuple(
                QueryResult,
                (count, query.status, query.detail, int(query.request.received_at + wall_clock_offset)),
            )
            for query, count in rows
        ]
        return [query.key for query, _ in rows], results, discarded
