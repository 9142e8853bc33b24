"""The sink of `run`: the result rows, and the failure file beside them."""

import contextlib
import functools
import logging
import operator
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from crawler.count.models import QueryKey, QueryResult
from crawler.count.records import InputOptions, RecordBatch, RecordSource
from crawler.pipeline.errors import UsageError
from crawler.pipeline.sink import remove_file, translate_write_errors
from crawler.pipeline.source import is_stream
from crawler.pipeline.tables.formats import (
    INPUT_FORMATS,
    OUTPUT_FORMATS,
    Dialect,
    TableFormat,
    get_input_format,
    get_output_format,
    validate_workbook_size,
)
from crawler.pipeline.tables.formulas import escape_copied_column, unescape_column
from crawler.pipeline.tables.reader import read_rows
from crawler.pipeline.tables.rows import Column, make_names_unique, parse_numbers
from crawler.pipeline.tables.writers import TableWriter, open_table

DescribeQuery = Callable[[QueryKey], str]

_RESULT_COLUMNS = ("term", "count", "status", "detail", "line")
_PROVENANCE_COLUMNS = ("query", "retrieved_at")
log = logging.getLogger("crawler")


@dataclass(slots=True)
class Result:
    """One term's count."""

    term: str
    count: int | None
    """The number that the service returned, or None after a failure."""
    status: str
    """`ok`, `unchecked` for a zero that could not be verified, or the reason for a failure."""
    detail: str
    line: int
    """The term's row number in the input, from 1."""


class SidecarPaths(NamedTuple):
    """The files that a job keeps beside its output."""

    journal: str
    failed: str
    partial: str

    @classmethod
    def from_output(cls, output: str) -> "SidecarPaths | None":
        """Return None for a stream."""
        if is_stream(output):
            return None
        return cls(f"{output}.journal", f"{output}.failed.jsonl", f"{output}.partial")

    def get_all(self) -> list[str]:
        return [*self, f"{self.journal}-wal", f"{self.journal}-journal"]


def validate_output(output: str, format: str | None, *, is_table: bool = False) -> TableFormat | None:
    """Check OUTPUT's path, and return the format that `format` or else its name specifies."""
    if format is not None and format not in OUTPUT_FORMATS:
        raise UsageError(f"--format must be one of {', '.join(OUTPUT_FORMATS)}, got {format!r}")
    if format == "pipe" and is_table:
        raise UsageError("--format pipe holds only a term and a count: use csv, tsv, jsonl or xlsx")
    if "://" in output:  # it is not repeated, since it may hold a key
        raise UsageError("OUTPUT is a URL, and must be a file: give the service's address as --url")
    if sidecars := SidecarPaths.from_output(output):
        with translate_write_errors(output):
            if Path(output).is_dir() or output.endswith(os.sep):
                raise UsageError(f"cannot write {output or '.'}: it is a directory, so name a file in it")
            if not Path(output).parent.is_dir():
                raise UsageError(f"cannot write {output}: there is no directory {Path(output).parent}")
        longest_path = max(sidecars.get_all(), key=len)
        with translate_write_errors(longest_path), contextlib.suppress(FileNotFoundError):
            Path(longest_path).lstat()  # fails for a name that is too long
    return format or get_output_format(output)


class RowWriter:
    """Writes rows under `column_names`, after the input's own cells if `source` keeps its columns."""

    def __init__(
        self,
        table: TableWriter,
        format: TableFormat | None,
        column_names: Sequence[str],
        source: RecordSource | None,
        open_failure_file: Callable[[], Awaitable[TableWriter]] | None,
    ) -> None:
        self.failure_table: TableWriter | None = None
        self._table = table
        self._format = format
        self._column_names = column_names
        self._source = source if source and source.options.keep_columns else None
        self._open_failure_file = open_failure_file
        self._has_header = False

    async def write_header(self) -> None:
        """Write the header, once. A stream's columns are known only after its first batch."""
        if self._has_header:
            return
        self._has_header = True
        names, dialect = self._column_names, Dialect()
        if source := self._source:
            names = [*source.column_names, *make_names_unique(names, source.column_names)]
            dialect = source.dialect
            if dialect.format in ("csv", "tsv"):
                names = self._convert_delimited(names)
            if self._format == "csv" and dialect.delimiter == "\t" and get_input_format(source.name) != "csv":
                dialect = dialect._replace(delimiter=",")
        await self._table.write_header(names, dialect)

    async def write_rows(
        self, rows: Sequence[Sequence[object]], batch: RecordBatch | None = None, indexes: Sequence[int] = ()
    ) -> None:
        """Under `keep_columns`, `rows[i]` follows the cells of the record `indexes[i]` of `batch`."""
        if rows:
            await self.write_columns(
                list(zip(*rows, strict=True)), batch, lambda cells: [cells[index] for index in indexes]
            )

    async def write_columns(
        self, columns: Sequence[Column], batch: RecordBatch | None, select_rows: Callable[[Column], Column]
    ) -> None:
        await self.write_header()
        if self._source and batch:
            input_columns: list[Column] = [[None] * len(columns[0])] * len(self._source.column_names)
            for index, cells in batch.cells.items():
                cells = select_rows(cells)
                if batch.is_delimited:
                    cells = self._convert_delimited(cells)
                    if self._format == "xlsx":
                        cells = parse_numbers(cells, self._source.dialect.delimiter)
                input_columns[index] = cells
            columns = [*input_columns, *columns]
        await self._table.write_columns(columns)

    async def write_failures(self, failures: Sequence[Result]) -> None:
        """Write to the failure file or, when the output is a stream, to the log."""
        rows = list(map(operator.attrgetter(*_RESULT_COLUMNS), failures))
        if rows and self._open_failure_file:
            self.failure_table = self.failure_table or await self._open_failure_file()
            await self.failure_table.write_rows(rows)
            return
        for term, _, status, detail, line in rows:
            fields = {"term": term, "status": status, "detail": detail, "line": line}
            extra = {"event": "failed", "fields": fields}
            log.error("no count for %.200r (row %d): %s: %s", term, line, status, detail, extra=extra)

    def _convert_delimited(self, cells: Sequence[str]) -> Sequence[str]:
        input_format = self._source and self._source.dialect.format
        is_typed = self._format in ("jsonl", "xlsx") or (self._format is None and input_format == "jsonl")
        return unescape_column(cells) if is_typed else escape_copied_column(cells)


