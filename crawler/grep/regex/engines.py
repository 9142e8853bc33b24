"""The regex engines that need no large import: Python's `re` where it is provably cheap, and else RE2."""

import functools
import re
from collections.abc import Iterator
from typing import Any, cast

from crawler.grep.regex import charsets
from crawler.grep.regex.charsets import Ranges
from crawler.grep.regex.nodes import Assertion, Node
from crawler.grep.regex.pattern import Pattern
from crawler.grep.regex.translate import BASIC_ASSERTIONS, Translation, format_set, translate_tree
from crawler.pipeline.errors import UsageError

_RE2_MAX_MEMORY_BYTES = 512 << 20
_RE2_MAX_REPEAT_PRODUCT = 1000
_WRAPPED_ASSERTIONS = BASIC_ASSERTIONS | {
    Assertion.LINE_START: r"\A",
    Assertion.LINE_END: r"\z",
    Assertion.NO_WORD_BEFORE: "(?m:^)",
    Assertion.NO_WORD_AFTER: "(?m:$)",
    Assertion.WORD_START: r"(?m:^)\b",
    Assertion.WORD_END: r"(?m:$)\b",
}
# Ranges of codes that contain neither wrapper, each with one UTF-8 length.
_SYMBOL_CODES = ((0x0B, 0x5E), (0x80, 0x7FF), (0x800, 0xD7FF), (0x10000, charsets.MAX_CODE_POINT))


def decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


class BacktrackingEngine:
    """Python's `re`, on bytes for ASCII text and else on decoded text."""

    def __init__(self, pattern: Pattern, root: Node, is_ascii: bool) -> None:
        word = format_set(pattern.get_tree(is_ascii).word, is_ascii)
        start, end = f"(?<!{word})(?={word})", f"(?<={word})(?!{word})"
        boundary = r"\b" if is_ascii else f"(?:{start}|{end})"
        assertions = BASIC_ASSERTIONS | {
            Assertion.WORD_BOUNDARY: boundary,
            Assertion.NOT_WORD_BOUNDARY: f"(?!{boundary})",
            Assertion.WORD_START: start,
            Assertion.WORD_END: end,
            Assertion.NO_WORD_BEFORE: f"(?<!{word})",
            Assertion.NO_WORD_AFTER: f"(?!{word})",
        }
        translation = translate_tree(root, functools.partial(format_set, is_ascii=is_ascii), assertions)
        self._regex: Any = re.compile(translation.source.encode() if is_ascii else translation.source)
        self._indexes = translation.get_group_indexes(pattern.groups)
        self._is_ascii = is_ascii
        self.search = self._regex.search if is_ascii else lambda line: self._regex.search(decode_text(line))

    def extract_keys(self, block: bytes) -> Iterator[bytes]:
        text: Any = block if self._is_ascii else decode_text(block)
        empty, space = text[:0], cast(Any, b" " if self._is_ascii else " ")
        if self._indexes in ([[0]], [[1]]):
            keys = self._regex.findall(text)
        else:
            rows = (
                [empty.join(match[index] or empty for index in indexes) for indexes in self._indexes]
                for match in self._regex.finditer(text)
            )
            keys = [space.join(row) for row in rows if any(row)]
        return filter(None, keys if self._is_ascii else map(encode_text, keys))


class Re2Engine:
    r"""RE2, which takes linear time and can find leftmost-longest matches, at a Python call for each.

    Its `\b` is ASCII only, it has no `\<`, and it cannot match an invalid byte. Where that matters,
    each character becomes its symbol between two wrappers: `_` for a word character, and else a newline.
    Then `\b` is right for all of Unicode, and `(?m:^)` asserts that no word character precedes.
    """

    def __init__(self, pattern: Pattern, is_ascii: bool) -> None:
        import re2

        tree = pattern.get_tree(is_ascii)
        self._min_length = tree.min_length
        self._wrapped_size = 0
        has_invalid_bytes = any(
            charsets.subtract_ranges(each, charsets.INVALID_BYTES) != each for each in tree.sets
        )
        if tree.assertions <= BASIC_ASSERTIONS.keys() if is_ascii else not (tree.word or has_invalid_bytes):
            format_ranges = functools.partial(format_set, is_ascii=is_ascii)
            translation = translate_tree(tree.root, format_ranges, BASIC_ASSERTIONS, _RE2_MAX_REPEAT_PRODUCT)
        else:
            translation = self._translate_wrapped(pattern, is_ascii)
        options = re2.Options()
        options.longest_match, options.log_errors = not pattern.is_perl, False
        options.max_mem = _RE2_MAX_MEMORY_BYTES
        try:
            self._regex = re2.compile(translation.source.encode(), options)
        except re2.error as error:
            raise UsageError(f"the compiled patterns exceed {_RE2_MAX_MEMORY_BYTES >> 20} MB") from error
        self._indexes = translation.get_group_indexes(pattern.groups)

    def _translate_wrapped(self, pattern: Pattern, is_ascii: bool) -> Translation:
        tree = pattern.get_tree(is_ascii)
        alphabet = charsets.Alphabet([*tree.sets, tree.word])
        first_code = next(low for low, high in _SYMBOL_CODES if alphabet.size <= high - low + 1)
        word_symbols = alphabet.symbols[tree.word]

        @functools.cache
        def wrap_character(character: str) -> bytes:
            wrapper = "_" if (symbol := alphabet.get_symbol(character)) in word_symbols else "\n"
            return f"{wrapper}{chr(first_code + symbol)}{wrapper}".encode()

        def format_ranges(ranges: Ranges) -> str:
            symbols = alphabet.symbols[ranges]
            wrapper = "_" if symbols <= word_symbols else r"[_\n]" if symbols & word_symbols else r"\n"
            return (
                wrapper + format_set(charsets.merge_ranges((first_code + n,) * 2 for n in symbols)) + wrapper
            )

        self._wrap_character, self._wrapped_size = wrap_character, len(wrap_character(" "))
        source, numbers = translate_tree(
            tree.root, format_ranges, _WRAPPED_ASSERTIONS, _RE2_MAX_REPEAT_PRODUCT
        )
        # An empty match must not lie inside a wrapped character.
        return Translation(
            source if pattern.groups or self._min_length else rf"\A(?:[_\n].[_\n])*{source}", numbers
        )

    def _wrap_line(self, line: bytes) -> bytes:
        return b"".join(map(self._wrap_character, decode_text(line))) if self._wrapped_size else line

    def search(self, line: bytes) -> object:
        return len(line) >= self._min_length and self._regex.search(self._wrap_line(line))

    def extract_keys(self, block: bytes) -> Iterator[bytes]:
        size = self._wrapped_size
        for line in block.split(b"\n") if size else [block]:
            text = decode_text(line) if size else ""
            for match in self._regex.finditer(self._wrap_line(line)):
                # A group occurs several times if there are several patterns, or a repetition was divided.
                spans = [max(map(match.span, indexes), default=(0, 0)) for indexes in self._indexes]
                row = [encode_text(text[a // size : b // size]) if size else line[a:b] for a, b in spans]
                if any(row):
                    yield b" ".join(row)
