"""POSIX extended syntax with GNU's extensions, as GNU grep reads it."""

import logging
import re

from crawler.grep.regex import charsets
from crawler.grep.regex.charsets import Ranges
from crawler.grep.regex.nodes import Assertion, CharacterSet, Node
from crawler.grep.regex.parser import WORD_ASSERTIONS, Parser, create_literal

_ASSERTIONS = WORD_ASSERTIONS | {"`": Assertion.LINE_START, "'": Assertion.LINE_END}
# A Perl class or control character, or `\]` where a later `]` seems intended to close the bracket.
_PERL_IN_BRACKET = re.compile(r"\\[dDsSwWtnr]|\\[pP]\{|\\x[0-9a-fA-F{]|\\\](?=(?:[^\[\\]|\\.)*\])")

log = logging.getLogger("crawler")


class PosixParser(Parser):
    is_perl = False

    def parse_group_prefix(self) -> bool:
        if self.accept(r"\?"):
            self.fail("(? is Perl syntax (a flag or a special group): add -P")
        return True

    def parse_escape(self) -> Node:
        character = self.expect(".", "it ends with a backslash")
        if character in _ASSERTIONS:
            return _ASSERTIONS[character]
        if name := {"d": "digit", "s": "space", "S": "space", "w": "word", "W": "word"}.get(character):
            return CharacterSet(self.get_class(name, character.isupper()), is_exact=character == "d")
        if character in "DtnrfvxupPAz":
            self.fail(f"\\{character} is Perl syntax, and POSIX reads it as a plain {character}: add -P")
        if character.isalnum() and self.is_ascii:
            log.warning("\\%s in a pattern matches a plain %s, as in GNU grep", character, character)
        return create_literal(character, "i" in self.flags, self.is_perl)

    def parse_bracket(self, depth: int) -> Ranges:
        is_negated, start = self.accept(r"\^"), self.position
        if self.accept(r":[^]\[-]*[^]\[:-][^]\[-]*:\]"):
            self.fail("a class must be inside brackets: [[:space:]], not [:space:]")
        items = list(self._parse_bracket_item())
        while not self.accept(r"\]"):
            if self.accept("-[^]]"):
                self.fail("a - in brackets must be first, last or part of a range")
            items += self._parse_bracket_item()
        for escape in re.compile(r"\\.").finditer(self.text, start, self.position):
            if match := _PERL_IN_BRACKET.match(self.text, escape.start()):
                self.fail(f"{match[0]} in brackets is Perl syntax, and POSIX reads a plain backslash: add -P")
        ranges = charsets.merge_ranges(items)
        return charsets.negate_ranges(ranges) if is_negated else charsets.subtract_ranges(ranges)

    def _parse_bracket_item(self) -> Ranges:
        low = high = self._parse_bracket_element()
        if isinstance(low, tuple):
            return low
        if self.accept("-(?!])"):
            high = self._parse_bracket_element()
        if isinstance(high, tuple):
            self.fail("a range in brackets cannot end with a class")
        ranges: Ranges = ((ord(low), ord(high)),)
        if "i" in self.flags and (low + high).isascii():
            # glibc compares capitals, so [A-z] then contains the letters and not the symbols between them.
            low, high = low.upper(), high.upper()
            ranges = charsets.subtract_ranges(((ord(low), ord(high)),), ((ord("a"), ord("z")),))
        if high < low:
            self.fail(f"the range {low}-{high} is in reverse order")
        return charsets.add_case_variants(ranges, self.is_perl) if "i" in self.flags else ranges

    def _parse_bracket_element(self) -> str | Ranges:
        """A character, which may bound a range, or a class."""
        if not (match := self.accept(r"\[([:.=])(.*?)\1\]")):
            return self.expect(r"(?!\[[:.=]).", "a [ is not closed")
        kind, name = match.groups()
        if kind == ":" and name in charsets.POSIX_CLASSES:
            return self.get_class("alpha" if "i" in self.flags and name in ("upper", "lower") else name)
        if kind == ":" or len(name) != 1:
            self.fail(f"there is no class {match[0]}")
        return name if kind == "." else create_literal(name, "i" in self.flags, self.is_perl).ranges
