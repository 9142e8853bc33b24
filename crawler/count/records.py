"""The source of `run`: batches of input rows, each with its term and its query key."""

import datetime
import itertools
import pickle
import re
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from isal import isal_zlib

from crawler.count.http.request import MAX_VALUE_LENGTH
from crawler.count.models import QueryKey, QueryResult
from crawler.count.query.lists import ListColumn
from crawler.pipeline.errors import UsageError
from crawler.pipeline.sink import translate_write_errors
from crawler.pipeline.source import is_stream, translate_read_errors
from crawler.pipeline.tables.formats import Dialect
from crawler.pipeline.tables.formats import InputOptions as InputOptions
from crawler.pipeline.tables.layout import MissingColumnError as MissingColumnError
from crawler.pipeline.tables.reader import read_rows
from crawler.pipeline.tables.rows import MAX_EXACT_INTEGER, Column, ErrorValue, RowBatch, format_cell

BLANK_RESULT = QueryResult(None, "", "", 0)
_SNAPSHOT_MEMORY_BYTES = 1 << 23
_LINE_BREAK = re.compile(r"(?<!\s)\s*[\r\n]\s*")


@dataclass(slots=True)
class RecordBatch:
    """Input rows, stored by column. It is a `KeyBatch`."""

    line_numbers: Sequence[int]
    terms: Sequence[str]
    keys: Sequence[QueryKey]
    known_results: dict[int, QueryResult]
    byte_count: int
    cells: dict[int, Column] = field(default_factory=dict)
    """Under `keep_columns`, the input's columns by their index in `RecordSource.column_names`."""
    is_delimited: bool = False
    """Whether `cells` are as CSV or TSV holds them: untyped, and with their formula escapes."""

    def __len__(self) -> int:
        return len(self.terms)


def create_batch(
    terms: Sequence[str],
    first_line_number: int = 1,
    *,
    keep_blank: bool = False,
    columns: Sequence[Sequence[str]] = (),
) -> RecordBatch:
    """Trim `terms` and the other `columns` of their keys. Blank terms are dropped unless `keep_blank`."""
    trimmed = [_trim_cells(cells) for cells in (terms, *columns)]
    line_numbers: Sequence[int] = range(first_line_number, first_line_number + len(terms))
    known_results = {}
    if not all(terms := trimmed[0]):
        if keep_blank:
            known_results = {index: BLANK_RESULT for index, term in enumerate(terms) if not term}
        else:
            line_numbers = list(itertools.compress(line_numbers, terms))
            trimmed = [list(itertools.compress(cells, terms)) for cells in trimmed]
    terms = trimmed[0]
    lengths = list(map(len, terms))
    if max(lengths, default=0) > MAX_VALUE_LENGTH:  # one character too many remains, so the term fails
        terms = [term[: MAX_VALUE_LENGTH + 1] for term in terms]
    keys: Sequence[QueryKey] = list(zip(terms, *trimmed[1:], strict=True)) if columns else terms
    size = sum(lengths) + len(terms) + sum(sum(map(len, cells)) for cells in trimmed[1:])
    return RecordBatch(line_numbers, terms, keys, known_results, size)


def _trim_cells(cells: Sequence[str]) -> list[str]:
    if "\ufeff" in "".join(cells):  # files that were joined with `cat` keep each byte order mark
        cells = [cell.removeprefix("\ufeff") for cell in cells]
    return list(map(str.strip, cells))


