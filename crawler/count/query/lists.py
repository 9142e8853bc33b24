"""The cells of `--synonyms` and `--exclude`, each of which is a list of values."""

import re
from collections.abc import Iterable

from crawler.pipeline.errors import UsageError

_LINE_BREAKS = re.compile(r"[\r\n]+")
_POSSIBLE_SEPARATOR = re.compile(r"(?<!\d),|,(?!\d)")
"""A comma between digits is part of a value, as in 2,4-D."""


def split_values(cell: str, *, is_raw: bool) -> list[str]:
    """`|` is part of a value in a cell that has `;`, and may be an operator under `--raw`."""
    return [value.strip() for value in cell.split(";" if is_raw or ";" in cell else "|")]


class ListColumn:
    """Converts a column's cells for `split_values`, and detects a column that commas may separate."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_separator = False
        self._cell_with_comma = ""

    def join_values(self, cells: Iterable[str | list[str]]) -> list[str]:
        texts = []
        for cell in cells:
            text = _LINE_BREAKS.sub(";", cell.strip()) if isinstance(cell, str) else ";".join([*cell, ""])
            if not self._has_separator:
                self._has_separator = ";" in text or "|" in text
                if not self._cell_with_comma and _POSSIBLE_SEPARATOR.search(text):
                    self._cell_with_comma = text
            texts.append(text)
        return texts

    def check_separators(self) -> None:
        """Call it after the last cell. Where any cell has a separator, commas are part of the values."""
        if self._cell_with_comma and not self._has_separator:
            raise UsageError(
                f"column {self._name} is ambiguous, since {self._cell_with_comma!r:.80} may be one value or "
                "several: separate values with ';', or if every cell is one value, end any cell with ';'"
            )
