"""Finds and counts the keys of a block with Polars, whose regex engine is Rust's `regex`.

A frame has a binary column `key` and a column `count`. Polars matches only valid UTF-8, so invalid bytes are
escaped as the last 128 code points while a block is matched.
"""

import functools
from collections.abc import Collection

import polars as pl

from crawler.grep.query import MAX_SHORT_LIST_LENGTH, REQUEST_URL, Query
from crawler.grep.regex import charsets, nodes
from crawler.grep.regex.automaton import analyze_pattern
from crawler.grep.regex.charsets import Ranges
from crawler.grep.regex.engines import decode_text, encode_text
from crawler.grep.regex.nodes import Assertion
from crawler.grep.regex.pattern import Pattern
from crawler.grep.regex.translate import BASIC_ASSERTIONS, Translation, format_set, translate_tree

KEY, COUNT = pl.col("key"), pl.col("count")
_ASSERTIONS = BASIC_ASSERTIONS | {
    Assertion.LINE_START: "^",
    Assertion.LINE_END: "$",
    Assertion.WORD_START: r"\b{start}",
    Assertion.WORD_END: r"\b{end}",
    Assertion.NO_WORD_BEFORE: r"\b{start-half}",
    Assertion.NO_WORD_AFTER: r"\b{end-half}",
}
_ASCII_ASSERTIONS = {assertion: f"(?-u:{source})" for assertion, source in _ASSERTIONS.items()}
_ESCAPE_OFFSET = 0x10FF80 - 0xDC80
_ESCAPE_PREFIXES = {b"\xed\xb2": b"\xf4\x8f\xbe", b"\xed\xb3": b"\xf4\x8f\xbf"}
_MAX_REPEAT_PRODUCT = 256  # above this, the states overflow the cache of Rust's lazy DFA
_SAMPLE_BYTES = 1 << 16


def create_frame(keys: Collection[bytes], counts: Collection[int]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series("key", list(keys), pl.Binary), pl.Series("count", list(counts), pl.Int64)])


