"""Reads CSV and TSV.

CSV follows RFC 4180. TSV has no one quoting rule: databases write quotes as they are, spreadsheets double
them inside a quoted cell, and R escapes them with a backslash. So in TSV a quote counts only where it
encloses a whole cell, and it may enclose a tab or a line break only if the row then has the table's width.
"""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from crawler.pipeline.errors import UsageError
from crawler.pipeline.tables.decoding import MAX_LINE_LENGTH, split_lines
from crawler.pipeline.tables.formats import Dialect
from crawler.pipeline.tables.layout import SAMPLE_ROWS, Layout, find_header_row, find_layout, is_column_name
from crawler.pipeline.tables.rows import RowBatch

_MAX_BATCH_CELLS = 1 << 20
_DELIMITERS = ",;\t"
_NO_DELIMITER = "\0"
"""For a table with one column, in which a comma is part of the cell."""
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?:\r\n?|\n)')
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"').fullmatch
_R_QUOTED_CELL = re.compile(r'"((?:\\"|[^"])*+)"').fullmatch
_TSV_CELL = re.compile(r'("(?:[^"]++|"")*+"|[^\t\r\n]*)(\t|\r\n?|\n|\Z)')
_UNCLOSED_CELL = re.compile(r'"(?:[^"]++|"")*+\Z')
_MAX_MULTILINE_ROW_LENGTH = MAX_LINE_LENGTH // 2


class _Parser:
    """Parses consecutive blocks of lines. A row that continues in the next block is kept until then."""

    def __init__(self, delimiter: str, sample: Sequence[str]) -> None:
        self.delimiter = delimiter
        self.rows: list[list[str]] = []
        """The rows of the latest block; after csv.Error, those before the invalid one."""
        self._remainder = ""
        split = (line.split("\t") for line in sample if "\t" in line)
        widths = Counter(len(row) for row in split if not any(cell.count('"') % 2 for cell in row))
        self._tsv_width = max(widths, key=lambda width: (widths[width], width), default=1)

    def parse_block(self, block: str, *, is_final: bool = False) -> list[list[str]]:
        text, self._remainder, self.rows = self._remainder + block, "", []
        if len(text) > MAX_LINE_LENGTH and max(map(len, split_lines(text))) > MAX_LINE_LENGTH:
            raise csv.Error(f"a line is longer than {MAX_LINE_LENGTH:,} characters")
        if '"' not in text:
            self.rows = [line.split(self.delimiter) for line in split_lines(text)]
        elif self.delimiter == "\t":
            self._parse_tsv(text, is_final)
        else:
            self._parse_csv(text, is_final)
        if len(self._remainder) > MAX_LINE_LENGTH:
            raise csv.Error(f"a row is longer than {MAX_LINE_LENGTH:,} characters")
        return self.rows

    def _parse_csv(self, text: str, is_final: bool) -> None:
        if (
            self.delimiter != " "
            and ' "' in text
            and any(f"{c} " in f"\n{text}" for c in self.delimiter + "\r\n")
        ):
            # Spaces before an opening quote are dropped. skipinitialspace would drop them from every cell.
            cell_start = f"(?<![^{re.escape(self.delimiter)}\r\n])"
            text = re.sub(cell_start + r' *+("(?:[^"]++|"")*+(?:"|\Z))', lambda match: match[1], text)
        lines = io.StringIO(text, newline="").readlines()
        reader = csv.reader(lines, delimiter=self.delimiter, strict=True)
        try:
            self.rows.extend(reader)
        except csv.Error:
            if is_final or reader.line_num < len(lines):
                raise
            unread_lines = iter(lines)
            self.rows = list(itertools.islice(csv.reader(unread_lines, reader.dialect), len(self.rows)))
            self._remainder = "".join(unread_lines)

    def _parse_tsv(self, text: str, is_final: bool) -> None:
        with contextlib.suppress(csv.Error):  # the usual case, several times faster than the loop below
            lines = split_lines(text)
            rows = list(csv.reader(lines, delimiter="\t", strict=True))
            if len(rows) == len(lines) and set(map(len, rows)) == {self._tsv_width} and '\\"' not in text:
                self.rows = rows
                return
        position = 0
        while position < len(text) and (line := _LINE.match(text, position)):
            cells, end = line[1].split("\t"), line.end()
            if any(cell.startswith('"') and _unquote_cell(cell) == cell for cell in cells):
                matches = self._match_tsv_cells(text, position, len(text))
                may_continue = not is_final and len(text) - position <= _MAX_MULTILINE_ROW_LENGTH
                if may_continue and any(_UNCLOSED_CELL.match(text, match.start()) for match in matches):
                    self._remainder = text[position:]
                    return
                if matches[-1].end() > end and not self._is_multiline_row(matches):
                    matches = self._match_tsv_cells(text, position, end)
                if len(matches) == self._tsv_width:
                    cells, end = [match[1] for match in matches], matches[-1].end()
            self.rows.append(list(map(_unquote_cell, cells)))
            position = end

    def _match_tsv_cells(self, text: str, start: int, end: int) -> list[re.Match[str]]:
        """Match the cells of one row, up to one more than the table's width."""
        matches = []
        for match in itertools.islice(_TSV_CELL.finditer(text, start, end), self._tsv_width + 1):
            matches.append(match)
            if match[2] != "\t":
                break
        return matches

    def _is_multiline_row(self, matches: list[re.Match[str]]) -> bool:
        """Two stray quotes in one column also enclose a cell, but each is on a line of the table's width."""
        text = "".join(match[0] for match in matches)
        if not 1 < len(matches) == self._tsv_width or len(text) > _MAX_MULTILINE_ROW_LENGTH:
            return False
        lines = split_lines(text)
        return not (
            lines[0].count("\t") == lines[-1].count("\t") == self._tsv_width - 1
            and any("\t" in match[1] and len(split_lines(match[1])) > 1 for match in matches)
        )


