"""The one set of table writers. They work on whole columns, so that most loops run in C."""

import contextlib
import functools
import itertools
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from crawler.pipeline.sink import Sink, open_sink
from crawler.pipeline.tables.formats import Dialect, TableFormat
from crawler.pipeline.tables.formulas import EscapedColumn, escape_column, escape_formula
from crawler.pipeline.tables.rows import Column, format_cell, make_names_unique

_DEFAULT_DIALECT = Dialect()


class Encoder(NamedTuple):
    header: bytes
    encode: Callable[[Sequence[Column]], bytes]


def create_encoder(format: str, column_names: Sequence[str], dialect: Dialect = _DEFAULT_DIALECT) -> Encoder:
    """Return the encoder of a text format. `dialect` applies to CSV and TSV."""
    if format == "pipe":
        return Encoder(b"", _encode_pipe)
    if format == "jsonl":
        is_unique = len(set(column_names)) == len(column_names)
        keys = list(column_names) if is_unique else make_names_unique(column_names)
        return Encoder(b"", functools.partial(_encode_json_lines, keys))
    encode = functools.partial(
        _encode_delimited, dialect._replace(delimiter="\t") if format == "tsv" else dialect
    )
    bom = "\ufeff".encode(dialect.encoding) if dialect.has_bom else b""
    column_type = EscapedColumn if isinstance(column_names, EscapedColumn) else list
    return Encoder(bom + encode([column_type([name]) for name in column_names]), encode)


def _encode_pipe(columns: Sequence[Column]) -> bytes:
    if not columns or not columns[0]:
        return b""
    cells: list[Any] = [None] * (len(columns) * len(columns[0]))
    for index, column in enumerate(columns):
        cells[index :: len(columns)] = [-1 if cell is None else cell for cell in column]
    return (("|".join(["%s"] * len(columns)) + "\n") * len(columns[0]) % tuple(cells)).encode()


def _encode_json_lines(keys: Sequence[str], columns: Sequence[Column]) -> bytes:
    import orjson

    lines = bytearray()  # each result of orjson holds kilobytes of spare capacity, so none is kept
    for record in map(dict, map(zip, itertools.repeat(keys), zip(*columns, strict=True))):
        try:
            lines += orjson.dumps(record, None, orjson.OPT_APPEND_NEWLINE)
        except TypeError:  # a duration, or an integer above 64 bits
            import json

            text = json.dumps(record, ensure_ascii=False, separators=(",", ":"), default=format_cell)
            lines += text.encode() + b"\n"
    return bytes(lines)


def _encode_delimited(dialect: Dialect, columns: Sequence[Column]) -> bytes:
    if not columns or not columns[0]:
        return b""
    texts = [_quote_column(_format_column(column), dialect.delimiter) for column in columns]
    text = dialect.newline.join(map(dialect.delimiter.join, zip(*texts, strict=True))) + dialect.newline
    return text.encode(dialect.encoding, "backslashreplace")


def _format_column(cells: Column) -> Sequence[str]:
    """Return the cells as text. Only strings are escaped, so that a negative number stays a number."""
    if isinstance(cells[0], str):
        with contextlib.suppress(TypeError):  # a later cell is no string
            return escape_column(cells)
    types = set(map(type, cells))
    if types == {int}:
        return list(map(repr, cells))
    return [escape_formula(cell) if isinstance(cell, str) else format_cell(cell) for cell in cells]


def _quote_column(cells: Sequence[str], delimiter: str) -> Sequence[str]:
    text = "".join(cells)
    if "\n" in text or "\r" in text or (delimiter == "\t" and '"' in text):
        # In TSV a quote inside a cell needs no quoting, and a database would not remove it.
        pattern = '^"|[\t\r\n]' if delimiter == "\t" else f'["\r\n{re.escape(delimiter)}]'
        needs_quotes = re.compile(pattern).search
        return [_quote_cell(cell) if needs_quotes(cell) else cell for cell in cells]
    if '"' in text or delimiter in text:
        return [_quote_cell(cell) if delimiter in cell or '"' in cell else cell for cell in cells]
    return cells


def _quote_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


class _Backend(Protocol):
    async def write_header(self, column_names: Sequence[str], dialect: Dialect) -> None: ...

    async def write_columns(self, columns: Sequence[Column]) -> None: ...


class _TextBackend:
    def __init__(self, sink: Sink, format: TableFormat | None) -> None:
        self._sink = sink
        self._format = format

    async def write_header(self, column_names: Sequence[str], dialect: Dialect) -> None:
        format = self._format or ("jsonl" if dialect.format == "jsonl" else "csv")
        self._encoder = create_encoder(format, column_names, dialect)
        await self._sink.write(self._encoder.header)

    async def write_columns(self, columns: Sequence[Column]) -> None:
        await self._sink.write(self._encoder.encode(columns))


class TableWriter:
    """Writes a header, then rows. A cell is text, a number, None, or a value that a reader gave."""

    def __init__(self, backend: _Backend) -> None:
        self.write_header = backend.write_header
        self.write_columns = backend.write_columns

    async def write_rows(self, rows: Iterable[Sequence[object]]) -> None:
        await self.write_columns(list(zip(*rows, strict=True)))


@contextlib.asynccontextmanager
async def open_table(
    path: str,
    format: TableFormat | None,
    column_names: Sequence[str] | None,
    *,
    dialect: Dialect = _DEFAULT_DIALECT,
    partial: str | None = None,
    permissions_from: str | None = None,
) -> AsyncIterator[TableWriter]:
    """Write a table through `open_sink`.

    With `column_names` None, the caller calls `write_header`. With `format` None, the table is JSON Lines
    if its dialect says so, and otherwise CSV.
    """
    async with contextlib.AsyncExitStack() as stack:
        sink = await stack.enter_async_context(
            open_sink(path, partial=partial, permissions_from=permissions_from)
        )
        backend: _Backend = _TextBackend(sink, format)
        if format == "xlsx":
            from crawler.pipeline.tables.xlsx import open_workbook

            backend = await stack.enter_async_context(open_workbook(sink, path))
        if column_names is not None:
            await backend.write_header(column_names, dialect)
        yield TableWriter(backend)
