"""The reorder window, with deduplication: rows wait here for their results, and leave in input order."""

from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Generic, TypeVar, cast

from crawler.count.models import KeyBatch, QueryKey, QueryResult

BatchT = TypeVar("BatchT", bound=KeyBatch)

MAX_WINDOW_ROWS, MAX_WINDOW_BYTES = 65_536, 16 << 20
"""How far the job may run ahead of its slowest row."""
REMEMBERED_KEYS = 100_000
_EVICTION_STEP = 8192


class QueryDeduplicator:
    """Remembers the latest distinct keys, so that a repeated key is requested once."""

    def __init__(self) -> None:
        self.results: dict[QueryKey, QueryResult | None] = {}
        """In order of last use. The value is None while the key is being requested."""
        self.pending_count = 0
        self._repeat_counts: Counter[QueryKey] = Counter()
        """For a pending key, the rows that wait for it besides the first."""

    def add(self, keys: Sequence[QueryKey], window_size: int) -> tuple[list[QueryKey], list[QueryKey]]:
        """Return the keys to request, and the key of each row whose result is already here."""
        results, new_keys = self.results, dict.fromkeys(keys)
        finished_keys: list[QueryKey] = []
        if len(new_keys) < len(keys) or not results.keys().isdisjoint(new_keys):
            for key, row_count in Counter(keys).items():
                if key in results:
                    results[key] = results.pop(key)
                    del new_keys[key]
                if results.get(key):
                    finished_keys += [key] * row_count
                elif repeat_count := row_count - (key in new_keys):
                    self._repeat_counts[key] += repeat_count
        results.update(new_keys)
        self.pending_count += len(new_keys)
        excess = len(results) - max(REMEMBERED_KEYS, window_size) - 1
        if excess >= _EVICTION_STEP:
            for key in list(islice(results, excess)):
                del results[key]
        return list(new_keys), finished_keys

    def finish(self, keys: list[QueryKey], results: list[QueryResult]) -> list[QueryKey]:
        """Store the results, and return the key of each further row that waited for one of them."""
        self.results.update(zip(keys, results, strict=True))
        self.pending_count -= len(keys)
        repeat_counts = self._repeat_counts
        if not repeat_counts:
            return []
        return [key for key in keys if key in repeat_counts for _ in range(repeat_counts.pop(key))]


class ReorderWindow(Generic[BatchT]):
    def __init__(self, deduplicator: QueryDeduplicator) -> None:
        self.batches: deque[BatchT] = deque()
        self.start = 0
        """The index of the first row of `batches[0]` that has not left."""
        self.row_count = 0
        self._byte_count = 0
        self._results = deduplicator.results

    @property
    def is_full(self) -> bool:
        return self.row_count >= MAX_WINDOW_ROWS or self._byte_count >= MAX_WINDOW_BYTES

    def add(self, batch: BatchT) -> None:
        self.batches.append(batch)
        self.row_count += len(batch.keys)
        self._byte_count += batch.byte_count

    def get_ready_results(self) -> list[QueryResult]:
        """Return the results of the first batch, from `start` up to the first row that has none."""
        if not self.batches:
            return []
        keys, known_results = self.batches[0].keys, self.batches[0].known_results
        results = map(self._results.get, islice(keys, self.start, None))
        if known_results:
            results = map(known_results.get, range(self.start, len(keys)), results)
        return cast(list[QueryResult], list(takewhile(bool, results)))

    def remove(self, row_count: int) -> tuple[BatchT, int]:
        """Remove rows from the first batch, and return that batch and the index of the first of them."""
        batch, start = self.batches[0], self.start
        self.start += row_count
        self.row_count -= row_count
        if self.start == len(batch.keys):
            self._byte_count -= self.batches.popleft().byte_count
            self.start = 0
        return batch, start
