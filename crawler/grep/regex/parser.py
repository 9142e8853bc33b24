"""The grammar that the POSIX and the Perl syntax share, parsed by recursive descent."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, NoReturn

from crawler.grep.regex.charsets import Ranges, add_case_variants, get_class, negate_ranges
from crawler.grep.regex.nodes import (
    Alternation,
    Assertion,
    Capture,
    CharacterSet,
    Concatenation,
    Node,
    Repetition,
)
from crawler.pipeline.errors import UsageError

MAX_REPEAT_COUNT = 32767
MAX_DEPTH = 50
EMPTY = Concatenation(())
WORD_ASSERTIONS = {
    "b": Assertion.WORD_BOUNDARY,
    "B": Assertion.NOT_WORD_BOUNDARY,
    "<": Assertion.WORD_START,
    ">": Assertion.WORD_END,
}
_QUANTIFIER = re.compile(r"([*+?])|\{([0-9]*)(?:(,)([0-9]*))?([},])")
_OPERATOR_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@functools.lru_cache(maxsize=1 << 14)
def create_literal(character: str, ignore_case: bool, is_perl: bool) -> CharacterSet:
    ranges = ((ord(character), ord(character)),)
    return CharacterSet(add_case_variants(ranges, is_perl) if ignore_case else ranges)


class Parser(ABC):
    """Each `parse_` method reads one construct at `position` and advances past it."""

    is_perl: ClassVar[bool]

    def __init__(self, text: str, ignore_case: bool, groups: Collection[int], is_ascii: bool) -> None:
        self.text, self.groups, self.is_ascii = text, groups, is_ascii
        self.flags = {"i"} if ignore_case else set()
        self.position = self.group_count = self.class_count = self.max_depth = 0

    @abstractmethod
    def parse_group_prefix(self) -> bool | None:
        """Return whether the group captures, or None if it only sets flags and is already closed."""

    @abstractmethod
    def parse_escape(self) -> Node: ...

    @abstractmethod
    def parse_bracket(self, depth: int) -> Ranges: ...

    def fail(self, cause: str) -> NoReturn:
        excerpt = self.text if len(self.text) < 60 else self.text[:57] + "..."
        raise UsageError(f"invalid pattern '{excerpt}': {cause}")

    def accept(self, expression: str) -> re.Match[str] | None:
        """Advance past the regex `expression`, if it matches at `position`."""
        if match := re.compile(expression, re.DOTALL).match(self.text, self.position):
            self.position = match.end()
        return match

    def expect(self, expression: str, cause: str) -> str:
        return (self.accept(expression) or self.fail(cause))[0]

    def check_depth(self, depth: int) -> None:
        self.max_depth = max(self.max_depth, depth)
        if depth > MAX_DEPTH:
            self.fail(f"groups and repetitions are nested more than {MAX_DEPTH} deep")

    def get_class(self, name: str, is_negated: bool = False) -> Ranges:
        self.class_count += 1
        return negate_ranges(get_class(name, self.is_ascii)) if is_negated else get_class(name, self.is_ascii)

    def parse_pattern(self) -> Node:
        node = self.parse_alternation(0)
        if max(self.groups, default=0) > self.group_count:
            self.fail(f"it has no group {max(self.groups)}: put parentheses around the part to count")
        return node

    def parse_alternation(self, depth: int) -> Node:
        branches = [self.parse_concatenation(depth)]
        while self.accept(r"\|"):
            branches.append(self.parse_concatenation(depth))
        return branches[0] if len(branches) == 1 else Alternation(tuple(branches))

    def parse_concatenation(self, depth: int) -> Node:
        parts: list[Node] = []
        while self.skip_whitespace() not in ("", "|", ")" if depth else ""):
            outer_depth, self.max_depth = self.max_depth, depth
            has_operand = parts or not _QUANTIFIER.match(self.text, self.position)
            if not has_operand and self.is_perl:
                self.fail("a repetition operator has no operand")
            part = self.parse_atom(depth) if has_operand else EMPTY
            while self.skip_whitespace() and (match := _QUANTIFIER.match(self.text, self.position)):
                self.check_depth(self.max_depth + 1)
                part = self.parse_repetition(part, match)
            self.check_depth(outer_depth)
            parts += part.parts if isinstance(part, Concatenation) else [part]
        return Concatenation(tuple(parts))

    def skip_whitespace(self) -> str:
        """Skip whitespace and comments under `(?x)`, and return the next character."""
        if "x" in self.flags:
            self.accept(r"\s*(#.*)?")
        return self.text[self.position : self.position + 1]

    def parse_repetition(self, body: Node, match: re.Match[str]) -> Node:
        self.position = match.end()
        operator, low, comma, high, closing = match.groups("")
        if not operator and (closing != "}" or not (low or comma)):
            self.fail("a repetition is written {N}, {N,}, {,M} or {N,M}")
        if max(float(low or 0), float(high or 0)) > MAX_REPEAT_COUNT:
            self.fail(f"a repetition count is above {MAX_REPEAT_COUNT}")
        minimum = int(float(low or 0))
        maximum = int(float(high)) if high else None if comma else minimum
        minimum, maximum = _OPERATOR_BOUNDS.get(operator, (minimum, maximum))
        if maximum is not None and maximum < minimum:
            self.fail(f"the minimum of {match[0]} is above its maximum")
        if (is_lazy := bool(self.accept(r"\?"))) and not self.is_perl:
            self.fail(f"{match[0]}? is Perl syntax (a lazy repetition): add -P")
        return EMPTY if maximum == 0 else Repetition(body, minimum, maximum, is_lazy != ("U" in self.flags))

    def parse_atom(self, depth: int) -> Node:
        character, class_count = self.text[self.position], self.class_count
        self.position += 1
        match character:
            case "(":
                return self.parse_group(depth + 1)
            case "[":
                return CharacterSet(self.parse_bracket(depth), class_count == self.class_count)
            case "\\":
                if self.accept("[1-9]"):
                    self.fail("back-references are not supported, since they can take exponential time")
                return self.parse_escape()
            case ".":
                return CharacterSet(negate_ranges(()))
            case "^" | "$":
                return Assertion.LINE_START if character == "^" else Assertion.LINE_END
            case ")" | "{" if self.is_perl:
                self.fail(f"write \\{character} for a literal {character}")
        return create_literal(character, "i" in self.flags, self.is_perl)

    def parse_group(self, depth: int) -> Node:
        self.check_depth(depth)
        outer_flags = self.flags
        if (is_capturing := self.parse_group_prefix()) is None:
            return EMPTY
        number = self.group_count = self.group_count + is_capturing
        body = self.parse_alternation(depth)
        self.expect(r"\)", "a ( is not closed")
        self.flags = outer_flags
        return Capture(body, number) if is_capturing and number in self.groups else body
