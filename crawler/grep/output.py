"""The output formats, and the `--out` directory."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from crawler.grep.reduce import Counts, iterate_rows
from crawler.pipeline.errors import UsageError
from crawler.pipeline.sink import is_temporary_name, translate_write_errors

FORMATS = ("uniq", "csv", "jsonl", "keys")
_PART_NAME, _MARKER_NAME = "part-00000", "_SUCCESS"


def create_formatter(output_format: str) -> tuple[bytes, Callable[[Counts], bytes]]:
    """Return the header, and the function that formats a page of the result."""
    if output_format in ("uniq", "keys"):
        return b"", lambda page: _format_lines(page, with_counts=output_format == "uniq")
    from crawler.pipeline.tables.formats import Dialect, TableFormat
    from crawler.pipeline.tables.writers import create_encoder

    encoder = create_encoder(cast(TableFormat, output_format), ["key", "count"], Dialect(newline="\r\n"))

    def format_table(page: Counts) -> bytes:
        rows = list(iterate_rows(page))
        keys = [key.decode("utf-8", "backslashreplace") for key, _ in rows]
        if output_format == "csv":  # readers take a NUL as a sign of a binary file
            keys = [key.replace("\0", r"\x00") for key in keys]
        return encoder.encode([keys, [count for _, count in rows]]) if rows else b""

    return encoder.header, format_table


def _format_lines(page: Counts, with_counts: bool) -> bytes:
    if not isinstance(page, dict) and len(page):
        import polars as pl

        # The keys are copied, or the cast would validate the buffers of the whole result for each page.
        keys, counts = (pl.col("key") + b"").cast(pl.String), page["count"]
        prefix = f"{counts[0]:7} " if with_counts else ""
        if with_counts and counts.min() != counts.max():
            keys, prefix = pl.col("count").cast(pl.String).str.pad_start(7) + " " + keys, ""
        with contextlib.suppress(pl.exceptions.PolarsError):  # a key is not UTF-8
            text = page.select(keys.str.join("\n" + prefix).cast(pl.Binary)).item()
            return b"".join([prefix.encode(), text, b"\n"])
    rows = iterate_rows(page)
    return b"".join([b"%7d %s\n" % (count, key) if with_counts else key + b"\n" for key, count in rows])


@contextlib.contextmanager
def prepare_output_directory(path: str) -> Iterator[str]:
    """Yield the path of the part file, then add the marker. A failure leaves the directory unchanged."""
    directory = Path(path)
    with translate_write_errors(path):
        is_new = not directory.exists()
        if not is_new and not directory.is_dir():
            raise UsageError(f"--out must name a directory, and {path} is a file")
        directory.mkdir(parents=True, exist_ok=True)
        for entry in sorted(directory.iterdir()):
            is_result = entry.name in (_PART_NAME, _MARKER_NAME) or is_temporary_name(entry.name)
            if not is_result or entry.is_symlink() or not entry.is_file():
                raise UsageError(f"{path} contains {entry.name}, which is not a result: change --out")
    try:
        yield str(directory / _PART_NAME)
    except BaseException:
        if is_new:
            with contextlib.suppress(OSError):
                directory.rmdir()
        raise
    with translate_write_errors(path):
        (directory / _MARKER_NAME).touch()
