"""The `run` job for a pandas or Polars data frame. Neither library is imported unless the caller has."""

import asyncio
import datetime
import operator
import sys
from collections.abc import AsyncGenerator, Hashable, Iterable, Sequence, Set
from typing import Any, TypeVar, Unpack, cast

from crawler.count.api.terms import BATCH_SIZE, CountOptions, create_api_batch, create_api_job, run_api_job
from crawler.count.config import Search, convert_terms, create_type_error
from crawler.count.expansion.rows import ROW_FIELDS, ExpandedBatch
from crawler.count.models import QueryResult
from crawler.count.output import get_provenance
from crawler.count.query.lists import ListColumn
from crawler.count.records import RecordBatch, format_list_cell
from crawler.pipeline.errors import UsageError
from crawler.pipeline.loop import run_blocking
from crawler.pipeline.tables.rows import format_cell, make_names_unique

Frame = TypeVar("Frame")

_COLUMN_TYPES = {
    **dict.fromkeys(("count", "year", "total", "term_count", "other_count"), "Int64"),
    **dict.fromkeys(("share", "jaccard", "npmi"), "Float64"),
}


class _PandasFrame:
    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def get_cells(self, index: int) -> list[object]:
        series = self.frame.iloc[:, index]
        return cast(list[object], series.astype(object).where(series.notna(), None).tolist())

    def add_columns(self, columns: list[tuple[str, str | None, list[Any]]], rows: list[int] | None) -> Any:
        import pandas

        frame = self.frame if rows is None else self.frame.iloc[rows]
        return frame.assign(
            **{name: pandas.array(cells, dtype=dtype or "string") for name, dtype, cells in columns}
        )


class _PolarsFrame:
    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def get_cells(self, index: int) -> list[object]:
        series = self.frame.to_series(index)
        return cast(list[object], (series.fill_nan(None) if series.dtype.is_float() else series).to_list())

    def add_columns(self, columns: list[tuple[str, str | None, list[Any]]], rows: list[int] | None) -> Any:
        import polars

        frame = self.frame if rows is None else self.frame[polars.Series(rows, dtype=polars.Int64)]
        return frame.with_columns(
            polars.Series(name, cells, getattr(polars, dtype or "String")) for name, dtype, cells in columns
        )


def count_frame(
    frame: Frame, column: Hashable, search: Search | str, **options: Unpack[CountOptions]
) -> Frame:
    """Return a copy of `frame` with the columns `count`, `status` and `detail` for the terms in `column`.

    The count is null for a blank, missing or failed term. Under `years` or `cross`, each row is repeated.
    """
    table = _wrap_frame(frame)
    labels = list(table.frame.columns)
    cells = table.get_cells(_find_column(labels, column))
    terms = convert_terms(
        f"frame[{column!r}].iloc" if isinstance(table, _PandasFrame) else f"frame[{column!r}]",
        map(_normalize_cell, cells),
    )
    columns: dict[str, list[Any]] = {}
    row_indexes: list[int] = []

    async def count_rows() -> bool:
        async def write(
            batch: RecordBatch | ExpandedBatch, start: int, results: Sequence[QueryResult]
        ) -> None:
            end = start + len(results)
            rows: Sequence[Sequence[Any]] = results
            if isinstance(batch, ExpandedBatch):
                if not batch.records:
                    return
                lines = batch.records.line_numbers
                row_indexes.extend(lines[index] - 1 for index in batch.record_indexes[start:end])
                rows = list(map(select_columns, batch.create_rows(start, results, describe_query)))
            elif describe_query:
                pairs = zip(batch.keys[start:end], results, strict=True)
                rows = [(*result[:3], *get_provenance(key, result, describe_query)) for key, result in pairs]
            for values, new_values in zip(columns.values(), zip(*rows, strict=True), strict=False):
                values += new_values

        job = await create_api_job(search, options, column=str(column))
        service = job.plan.service
        describe_query = service.describe_query if options.get("provenance") else None
        names = job.expansion.column_names[1:] if job.expansion else ["count", "status", "detail"]
        columns.update({name: [] for name in names + (["query", "retrieved_at"] if describe_query else [])})
        select_columns = operator.itemgetter(*map(ROW_FIELDS.index, columns))
        list_columns = job.plan.search.synonyms, job.plan.search.exclude
        variables = [
            _format_column(name, table.get_cells(_find_column(labels, name)), is_list=name in list_columns)
            for name in service.columns
        ]
        job.set_record_count(len(terms))
        await run_api_job(job, _read_rows(terms, variables), write, options)
        return job.expansion is not None

    is_expanded = run_blocking(count_rows())
    columns["status"] = [status or None for status in columns["status"]]
    names = make_names_unique(list(columns), list(map(str, labels)))
    added = [
        (name, _COLUMN_TYPES.get(field), columns[field]) for name, field in zip(names, columns, strict=True)
    ]
    return cast(Frame, table.add_columns(added, row_indexes if is_expanded else None))


def _wrap_frame(frame: object) -> _PandasFrame | _PolarsFrame:
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        return _PandasFrame(frame)
    if (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame):
        return _PolarsFrame(frame)
    raise create_type_error("frame", "a pandas or Polars DataFrame", frame)


def _find_column(labels: Sequence[object], name: object) -> int:
    """Return the index of the column `name`. Letter case matters only where it tells two columns apart."""
    if not isinstance(name, Hashable):
        raise create_type_error("column", "the name of one column", name)
    indexes = [index for index, label in enumerate(labels) if label == name] or [
        index for index, label in enumerate(labels) if str(label).casefold() == str(name).casefold()
    ]
    if not indexes:
        raise UsageError(f"frame has no column {name!r}; its columns are {', '.join(map(repr, labels[:40]))}")
    if len(indexes) > 1:
        raise UsageError(f"frame has {len(indexes)} columns named {name!r}: rename all but one")
    return indexes[0]


def _format_column(name: str, cells: list[object], *, is_list: bool) -> list[str]:
    if not is_list:
        return list(map(format_cell, cells))
    if any(isinstance(cell, dict | bytes | datetime.date) for cell in cells):
        raise UsageError(f"frame[{name!r}] must hold strings, or lists of strings")
    # Parquet gives NumPy arrays. A set is sorted, so that its query is the same in every run.
    cells = [sorted(cell, key=str) if isinstance(cell, Set) else cell for cell in cells]
    cells = [
        list(cell) if isinstance(cell, Iterable) and not isinstance(cell, str) else cell for cell in cells
    ]
    texts = (column := ListColumn(name)).join_values(map(format_list_cell, cells))
    column.check_separators()
    return texts


def _normalize_cell(cell: object) -> object:
    """An integer column with a missing value has become a float column, so 7157.0 means 7157."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return "" if cell is None else cell


async def _read_rows(terms: list[str], variables: list[list[str]]) -> AsyncGenerator[RecordBatch]:
    for start in range(0, len(terms), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        yield create_api_batch(
            terms[rows], start + 1, keep_blank=True, columns=[cells[rows] for cells in variables]
        )
        await asyncio.sleep(0)
