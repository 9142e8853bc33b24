"""Perl syntax, as ripgrep's default engine reads it."""

from crawler.grep.regex import charsets
from crawler.grep.regex.charsets import Ranges, merge_ranges, negate_ranges, subtract_ranges
from crawler.grep.regex.nodes import Assertion, CharacterSet, Node
from crawler.grep.regex.parser import WORD_ASSERTIONS, Parser, create_literal

_ASSERTIONS = WORD_ASSERTIONS | {"A": Assertion.LINE_START, "z": Assertion.LINE_END}
_CONTROL_CHARACTERS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))


class PerlParser(Parser):
    is_perl = True

    def parse_group_prefix(self) -> bool | None:
        if self.accept(r"\?P?<[^\W\d][\w.\[\]]*>") or not self.accept(r"\?"):
            return True
        if not (match := self.accept(r"([imsUux]*)(?:-([imsUx]+))?([:)])")):
            self.fail("(? must begin a named group, (?: or the flags imsUx; look-around is not supported")
        self.flags = (self.flags | set(match[1])) - set(match[2] or "")
        return False if match[3] == ":" else None

    def parse_escape(self) -> Node:
        if match := self.accept("[bB<>Az]"):
            return _ASSERTIONS[match[0]]
        if isinstance(element := self._parse_escaped_element(), tuple):
            return CharacterSet(element, is_exact=False)
        if element == "\n":
            self.fail("\\n cannot match, since lines are matched one at a time")
        return create_literal(element, "i" in self.flags, self.is_perl)

    def _parse_escaped_element(self) -> str | Ranges:
        if match := self.accept("[dDsSwW]"):
            return self.get_class("\\" + match[0].lower(), match[0].isupper())
        if match := self.accept(r"([pP])(?:(\w)|\{([\w =:-]+)\})"):
            import regex

            try:
                ranges = self.get_class(f"\\p{{{match[2] or match[3]}}}")
            except regex.error:
                self.fail(f"there is no Unicode property \\{match[0]}")
            return self._fold_and_negate(ranges, match[1] == "P")
        if match := self.accept(
            r"(?i:[xu]\{[0-9a-f]{1,8}\})|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"
        ):
            if (code := int(match[0][1:].strip("{}"), 16)) > charsets.MAX_CODE_POINT or code >> 11 == 0x1B:
                self.fail(f"\\{match[0]} is not a Unicode character")
            return chr(code)
        character = self.expect(".", "it ends with a backslash")
        if character.isalnum() and character not in _CONTROL_CHARACTERS:
            self.fail(f"the escape \\{character} is not supported")
        return _CONTROL_CHARACTERS.get(character, character)

    def _fold_and_negate(self, ranges: Ranges, is_negated: bool) -> Ranges:
        ranges = charsets.add_case_variants(ranges, self.is_perl) if "i" in self.flags else ranges
        return negate_ranges(ranges) if is_negated else subtract_ranges(ranges)

    def parse_bracket(self, depth: int) -> Ranges:
        self.check_depth(depth)
        is_negated = bool(self.accept(r"\^"))
        prefix = self.accept(r"\]|-+") if self.skip_whitespace() else None
        ranges = self._parse_union(depth, [(ord(prefix[0][0]),) * 2] if prefix else [])
        while (operator := self.expect(r"\]|&&|--|~~", "a [ is not closed")) != "]":
            other = self._parse_union(depth, [])
            difference = subtract_ranges(ranges, other)
            if operator == "~~":
                difference = merge_ranges(difference + subtract_ranges(other, ranges))
            ranges = subtract_ranges(ranges, difference) if operator == "&&" else difference
        return negate_ranges(ranges) if is_negated else ranges

    def _parse_union(self, depth: int, items: list[tuple[int, int]]) -> Ranges:
        while self.skip_whitespace() and not self.accept(r"(?=\]|&&|--|~~)"):
            if match := self.accept(rf"\[:(\^?)({'|'.join(charsets.POSIX_CLASSES)}|ascii|word):\]"):
                items += self._fold_and_negate(charsets.get_class(match[2], is_ascii=True), bool(match[1]))
            elif self.accept(r"\["):
                items += self.parse_bracket(depth + 1)
            elif isinstance(low := self._parse_bracket_element(), tuple):
                items += low  # a - after a class is a literal, as in Perl
            else:
                high = self._parse_bracket_element() if self.accept("-(?![]-])") else low
                if isinstance(high, tuple) or high < low:
                    self.fail(f"the range that starts at {low} must end with a later character")
                items.append((ord(low), ord(high)))
        return self._fold_and_negate(merge_ranges(items), False)

    def _parse_bracket_element(self) -> str | Ranges:
        return self._parse_escaped_element() if self.accept(r"\\") else self.expect(".", "a [ is not closed")
