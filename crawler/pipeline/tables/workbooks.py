"""Reads a sheet of an Excel or OpenDocument workbook."""

import io
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from crawler.pipeline.archives import Member
from crawler.pipeline.errors import UsageError
from crawler.pipeline.tables.formats import Dialect, InputOptions
from crawler.pipeline.tables.layout import SAMPLE_ROWS, Layout, MissingColumnError, find_layout
from crawler.pipeline.tables.rows import MAX_EXACT_INTEGER, Column, ErrorValue, RowBatch, format_cell
from crawler.pipeline.tables.unsaved_formulas import reject_unsaved_formulas

_BATCH_CELLS = 1 << 13
_CELL_BYTES = 10
log = logging.getLogger("crawler")


def read_workbook(member: Member, options: InputOptions, columns: Sequence[str]) -> Iterator[RowBatch]:
    """Yield the rows of `options.sheet`, or else of the first visible sheet with the requested columns."""
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content := member.read())) as workbook:
            sheet, layout = _select_sheet(member.name, workbook, options, columns)
        reject_unsaved_formulas(layout.source_name, content, sheet.name, layout.selected)
        rows = _iterate_rows(sheet)
        batch_size = max(1, _BATCH_CELLS // (sheet.total_width + 1))
        while True:
            chunk = list(itertools.islice(rows, batch_size))
            batch = layout.create_batch(chunk, Dialect("xlsx"), sum(map(len, chunk)) * _CELL_BYTES)
            batch.columns = list(map(_convert_column, batch.columns))
            yield batch
            if len(chunk) < batch_size:
                return
    except BaseException as error:
        # A date or a duration out of range raises a built-in error, or PyO3's, which cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if not is_panic and not isinstance(error, CalamineError | OverflowError | ValueError):
            raise
        raise UsageError(f"cannot read {member.name} as a workbook: {error}") from None


def _select_sheet(
    name: str, workbook: CalamineWorkbook, options: InputOptions, columns: Sequence[str]
) -> tuple[CalamineSheet, Layout]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    all_names = ", ".join(sheet.name for sheet in sheets) or "none"
    if options.sheet is None:
        candidates = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        key = options.sheet.strip().casefold()
        candidates = [sheet.name for sheet in sheets if sheet.name.strip().casefold() == key]
    errors = []
    for sheet_name in candidates:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        if not sheet.height and sheet_name != candidates[-1]:
            continue
        sample = [list(map(format_cell, row)) for row in itertools.islice(_iterate_rows(sheet), SAMPLE_ROWS)]
        try:
            layout = find_layout(f"{name}, sheet {sheet_name}", sample, options.column, columns)
        except MissingColumnError as error:
            errors.append(error)
            continue
        if len(candidates) > 1:
            log.warning("reading sheet %s of %s; --sheet selects one of: %s", sheet_name, name, all_names)
        return sheet, layout
    if errors:
        raise errors[0]
    raise UsageError(f"{name} has no sheet named {options.sheet}; its sheets are {all_names}")


def _iterate_rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """Yield rows from cell A1, so that row and column numbers are those that a spreadsheet shows."""
    if sheet.start is None:
        return
    width = sheet.start[1] + sheet.width
    for row in sheet.iter_rows(preserve_errors=True, empty_as_none=True):
        yield row if len(row) == width else [None] * (width - len(row)) + row


def _convert_column(cells: Column) -> Column:
    """A workbook stores every number as a float; an integer is restored to an int."""
    types = set(map(type, cells))
    if float in types:
        cells = [
            int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER else cell
            for cell in cells
        ]
    if CellError in types:
        cells = [ErrorValue(cell.value) if type(cell) is CellError else cell for cell in cells]
    return cells
