"""Proves properties of a pattern by exploring the states of its Thompson automaton.

POSIX requires the leftmost-longest match. Python's `re` and Rust's `regex` find the leftmost-first one, and
`re` backtracks. For most patterns the two matches never differ, and backtracking is cheap.
"""

from collections.abc import Iterable
from typing import NamedTuple

from crawler.grep.regex import nodes
from crawler.grep.regex.charsets import Alphabet
from crawler.grep.regex.nodes import Alternation, Assertion, Concatenation, Node, Repetition
from crawler.grep.regex.pattern import Pattern, Tree

_MAX_STEPS = 200_000
_MAX_EXPANDED_SIZE = 5000
_MATCH = 0

Side = bool | None
"""Whether the character on one side of a position is a word character. None at the line's start or end."""


class Analysis(NamedTuple):
    root: Node | None
    """A tree whose leftmost-first matches give the pattern's keys, if one was found."""
    is_unambiguous: bool = False
    """No text reaches one state by two paths, so backtracking takes linear time from each start position."""


def analyze_pattern(pattern: Pattern, is_ascii: bool) -> Analysis:
    tree = pattern.get_tree(is_ascii)
    minimum, maximum = nodes.get_length_bounds(tree.root)
    needs_longest = (
        bool(pattern.groups) and not pattern.is_perl and minimum != maximum and not tree.list_length
    )
    has_empty_loop = any(
        isinstance(node, Repetition) and node.maximum != 1 and not nodes.get_length_bounds(node.body)[0]
        for node in nodes.iterate_nodes(tree.root)
    )
    if not (has_empty_loop or tree.list_length or nodes.get_expanded_size(tree.root) > _MAX_EXPANDED_SIZE):
        # The order of alternatives decides what a group contains, so it can change only for whole matches.
        can_reorder = needs_longest and pattern.groups == (0,)
        for root in [tree.root, _sort_alternatives(tree.root)] if can_reorder else [tree.root]:
            if (analysis := _Automaton(tree).explore(root, needs_longest)).root is not None:
                return analysis
    return Analysis(None if needs_longest else tree.root)


def _sort_alternatives(node: Node) -> Node:
    if isinstance(node, Repetition):
        return node._replace(body=_sort_alternatives(node.body))
    parts = list(map(_sort_alternatives, nodes.get_children(node)))
    if isinstance(node, Alternation):
        parts.sort(key=lambda part: nodes.get_length_bounds(part)[::-1], reverse=True)
    return type(node)(tuple(parts)) if isinstance(node, Alternation | Concatenation) else node


class _Automaton:
    """A state has a condition, and its successors in priority order."""

    def __init__(self, tree: Tree) -> None:
        self._alphabet = Alphabet([*tree.sets, tree.word])
        self._word_symbols = self._alphabet.symbols[tree.word]
        self._sides: tuple[Side, ...] = (None, False, True) if tree.assertions else (False,)
        self._states: list[tuple[set[int] | Assertion | None, list[int]]] = [(set(), [])]
        self._step_count = 0
        self._is_unambiguous = True

    def explore(self, root: Node, needs_longest: bool) -> Analysis:
        """Run the leftmost-first and the leftmost-longest rule together, until no new state pair appears."""
        start: tuple[int, ...] = (self._add_node(root, _MATCH),)
        stack = [(start, start, before) for before in self._sides]
        visited = set(stack)
        while stack and self._step_count < _MAX_STEPS and (needs_longest or self._is_unambiguous):
            first_states, all_states, before = stack.pop()
            for after in self._sides:
                preferred, reachable = (
                    self._close(each, before, after) for each in (first_states, all_states)
                )
                if _MATCH in preferred:
                    del preferred[preferred.index(_MATCH) :]  # a match discards the states of lower priority
                elif _MATCH in reachable and needs_longest:
                    return Analysis(None)
                preferred_moves = self._get_moves(preferred)
                for symbol, states in self._get_moves(reachable).items():
                    state = (tuple(preferred_moves.get(symbol, ())), tuple(sorted(states)), after)
                    if (symbol in self._word_symbols) == after and state not in visited:
                        visited.add(state)
                        stack.append(state)
        return Analysis(None if stack and needs_longest else root, self._is_unambiguous and not stack)

    def _add_state(self, condition: set[int] | Assertion | None, *successors: int) -> int:
        self._states.append((condition, list(successors)))
        return len(self._states) - 1

    def _add_node(self, node: Node, successor: int) -> int:
        """Return the state that matches `node` and continues at `successor`."""
        match node:
            case nodes.CharacterSet(ranges):
                return self._add_state(self._alphabet.symbols[ranges], successor)
            case Assertion():
                return self._add_state(node, successor)
            case Alternation(parts):
                return self._add_state(None, *(self._add_node(part, successor) for part in parts))
            case Repetition(body, minimum, maximum):
                entry = successor
                if maximum is None:
                    entry = self._add_state(None, successor)
                    self._states[entry][1].insert(0, self._add_node(body, entry))
                for _ in range((maximum or minimum) - minimum):
                    entry = self._add_state(None, self._add_node(body, entry), successor)
                return self._add_node(Concatenation((body,) * minimum), entry)
        for part in reversed(nodes.get_children(node)):
            successor = self._add_node(part, successor)
        return successor

    def _close(self, states: tuple[int, ...], before: Side, after: Side) -> list[int]:
        """The epsilon closure: the states that consume a character or match, in priority order."""
        closure, visited, stack = [], set(), list(reversed(states))
        while stack:
            if (state := stack.pop()) in visited:
                self._is_unambiguous &= state == _MATCH
                continue
            visited.add(state)
            condition, successors = self._states[state]
            if isinstance(condition, set):
                closure.append(state)
            elif condition is None or _evaluate_assertion(condition, before, after):
                stack += reversed(successors)
        self._step_count += len(visited)
        return closure

    def _get_moves(self, states: Iterable[int]) -> dict[int, list[int]]:
        moves: dict[int, list[int]] = {}
        for condition, successors in map(self._states.__getitem__, states):
            for symbol in condition if isinstance(condition, set) else ():
                moves.setdefault(symbol, []).extend(successors)
                self._step_count += 1
        return moves


def _evaluate_assertion(assertion: Assertion, before: Side, after: Side) -> bool:
    match assertion:
        case Assertion.LINE_START | Assertion.LINE_END:
            return (before if assertion is Assertion.LINE_START else after) is None
        case Assertion.WORD_BOUNDARY | Assertion.NOT_WORD_BOUNDARY:
            return (bool(before) != bool(after)) == (assertion is Assertion.WORD_BOUNDARY)
        case Assertion.WORD_START | Assertion.NO_WORD_BEFORE:
            return not before and (bool(after) or assertion is Assertion.NO_WORD_BEFORE)
        case Assertion.WORD_END | Assertion.NO_WORD_AFTER:
            return not after and (bool(before) or assertion is Assertion.NO_WORD_AFTER)
