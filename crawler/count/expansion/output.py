"""The sink for the rows of `--years` and `--cross`."""

import contextlib
import operator
from collections.abc import AsyncIterator, Sequence

from crawler.count.expansion.rows import (
    ROW_FIELDS,
    ExpandedBatch,
    ExtendedResult,
    WriteFunction,
)
from crawler.count.expansion.years import YearExpansion
from crawler.count.models import QueryResult
from crawler.count.output import DescribeQuery, open_rows
from crawler.count.records import RecordSource
from crawler.pipeline.tables.formats import TableFormat


@contextlib.asynccontextmanager
async def open_expanded_output(
    output: str,
    format: TableFormat | None,
    source: RecordSource,
    expansion: YearExpansion,
    describe_query: DescribeQuery | None,
) -> AsyncIterator[WriteFunction]:
    names = expansion.column_names[1 if source.options.keep_columns else 0 :]
    names += ["query", "retrieved_at"] if describe_query else []
    select_columns = operator.itemgetter(*map(ROW_FIELDS.index, names))
    row_count = source.row_count and source.row_count * expansion.rows_per_record

    async def write(batch: ExpandedBatch, start: int, results: Sequence[QueryResult]) -> None:
        rows = batch.create_rows(start, results, describe_query)
        if batch.records:
            indexes = batch.record_indexes[start : start + len(rows)]
            await writer.write_rows(list(map(select_columns, rows)), batch.records, indexes)
        pairs = zip(rows, results, strict=True)
        failed_rows = [row for row, result in pairs if result.hit_count is None and result.status]
        await writer.write_failures([_describe_failure(ExtendedResult(*row)) for row in failed_rows])

    async with open_rows(output, format, names, row_count=row_count, source=source) as writer:
        yield write


def _describe_failure(result: ExtendedResult) -> ExtendedResult:
    """The failure file has no column for the year or the other term, so the detail names them."""
    subjects = [
        "" if result.term else "all documents",
        f"with {result.other!r}" if result.other else "",
        f"in {result.year}" if result.year else "",
    ]
    result.detail = f"{' '.join(filter(None, subjects)) or 'the single count'}: {result.detail}"
    return result