def sum_counts(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by(KEY).agg(COUNT.sum())


class PolarsMatcher:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._translate = functools.cache(_translate_pattern)
        self._block_count = 0
        self._lines_repeat = self._keys_repeat = True

    def count_keys(self, block: bytes) -> tuple[pl.DataFrame, bytes]:
        """Return the counts, and the block of lines that only PythonMatcher can match."""
        query, is_ascii = self._query, block.isascii()
        if not is_ascii and b"\xf4" in block and any(prefix in block for prefix in _ESCAPE_PREFIXES.values()):
            return create_frame([], []), block
        if is_escaped := not is_ascii and not _is_utf8(block):
            block = _escape_bytes(block)
        if is_probe := self._block_count % 16 == 0:
            sample = block[:_SAMPLE_BYTES].split(b"\n")
            self._lines_repeat = len(set(sample)) < 0.7 * len(sample)
        self._block_count += 1

        lines, remainder = _scan_lines(block), pl.Series(dtype=pl.String)
        translations = {pattern: self._translate(pattern, is_ascii) for pattern in query.patterns}
        if not is_ascii and (words := {pattern.get_tree(False).word for pattern in query.patterns} - {()}):
            # The characters that Rust's \b classifies differently, such as combining marks.
            differences = "|".join(rf"[\w~~{_format_escaped_set(each)}]" for each in words)
            keys = lines.collect()["key"]
            lines = keys.to_frame().lazy()
            if keys.filter(keys.str.len_bytes() != keys.str.len_chars()).str.contains(differences).any():
                differs = keys.str.contains(differences)
                remainder, lines = keys.filter(differs), keys.filter(~differs).to_frame().lazy()
        # Each later step is eager: a lazy query would build the regex's DFA again for each chunk of a block.
        if is_grouped := self._lines_repeat and all(translations.values()):
            frame = lines.group_by(KEY).len("count").collect()
        else:
            frame = lines.collect(engine="in-memory")
        for pattern, is_negated in query.conditions:
            if translation := translations[pattern]:
                frame = frame.filter(frame["key"].str.contains(translation.source) != is_negated)
            elif not is_negated:
                frame = frame.filter(KEY.str.len_bytes() >= pattern.get_tree(is_ascii).min_length)
        if not all(translations.values()):
            remainder, frame = remainder.append(frame["key"]), frame.clear()
        elif query.fields:
            frame = _extract_fields(frame, query.fields)
        elif query.extractor and (translation := translations[query.extractor]):
            frame = _extract_matches(frame, query.extractor, translation)
        elif query.takes_url:
            frame = frame.with_columns(frame["key"].str.extract(REQUEST_URL)).drop_nulls()
        if (self._keys_repeat or is_probe) and (not is_grouped or query.extractor or query.fields):
            row_count, frame = len(frame), _group_keys(frame)
            self._keys_repeat = len(frame) <= 0.8 * row_count
        frame = frame.with_columns(count=COUNT.cast(pl.Int64) if "count" in frame else pl.lit(1, pl.Int64))
        if not is_escaped:
            # A line is a view that keeps its whole block in memory, so the keys are copied.
            return frame.with_columns(KEY.cast(pl.Binary) + b""), _join_lines(remainder)
        raw_keys = _unescape_bytes(_join_lines(frame["key"])).split(b"\n")[:-1]
        return create_frame(raw_keys, frame["count"].to_list()), _unescape_bytes(_join_lines(remainder))


def _group_keys(frame: pl.DataFrame) -> pl.DataFrame:
    """Without a `count` column, each row counts once."""
    if "count" not in frame:
        return frame["key"].value_counts()
    return sum_counts(frame.lazy()).collect(engine="in-memory")


def _scan_lines(block: bytes) -> pl.LazyFrame:
    # scan_lines removes one CR before each newline, and decompresses what begins like zlib, gzip or zstd.
    if b"\r" in block or block.startswith((b"x", b"\x1f", b"(")):
        lines = pl.Series("key", [block]).cast(pl.String).str.split("\n").explode(empty_as_null=False)
        return lines.head(-1).to_frame().lazy()
    return pl.scan_lines(block, name="key")


def _join_lines(lines: pl.Series) -> bytes:
    return bytes(lines.str.join("\n").cast(pl.Binary).item()) + b"\n" if len(lines) else b""


def _extract_fields(frame: pl.DataFrame, numbers: tuple[int, ...]) -> pl.DataFrame:
    lines = frame["key"]
    if lines.str.contains_any(["  ", "\t"]).any():
        lines = lines.str.replace_all("[ \t]{2,}|\t", " ")
    fields = lines.str.strip_prefix(" ").str.splitn(" ", max(numbers) + 1)
    columns = [pl.lit(fields.struct[number - 1]).fill_null("") if number else KEY for number in numbers]
    return frame.with_columns(key=pl.concat_str(columns, separator=" "))


def _extract_matches(frame: pl.DataFrame, pattern: Pattern, translation: Translation) -> pl.DataFrame:
    def explode_keys(keys: pl.Series, empty_key: str = "") -> pl.DataFrame:
        return _remove_key(frame.with_columns(keys).explode("key", empty_as_null=False), empty_key)

    if pattern.groups == (0,) or not pattern.get_tree(True).assertions:
        frame = explode_keys(frame["key"].str.extract_all(translation.source))
        if pattern.groups == (0,):
            return frame
        if margins := _get_margins(pattern):
            keys = frame["key"].str.slice(margins[0])
            return _remove_key(frame.with_columns(keys.str.head(-margins[1]) if margins[1] else keys), "")
        frame = _group_keys(frame)  # captures are slow, and without assertions they depend only on the match
    # Polars cannot extract the groups of all matches, so each match is replaced by its key between newlines.
    indexes = translation.get_group_indexes(pattern.groups)
    template = " ".join("".join(f"${{{index}}}" for index in each) for each in indexes)
    parts = frame["key"].str.replace_all(translation.source, f"\n{template}\n").str.split("\n")
    return explode_keys(parts.list.gather_every(2, 1), " " * (len(indexes) - 1))


def _remove_key(frame: pl.DataFrame, key: str) -> pl.DataFrame:
    return frame.filter(is_kept) if not (is_kept := frame["key"] != key).all() else frame


def _get_margins(pattern: Pattern) -> tuple[int, int] | None:
    """The characters of a match before and after its only group, if their numbers are constant."""
    root = pattern.get_tree(True).root
    parts = root.parts if isinstance(root, nodes.Concatenation) and len(pattern.groups) == 1 else ()
    for index, part in enumerate(parts):
        if isinstance(part, nodes.Capture):
            sides = parts[:index], parts[index + 1 :]
            before, after = (nodes.get_length_bounds(nodes.Concatenation(side)) for side in sides)
            if before[0] == before[1] and after[0] == after[1]:
                return int(before[0]), int(after[0])
    return None


def _translate_pattern(pattern: Pattern, is_ascii: bool) -> Translation | None:
    """None if Rust's `regex` would be wrong or slow, or cannot compile the pattern."""
    tree = pattern.get_tree(is_ascii)
    if nodes.get_repeat_product(tree.root) > _MAX_REPEAT_PRODUCT:
        return None
    root = analyze_pattern(pattern, is_ascii).root if pattern.groups and not pattern.is_perl else tree.root
    if root is None:
        return None
    format_ranges = functools.partial(format_set, is_ascii=True) if is_ascii else _format_escaped_set
    translation = translate_tree(root, format_ranges, _ASCII_ASSERTIONS if is_ascii else _ASSERTIONS)
    if tree.list_length <= MAX_SHORT_LIST_LENGTH or tree.word or "[" in translation.source:
        try:
            pl.Series([""]).str.contains(translation.source)
        except pl.exceptions.ComputeError:
            return None
    return translation


def _format_escaped_set(ranges: Ranges) -> str:
    escaped = [(low + _ESCAPE_OFFSET, high + _ESCAPE_OFFSET) for low, high in ranges if low >> 8 == 0xDC]
    valid = charsets.subtract_ranges(ranges, (*charsets.INVALID_BYTES, (0x10FF80, charsets.MAX_CODE_POINT)))
    return format_set((*valid, *escaped))


def _is_utf8(block: bytes) -> bool:
    try:
        pl.Series([block]).cast(pl.String)
    except pl.exceptions.PolarsError:
        return False
    return True


def _escape_bytes(block: bytes) -> bytes:
    block = decode_text(block).encode("utf-8", "surrogatepass")
    for surrogate_prefix, escape_prefix in _ESCAPE_PREFIXES.items():
        block = block.replace(surrogate_prefix, escape_prefix)
    return block


def _unescape_bytes(block: bytes) -> bytes:
    for surrogate_prefix, escape_prefix in _ESCAPE_PREFIXES.items():
        block = block.replace(escape_prefix, surrogate_prefix)
    return encode_text(block.decode("utf-8", "surrogatepass"))