@contextlib.asynccontextmanager
async def open_rows(
    output: str,
    format: TableFormat | None,
    column_names: Sequence[str],
    *,
    row_count: int | None = None,
    source: RecordSource | None = None,
) -> AsyncIterator[RowWriter]:
    """Open OUTPUT and lock it. Without a `format`, it is CSV, or the input's format under `keep_columns`."""
    sidecars = SidecarPaths.from_output(output)
    if format == "xlsx" and row_count is not None:
        validate_workbook_size(output, row_count)
    async with contextlib.AsyncExitStack() as stack:

        async def open_failure_file() -> TableWriter:
            path = cast(SidecarPaths, sidecars).failed
            return await stack.enter_async_context(
                open_table(path, "jsonl", _RESULT_COLUMNS, permissions_from=output)
            )

        table = await stack.enter_async_context(
            open_table(output, format, None, partial=sidecars and sidecars.partial)
        )
        writer = RowWriter(table, format, column_names, source, open_failure_file if sidecars else None)
        yield writer
        await writer.write_header()
    if sidecars:
        for stale in [sidecars.partial] if writer.failure_table else [sidecars.partial, sidecars.failed]:
            with translate_write_errors(stale):
                remove_file(stale)


class ResultWriter:
    """Writes one row for each record."""

    def __init__(
        self, rows: RowWriter, column_names: Sequence[str], describe_query: DescribeQuery | None
    ) -> None:
        self._rows = rows
        self._column_names = column_names
        self._describe_query = describe_query

    async def write(self, batch: RecordBatch, start: int, results: Sequence[QueryResult]) -> None:
        """Write the records of `batch` from index `start`, one for each of `results`."""
        if not results:
            return
        select_rows = operator.itemgetter(slice(start, start + len(results)))
        columns: dict[str, Column] = {
            "term": select_rows(batch.terms),
            "line": select_rows(batch.line_numbers),
        }
        for index, name in enumerate(("count", "status", "detail")):
            if name in self._column_names:
                columns[name] = list(map(operator.itemgetter(index), results))
        if describe_query := self._describe_query:
            pairs = zip(select_rows(batch.keys), results, strict=True)
            provenance = [get_provenance(key, result, describe_query) for key, result in pairs]
            columns["query"], columns["retrieved_at"] = zip(*provenance, strict=True)
        await self._rows.write_columns([columns[name] for name in self._column_names], batch, select_rows)
        if None in columns["count"]:
            rows = zip(columns["term"], results, columns["line"], strict=True)
            await self._rows.write_failures(
                [
                    Result(term, None, status, detail, line)
                    for term, (hit_count, status, detail, _), line in rows
                    if hit_count is None and status
                ]
            )


@contextlib.asynccontextmanager
async def open_output(
    output: str,
    format: TableFormat | None,
    source: RecordSource,
    *,
    describe_query: DescribeQuery | None = None,
) -> AsyncIterator[ResultWriter]:
    """Open OUTPUT for a row for each record. `describe_query` adds the provenance columns."""
    names: Sequence[str] = _RESULT_COLUMNS[1:4] if source.options.keep_columns else _RESULT_COLUMNS
    if describe_query:
        names = (*names, *_PROVENANCE_COLUMNS)
    elif format in (None, "pipe") and not source.options.keep_columns:
        format, names = "pipe", _RESULT_COLUMNS[:2]
    async with open_rows(output, format, names, row_count=source.row_count, source=source) as rows:
        yield ResultWriter(rows, names, describe_query)


def get_provenance(
    key: QueryKey, result: QueryResult, describe_query: DescribeQuery
) -> tuple[str | None, str | None]:
    """Return the query and its time, or None twice for a row that was never requested."""
    if not result.retrieved_at or result.status == "bad-term":
        return None, None
    return describe_query(key), format_timestamp(result.retrieved_at)


@functools.lru_cache(1024)
def format_timestamp(retrieved_at: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(retrieved_at))


def contains_hits(path: str, format: TableFormat | None, delimiter: str | None = None) -> bool:
    """Whether an existing OUTPUT has a count above 0. `delimiter` is that of `--keep-columns`. It blocks."""
    if is_stream(path):
        return False
    # Latin-1 decodes any file, and a byte order mark overrides it.
    with contextlib.suppress(UsageError):
        input_format = format if format in INPUT_FORMATS else None
        delimiter = delimiter if format in (None, "csv") else None
        for rows in read_rows(path, InputOptions("count", "latin-1", delimiter, input_format=input_format)):
            indexes = [index for index, name in enumerate(rows.names) if re.fullmatch(r"count(_\d+)?", name)]
            if indexes and any(cell.isdigit() and cell != "0" for cell in rows.get_text(indexes[-1])):
                return True
        return False
    with contextlib.suppress(UsageError):
        batches = read_rows(path, InputOptions(encoding="latin-1", input_format="text"))
        return any(re.search(r"\|[1-9]\d*$", "\n".join(rows.columns[0]), re.MULTILINE) for rows in batches)
    return False
