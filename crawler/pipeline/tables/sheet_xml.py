"""Encodes rows as the content of a worksheet's `sheetData` (ECMA-376 part 1, 18.3.1.80).

XlsxWriter takes ten times as long for this, since it builds several objects for each cell.
"""

import datetime
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from xlsxwriter.utility import xl_col_to_name

from crawler.pipeline.tables.rows import MAX_EXACT_INTEGER, Column, format_cell

MAX_TEXT_LENGTH = 32_767
"""In UTF-16 code units."""
_NUMBER_FORMATS: dict[object, str] = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
    **{-digit_count: "0." + "0" * digit_count for digit_count in range(1, 16)},
}
"""By the cell's type or, for a Decimal, its exponent."""
STYLE_FORMATS = list(_NUMBER_FORMATS.values())
"""The number formats that the workbook's styles must have, from index 1."""
_STYLE_INDEXES = {key: index for index, key in enumerate(_NUMBER_FORMATS, 1)}
_DAY = datetime.timedelta(days=1)
_EPOCH = datetime.datetime(1899, 12, 30)
_NON_XML = r"\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff"
_SPECIAL_CHARACTER = re.compile(rf"[&<>\r{_NON_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NON_XML}])")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}


def encode_rows(columns: Sequence[Column], first_row_number: int) -> bytes:
    """Raise ValueError for a cell that a sheet cannot hold."""
    row_numbers = list(map(str, range(first_row_number, first_row_number + len(columns[0]))))
    stride = len(columns) + 2
    parts = ["</row>"] * (stride * len(row_numbers))
    parts[::stride] = [f'<row r="{number}">' for number in row_numbers]
    for index, cells in enumerate(columns):
        parts[index + 1 :: stride] = _encode_column(xl_col_to_name(index), row_numbers, cells)
    return "".join(parts).encode()


def _encode_column(name: str, row_numbers: list[str], cells: Column) -> list[str]:
    get_encoder = _ENCODERS.get
    elements = [
        ""
        if cell is None or cell == ""
        else f'<c r="{name}{number}"{get_encoder(type(cell), _encode_other)(cell)}</c>'
        for number, cell in zip(row_numbers, cells, strict=True)
    ]
    if max(map(len, elements), default=0) > MAX_TEXT_LENGTH // 2:
        for number, cell in zip(row_numbers, cells, strict=True):
            length = len(format_cell(cell).encode("utf-16-le", "surrogatepass")) // 2
            if length > MAX_TEXT_LENGTH:
                raise ValueError(
                    f"cell {name}{number} has {length:,} characters, and the limit is {MAX_TEXT_LENGTH:,}"
                )
    return elements


def _encode_text(text: str) -> str:
    """An inline string is never evaluated as a formula."""
    if _SPECIAL_CHARACTER.search(text):
        text = _SPECIAL_CHARACTER.sub(lambda match: _ENTITIES.get(match[0], f"_x{ord(match[0]):04X}_"), text)
    return f' t="inlineStr"><is><t xml:space="preserve">{text}</t></is>'


def _encode_other(cell: object) -> str:
    return _encode_text(format_cell(cell))


def _encode_datetime(cell: datetime.date) -> str:
    """Excel has no date before 1900, and counts a 29 February in that year."""
    if cell.year < 1900:
        return _encode_other(cell)
    days = (cell - _EPOCH) / _DAY if isinstance(cell, datetime.datetime) else (cell - _EPOCH.date()).days
    return f' s="{_STYLE_INDEXES[type(cell)]}"><v>{days - (days < 61)}</v>'


def _encode_time(cell: datetime.time) -> str:
    days = (datetime.datetime.combine(_EPOCH, cell) - _EPOCH) / _DAY
    return f' s="{_STYLE_INDEXES[datetime.time]}"><v>{days}</v>'


_ENCODERS: dict[type, Callable[[Any], str]] = {
    str: _encode_text,
    int: lambda cell: f"><v>{cell}</v>" if abs(cell) < MAX_EXACT_INTEGER else _encode_other(cell),
    float: lambda cell: f"><v>{cell}</v>" if math.isfinite(cell) else _encode_other(cell),
    bool: lambda cell: f' t="b"><v>{cell:d}</v>',
    Decimal: lambda cell: f' s="{_STYLE_INDEXES[cell.as_tuple().exponent]}"><v>{cell}</v>',
    datetime.date: _encode_datetime,
    datetime.datetime: _encode_datetime,
    datetime.time: _encode_time,
    datetime.timedelta: lambda cell: f' s="{_STYLE_INDEXES[datetime.timedelta]}"><v>{cell / _DAY}</v>',
}
"""Each returns what stands between a cell's `r` attribute and its end tag."""
