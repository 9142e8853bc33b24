"""The reduce stage: sums counts in a Counter while the keys are few, and in frames (spill.py) after that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import polars as pl

    from crawler.grep.spill import FrameAggregator

Counts: TypeAlias = "dict[bytes, int] | pl.DataFrame"
"""Keys and their counts. A frame may contain a key several times, except as a page of the sorted result."""

_MAX_COUNTER_BYTES = 48 << 20
_COUNTER_ENTRY_BYTES = 120


def iterate_rows(counts: Counts) -> Iterable[tuple[bytes, int]]:
    if isinstance(counts, dict):
        return counts.items()
    return zip(counts["key"].to_list(), counts["count"].to_list(), strict=True)


class CountAggregator:
    def __init__(self, memory_bytes: int) -> None:
        self.match_count = 0
        self._memory_bytes = memory_bytes
        self._counter: Counter[bytes] = Counter()
        self._counter_bytes = 0
        self._frames: FrameAggregator | None = None

    def add_counts(self, *all_counts: Counts) -> None:
        for counts in filter(len, all_counts):
            if not isinstance(counts, dict):
                self.match_count += int(counts["count"].sum())
                self._flush_counter().add_frame(counts)
                continue
            self.match_count += sum(counts.values())
            previous_length = len(self._counter)
            self._counter.update(counts)
            entry_bytes = _COUNTER_ENTRY_BYTES + sum(map(len, counts)) // len(counts)
            self._counter_bytes += (len(self._counter) - previous_length) * entry_bytes
            if self._counter_bytes > min(_MAX_COUNTER_BYTES, self._memory_bytes // 4):
                self._flush_counter()

    def _flush_counter(self) -> "FrameAggregator":
        from crawler.grep.frames import create_frame
        from crawler.grep.spill import FrameAggregator

        self._frames = self._frames or FrameAggregator(self._memory_bytes)
        if self._counter:
            self._frames.add_frame(create_frame(self._counter.keys(), self._counter.values()))
            self._counter, self._counter_bytes = Counter(), 0
        return self._frames

    def estimate_top_rows(self, limit: int) -> Counts:
        """For display while the job runs. Frames that are not yet summed may be omitted."""
        if self._frames:
            return self._flush_counter().estimate_top_rows(limit)
        return dict(self._counter.most_common(limit))

    def iterate_unsorted(self) -> Iterator[Counts]:
        return self._flush_counter().iterate_unsorted() if self._frames else iter([self._counter])

    def iterate_sorted(self, by_key: bool, limit: int | None) -> Iterator[Counts]:
        """Pages of the result, by ascending key or by descending count and key."""
        if self._frames:
            yield from self._flush_counter().iterate_sorted(by_key, limit)
            return
        keys = sorted(self._counter, reverse=not by_key)
        if not by_key:
            keys.sort(key=self._counter.__getitem__, reverse=True)
        yield {key: self._counter[key] for key in keys[:limit]}
