"""Writes a syntax tree in the syntax that Python's `re`, RE2 and Rust's `regex` share."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from crawler.grep.regex import charsets, nodes
from crawler.grep.regex.charsets import Ranges
from crawler.grep.regex.nodes import Assertion, Node
from crawler.grep.regex.parser import MAX_REPEAT_COUNT

BASIC_ASSERTIONS = {
    Assertion.LINE_START: "(?m:^)",
    Assertion.LINE_END: "(?m:$)",
    Assertion.WORD_BOUNDARY: r"\b",
    Assertion.NOT_WORD_BOUNDARY: r"\B",
}


class Translation(NamedTuple):
    source: str
    group_numbers: list[int]
    """For each capturing group of `source`, its number in the user's pattern."""

    def get_group_indexes(self, groups: tuple[int, ...]) -> list[list[int]]:
        """For each of `groups`, the groups of `source` that can hold it, numbered from 1."""
        if groups == (0,):
            return [[0]]
        return [[index for index, n in enumerate(self.group_numbers, 1) if n == group] for group in groups]


def format_set(ranges: Ranges, is_ascii: bool = False) -> str:
    ranges = charsets.subtract_ranges(ranges, charsets.NON_ASCII) if is_ascii else ranges
    items = ["-".join(map(_format_character, dict.fromkeys(bounds))) for bounds in ranges]
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return items[0]
    return f"[{''.join(items)}]" if items else r"[^\s\S]"


def _format_character(code: int) -> str:
    return chr(code) if code > 0x7F or chr(code).isalnum() else f"\\x{code:02x}"


def translate_tree(
    root: Node,
    format_ranges: Callable[[Ranges], str],
    assertions: Mapping[Assertion, str],
    max_repeat_product: int = MAX_REPEAT_COUNT**2,
) -> Translation:
    format_ranges = functools.cache(format_ranges)
    group_numbers: list[int] = []

    def write(node: Node) -> str:
        match node:
            case nodes.CharacterSet(ranges):
                return format_ranges(ranges)
            case Assertion():
                return assertions[node]
            case nodes.Concatenation(parts):
                return "".join(map(write, parts))
            case nodes.Alternation(parts):
                return f"(?:{'|'.join(map(write, parts))})"
            case nodes.LiteralList(literals, ranges_by_character):
                table = {ord(each): format_ranges(ranges) for each, ranges in ranges_by_character.items()}
                return "(?:" + "\n".join(literals).translate(table | {ord("\n"): "|"}) + ")"
            case nodes.Capture(body, number):
                group_numbers.append(number)
                return f"({write(body)})"
            case nodes.Repetition(body, minimum, maximum, is_lazy):
                # A count above the engine's limit becomes several consecutive repetitions.
                step, bounds = max_repeat_product // nodes.get_repeat_product(body) or 1, []
                while (maximum or minimum) > step:
                    bounds.append(f"{{{min(minimum, step)},{step}}}")
                    minimum, maximum = max(minimum - step, 0), maximum and maximum - step
                bounds.append(f"{{{minimum},{maximum or ''}}}")
                return "".join(f"(?:{write(body)}){each}{'?' * is_lazy}" for each in bounds)

    return Translation(write(root), group_numbers)
