"""Read a result file as frames of keys, counts and weights."""

import codecs
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import polars as pl

from crawler.diff.layout import KEY_COLUMNS, Layout, get_key_column, resolve_layout
from crawler.diff.parsers import IrregularFileError, parse_blocks, parse_rows
from crawler.pipeline.errors import UsageError
from crawler.pipeline.loop import run_blocking
from crawler.pipeline.source import (
    STDIO,
    get_display_name,
    is_stream,
    iterate_in_thread,
    translate_read_errors,
)
from crawler.pipeline.tables.formats import InputOptions

_TERM = get_key_column("term")
_CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def _open_seekable(path: str) -> Iterator[IO[bytes]]:
    """Open `path`, or a temporary copy of it if it is a pipe."""
    with contextlib.ExitStack() as stack:
        with translate_read_errors(path):
            file: IO[bytes]
            if is_stream(path):
                run_blocking(_copy_stream(path, file := stack.enter_context(tempfile.TemporaryFile())))
                file.seek(0)
            else:
                file = stack.enter_context(Path(path).open("rb"))
        yield file


async def _copy_stream(path: str, target: IO[bytes]) -> None:
    """Another thread waits for the pipe, so that a signal always ends the command."""

    def read_chunks() -> Iterator[bytes]:
        with open(0 if path == STDIO else path, "rb", closefd=path != STDIO) as pipe:
            yield from iter(lambda: pipe.read(_CHUNK_BYTES), b"")

    async for chunk in iterate_in_thread(read_chunks()):
        target.write(chunk)


class ResultFile:
    """Iterating gives the key columns, `count` (null for a failure), `is_unchecked` and any `weight`.

    The attributes that describe the file are set from its first frame on.
    """

    def __init__(self, path: str, columns: Sequence[str], weight_column: str | None, encoding: str) -> None:
        self._path, self._columns, self._encoding = path, columns, InputOptions(encoding=encoding).encoding
        self.name = get_display_name(path)
        self.weight_column = weight_column
        self.key_names = ["term"]
        self.has_weights = self.has_input_columns = self.has_years = False

    def __iter__(self) -> Iterator[pl.DataFrame]:
        row_count = 0
        with _open_seekable(self._path) as file:
            with contextlib.suppress(IrregularFileError):
                if codecs.lookup(self._encoding).name != "utf-8":
                    raise IrregularFileError
                for frame in map(self._convert_cells, parse_blocks(self._path, file, self._resolve_layout)):
                    row_count += frame.height
                    yield frame
                return
            # The general reader starts again, and the rows that were already yielded are skipped.
            file.seek(0)
            frames = parse_rows(self._path, file, self._encoding, self._resolve_layout)
            for frame in map(self._convert_cells, frames):
                yield frame.slice(row_count)
                row_count = max(0, row_count - frame.height)

    def _resolve_layout(self, names: Sequence[str]) -> Layout:
        layout = resolve_layout(names, self._columns, self.weight_column, self.name)
        self.key_names = list(layout.keys)
        self.has_weights, self.has_input_columns = layout.weight is not None, layout.has_input_columns
        self.has_years = layout.has_years
        return layout

    def _convert_cells(self, cells: pl.DataFrame) -> pl.DataFrame:
        # `--keep-columns` writes a cell unchanged, but the term that was searched is on one line and trimmed.
        keys = pl.col(KEY_COLUMNS).fill_null("").str.strip_chars()
        cells = cells.with_columns(keys).filter(pl.col(_TERM) != "")
        if cells.select(pl.any_horizontal(pl.col(KEY_COLUMNS).str.contains("[\r\n]").any())).item():
            cells = cells.with_columns(pl.col(KEY_COLUMNS).str.replace_all(r"\r\n|[\r\n]", " "))
        count = self._parse_numbers(cells, "count", pl.Int64(), minimum=-1)
        if "status" in cells and (foreign := cells.filter(pl.col("status").fill_null("") == "")).height:
            term = foreign[_TERM][0]
            raise UsageError(f"{self.name}: the row {term!r:.200} has no status, so it is not a result")
        is_unchecked = pl.col("status").eq_missing("unchecked") if "status" in cells else pl.lit(False)
        frame = cells.select(KEY_COLUMNS, count=pl.when(count >= 0).then(count), is_unchecked=is_unchecked)
        if self.has_weights:
            return frame.with_columns(
                weight=self._parse_numbers(cells, "weight", pl.Float64(), minimum=0).fill_null(0)
            )
        return frame if self.weight_column is None else frame.with_columns(weight=pl.lit(None, pl.Float64))

    def _parse_numbers(
        self, cells: pl.DataFrame, name: str, dtype: pl.DataType, *, minimum: int
    ) -> pl.Series:
        """An empty cell is null."""
        texts = cells[name]
        numbers = texts.cast(dtype, strict=False)
        if numbers.null_count() > texts.null_count():
            # pandas saves a column of integers that has empty cells as 12.0.
            texts = texts.str.strip_chars().str.strip_suffix(".0").replace("", None)
            numbers = texts.cast(dtype, strict=False)
        is_invalid = texts.is_not_null() & ~((numbers >= minimum) & numbers.is_finite()).fill_null(False)
        if is_invalid.any():
            row = cells.filter(is_invalid).row(0, named=True)
            expected = (
                "an integer such as 1234" if dtype.is_integer() else "a number of at least 0, such as 1234.5"
            )
            raise UsageError(
                f"{self.name}: the {name} of {row[_TERM]!r:.200} must be {expected}, got {row[name]!r:.80}"
            )
        return numbers
