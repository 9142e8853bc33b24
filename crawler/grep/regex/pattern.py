"""A user's patterns and flags, compiled into one syntax tree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crawler.grep.regex import charsets, nodes
from crawler.grep.regex.charsets import Ranges
from crawler.grep.regex.nodes import (
    WILDCARD,
    Alternation,
    Assertion,
    CharacterSet,
    Concatenation,
    LiteralList,
    Node,
)
from crawler.grep.regex.parser import create_literal
from crawler.grep.regex.perl import PerlParser
from crawler.grep.regex.posix import PosixParser
from crawler.pipeline.errors import UsageError

MAX_PATTERN_SIZE = 1_000_000
MAX_LITERAL_LIST_SIZE = 50_000_000
_MIN_LITERAL_LIST_LENGTH = 32
_METACHARACTER = re.compile(r"[\\\[\](){}*+?^$]")
# For \b, \B, \< and \>, glibc reads an invalid byte as Latin-1. For -w, GNU grep reads it as a non-letter.
_LATIN1_LETTERS = tuple((0xDC00 + byte,) * 2 for byte in range(0x80, 0x100) if chr(byte).isalpha())


class Tree(NamedTuple):
    root: Node
    sets: set[Ranges]
    assertions: set[Assertion]
    word: Ranges
    """The word characters, or () if no assertion depends on them."""
    min_length: float
    list_length: int
    """The number of literals in its LiteralList, or 0."""


@dataclass(eq=False)
class Pattern:
    """Matches where any of `texts` matches. `groups` form the key: (0,) is the match, and () the line."""

    texts: Sequence[str]
    is_fixed: bool = False
    is_perl: bool = False
    ignore_case: bool = False
    whole_words: bool = False
    groups: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self._trees = {True: self._parse(is_ascii=True)}

    def get_tree(self, is_ascii: bool) -> Tree:
        """The tree for ASCII text or for any text. Only the second loads the Unicode tables."""
        if is_ascii not in self._trees:
            self._trees[is_ascii] = self._parse(is_ascii)
        return self._trees[is_ascii]

    def _parse(self, is_ascii: bool) -> Tree:
        text = "\n".join(self.texts)
        root = self._create_literal_list(text) or self._parse_alternatives(text, is_ascii)
        if 0 in self.groups and len(self.groups) > 1:
            root = nodes.Capture(root, 0)
        leaves = list(nodes.iterate_nodes(root))
        assertions = {node for node in leaves if isinstance(node, Assertion)}
        has_word_assertion = bool(assertions - {Assertion.LINE_START, Assertion.LINE_END})
        word: Ranges = ()
        if has_word_assertion or self.whole_words:
            word = charsets.get_class(r"\w" if self.is_perl else "word", is_ascii)
            word = charsets.merge_ranges(word + _LATIN1_LETTERS * (has_word_assertion and not self.is_perl))
        sets = {node.ranges for node in leaves if isinstance(node, CharacterSet)}
        list_length, before, after = 0, Assertion.NO_WORD_BEFORE, Assertion.NO_WORD_AFTER
        if isinstance(root, LiteralList):
            sets, list_length = set(root.ranges_by_character.values()), len(root.literals)
            ends = {literal[index] for literal in root.literals for index in (0, -1)} if word else ()
            if not any(charsets.subtract_ranges(root.ranges_by_character[each], word) for each in ends):
                before = after = Assertion.WORD_BOUNDARY  # equivalent here, and RE2 supports it directly
        if self.whole_words:
            root, assertions = Concatenation((before, root, after)), assertions | {before, after}
        return Tree(root, sets, assertions, word, nodes.get_length_bounds(root)[0], list_length)

    def _create_literal_list(self, text: str) -> LiteralList | None:
        if not self.is_fixed:
            if _METACHARACTER.search(text.replace(r"\.", "")):
                return None
            text = text.replace(".", WILDCARD).replace(f"\\{WILDCARD}", ".").replace("|", "\n")
        literals = list(dict.fromkeys(text.split("\n")))
        if len(literals) < _MIN_LITERAL_LIST_LENGTH or "" in literals or self.groups not in ((), (0,)):
            return None
        _check_size(len(text), MAX_LITERAL_LIST_SIZE)
        ranges = {
            each: create_literal(each, self.ignore_case, self.is_perl).ranges for each in set(text) - {"\n"}
        }
        if WILDCARD in ranges:
            ranges[WILDCARD] = charsets.negate_ranges(())
        if not (self.is_perl and self.groups):
            # Each literal precedes its prefixes, so the first match is the longest, and RE2 can factor them.
            canonical = {ord(character): members[0][0] for character, members in ranges.items()}
            literals.sort(
                key=(lambda each: each.translate(canonical)) if self.ignore_case else None, reverse=True
            )
            if WILDCARD in ranges and self.groups:
                literals.sort(key=len, reverse=True)
        return LiteralList(literals, ranges)

    def _parse_alternatives(self, text: str, is_ascii: bool) -> Node:
        _check_size(len(text), MAX_PATTERN_SIZE)
        parser_type = PerlParser if self.is_perl else PosixParser
        branches = tuple(
            Concatenation(tuple(create_literal(each, self.ignore_case, self.is_perl) for each in line))
            if self.is_fixed
            else parser_type(line, self.ignore_case, self.groups, is_ascii).parse_pattern()
            for line in (dict.fromkeys(text.split("\n")) if self.texts else ())
        )
        root = Alternation(branches) if len(branches) > 1 else branches[0] if branches else CharacterSet(())
        _check_size(nodes.get_expanded_size(root), MAX_PATTERN_SIZE)
        match root:  # empty matches are not counted, so x* may be x+, which matches far less often
            case Concatenation((nodes.Repetition(CharacterSet(), 0, _, False) as only,)) if self.groups == (
                0,
            ):
                return only._replace(minimum=1)
        return root


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"the patterns are longer than {limit:,} characters with repetitions expanded")
