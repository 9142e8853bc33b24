"""Parse a result file into frames of text cells.

Polars parses a file in blocks, as long as it is exactly as `run` wrote it. Anything else, such as a workbook
or a file that a spreadsheet saved again, goes to the general table reader, which is several times slower.
"""

import codecs
import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO, TypeAlias

import orjson
import polars as pl

from crawler.diff.layout import KEY_COLUMNS, Layout
from crawler.pipeline.archives import Member
from crawler.pipeline.errors import UsageError
from crawler.pipeline.source import get_display_name, iterate_members
from crawler.pipeline.tables.decoding import TextReader
from crawler.pipeline.tables.formats import InputOptions
from crawler.pipeline.tables.formulas import FORMULA_PATTERN
from crawler.pipeline.tables.layout import MissingColumnError
from crawler.pipeline.tables.reader import read_rows

BLOCK_BYTES = 4 << 20
_PIPE_ROW = re.compile(r"[^\r\n]*\|-?\d+[ \t]*(?:[\r\n]|$)")
_TABLE_HEADER = re.compile(r"^[^\r]*([,;\t|])status(?:_\d+)*\1detail")
_PIPE_NAMES = ("term", "count")
_PIPE_SCHEMA = {"key:term": pl.String, "count": pl.String}

LayoutResolver: TypeAlias = Callable[[Sequence[str]], Layout]


class IrregularFileError(Exception):
    """The file is not exactly as `run` writes it."""


def parse_blocks(path: str, file: IO[bytes], resolve_layout: LayoutResolver) -> Iterator[pl.DataFrame]:
    """Yield the columns of the layout. The format is known by the content, since `run` writes to any name."""
    try:
        for member in iterate_members(path, file, for_tables=True):
            if member.is_workbook:
                raise IrregularFileError
            if not (block := member.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)):
                continue
            header, _, body = block.partition(b"\n")
            first_line = header.decode()
            if _PIPE_ROW.match(first_line):
                resolve_layout(_PIPE_NAMES)
                yield from map(_parse_pipe_block, _split_blocks(block, member))
            elif first_line.startswith("{"):
                yield from _parse_json_blocks(
                    _split_blocks(block, member), orjson.loads(header), resolve_layout
                )
            elif match := _TABLE_HEADER.search(first_line):
                names = next(csv.reader([first_line], delimiter=match[1], strict=True))
                yield from _parse_table_blocks(body, member, match[1], len(names), resolve_layout(names))
            else:
                raise IrregularFileError
    except (pl.exceptions.PolarsError, UnicodeError, orjson.JSONDecodeError, csv.Error) as error:
        raise IrregularFileError from error


def _split_blocks(block: bytes, member: Member, *, has_quoted_line_breaks: bool = False) -> Iterator[bytes]:
    """Yield whole rows, starting with those of `block`."""
    while next_block := member.read(BLOCK_BYTES):
        end = block.rfind(b"\n") + 1
        if has_quoted_line_breaks and b'"' in block and block.count(b'"', 0, end) % 2:
            quote_count = 1
            while end and quote_count % 2:
                previous_end = block.rfind(b"\n", 0, end - 1) + 1
                quote_count, end = quote_count + block.count(b'"', previous_end, end), previous_end
        if end:
            yield block[:end]
        elif len(block) > 4 * BLOCK_BYTES:
            raise IrregularFileError
        block = block[end:] + next_block
    if block:
        yield block


def _parse_pipe_block(block: bytes) -> pl.DataFrame:
    if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
        raise IrregularFileError
    # Twice as fast, if every line has one `|`.
    with contextlib.suppress(pl.exceptions.PolarsError):
        rows = pl.read_csv(block, has_header=False, separator="|", quote_char=None, schema=_PIPE_SCHEMA)
        if not rows["count"].has_nulls() and not block.endswith(b"|"):  # Polars drops a final separator
            return rows
    return _split_pipe_rows(pl.read_lines(block).to_series())


def _split_pipe_rows(lines: pl.Series) -> pl.DataFrame:
    """The count follows the last `|`. A line without one is a term whose count is invalid."""
    line = pl.col("line")
    count = line.str.split("|").list.last()
    term_length = line.str.len_chars().cast(pl.Int64) - count.str.len_chars() - 1
    has_count = (term_length >= 0) & (count != "")
    term = pl.when(has_count).then(line.str.head(term_length)).otherwise(line)
    count = pl.when(has_count).then(count).otherwise(pl.lit("no |count"))
    return lines.to_frame("line").lazy().select(term.alias("key:term"), count=count).collect()


