"""`--years`: a row for each record and year, with the year's total."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Sequence
from typing import Any

from crawler.count.expansion.rows import MAX_BATCH_ROWS, Counted, CountFunction, ExpandedBatch
from crawler.count.models import QueryKey
from crawler.count.plan import Plan
from crawler.count.records import RecordBatch
from crawler.pipeline.progress import Progress


class YearExpansion:
    """A key is the record's own key, followed by the year."""

    def __init__(self, plan: Plan, years: Sequence[int | None], progress: Progress) -> None:
        self._service = plan.service
        self._years = years
        self._progress = progress
        self._totals: dict[int | None, int | None] = dict.fromkeys(years)
        self.column_names = ["term", "year", "count", "total", "share", "status", "detail"]
        self.rows_per_record = len(years)

    async def count(
        self, records: AsyncIterable[RecordBatch], count: CountFunction
    ) -> AsyncGenerator[Counted[ExpandedBatch]]:
        async with contextlib.aclosing(self._count_totals(count)) as totals:
            async for counted in totals:
                yield counted
        async with contextlib.aclosing(self._count_rows(records, count)) as rows:
            async for counted in rows:
                yield counted

    async def _count_totals(self, count: CountFunction) -> AsyncGenerator[Counted[ExpandedBatch]]:
        if not self._service.has_year_totals:
            return
        variables = self._service.variables
        totals = ExpandedBatch(
            None,
            [tuple(str(year) if name == "year" else "" for name in variables) for year in self._years],
            [("", 0, None, year, None, None, None) for year in self._years],
        )
        self._extend_progress(totals)
        async with contextlib.aclosing(count(iterate_batches([totals]))) as counted:
            async for batch, start, results in counted:
                for year, result in zip(self._years[start:], results, strict=False):
                    self._totals[year] = result.hit_count
                yield batch, start, results

    def _count_rows(
        self, records: AsyncIterable[RecordBatch], count: CountFunction
    ) -> AsyncGenerator[Counted[ExpandedBatch]]:
        async def expand_all() -> AsyncGenerator[ExpandedBatch]:
            async for record_batch in records:
                async for batch in iterate_batches(self._expand_records(record_batch)):
                    yield batch

        return count(expand_all())

    def _expand_records(self, records: RecordBatch) -> Iterator[ExpandedBatch]:
        years = [((str(year),), year, total) for year, total in self._totals.items()]
        columns = zip(map(get_values, records.keys), records.terms, records.line_numbers, strict=True)
        rows = (
            (values + suffix, (term, line, None, year, total, None, None), index)
            for index, (values, term, line) in enumerate(columns)
            for suffix, year, total in years
        )
        for keys, labels, indexes in self._split_rows(rows):
            known = records.known_results
            known_rows = {row: known[index] for row, index in enumerate(indexes) if index in known}
            yield ExpandedBatch(records, keys, labels, indexes, known_rows)

    def _split_rows(self, rows: Iterator[tuple[Any, ...]]) -> Iterator[list[Sequence[Any]]]:
        """Yield each batch's columns. A term's years stay together, since one search may count them all."""
        size = MAX_BATCH_ROWS - MAX_BATCH_ROWS % len(self._years)
        while batch := list(itertools.islice(rows, size)):
            yield list(zip(*batch, strict=True))

    def _extend_progress(self, batch: ExpandedBatch) -> None:
        """Add queries that are no rows to the expected total."""
        if self._progress.total is not None:
            self._progress.total += len(batch.keys)


def get_values(key: QueryKey) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


async def iterate_batches(batches: Iterable[ExpandedBatch]) -> AsyncGenerator[ExpandedBatch]:
    for batch in batches:
        yield batch
        await asyncio.sleep(0)  # rows that need no request must not starve the event loop
