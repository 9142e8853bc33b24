"""Formula escaping: an apostrophe keeps a spreadsheet from evaluating a CSV or TSV cell."""

import re
from collections.abc import Sequence

_TRIGGER_CHARACTERS = "-=+@\t\r\n＝＋－＠"
_TRIGGER = f" *[{_TRIGGER_CHARACTERS}]"
FORMULA_PATTERN = f"^'*{_TRIGGER}"
"""Text that gets an apostrophe. It includes text that looks escaped, so that escaping is reversible."""
_NEEDS_ESCAPE = re.compile(FORMULA_PATTERN).match
_IS_ESCAPED = re.compile(f"'+{_TRIGGER}").match
_ANY_NEEDS_ESCAPE = re.compile(f"\0'*{_TRIGGER}")
_NUMBER = r" *(?:[-+][$€£¥]?[\d.,' \xa0\u202f]*(?:[eE][-+]?\d+)? ?[%$€£¥]?|[-+](?i:inf|infinity)|[-+/]+)"
_FORMULA = rf"(?!{_NUMBER}(?:\0|\Z)){_TRIGGER}"
_IS_FORMULA = re.compile(_FORMULA).match
_ANY_IS_FORMULA = re.compile(f"\0{_FORMULA}")


class EscapedColumn(list[str]):
    """Cells that the CSV and TSV writers do not escape again."""


def escape_formula(text: str) -> str:
    return "'" + text if _NEEDS_ESCAPE(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if _IS_ESCAPED(text) else text


def escape_column(cells: Sequence[str]) -> Sequence[str]:
    if isinstance(cells, EscapedColumn) or not _search_column(_ANY_NEEDS_ESCAPE, cells):
        return cells
    return ["'" + cell if _NEEDS_ESCAPE(cell) else cell for cell in cells]


def unescape_column(cells: Sequence[str]) -> Sequence[str]:
    return list(map(unescape_formula, cells)) if "'" in "".join(cells) else cells


def escape_copied_column(cells: Sequence[str]) -> EscapedColumn:
    """Escape cells that are copied from CSV or TSV. Signed numbers and escaped cells stay unchanged."""
    if _search_column(_ANY_IS_FORMULA, cells):
        return EscapedColumn(["'" + cell if _IS_FORMULA(cell) else cell for cell in cells])
    return EscapedColumn(cells)


def _search_column(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    """Search the cells, each preceded by NUL. The substring tests are much faster than the pattern."""
    text = "\0" + "\0".join(cells)
    return any(map(text.__contains__, _TRIGGER_CHARACTERS)) and bool(pattern.search(text))
