"""Character sets, as sorted ranges of code points, and the classes of glibc's C.UTF-8 and of ripgrep.

A byte that is not valid UTF-8 is represented by a lone surrogate, as under `surrogateescape`.
"""

import functools
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

Ranges = tuple[tuple[int, int], ...]

MAX_CODE_POINT = 0x10FFFF
INVALID_BYTES: Ranges = ((0xDC80, 0xDCFF),)
NON_ASCII: Ranges = ((0x80, MAX_CODE_POINT),)
_UNMATCHABLE: Ranges = ((0x0A, 0x0A), (0xD800, 0xDFFF))

_SPACE = r"[\t-\r\p{Z}--[\xa0\u2007\u202f]]"
_CONTROL = r"[\p{Cc}\p{Zl}\p{Zp}]"
_ALNUM = r"[\p{Alphabetic}\p{Nd}]"
_GRAPH = rf"[\P{{Cn}}--{_CONTROL}--{_SPACE}]"
# For each class, its ASCII members, and all its members in the syntax of the `regex` package.
POSIX_CLASSES = {
    "alnum": ("0-9A-Za-z", _ALNUM),
    "alpha": ("A-Za-z", rf"[{_ALNUM}--[0-9]]"),
    "blank": ("\t ", rf"[[\t\p{{Zs}}]&&{_SPACE}]"),
    "cntrl": ("\0-\x1f\x7f", _CONTROL),
    "digit": ("0-9", None),
    "graph": ("!-~", _GRAPH),
    "lower": ("a-z", r"[\p{Lowercase}\u01c5\u01c8\u01cb\u01f2]"),
    "print": (" -~", rf"[\P{{Cn}}--{_CONTROL}]"),
    "punct": (r"!-/:-@\[-`{-~", rf"[{_GRAPH}--{_ALNUM}]"),
    "space": ("\t-\r ", _SPACE),
    "upper": ("A-Z", r"[\p{Uppercase}\p{Lt}]"),
    "xdigit": ("0-9A-Fa-f", None),
}
CLASSES = POSIX_CLASSES | {
    "ascii": ("\0-\x7f", None),
    "word": ("0-9A-Za-z_", f"[{_ALNUM}_]"),
    r"\d": ("0-9", r"\p{Nd}"),
    r"\s": ("\t-\r ", r"\p{White_Space}"),
    # The long s and the Kelvin sign are listed because (?i) folds them to ASCII, also inside [^\W].
    r"\w": ("0-9A-Za-z_\u017f\u212a", r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]"),
}


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def subtract_ranges(ranges: Ranges, removed: Ranges = _UNMATCHABLE) -> Ranges:
    """By default, remove what no class matches: the newline and invalid bytes."""
    return _get_gaps(merge_ranges(_get_gaps(ranges) + removed))


def negate_ranges(ranges: Ranges) -> Ranges:
    return subtract_ranges(_get_gaps(ranges))


def _get_gaps(ranges: Ranges) -> Ranges:
    lows = [0, *(high + 1 for _, high in ranges)]
    highs = [*(low - 1 for low, _ in ranges), MAX_CODE_POINT]
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


@functools.cache
def get_class(name: str, is_ascii: bool) -> Ranges:
    """The members of one of `CLASSES` or of a Unicode property. `is_ascii` may omit non-ASCII ones."""
    ascii_members, expression = CLASSES.get(name, (None, name))
    if expression is None or (is_ascii and ascii_members):
        runs = re.finditer(f"[{ascii_members}]+", _get_characters(1)[:0x212B])
    else:
        import regex  # only for its Unicode tables: unicodedata lacks the Alphabetic property

        runs = regex.finditer(f"(?V1){expression}+", _get_characters(17))
    return subtract_ranges(tuple((run.start(), run.end() - 1) for run in runs))


@functools.cache
def _get_characters(plane_count: int) -> str:
    data = bytearray(array("I", range(0x10000))) * plane_count
    data[2::4] = b"".join(bytes([plane]) * 0x10000 for plane in range(plane_count))
    return data.decode("utf-32-le", "surrogatepass")


def add_case_variants(ranges: Ranges, is_perl: bool) -> Ranges:
    """Add each character with the same capital as a member (POSIX) or the same simple case folding (Perl)."""
    # The last variant of an ASCII letter is the Kelvin sign, and the last cased letter is Adlam.
    limit = 0x212B if not ranges or ranges[-1][1] < 0x80 else 0x1E944
    codes, variants = _get_case_variants(limit, is_perl)
    cased = (codes[bisect_left(codes, low) : bisect_right(codes, high)] for low, high in ranges)
    return merge_ranges(
        [*ranges, *((other, other) for run in cased for code in run for other in variants[code])]
    )


@functools.cache
def _get_case_variants(limit: int, is_perl: bool) -> tuple[list[int], dict[int, list[int]]]:
    # Where the full mapping has several characters, the second function gives the simple mapping.
    convert, convert_simply = (str.casefold, str.lower) if is_perl else (str.upper, str.title)
    variants: dict[int, list[int]] = {}
    for start in range(0, limit, 64):
        row = _get_characters(1 + (limit >> 16))[start : start + 64]
        for character in row if convert(row) != row else ():
            canonical = convert(character) if len(convert(character)) == 1 else convert_simply(character)
            if len(canonical) == 1 and canonical != character:
                variants[ord(character)] = variants.setdefault(ord(canonical), [ord(canonical)])
                variants[ord(character)].append(ord(character))
    return sorted(variants), variants


class Alphabet:
    """Maps code points to symbols. Two share a symbol if each of `sets` contains both or neither."""

    def __init__(self, sets: Iterable[Ranges]) -> None:
        self.symbols: dict[Ranges, set[int]] = {ranges: set() for ranges in sets}
        distinct = list(self.symbols)
        self._starts = sorted(
            {0, *(edge for each in distinct for low, high in each for edge in (low, high + 1))}
        )
        owners: list[list[int]] = [[] for _ in self._starts]
        for index, ranges in enumerate(distinct):
            for low, high in ranges:
                for interval in range(bisect_left(self._starts, low), bisect_right(self._starts, high)):
                    owners[interval].append(index)
        numbers: dict[tuple[int, ...], int] = {}
        self._interval_symbols = [numbers.setdefault(tuple(indexes), len(numbers)) for indexes in owners]
        self.size = len(numbers)
        for indexes, symbol in numbers.items():
            for index in indexes:
                self.symbols[distinct[index]].add(symbol)

    def get_symbol(self, character: str) -> int:
        return self._interval_symbols[bisect_right(self._starts, ord(character)) - 1]
