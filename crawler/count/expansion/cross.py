"""`--cross`: a row for each record and each other term, and under `--years` for each year too.

The single counts are requested first, while the records are spooled to a temporary file. The pairs are
then generated lazily. Only the other terms stay in memory.
"""

import contextlib
import functools
import itertools
import pickle
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable, Iterator, Sequence
from typing import IO, NamedTuple

from crawler.count.expansion.rows import Counted, CountFunction, ExpandedBatch, RowLabel
from crawler.count.expansion.years import YearExpansion, get_values, iterate_batches
from crawler.count.journal.index import ResultIndex
from crawler.count.models import QueryKey, QueryResult
from crawler.count.plan import Plan
from crawler.count.records import RecordBatch
from crawler.pipeline.progress import Progress
from crawler.pipeline.sink import translate_write_errors

_SPOOL_NAME = "a temporary file in TMPDIR"
_CACHED_CONTEXT_COUNT = 8


class Operand(NamedTuple):
    """One side of a pair."""

    term: str
    synonyms: str = ""
    exclude: str = ""


Context = tuple[str, ...]
"""A record's key without its operand: the cells of `${COLUMN}`, which apply to both sides of a pair."""

_NO_OPERAND = Operand("")


class CrossExpansion(YearExpansion):
    """A key is the record's own key, followed by the year, if any, and by the other operand."""

    def __init__(
        self, plan: Plan, years: Sequence[int | None], others: Sequence[Operand], progress: Progress
    ) -> None:
        super().__init__(plan, years, progress)
        self._others = others
        self._distinct_others = dict.fromkeys(others)
        self.rows_per_record *= len(others)
        counts = ["year", "count", "total", "share"] if years[0] else ["count"]
        scores = ["term_count", "other_count", "jaccard", "npmi"]
        self.column_names = ["term", "other", *counts, *scores, "status", "detail"]

        search, variables = plan.search, plan.service.variables
        record_variables = variables[: 1 + len(plan.service.columns)]
        self._operand_indexes = [
            (position, record_variables.index(name))
            for position, name in enumerate(("term", search.synonyms, search.exclude))
            if name
        ]
        self._suffix_variables = variables[len(record_variables) :]
        self._contexts: set[Context] = set()
        self._positions: dict[tuple[Context, Operand], int] = {}
        """The input order of the records that are also other terms."""
        self._other_suffixes = [self._create_suffixes(other) for other in others]
        self._single_suffixes = self._create_suffixes(_NO_OPERAND)
        self._find_other_singles = functools.lru_cache(_CACHED_CONTEXT_COUNT)(
            lambda context: [self._find_singles(context, other) for other in others]
        )

    async def _count_rows(
        self, records: AsyncIterable[RecordBatch], count: CountFunction
    ) -> AsyncGenerator[Counted[ExpandedBatch]]:
        with contextlib.closing(ResultIndex()) as self._index, _open_spool() as spool:
            async with contextlib.aclosing(count(self._spool_records(records, spool))) as singles:
                async for batch, start, results in singles:
                    self._index.insert(zip(batch.keys[start:], results, strict=False))
                    yield batch, start, results
            async with contextlib.aclosing(count(iterate_batches(self._generate_batches(spool)))) as pairs:
                async for batch, start, results in pairs:
                    if batch.mirrored_indexes:
                        self._index.insert(
                            (batch.keys[index], result)
                            for index, result in enumerate(results, start)
                            if index in batch.mirrored_indexes
                        )
                    yield batch, start, results

    async def _spool_records(
        self, records: AsyncIterable[RecordBatch], spool: IO[bytes]
    ) -> AsyncGenerator[ExpandedBatch]:
        """Write the records to `spool`, and yield the keys of the single counts."""
        async for record_batch in records:
            with translate_write_errors(_SPOOL_NAME):
                pickle.dump(record_batch, spool)
                spool.flush()
            for keys, labels in self._split_rows(self._generate_singles(record_batch)):
                batch = ExpandedBatch(None, keys, labels)
                self._extend_progress(batch)
                yield batch

    def _generate_singles(self, records: RecordBatch) -> Iterator[tuple[QueryKey, RowLabel]]:
        for index, key in enumerate(records.keys):
            if index in records.known_results:
                continue
            context, operand = self._split_key(key)
            singles = []
            if context not in self._contexts:
                self._contexts.add(context)
                singles += [(other, 0) for other in self._distinct_others]
            if operand in self._distinct_others:
                self._positions.setdefault((context, operand), len(self._positions))
            else:
                singles.append((operand, records.line_numbers[index]))
            for single, line in singles:
                keys = self._create_keys(context, single, self._single_suffixes)
                for single_key, year in zip(keys, self._years, strict=True):
                    yield single_key, (single.term, line, None, year, None, None, None)

    def _generate_batches(self, spool: IO[bytes]) -> Iterator[ExpandedBatch]:
        size = spool.tell()
        spool.seek(0)
        while spool.tell() < size:
            records: RecordBatch = pickle.load(spool)
            pairs = (pair for index in range(len(records)) for pair in self._generate_pairs(records, index))
            for keys, labels, indexes, results, orders in self._split_rows(pairs):
                known = {index: result for index, result in enumerate(results) if result}
                # A first occurrence that is not stored yet is in the reorder window, which deduplicates it.
                second = [index for index, order in enumerate(orders) if order < 0]
                found = self._index.find([keys[index] for index in second])
                known |= {index: found[keys[index]] for index in second if keys[index] in found}
                first = {index for index, order in enumerate(orders) if order > 0}
                yield ExpandedBatch(records, keys, labels, indexes, known, first)

    def _generate_pairs(
        self, records: RecordBatch, index: int
    ) -> Iterator[tuple[QueryKey, RowLabel, int, QueryResult | None, int]]:
        """Yield each row's key, label, record index, known result and order.

        The order is positive for the first occurrence of a symmetric pair, negative for the second, else 0.
        """
        key, line = records.keys[index], records.line_numbers[index]
        context, operand = self._split_key(key)
        if known := records.known_results.get(index):  # a blank or invalid record
            for other, (year, total) in itertools.product(self._others, self._totals.items()):
                yield key, (records.terms[index], line, other.term, year, total, None, None), index, known, 0
            return
        values, suffixes = get_values(key), self._create_suffixes(operand)
        singles = list(zip(self._totals.items(), self._find_singles(context, operand), strict=True))
        position = self._positions.get((context, operand))
        for other, other_suffixes, other_singles in zip(
            self._others, self._other_suffixes, self._find_other_singles(context), strict=True
        ):
            order = 0 if position is None else self._positions.get((context, other), position) - position
            if order < 0:
                keys = self._create_keys(context, other, suffixes)
            else:
                keys = [values + suffix for suffix in other_suffixes]
            for pair_key, ((year, total), single), other_single in zip(
                keys, singles, other_singles, strict=True
            ):
                term_count, other_count = single[1].hit_count, other_single[1].hit_count
                label = (operand.term, line, other.term, year, total, term_count, other_count)
                # A row that follows from a single count takes its key too, which `--provenance` shows.
                if term_count == 0 or other == operand:
                    yield single[0], label, index, single[1], 0
                elif other_count == 0:
                    yield other_single[0], label, index, other_single[1], 0
                else:
                    yield pair_key, label, index, None, order

    def _find_singles(self, context: Context, operand: Operand) -> list[tuple[QueryKey, QueryResult]]:
        keys = self._create_keys(context, operand, self._single_suffixes)
        found = self._index.find(keys)
        return [(key, found[key]) for key in keys]

    def _split_key(self, key: QueryKey) -> tuple[Context, Operand]:
        context, operand = list(get_values(key)), list(_NO_OPERAND)
        for position, index in self._operand_indexes:
            operand[position], context[index] = get_values(key)[index], ""
        return tuple(context), Operand(*operand)

    def _create_keys(
        self, context: Context, operand: Operand, suffixes: list[tuple[str, ...]]
    ) -> list[QueryKey]:
        values = list(context)
        for position, index in self._operand_indexes:
            values[index] = operand[position]
        return [(*values, *suffix) for suffix in suffixes]

    def _create_suffixes(self, other: Operand) -> list[tuple[str, ...]]:
        """Return the end of the key for each year."""
        values = {"other": other.term, "other_synonyms": other.synonyms, "other_exclude": other.exclude}
        return [
            tuple(str(year) if name == "year" else values[name] for name in self._suffix_variables)
            for year in self._years
        ]


@contextlib.contextmanager
def _open_spool() -> Iterator[IO[bytes]]:
    with translate_write_errors(_SPOOL_NAME):
        spool = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield spool
    finally:
        with contextlib.suppress(OSError):  # a full disk has been reported already
            spool.close()
