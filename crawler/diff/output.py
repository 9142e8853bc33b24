"""Write the rows of a comparison to standard output."""

import shutil
import sys
from collections.abc import Iterator

import polars as pl

from crawler.diff.job import Comparison
from crawler.diff.terminal import TableFormatter, format_cells
from crawler.pipeline.sink import open_sink
from crawler.pipeline.source import STDIO
from crawler.pipeline.tables.formulas import FORMULA_PATTERN, escape_formula
from crawler.pipeline.tables.writers import create_encoder

_BATCH_ROWS = 100_000


async def write_rows(comparison: Comparison, format: str) -> None:
    frames = (
        batch
        for frame in comparison.iterate_rows()
        for batch in list(frame.iter_slices(_BATCH_ROWS)) or [frame]
    )
    chunks = _encode_table(frames, comparison) if format == "table" else _encode_data(frames, format)
    async with open_sink(STDIO) as sink:
        for chunk in chunks:
            await sink.write(chunk)


def _encode_data(frames: Iterator[pl.DataFrame], format: str) -> Iterator[bytes]:
    text = pl.col(pl.String)
    escaped_text = pl.when(text.str.contains(FORMULA_PATTERN)).then("'" + text).otherwise(text).name.keep()
    for index, frame in enumerate(frames):
        rows = frame.drop("weight")
        if format == "jsonl":
            yield rows.write_ndjson().encode()
        elif format == "tsv":  # Polars cannot leave a quote inside a cell unquoted
            encoder = create_encoder(format, rows.columns)
            yield (b"" if index else encoder.header) + encoder.encode([column.to_list() for column in rows])
        else:
            rows = rows.with_columns(escaped_text).rename(escape_formula)
            yield rows.write_csv(include_header=index == 0).encode()


def _encode_table(frames: Iterator[pl.DataFrame], comparison: Comparison) -> Iterator[bytes]:
    formatter = TableFormatter(len(comparison.key_names), shutil.get_terminal_size((120, 0)).columns)
    for index, frame in enumerate(frame for frame in frames if frame.height):
        rows = format_cells(frame, comparison.summary.weight_column is not None)
        yield formatter.format_rows(rows[1:] if index else rows).encode(
            sys.stdout.encoding, "backslashreplace"
        )
