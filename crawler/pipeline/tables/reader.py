"""The one table reader: selects each member's format, and reads text lists and JSON Lines."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

from crawler.pipeline.errors import UsageError
from crawler.pipeline.source import Member, is_stream, iterate_members
from crawler.pipeline.tables.decoding import MAX_LINE_LENGTH, TextReader, split_lines
from crawler.pipeline.tables.delimited import read_delimited
from crawler.pipeline.tables.formats import Dialect, InputOptions, get_input_format
from crawler.pipeline.tables.layout import SAMPLE_ROWS, create_several_columns_error, find_column
from crawler.pipeline.tables.rows import RowBatch

MAX_JSON_KEYS = 4096
MAX_JSON_DEPTH = 100
_JSON_OBJECT_START = re.compile(r'\s*\{\s*"')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read_rows(
    path: str, options: InputOptions, columns: Sequence[str] = (), file: IO[bytes] | None = None
) -> Iterator[RowBatch]:
    """Yield the rows of each table in `path`, with `options.column` and `columns` selected."""
    for member in iterate_members(path, file, for_tables=True):
        if member.is_workbook:
            from crawler.pipeline.tables.workbooks import read_workbook

            yield from read_workbook(member, options, columns)
        elif options.sheet is not None:
            raise UsageError(f"{member.name} is not a workbook: remove --sheet")
        else:
            yield from _read_text(member, options, columns, is_stream(path))


def _read_text(
    member: Member, options: InputOptions, columns: Sequence[str], is_stream: bool
) -> Iterator[RowBatch]:
    format = options.input_format or ("csv" if options.delimiter else get_input_format(member.name))
    is_list = format == "text" or (format is None and options.column is None)
    reader = TextReader(member, options.encoding, is_stream=is_stream)
    blocks = iter(reader)
    head = next(blocks, "")
    if format is None and not is_list and _JSON_OBJECT_START.match(head):
        format = "jsonl"
    if not is_list and format != "jsonl":
        while (
            len(split_lines(head)) < SAMPLE_ROWS
            and len(head) < 8 * MAX_LINE_LENGTH
            and (block := next(blocks, ""))
        ):
            head += block
    blocks, dialect = itertools.chain([head], blocks), reader.get_dialect()
    if is_list:
        if format is None:
            _reject_tab_separated(member.name, head)
        return _read_list(member.name, blocks, dialect, columns)
    blocks = _drop_final_empty_lines(blocks)
    if format == "jsonl":
        return _read_json_lines(member.name, blocks, Dialect("jsonl"), options.column, columns)
    delimiter = options.delimiter or ("\t" if format == "tsv" else None)
    return read_delimited(member.name, blocks, dialect, delimiter, options.column, columns)


def _drop_final_empty_lines(blocks: Iterator[str]) -> Iterator[str]:
    """Empty lines after a table's last row are not rows, so they wait until another line follows."""
    empty_lines = ""
    for block in blocks:
        text = empty_lines + block
        end = len(text.rstrip("\r\n"))
        if len(text) - end > MAX_LINE_LENGTH:
            end = len(text)
        elif end:
            end += 2 if text.startswith("\r\n", end) else 1
        empty_lines = text[end:]
        if end:
            yield text[:end]


def _reject_tab_separated(name: str, head: str) -> None:
    lines = [line for line in split_lines(head)[:SAMPLE_ROWS] if line.strip()] if "\t" in head else []
    tab_counts = {line.count("\t") for line in lines}
    if len(lines) > 1 and len(tab_counts) == 1 and any("\t" in line.strip() for line in lines):
        error = create_several_columns_error(name, lines[0].split("\t"))
        raise UsageError(f"{error}; or take each line as a term with --input-format text")


def _read_list(
    name: str, blocks: Iterator[str], dialect: Dialect, columns: Sequence[str]
) -> Iterator[RowBatch]:
    if columns:
        raise UsageError(
            f"{name} is read as a list of terms, which has no column named {columns[0]}: give a table and "
            f"--column. In a template, $${{{columns[0]}}} writes a literal ${{{columns[0]}}}"
        )
    line_numbers = range(1, 1)
    for block in blocks:
        lines = split_lines(block)
        line_numbers = range(line_numbers.stop, line_numbers.stop + len(lines))
        yield RowBatch(
            name, dialect, ["term"], [lines], [0], line_numbers, len(block), line_numbers.start == 1
        )


def _read_json_lines(
    name: str, blocks: Iterator[str], dialect: Dialect, column: str | None, other_columns: Sequence[str]
) -> Iterator[RowBatch]:
    """A key that an object lacks is an empty cell. The requested keys must be in the first rows."""
    keys: dict[str, None] = {}
    selected: list[int] = []
    objects: list[dict[str, Any]] = []
    line_numbers, size = range(1, 1), 0
    for block in itertools.chain(blocks, [None]):
        if block is not None:
            objects += _parse_objects(name, block, line_numbers.stop + len(objects))
            size += len(block)
        present_keys = dict.fromkeys(itertools.chain.from_iterable(objects))
        keys |= present_keys
        names = list(keys)
        if len(names) > MAX_JSON_KEYS:
            raise UsageError(f"{name} has more than {MAX_JSON_KEYS:,} distinct keys, which are its columns")
        if column is None and len(names) > 1:
            raise create_several_columns_error(name, names)
        if names and not selected:
            try:
                selected = [
                    0 if column is None else find_column(name, names, column),
                    *(find_column(name, names, key, is_variable=True) for key in other_columns),
                ]
            except UsageError:
                if block is None or len(objects) >= SAMPLE_ROWS:
                    raise
        if selected:
            empty = [None] * len(objects)
            cells = [[row.get(key) for row in objects] if key in present_keys else empty for key in names]
            line_numbers = range(line_numbers.stop, line_numbers.stop + len(objects))
            yield RowBatch(name, dialect, names, cells, selected, line_numbers, size, line_numbers.start == 1)
            objects, size = [], 0


def _parse_objects(name: str, block: str, first_line_number: int) -> list[dict[str, Any]]:
    """The standard library parses here, because orjson rounds integers above 64 bits and rejects NaN."""
    objects = []
    decode = json.JSONDecoder().decode
    has_surrogates = _SURROGATE_ESCAPE.search(block)
    for line_number, line in enumerate(split_lines(block), first_line_number):
        try:
            if len(line) > MAX_LINE_LENGTH:
                raise ValueError(f"it is longer than {MAX_LINE_LENGTH:,} characters")
            value = decode(text) if (text := line.strip("\ufeff \t")) else {}
            if type(value) is not dict:
                raise ValueError(f"it holds a value of type {type(value).__name__}")
            if len(line) > 2 * MAX_JSON_DEPTH and line.count("[") + line.count("{") > MAX_JSON_DEPTH:
                _validate_depth(value)
            if has_surrogates:
                json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise UsageError(
                f"{name}, line {line_number} is not a JSON object ({cause}): JSON Lines has one on each line"
                + ("; convert an array with jq -c '.[]'" if line.lstrip().startswith("[") else "")
            ) from None
        objects.append(value)
    return objects


def _validate_depth(value: object) -> None:
    """Serializing a cell is recursive, and would fail on nesting that the parser accepts."""
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        children = (child for item in level for child in (item.values() if type(item) is dict else item))
        if not (level := [child for child in children if isinstance(child, list | dict)]):
            return
    raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")