def _parse_json_blocks(
    blocks: Iterator[bytes], first_row: dict[str, object], resolve_layout: LayoutResolver
) -> Iterator[pl.DataFrame]:
    """Polars reads only the keys of `first_row`, so a file in which the keys differ by row is irregular."""
    if not first_row.keys() >= {"count", "status"}:
        raise IrregularFileError
    names = list(first_row)
    layout = resolve_layout(names)
    if not all(
        isinstance(first_row[names[index]], str) for name, index in layout.keys.items() if name != "year"
    ):
        raise IrregularFileError
    fields = {name: names[index] for name, index in layout.get_indexes().items()}
    for block in blocks:
        frame = pl.read_ndjson(block, schema=dict.fromkeys(fields.values(), pl.String))
        frame = pl.DataFrame({name: frame.get_column(field) for name, field in fields.items()})
        lacks_value = pl.any_horizontal(pl.exclude("count").is_null()) & pl.col("count").is_not_null()
        if frame.select(lacks_value.any()).item():
            raise IrregularFileError
        yield frame


def _parse_table_blocks(
    body: bytes, member: Member, delimiter: str, column_count: int, layout: Layout
) -> Iterator[pl.DataFrame]:
    """Each block is matched against the writer's grammar first, since Polars accepts invalid quoting."""
    is_tsv = delimiter == "\t"
    # In TSV a quote inside a cell is literal. Polars cannot parse that, so it splits at every tab.
    cell = (
        r'"(?:[^"\t\r\n]|"")*"|[^"\t\r\n][^\t\r\n]*|' if is_tsv else rf'"(?:[^"]|"")*"|[^"{delimiter}\r\n]*'
    )
    grammar = rf"^(?:(?:{cell})(?:[{delimiter}](?:{cell})){{{column_count - 1}}}(?:\r?\n|$))*$"
    schema = dict.fromkeys(map(str, range(column_count)), pl.String)
    columns = [pl.col(str(index)).alias(name) for name, index in layout.get_indexes().items()]
    cells, keys = pl.all(), pl.col(KEY_COLUMNS)
    unquoted_cells = cells.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    is_escaped = keys.str.starts_with("'") & keys.str.contains(FORMULA_PATTERN)
    for block in _split_blocks(body, member, has_quoted_line_breaks=not is_tsv):
        if not pl.Series([block]).cast(pl.String).str.contains(grammar).item():
            raise IrregularFileError
        frame = pl.scan_csv(
            block, has_header=False, separator=delimiter, quote_char=None if is_tsv else '"', schema=schema
        ).select(columns)
        if is_tsv and b'"' in block:
            frame = frame.select(pl.when(cells.str.starts_with('"')).then(unquoted_cells).otherwise(cells))
        if b"'" in block:
            frame = frame.with_columns(pl.when(is_escaped).then(keys.str.slice(1)).otherwise(keys))
        yield frame.collect()


def parse_rows(
    path: str, file: IO[bytes], encoding: str, resolve_layout: LayoutResolver
) -> Iterator[pl.DataFrame]:
    """Yield the same frames as `parse_blocks`, through the general table reader."""
    first_line = ""
    for member in itertools.islice(iterate_members(path, file, for_tables=True), 1):
        if not member.is_workbook:
            first_line = next(iter(TextReader(member, encoding, is_stream=False)), "").lstrip()
            if not first_line:
                return
    file.seek(0)
    if _PIPE_ROW.match(first_line):
        resolve_layout(_PIPE_NAMES)
        for batch in read_rows(path, InputOptions(encoding=encoding, input_format="text"), file=file):
            yield _split_pipe_rows(pl.Series(batch.get_text(0), dtype=pl.String))
        return
    input_format = "jsonl" if first_line.startswith("{") else "csv" if first_line else None
    indexes: dict[str, int] = {}
    try:
        for batch in read_rows(path, InputOptions("count", encoding, input_format=input_format), file=file):
            previous_indexes, indexes = indexes, resolve_layout(batch.names).get_indexes()
            if indexes != previous_indexes and not batch.is_first:
                raise UsageError(
                    f"{batch.source_name} is not one result of `crawler run`: "
                    f"its keys change in or after line {batch.line_numbers.start}"
                )
            cells = {name: batch.get_text(index) for name, index in indexes.items()}
            yield pl.DataFrame(cells, dict.fromkeys(cells, pl.String))
    except MissingColumnError:
        raise UsageError(
            f"{get_display_name(path)} is not a result of `crawler run`: "
            "it has no count column, and its first line is not term|count"
        ) from None
