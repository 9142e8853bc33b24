"""The query AST. `builder` creates it from a key, and each service renders it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from crawler.count.query.template import Template


class UnsupportedQueryError(Exception):
    """The service cannot express a node exactly. The message gives the cause."""


@dataclass(slots=True)
class Phrase:
    text: str


@dataclass(slots=True)
class Raw:
    """A query in the service's own language, under `--raw`."""

    text: str


@dataclass(slots=True)
class And:
    operands: "list[Node]"
    """At least one is not a `Not`."""


class AllWords(And):
    """The words of a term under `--match all`. A stop word among them is ignored, not unmatched."""

    __slots__ = ()


@dataclass(slots=True)
class Or:
    operands: "list[Node]"


@dataclass(slots=True)
class Not:
    """It occurs only as an operand of `And`."""

    operand: "Node"


@dataclass(slots=True)
class YearRange:
    """Both years are included."""

    first: int
    last: int


@dataclass(slots=True)
class UserQuery:
    """`--query`, with `operand` as its `${term}`."""

    template: Template
    operand: "Node"
    cells: Mapping[str, str]


Node: TypeAlias = Phrase | Raw | And | Or | Not | YearRange | UserQuery


@dataclass(slots=True)
class Query:
    """One search. Most services take the years as a separate filter, so they are not in `expression`."""

    expression: Node | None
    """None matches all documents."""
    years: YearRange | None = None
    cells: Mapping[str, str] | None = None
    """The key's values by variable name, if it has more than the term."""
    histogram: YearRange | None = None
    """The years to count one by one, in a service that returns them in one search."""

    def get_filtered_expression(self) -> Node | None:
        if self.expression and self.years:
            return And([self.expression, self.years])
        return self.expression or self.years


def list_phrases(node: Node) -> list[str]:
    """Return the text of each leaf of `node`."""
    match node:
        case Phrase(text) | Raw(text):
            return [text]
        case And(operands) | Or(operands):
            return [text for operand in operands for text in list_phrases(operand)]
        case Not(operand) | UserQuery(_, operand):
            return list_phrases(operand)
    return []
