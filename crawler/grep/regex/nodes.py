"""The syntax tree of a pattern."""

from collections.abc import Iterator
from enum import Enum, auto
from math import inf
from typing import NamedTuple, TypeAlias

from crawler.grep.regex.charsets import Ranges

WILDCARD = "\ud800"
"""In a LiteralList, the `.` that matches any character. No decoded text contains this code point."""


class CharacterSet(NamedTuple):
    ranges: Ranges
    is_exact: bool = True
    """False if it was built from a named class, whose non-ASCII members an ASCII tree omits."""


class Assertion(Enum):
    LINE_START = auto()
    LINE_END = auto()
    WORD_START = auto()
    WORD_END = auto()
    WORD_BOUNDARY = auto()
    NOT_WORD_BOUNDARY = auto()
    NO_WORD_BEFORE = auto()
    NO_WORD_AFTER = auto()


class Concatenation(NamedTuple):
    parts: tuple["Node", ...]


class Alternation(NamedTuple):
    parts: tuple["Node", ...]


class Repetition(NamedTuple):
    body: "Node"
    minimum: int
    maximum: int | None
    is_lazy: bool = False


class Capture(NamedTuple):
    """A group that is part of the key. Other groups have no node."""

    body: "Node"
    number: int


class LiteralList(NamedTuple):
    """An alternation of many non-empty literals, without a node for each character."""

    literals: list[str]
    ranges_by_character: dict[str, Ranges]


Node: TypeAlias = CharacterSet | Assertion | Concatenation | Alternation | Repetition | Capture | LiteralList


def get_children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Concatenation | Alternation):
        return node.parts
    return (node.body,) if isinstance(node, Repetition | Capture) else ()


def iterate_nodes(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += get_children(node)


def get_length_bounds(node: Node) -> tuple[float, float]:
    """The minimum and the maximum number of characters in a match."""
    match node:
        case CharacterSet():
            return 1, 1
        case LiteralList(literals):
            return min(map(len, literals)), max(map(len, literals))
        case Assertion() | Concatenation(()):
            return 0, 0
        case Repetition(body, minimum, maximum):
            low, high = get_length_bounds(body)
            return low * minimum, high and high * (maximum or inf)
    lows, highs = zip(*map(get_length_bounds, get_children(node)), strict=True)
    return (min(lows), max(highs)) if isinstance(node, Alternation) else (sum(lows), sum(highs))


def get_expanded_size(node: Node) -> int:
    """The number of leaves, with each counted repetition expanded."""
    size = sum(map(get_expanded_size, get_children(node))) or 1
    return size * (node.maximum or node.minimum or 1) if isinstance(node, Repetition) else size


def get_repeat_product(node: Node) -> int:
    """The largest product of nested repetition counts."""
    product = max(map(get_repeat_product, get_children(node)), default=1)
    return product * (node.maximum or node.minimum or 1) if isinstance(node, Repetition) else product
