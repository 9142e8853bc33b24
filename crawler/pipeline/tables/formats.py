"""Table formats, their file names, and the options that select them."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, NamedTuple, get_args

from crawler.pipeline.archives import COMPRESSION_BY_SUFFIX
from crawler.pipeline.errors import UsageError

TableFormat = Literal["pipe", "csv", "tsv", "jsonl", "xlsx"]
OUTPUT_FORMATS: tuple[TableFormat, ...] = get_args(TableFormat)
INPUT_FORMATS = ("text", "csv", "tsv", "jsonl")
MAX_WORKBOOK_ROWS = 1_048_576
MAX_WORKBOOK_COLUMNS = 16_384

_FORMAT_BY_SUFFIX: dict[str, TableFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
}
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".xlsm", ".xlsb", ".ods")
_BINARY_SUFFIXES = (".numbers", ".parquet", ".feather", ".arrow", ".sqlite", ".db", ".pdf", ".docx")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br")
_MARKUP_SUFFIXES = (".json", ".xml", ".html", ".yaml", ".yml")


class Dialect(NamedTuple):
    """How a table was saved, or is to be saved."""

    format: str = "csv"
    """One of `INPUT_FORMATS`, or `xlsx` for any workbook. The writers take their format separately."""
    delimiter: str = ","
    newline: str = "\n"
    encoding: str = "utf-8"
    has_bom: bool = False


@dataclass(frozen=True)
class InputOptions:
    """Each field is the `run` option of the same name."""

    column: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    sheet: str | None = None
    input_format: str | None = None
    keep_columns: bool = False
    limit: int | None = None

    def __post_init__(self) -> None:
        for name in ("column", "encoding", "delimiter", "sheet", "input_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise UsageError(f"{name} must be a str, got {type(value).__name__}")
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(
                f"--delimiter must be one character other than a quote, or 'tab', got {self.delimiter!r}"
            )
        if self.input_format not in (None, *INPUT_FORMATS):
            raise UsageError(
                f"--input-format must be one of {', '.join(INPUT_FORMATS)}, got {self.input_format!r}"
            )
        if self.input_format == "text" and self.column is not None:
            raise UsageError("--input-format text has no columns: remove --column")
        if self.input_format in ("text", "jsonl") and self.delimiter:
            raise UsageError(f"--input-format {self.input_format} has no delimiter: remove --delimiter")
        if self.limit is not None and (not isinstance(self.limit, int) or self.limit < 1):
            raise UsageError(f"--limit must be an integer of at least 1, got {self.limit!r}")
        try:
            # Unlike codecs.lookup, this rejects base64 and idna, and codecs that yield lone surrogates.
            rb"+2AA-\ud800".decode(self.encoding, "ignore").encode()
        except (LookupError, TypeError, ValueError):
            raise UsageError(
                f"--encoding {self.encoding} is not supported: try utf-8, utf-16-le, cp1252 or latin-1"
            ) from None


def get_output_format(path: str) -> TableFormat | None:
    """Return the format that the name `path` specifies, if any. Raise if that format is not supported."""
    suffix = _get_suffix(path)
    unsupported = (*_WORKBOOK_SUFFIXES[1:], *_BINARY_SUFFIXES, *_ARCHIVE_SUFFIXES, *_MARKUP_SUFFIXES)
    if suffix in unsupported:
        raise UsageError(
            f"cannot write {path}: the {suffix} format is not supported; "
            "end the name in .csv, .tsv, .jsonl, .xlsx or .txt, or give --format"
        )
    return _FORMAT_BY_SUFFIX.get(suffix)


def get_input_format(name: str) -> str | None:
    """Return the text format that the file name `name` specifies, if any."""
    suffix = _get_suffix(name)
    if suffix in _BINARY_SUFFIXES:
        raise UsageError(f"cannot read {name}: the {suffix} format is not supported; export it as CSV")
    if suffix in _WORKBOOK_SUFFIXES:  # many programs export delimited text under such a name
        return "csv"
    return "jsonl" if suffix == ".json" else _FORMAT_BY_SUFFIX.get(suffix)


def validate_workbook_size(path: str, row_count: int, column_count: int = 0) -> None:
    """Raise if a sheet cannot hold a header and `row_count` rows."""
    if row_count >= MAX_WORKBOOK_ROWS or column_count > MAX_WORKBOOK_COLUMNS:
        raise UsageError(
            f"cannot write {row_count:,} rows to {path}: an Excel sheet holds {MAX_WORKBOOK_ROWS - 1:,} rows "
            f"below its header, and {MAX_WORKBOOK_COLUMNS:,} columns; write a .csv file"
        )


def _get_suffix(path: str) -> str:
    """Return the lower-case extension before any extension of a compression."""
    name = PurePath(path.lower())
    while name.suffix in COMPRESSION_BY_SUFFIX:
        name = PurePath(name.stem)
    return name.suffix
