"""Finds the keys of a block without Polars: for small inputs, and for what Polars cannot match."""

import functools
import itertools
import re
from collections.abc import Iterable

from crawler.grep.query import REQUEST_URL, Query
from crawler.grep.regex import nodes
from crawler.grep.regex.automaton import analyze_pattern
from crawler.grep.regex.engines import BacktrackingEngine, Re2Engine
from crawler.grep.regex.pattern import Pattern

# `re` restarts at each position, so it takes only small patterns, and lines up to twice this length.
_LINE_WINDOW_BYTES = 2048
_MAX_BACKTRACKING_SIZE = 400


class PythonMatcher:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._get_engine = functools.cache(_create_engine)

    def find_keys(self, block: bytes) -> Iterable[bytes]:
        query, is_ascii = self._query, block.isascii()
        windows = range(0, len(block), _LINE_WINDOW_BYTES)
        has_short_lines = all(block.find(b"\n", start, start + _LINE_WINDOW_BYTES) >= 0 for start in windows)
        if query.conditions or not query.extractor:
            lines: Iterable[bytes] = block.split(b"\n")[:-1]
            for pattern, is_negated in query.conditions:
                search = self._get_engine(pattern, is_ascii, has_short_lines).search
                lines = (itertools.filterfalse if is_negated else filter)(search, lines)
            if not (query.extractor or query.fields or query.takes_url):
                return lines
            block = b"\n".join([*lines, b""])
        if query.extractor:
            return self._get_engine(query.extractor, is_ascii, has_short_lines).extract_keys(block)
        if query.takes_url:
            return re.findall(REQUEST_URL.encode(), block, re.MULTILINE)
        # Group 1 is the line, and group N + 1 is field N.
        expression = b"([ \t]*+" + b"([^ \t\n]*+)[ \t]*+" * max(*query.fields, 1) + b".*+)\n"
        return [b" ".join([row[index] for index in query.fields]) for row in re.findall(expression, block)]


def _create_engine(pattern: Pattern, is_ascii: bool, has_short_lines: bool) -> BacktrackingEngine | Re2Engine:
    tree = pattern.get_tree(is_ascii)
    # After an empty match, `re` tries a longer one at the same position, and ripgrep does not.
    differs_from_ripgrep = pattern.is_perl and pattern.groups and not tree.min_length
    is_small = nodes.get_expanded_size(tree.root) <= _MAX_BACKTRACKING_SIZE
    if has_short_lines and is_small and not differs_from_ripgrep:
        analysis = analyze_pattern(pattern, is_ascii)
        if analysis.root is not None and analysis.is_unambiguous:
            return BacktrackingEngine(pattern, analysis.root, is_ascii)
    return Re2Engine(pattern, is_ascii)
