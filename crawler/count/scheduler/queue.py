"""The queries that wait to be sent, and the order in which they are."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from math import inf
from random import Random

from crawler.count.models import QueryKey
from crawler.count.scheduler.state import DELAYED, QUEUED, Query


class QueryQueue:
    """Split batches go first, then retries, then new keys. A key gets its `Query` when it is first sent."""

    def __init__(self, get_search_id: Callable[[QueryKey], Hashable] | None) -> None:
        self.new_keys: deque[QueryKey] = deque()
        self.retries: deque[Query] = deque()
        self.split_batches: deque[list[Query]] = deque()
        self._new_search_limit = inf
        """The most searches that may be made for `new_keys`, since the start of the job."""
        self.search_count = 0
        """The searches that have been made for `new_keys`."""
        self.retry_count = 0
        self._get_search_id = get_search_id
        self._delayed: list[tuple[float, int, Query]] = []
        self._sequence = itertools.count()

    @property
    def is_ready(self) -> bool:
        return bool(
            self.retries
            or self.split_batches
            or (self.new_keys and self.search_count < self._new_search_limit)
        )

    @property
    def has_special_request(self) -> bool:
        """Whether the next request must hold exactly the queries that are queued for it."""
        return bool(self.split_batches or (self.retries and self.retries[0].needs_single_request))

    @property
    def next_retry_at(self) -> float:
        return self._delayed[0][0] if self._delayed else inf

    def add_keys(self, keys: Iterable[QueryKey], *, is_urgent: bool) -> None:
        (self.new_keys.extendleft if is_urgent else self.new_keys.extend)(keys)

    def set_search_limit(self, search_limit: float) -> None:
        self._new_search_limit = search_limit

    def add_retries(self, queries: Iterable[Query]) -> None:
        for query in queries:
            query.state = QUEUED
            self.retries.append(query)
            self.retry_count += 1

    def add_single_search(self, query: Query) -> None:
        """Send a query that failed alone in a batch next, without the batch endpoint."""
        query.state, query.needs_single_request = QUEUED, True
        self.retries.appendleft(query)
        self.retry_count += 1

    def add_delayed(self, query: Query, ready_at: float) -> None:
        query.state = DELAYED
        heapq.heappush(self._delayed, (ready_at, next(self._sequence), query))

    def add_split(self, queries: list[Query]) -> None:
        """Send the halves of a failed batch apart, so that the query that caused it ends up alone."""
        for query in queries:
            query.state = QUEUED
        middle = len(queries) // 2
        self.split_batches.extendleft((queries[middle:], queries[:middle]))
        self.retry_count += len(queries)

    def release_delayed(self, now: float) -> None:
        while self.next_retry_at <= now:
            self.add_retries([heapq.heappop(self._delayed)[2]])

    def promote_random_key(self, rng: Random) -> None:
        """Move a random new key to the front, to find a first hit early in a list that starts with zeros."""
        if self.new_keys and not self._get_search_id:
            index = rng.randrange(len(self.new_keys))
            key = self.new_keys[index]
            del self.new_keys[index]
            self.new_keys.appendleft(key)

    def take_queries(self, search_limit: int, *, is_batch: bool) -> list[Query]:
        """Remove and return the queries of the next request. Requires `is_ready`."""
        retries, new_keys = self.retries, self.new_keys
        if self.split_batches and not (retries and retries[0].needs_single_request):
            queries = self.split_batches.popleft()
            if is_batch:
                return queries
            retries.extend(queries)
        if retries and (not is_batch or retries[0].needs_single_request):
            return [retries.popleft()]
        get_search_id = self._get_search_id if is_batch else None
        queries, search_ids = [], set[Hashable]()

        def try_add_search(key: QueryKey) -> bool:
            search_id = get_search_id(key) if get_search_id else len(queries)
            if len(search_ids) < search_limit:
                search_ids.add(search_id)
            return search_id in search_ids

        while retries and not retries[0].needs_single_request and try_add_search(retries[0].key):
            queries.append(retries.popleft())
        retry_search_count = len(search_ids)
        capacity = int(min(search_limit - retry_search_count, self._new_search_limit - self.search_count))
        if get_search_id:
            search_limit = retry_search_count + capacity
            while new_keys and try_add_search(new_keys[0]):
                queries.append(Query(new_keys.popleft()))
            self.search_count += len(search_ids) - retry_search_count
        else:
            capacity = min(capacity, len(new_keys))
            queries += [Query(new_keys.popleft()) for _ in range(capacity)]
            self.search_count += capacity
        return queries
