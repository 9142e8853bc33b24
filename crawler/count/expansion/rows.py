"""The rows of `--years` and `--cross`: their batches, columns and scores."""

import math
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, TypeAlias, TypeVar

from crawler.count.models import QueryKey, QueryResult
from crawler.count.output import DescribeQuery, Result, get_provenance
from crawler.count.records import RecordBatch

Batch = TypeVar("Batch", bound="RecordBatch | ExpandedBatch")
Counted: TypeAlias = tuple[Batch, int, Sequence[QueryResult]]
"""A batch, a start index, and the results of the batch's keys from that index."""
WriteFunction: TypeAlias = Callable[[Any, int, Sequence[QueryResult]], Awaitable[None]]
"""It takes the items of `Counted`. The batch is an `ExpandedBatch` if the job has an expansion."""
RowSink: TypeAlias = AbstractAsyncContextManager[WriteFunction]

MAX_BATCH_ROWS = 2048


class CountFunction(Protocol):
    """The map stage. It yields results in input order."""

    def __call__(self, batches: AsyncIterable[Batch]) -> AsyncGenerator[Counted[Batch]]: ...


@dataclass(slots=True)
class ExtendedResult(Result):
    """A `Result` with the columns of `years`, `cross` and `provenance`. Those that do not apply are None."""

    other: str | None = None
    year: int | None = None
    total: int | None = None
    share: float | None = None
    term_count: int | None = None
    other_count: int | None = None
    jaccard: float | None = None
    npmi: float | None = None
    query: str | None = None
    retrieved_at: str | None = None


ROW_FIELDS = [item.name for item in fields(ExtendedResult)]

RowLabel: TypeAlias = tuple[str, int, str | None, int | None, int | None, int | None, int | None]
"""What is known of a row before its request: term, line, other, year, total, term_count and other_count."""


@dataclass
class ExpandedBatch:
    """A `KeyBatch` of rows that derive from the records of one `RecordBatch`."""

    records: RecordBatch | None
    """None for totals and single counts, which are no rows of the output."""
    keys: Sequence[QueryKey]
    labels: Sequence[RowLabel]
    record_indexes: Sequence[int] = ()
    known_results: dict[int, QueryResult] = field(default_factory=dict)
    mirrored_indexes: set[int] = field(default_factory=set)
    """The pairs that a later row has in the reverse order."""

    @property
    def byte_count(self) -> int:
        if not self.records:
            return 0
        record_count = self.record_indexes[-1] - self.record_indexes[0] + 1
        return self.records.byte_count * record_count // len(self.records)

    def create_rows(
        self, start: int, results: Sequence[QueryResult], describe_query: DescribeQuery | None = None
    ) -> list[tuple[Any, ...]]:
        """Return the values of `ROW_FIELDS` for each result. The last two need `describe_query`."""
        labels = self.labels[start : start + len(results)]
        rows = [
            (
                *(term, count, status, detail, line, other, year, total),
                count / total if total and count is not None else None,
                term_count,
                other_count,
                *compute_scores(count, term_count, other_count, total),
            )
            for (term, line, other, year, total, term_count, other_count), (count, status, detail, _) in zip(
                labels, results, strict=True
            )
        ]
        if not describe_query:
            return rows
        return [
            (*row, *get_provenance(key, result, describe_query))
            for row, key, result in zip(rows, self.keys[start:], results, strict=False)
        ]


def compute_scores(
    count: int | None, term_count: int | None, other_count: int | None, total: int | None
) -> tuple[float | None, float | None]:
    """Return the Jaccard index and the normalized pointwise mutual information, or None where undefined.

    Counts that no set of documents can have, as when the index changed between them, have no score.
    """
    if count is None or term_count is None or other_count is None or count > min(term_count, other_count):
        return None, None
    union = term_count + other_count - count
    jaccard = count / union if union else None
    if not (term_count and other_count and total) or union > total or count == total:
        return jaccard, None
    if not count:
        return jaccard, -1.0  # the limit of the formula
    return jaccard, math.log(count * total / (term_count * other_count)) / math.log(total / count)
