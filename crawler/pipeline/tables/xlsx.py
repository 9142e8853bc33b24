"""Writes a workbook of one sheet, in constant memory and off the event loop.

The rows go to a temporary file. XlsxWriter then creates an empty workbook, into which they are copied.
"""

import asyncio
import contextlib
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import xlsxwriter
from xlsxwriter.utility import xl_range

from crawler.pipeline.errors import UsageError
from crawler.pipeline.sink import Sink, translate_write_errors
from crawler.pipeline.tables.formats import Dialect, validate_workbook_size
from crawler.pipeline.tables.rows import Column
from crawler.pipeline.tables.sheet_xml import STYLE_FORMATS, encode_rows

_COPY_BYTES = 1 << 20
_COMPRESSION_LEVEL = 2
_SHEET_MEMBER = "xl/worksheets/sheet1.xml"


class WorkbookBackend:
    def __init__(self, path: str, rows_file: IO[bytes], executor: ThreadPoolExecutor) -> None:
        self._path = path
        self._rows_file = rows_file
        self._executor = executor
        self._row_count = self._column_count = 0

    async def write_header(self, column_names: Sequence[str], dialect: Dialect) -> None:
        self._column_count = len(column_names)
        await self.write_columns([[name] for name in column_names])

    async def write_columns(self, columns: Sequence[Column]) -> None:
        if columns:
            validate_workbook_size(self._path, self._row_count + len(columns[0]) - 1, len(columns))
            await asyncio.get_running_loop().run_in_executor(self._executor, self._write_rows, columns)

    def _write_rows(self, columns: Sequence[Column]) -> None:
        try:
            data = encode_rows(columns, self._row_count + 1)
        except ValueError as error:
            raise UsageError(f"cannot write {self._path}: {error}; write a .csv file") from None
        with translate_write_errors(self._path):
            self._rows_file.write(data)
        self._row_count += len(columns[0])

    def write_archive(self, file: IO[bytes]) -> None:
        """`file` must be seekable, so that each member's header has its size. It blocks."""
        last_row, last_column = max(0, self._row_count - 1), max(0, self._column_count - 1)
        with (
            zipfile.ZipFile(_create_empty_workbook(last_column)) as template,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as archive,
        ):
            for member in template.infolist():
                if member.filename != _SHEET_MEMBER:
                    archive.writestr(member, template.read(member))
            head, tail = re.split("(?<=<sheetData>).*(?=</sheetData>)", template.read(_SHEET_MEMBER).decode())
            head = re.sub('(?<=<dimension ref=")[^"]*', xl_range(0, 0, last_row, last_column), head)
            is_large = self._rows_file.tell() + _COPY_BYTES > zipfile.ZIP64_LIMIT
            self._rows_file.seek(0)
            with archive.open(_SHEET_MEMBER, "w", force_zip64=is_large) as sheet:
                sheet.write(head.encode())
                shutil.copyfileobj(self._rows_file, sheet, _COPY_BYTES)
                sheet.write(tail.encode())


def _create_empty_workbook(last_column: int) -> io.BytesIO:
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, last_column, 19)  # a narrower column shows a date as ####
        for index, number_format in enumerate(STYLE_FORMATS):  # styles are numbered in order of first use
            sheet.write_blank(0, index, None, workbook.add_format({"num_format": number_format}))
    return file


@contextlib.asynccontextmanager
async def open_workbook(sink: Sink, path: str) -> AsyncIterator[WorkbookBackend]:
    with contextlib.ExitStack() as stack:

        def create_temporary_file() -> IO[bytes]:
            file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
            stack.callback(_discard_file, file)
            return file

        with translate_write_errors(path):
            directory = sink.atomic_file.create_scratch_directory() if sink.atomic_file else None
            rows_file, archive_file = create_temporary_file(), create_temporary_file()
        executor = stack.enter_context(ThreadPoolExecutor(1, "crawler-workbook"))
        yield (backend := WorkbookBackend(path, rows_file, executor))
        with translate_write_errors(path):
            await asyncio.get_running_loop().run_in_executor(executor, backend.write_archive, archive_file)
            archive_file.seek(0)
            while chunk := archive_file.read(_COPY_BYTES):
                await sink.write(chunk)


def _discard_file(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # on a full disk, closing repeats the write that failed
        file.close()