def _unquote_cell(cell: str) -> str:
    if match := _QUOTED_CELL(cell):
        return match[1].replace('""', '"')
    return match[1].replace('\\"', '"') if (match := _R_QUOTED_CELL(cell)) else cell


def read_delimited(
    name: str,
    blocks: Iterator[str],
    dialect: Dialect,
    delimiter: str | None,
    column: str | None,
    other_columns: Sequence[str],
) -> Iterator[RowBatch]:
    """Yield a table's rows. The first of `blocks` is the sample; a `delimiter` of None is detected."""
    head = next(blocks, "")
    if hint := _EXCEL_HINT.match(head):
        head, delimiter = head[hint.end() :], delimiter or hint[1]
    sample = split_lines(head)[:SAMPLE_ROWS]
    delimiter = delimiter or _detect_delimiter(name, sample, column, other_columns)
    layout = _find_layout(name, sample, delimiter, column, other_columns)
    parser = _Parser(delimiter, sample)
    dialect = dialect._replace(
        format="tsv" if delimiter == "\t" else "csv", delimiter=delimiter.replace(_NO_DELIMITER, ",")
    )
    for index, block in enumerate(itertools.chain([head], blocks, [""])):
        try:
            rows = parser.parse_block(block, is_final=index > 0 and not block)
        except csv.Error as error:
            raise _create_syntax_error(name, layout.row_count + len(parser.rows) + 1, error) from None
        # Rows are padded to the widest, so one very wide row must not share a batch with many others.
        step = max(1, _MAX_BATCH_CELLS // (max(map(len, rows), default=0) + 1))
        for start in range(0, len(rows) or 1, step):
            chunk = rows[start : start + step]
            yield layout.create_batch(chunk, dialect, len(block) * len(chunk) // (len(rows) or 1))


def _find_layout(
    name: str, sample: list[str], delimiter: str, column: str | None, other_columns: Sequence[str]
) -> Layout:
    rows, error = _parse_sample(sample, delimiter)
    if error:
        raise _create_syntax_error(name, len(rows) + 1, error)
    # R's write.table has no header cell above its row names.
    if delimiter == "\t" and (body := [row for row in rows[1:] if any(row)]):
        is_wider = all(len(row) == len(rows[0]) + 1 for row in body) and any(row[-1] for row in body)
        if is_wider and len({row[0] for row in body}) == len(body):
            rows[0].insert(0, "")
    return find_layout(name, rows, column, other_columns)


def _parse_sample(sample: list[str], delimiter: str) -> tuple[list[list[str]], csv.Error | None]:
    parser = _Parser(delimiter, sample)
    try:
        return parser.parse_block("".join(f"{line}\n" for line in sample), is_final=delimiter == "\t"), None
    except csv.Error as error:
        return parser.rows, error


def _detect_delimiter(name: str, sample: list[str], column: str | None, other_columns: Sequence[str]) -> str:
    """Choose the delimiter that gives the requested header, or else the most rows of one width."""
    unquoted_lines = re.sub(r'"[^"\t]*"', "", "\n".join(sample)).split("\n")
    scores = {
        delimiter: max(
            Counter(filter(None, (line.count(delimiter) for line in unquoted_lines))).values(), default=0
        )
        for delimiter in _DELIMITERS
    }
    ranked = sorted(_DELIMITERS, key=lambda delimiter: -scores[delimiter])
    tables = {delimiter: _parse_sample(sample, delimiter)[0] for delimiter in ranked}
    header_name = column if is_column_name(tables[ranked[0]], column) else next(iter(other_columns), None)
    if header_name is None:
        if scores[ranked[0]] == scores[ranked[1]] > 0:
            raise UsageError(
                f"{name} may be delimited by {ranked[0]!r} or by {ranked[1]!r}: choose one with --delimiter"
            )
        return ranked[0]
    headers = [
        (len(rows[number - 1]) == 1, number, -len(rows[number - 1]), rank, delimiter)
        for rank, (delimiter, rows) in enumerate(tables.items())
        if (number := find_header_row(rows, header_name))
    ]
    if not headers:
        return ranked[0]
    is_single_cell, _, _, _, delimiter = min(headers)
    return _NO_DELIMITER if is_single_cell and ranked[0] != "\t" else delimiter


def _create_syntax_error(name: str, row_number: int, error: csv.Error) -> UsageError:
    return UsageError(
        f"{name}, row {row_number} is not valid CSV ({error}): close or double its quotes, "
        "or read a plain list with --input-format text"
    )