class RecordSource:
    """The records of `files`, whose keys are the term and then `columns`. Every method blocks.

    `validate` reads the files once, into a private snapshot. So invalid input is found before the first
    request, and the job counts the original list even if a file is overwritten later.
    """

    def __init__(
        self,
        files: Sequence[str],
        options: InputOptions,
        columns: Sequence[str] = (),
        list_columns: Collection[str | None] = (),
    ) -> None:
        """The cells of `list_columns`, which are among `columns`, hold several values."""
        self.options = options
        self.row_count: int | None = None
        """Set by `validate`, except for a stream."""
        self.column_names: list[str] = []
        """Under `keep_columns`, those of every table so far. A stream has them after its first batch."""
        self.dialect = Dialect()
        self.name = ""
        """The name of the first table, to which `dialect` belongs."""
        self._files = files
        self._columns = columns
        self._lists = {
            index: ListColumn(name) for index, name in enumerate(columns, 1) if name in list_columns
        }
        """By their index in a key."""
        self._column_indexes: dict[tuple[str, int], int] = {}
        self._is_stream = any(map(is_stream, files))
        self._snapshot = tempfile.SpooledTemporaryFile(_SNAPSHOT_MEMORY_BYTES)  # noqa: SIM115
        self._snapshot_offsets = [0]
        self._snapshot_lock = threading.Lock()
        weakref.finalize(self, self._snapshot.close)

    def validate(self) -> None:
        if self._is_stream or self.row_count is not None:
            return
        row_count = 0
        for batch in self._read_batches():
            row_count += len(batch)
            with translate_write_errors("a temporary copy of INPUT (in the directory TMPDIR)"):
                self._snapshot.write(isal_zlib.compress(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL), 1))
                self._snapshot.flush()
            self._snapshot_offsets.append(self._snapshot.tell())
        self.row_count = row_count

    def __iter__(self) -> Iterator[RecordBatch]:
        if self._is_stream:
            yield from self._read_batches()
            return
        self.validate()
        for start, end in itertools.pairwise(self._snapshot_offsets):
            with self._snapshot_lock:
                self._snapshot.seek(start)
                data = self._snapshot.read(end - start)
            yield pickle.loads(isal_zlib.decompress(data))

    def _read_batches(self) -> Iterator[RecordBatch]:
        """Line numbers continue from one table to the next."""
        offset = last_line_number = row_count = 0
        for path in self._files:
            version = _get_version(path)
            for rows in read_rows(path, self.options, self._columns):
                if rows.is_first:
                    offset += last_line_number
                    if not self.name:
                        self.name, self.dialect = rows.source_name, rows.dialect
                last_line_number = rows.line_numbers.stop - 1
                batch = self._convert_rows(rows, offset, is_header_written=self._is_stream and row_count > 0)
                if self.options.limit and row_count + len(batch) >= self.options.limit:
                    yield _truncate_batch(batch, self.options.limit - row_count)
                    row_count = self.options.limit
                    break
                if batch:
                    row_count += len(batch)
                    yield batch
            if _get_version(path) != version:
                raise UsageError(f"{path} changed while it was being read: run again when it is complete")
            if row_count == self.options.limit:
                break
        for column in self._lists.values():
            column.check_separators()

    def _convert_rows(self, rows: RowBatch, offset: int, *, is_header_written: bool) -> RecordBatch:
        texts = [rows.get_text(index) for index in rows.selected]
        for index, column in self._lists.items():
            is_typed = rows.dialect.format == "jsonl"
            cells = map(format_list_cell, rows.columns[rows.selected[index]]) if is_typed else texts[index]
            texts[index] = column.join_values(cells)
        if rows.dialect.format != "text":
            texts = list(map(_replace_line_breaks, texts))
        first_line_number = offset + rows.line_numbers.start
        batch = create_batch(
            texts[0], first_line_number, keep_blank=self.options.keep_columns, columns=texts[1:]
        )
        if rows.dialect.format in ("xlsx", "jsonl"):
            self._mark_invalid_cells(rows, batch, first_line_number)
        if self.options.keep_columns:
            indexes = self._register_columns(rows, is_header_written)
            batch.cells = dict(zip(indexes, rows.columns, strict=True))
            batch.is_delimited = rows.dialect.format in ("csv", "tsv")
            batch.byte_count = rows.byte_count
        return batch

    def _mark_invalid_cells(self, rows: RowBatch, batch: RecordBatch, first_line_number: int) -> None:
        for key_index, column_index in enumerate(rows.selected):
            cells = rows.columns[column_index]
            checked_types = set(map(type, cells)) - {str, int, type(None)}
            if key_index in self._lists:
                checked_types.discard(list)
            elif key_index:  # `${COLUMN}` may be meant as a date or a JSON array
                checked_types &= {ErrorValue}
            if not checked_types:
                continue
            prefix = f"column {rows.names[column_index]}: " if key_index else ""
            for index, line_number in enumerate(batch.line_numbers):
                cell = cells[line_number - first_line_number]
                if type(cell) in checked_types and (detail := _describe_invalid_term(cell)):
                    batch.known_results.setdefault(index, QueryResult(None, "bad-term", prefix + detail, 0))

    def _register_columns(self, rows: RowBatch, is_header_written: bool) -> Iterator[int]:
        """Yield each column's index in `column_names`. Tables share the columns that have the same name."""
        occurrences: Counter[str] = Counter()
        for name in rows.names:
            occurrences[name] += 1
            key = name, occurrences[name]
            if key not in self._column_indexes:
                if is_header_written:
                    raise UsageError(
                        f"{rows.source_name} has a new column {name!r} in or after row "
                        f"{rows.line_numbers.start}, after the header was written: read it from a file"
                    )
                self._column_indexes[key] = len(self.column_names)
                self.column_names.append(name)
            yield self._column_indexes[key]


def format_list_cell(cell: object) -> str | list[str]:
    return list(map(format_cell, cell)) if isinstance(cell, list) else format_cell(cell)


def _get_version(path: str) -> tuple[int, int] | None:
    if is_stream(path):
        return None
    with translate_read_errors(path):
        status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


def _replace_line_breaks(cells: Sequence[str]) -> Sequence[str]:
    text = "".join(cells)
    return [_LINE_BREAK.sub(" ", cell) for cell in cells] if "\n" in text or "\r" in text else cells


def _describe_invalid_term(cell: object) -> str | None:
    """Return why a typed cell cannot be the text that its author entered, if so."""
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return (
            f"the cell is a date or time ({format_cell(cell)}), to which a spreadsheet converts text such as "
            "MARCH1: format the column as text and enter the term again"
        )
    if isinstance(cell, float) and abs(cell) >= MAX_EXACT_INTEGER:
        return f"the cell is a number ({cell!r}) that is rounded to 15 digits: store the term as text"
    if isinstance(cell, ErrorValue):
        return f"the cell holds the error value {cell}"
    return "the value is a JSON array or object" if isinstance(cell, list | dict) else None


def _truncate_batch(batch: RecordBatch, size: int) -> RecordBatch:
    return RecordBatch(
        batch.line_numbers[:size],
        batch.terms[:size],
        batch.keys[:size],
        {index: result for index, result in batch.known_results.items() if index < size},
        batch.byte_count * size // len(batch),
        {index: cells[:size] for index, cells in batch.cells.items()},
        batch.is_delimited,
    )
