"""Discards the lines that lack a literal that every match contains, at about the speed of reading them."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import stringzilla

from crawler.grep.regex import nodes
from crawler.grep.regex.charsets import Ranges
from crawler.grep.regex.engines import encode_text
from crawler.grep.regex.nodes import Alternation, CharacterSet, LiteralList, Node

_MAX_MEMBERS = 16
_MAX_LITERAL_LENGTH = 32
_MIN_BITS = 6
_FREE_HITS = 64
_format_byte = r"\x{:02x}".format


class RequiredLiterals(NamedTuple):
    """Every match contains one of `expressions`, in Hyperscan's syntax. `bits` rates the weakest."""

    bits: float
    expressions: frozenset[str]
    text: bytes = b""
    """The only string that `expressions` match, if there is just one."""


_NO_LITERALS = RequiredLiterals(0, frozenset())


def find_required_literals(node: Node) -> Iterator[RequiredLiterals]:
    if isinstance(node, Alternation):
        best = [max(find_required_literals(part), default=_NO_LITERALS) for part in node.parts]
        if (bits := min(best).bits) >= _MIN_BITS:
            yield RequiredLiterals(bits, frozenset().union(*(each.expressions for each in best)))
    elif not isinstance(node, LiteralList):
        run: list[Ranges] = []
        for part in (*_flatten_node(node), None):
            if type(part) is CharacterSet and part.is_exact and 0 < _get_size(part.ranges) <= _MAX_MEMBERS:
                run.append(part.ranges)
                continue
            if (bits := sum(_MIN_BITS - math.log2(_get_size(each)) for each in run)) >= _MIN_BITS:
                sets = list(map(_encode_set, run[:_MAX_LITERAL_LENGTH]))
                variants = [variant for each in sets for variant in each[1:]]
                expressions = ["".join(each[0] for each in sets), *variants]
                text = "".join(chr(each[0][0]) for each in run) if bits == _MIN_BITS * len(run) else ""
                yield RequiredLiterals(bits, frozenset(expressions), encode_text(text))
            run = []
            if isinstance(part, Alternation | LiteralList):
                yield from find_required_literals(part)
    elif nodes.WILDCARD not in node.ranges_by_character:
        encodings = {ord(each): _encode_set(ranges) for each, ranges in node.ranges_by_character.items()}
        text = "\n".join(node.literals).translate({code: each[0] for code, each in encodings.items()})
        expressions = text.split("\n") + [variant for each in encodings.values() for variant in each[1:]]
        yield RequiredLiterals(_MIN_BITS * min(map(len, node.literals)), frozenset(expressions))


def _flatten_node(node: Node) -> Iterator[Node | None]:
    """What every match contains, in order. None is a gap of unknown content."""
    if isinstance(node, CharacterSet | Alternation | LiteralList):
        yield node
    elif isinstance(node, nodes.Repetition):
        is_set = isinstance(node.body, CharacterSet)
        copy_count = min(node.minimum, _MAX_LITERAL_LENGTH if is_set else 1)
        yield from (required := list(_flatten_node(node.body)) * copy_count if copy_count else [])
        if node.maximum != copy_count:
            yield from [None, *required] if is_set else [None]
    else:
        for part in nodes.get_children(node):
            yield from _flatten_node(part)


def _get_size(ranges: Ranges) -> int:
    return sum(high - low + 1 for low, high in ranges)


@functools.cache
def _encode_set(ranges: Ranges) -> list[str]:
    """An expression for each UTF-8 length of the members, shortest first. Under -i, s has a long s."""
    by_length: dict[int, list[bytes]] = {}
    for member in (encode_text(chr(code)) for low, high in ranges for code in range(low, high + 1)):
        by_length.setdefault(len(member), []).append(member)
    columns = [zip(*members, strict=True) for members in by_length.values()]
    return ["".join(f"[{''.join(map(_format_byte, column))}]" for column in each) for each in columns]


class Prefilter:
    """Each hit costs Python calls, so a scan stops as soon as hits are too frequent."""

    def __init__(self, literals: RequiredLiterals) -> None:
        _, self._expressions, self._text = literals
        # The other engines slow down with many expressions.
        self._min_bytes_per_hit = 2000 if len(self._expressions) <= 32 else 300
        self._lock, self._thread_state = threading.Lock(), threading.local()

    def filter_block(self, block: bytes) -> bytes | None:
        """The lines of `block` that contain a literal, or None if they are too many."""
        return self._find_text(block) if self._text else self._find_expressions(block)

    def _find_text(self, block: bytes) -> bytes | None:
        """StringZilla scans as fast as Hyperscan, and does not wait for the GIL at each hit."""
        find, text, lines, line_end = stringzilla.Str(block).find, self._text, [], 0
        while (start := find(text, line_end)) >= 0:
            line_end = block.index(b"\n", start) + 1
            lines.append(block[block.rfind(b"\n", 0, start) + 1 : line_end])
            if (len(lines) - _FREE_HITS) * self._min_bytes_per_hit > line_end:
                return None
        return b"".join(lines)

    @functools.cached_property
    def _database(self) -> Any:
        try:
            import hyperscan
        except ImportError:  # it has no build for some platforms, and the result is the same without it
            return None
        try:
            (database := hyperscan.Database()).compile([each.encode() for each in self._expressions])
        except hyperscan.error:  # too many expressions, or an unsupported processor
            return None
        return database

    def _find_expressions(self, block: bytes) -> bytes | None:
        with self._lock:
            if (database := self._database) is None:
                return None
        import hyperscan

        if not hasattr(self._thread_state, "scratch"):
            self._thread_state.scratch = hyperscan.Scratch(database)
        ends: list[int] = []

        def record_hit(_id: int, _start: int, end: int, _flags: int, _context: object) -> bool:
            ends.append(end)
            return (len(ends) - _FREE_HITS) * self._min_bytes_per_hit > end

        try:
            database.scan(block, record_hit, scratch=self._thread_state.scratch)
        except hyperscan.ScanTerminated:
            return None
        lines, line_end = [], 0
        for end in sorted(ends):
            if end > line_end:
                line_end = block.index(b"\n", end) + 1
                lines.append(block[block.rfind(b"\n", 0, end) + 1 : line_end])
        return b"".join(lines)
