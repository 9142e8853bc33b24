"""Adds results to a job's progress as they become final, whatever their position in the input."""

import heapq
from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import compress

from crawler.count.models import OK, UNCHECKED, QueryKey, QueryResult
from crawler.pipeline.progress import Progress

TOP_SIZE = 10


def get_label(key: QueryKey) -> str:
    return key if isinstance(key, str) else ", ".join(filter(None, key))


class ProgressAggregator:
    def __init__(
        self, progress: Progress, variables: Sequence[str], accepted_statuses: Collection[str]
    ) -> None:
        self._progress = progress
        self._valid_statuses = {OK, UNCHECKED, *accepted_statuses}
        self._has_totals = len(variables) > 1
        self._other_index = variables.index("other") if "other" in variables else None

    def is_failure(self, result: QueryResult) -> bool:
        has_count = result.hit_count is not None and result.status in self._valid_statuses
        return bool(result.status) and not has_count

    def add(
        self, keys: Sequence[QueryKey], results: Sequence[QueryResult]
    ) -> tuple[Sequence[QueryKey], Sequence[int]]:
        """Add a row for each key. Return the keys that have a term and a count, and those counts."""
        progress = self._progress
        progress.done += len(keys)
        counts: Sequence[int]
        counts, statuses, _, times = zip(*results, strict=True)
        if statuses.count(OK) < len(statuses):
            progress.counters["unchecked"] += statuses.count(UNCHECKED)
            rows = []
            for key, result in zip(keys, results, strict=True):
                if self.is_failure(result):
                    progress.record_failure(get_label(key), result.status, result.detail)
                elif result.status:
                    rows.append((key, result.hit_count))
            keys, counts = zip(*rows, strict=True) if rows else ((), ())
            times = tuple(filter(None, times))
        if times:
            gauges = progress.gauges
            gauges["first_retrieved"] = min(min(times), gauges.get("first_retrieved", times[0]))
            gauges["last_retrieved"] = max(max(times), gauges.get("last_retrieved", 0))
        if self._has_totals:  # a key without a term stands for all documents
            keys, counts = _select_with_value(keys, counts, 0)
        if self._other_index is None:
            self._add_counts(keys, counts)
        else:
            self._add_counts(*_select_with_value(keys, counts, self._other_index))
        return keys, counts

    def replace_with_failure(self, key: QueryKey, result: QueryResult) -> None:
        """A row that was added with a count has turned out to be a failure."""
        progress, label = self._progress, get_label(key)
        progress.record_failure(label, result.status, result.detail)
        progress.histogram[len(str(result.hit_count))] -= 1
        progress.top = [entry for entry in progress.top if entry[1] != label]

    def _add_counts(self, keys: Sequence[QueryKey], counts: Sequence[int]) -> None:
        progress = self._progress
        sorted_counts, start, digit_count = sorted(counts), 0, 0
        while start < len(sorted_counts):
            if (end := bisect_left(sorted_counts, 10**digit_count, start)) > start:
                progress.histogram[digit_count] += end - start
            start, digit_count = end, digit_count + 1
        lowest = progress.top[-1][0] if len(progress.top) == TOP_SIZE else 0
        if sorted_counts and sorted_counts[-1] > lowest:
            lowest = max(lowest, sorted_counts[-TOP_SIZE:][0] - 1)
            higher = {(count, key) for count, key in zip(counts, keys, strict=True) if count > lowest}
            labelled = [(count, get_label(key)) for count, key in sorted(higher)[-TOP_SIZE:]]
            progress.top = heapq.nlargest(TOP_SIZE, {*progress.top, *labelled})


def _select_with_value(
    keys: Sequence[QueryKey], counts: Sequence[int], index: int
) -> tuple[Sequence[QueryKey], Sequence[int]]:
    values = [key[index] for key in keys]
    return list(compress(keys, values)), list(compress(counts, values))
