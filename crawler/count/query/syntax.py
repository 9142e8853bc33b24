"""Render the query AST in a Boolean query language, so that no term is read as an operator."""

import re
from collections.abc import Sequence

from crawler.count.models import InvalidQueryError
from crawler.count.query.builder import Scope, has_alphanumeric, require_alphanumeric
from crawler.count.query.nodes import (
    And,
    Node,
    Not,
    Or,
    Phrase,
    Raw,
    UnsupportedQueryError,
    UserQuery,
    YearRange,
)
from crawler.count.query.template import TERM, Template

_QUERY_SYNTAX = r"""(?x)
      \s(?:AND|OR|NOT|&&|\|\|)\s | ^NOT\s      # operators
    | ^".+"$ | "~\d                            # a phrase that is already quoted
    | (?:^|[\s(])[A-Za-z_][\w.]*:[\w"(\[*]     # field:value
    | \w\[[A-Za-z/ ]+\] | "\[                  # value[field]
    | \w\w\*(?:\s|$) | \w\s[+-][A-Za-z"]       # wildcards, and required or excluded words
"""


def is_query_syntax(term: str) -> bool:
    """Whether `term` appears to be written in a query language, and so to need `--raw`."""
    return bool(re.search(_QUERY_SYNTAX, term))


class TextSyntax:
    """A language with quoted phrases, AND, OR, NOT and parentheses, and no escape sequences."""

    and_separator = " AND "
    not_separator = " NOT "
    reserved_characters = '"“”„\\*?'
    supports_field_groups = False
    """Whether `field:(a OR b)` is valid."""

    def __init__(self, *, prefix: str = "", suffix: str = "", reserved: str = "") -> None:
        """`prefix` and `suffix` apply `--field` to a phrase. A phrase cannot hold `reserved`."""
        self._prefix, self._suffix = prefix, suffix
        self._reserved_to_space = dict.fromkeys(map(ord, reserved + self.reserved_characters), " ")

    def escape_phrase(self, text: str) -> str:
        """Replace what would end the phrase or be a wildcard by a space, as the index's tokenizer does."""
        require_alphanumeric(text)
        return " ".join(text.translate(self._reserved_to_space).split())

    def apply_field(self, phrase: str) -> str:
        return f"{self._prefix}{phrase}{self._suffix}"

    def render_years(self, years: YearRange) -> str:
        raise UnsupportedQueryError("its query language has no year filter")

    def render(self, node: Node, *, has_field: bool = False) -> str:
        """With `has_field`, `--query` names the field, so `--field` is not applied."""
        match node:
            case Phrase(text):
                phrase = f'"{self.escape_phrase(text)}"'
                return phrase if has_field else self.apply_field(phrase)
            case Raw(text):
                return text
            case And([operand]):
                return self.render(operand, has_field=has_field)
            case And(operands):
                required: list[Node] = [operand for operand in operands if not isinstance(operand, Not)]
                excluded = [operand.operand for operand in operands if isinstance(operand, Not)]
                return self.render_conjunction(required, excluded, has_field)
            case Or(operands):
                return self.render_disjunction(operands, has_field)
            case YearRange():
                return self.render_years(node)
            case UserQuery():
                return self._render_user_query(node)
        raise UnsupportedQueryError("NOT needs an operand to subtract from")

    def render_conjunction(self, required: list[Node], excluded: list[Node], has_field: bool) -> str:
        text = self.and_separator.join(self.render_operand(node, has_field) for node in required)
        return self.not_separator.join([text, *(self.render_operand(node, has_field) for node in excluded)])

    def render_disjunction(self, operands: list[Node], has_field: bool) -> str:
        return " OR ".join(self.render_operand(node, has_field) for node in operands)

    def render_operand(self, node: Node, has_field: bool) -> str:
        while isinstance(node, And) and len(node.operands) == 1:
            node = node.operands[0]
        text = self.render(node, has_field=has_field)
        return text if isinstance(node, Phrase | YearRange) else self.render_group(text)

    def render_group(self, text: str) -> str:
        return f"({text})"

    def render_placeholder(self, node: Node, has_field: bool) -> str:
        """Render a `${term}` that may be a group."""
        return self.render_operand(node, has_field)

    def get_scope(self, template: Template) -> Scope:
        """Return the largest part of a query that every `${term}` of `template` can hold."""
        indexes = [
            index for index, placeholder in enumerate(template.placeholders) if placeholder.name == TERM
        ]
        if not all(self._accepts_group(template, index) for index in indexes):
            return Scope.PHRASE
        return Scope.ROW if len(indexes) == 1 else Scope.TERM

    def _accepts_group(self, template: Template, index: int) -> bool:
        if template.placeholders[index].is_quoted or template.literals[index + 1].startswith(("[", "~")):
            return False
        return self.supports_field_groups or not template.literals[index].endswith(":")

    def _render_user_query(self, node: UserQuery) -> str:
        template, operand = node.template, node.operand
        parts = [template.literals[0]]
        for index, (name, is_quoted) in enumerate(template.placeholders):
            if name != TERM:
                text = self._render_cell(name, node.cells[name], is_quoted)
            elif self._accepts_group(template, index):
                text = self.render_placeholder(operand, has_field=template.literals[index].endswith(":"))
            elif is_quoted and isinstance(operand, Phrase | Raw):
                text = self.escape_phrase(operand.text)
            else:
                text = self.render(operand, has_field=True)
            parts += text, template.literals[index + 1]
        return "".join(parts)

    def _render_cell(self, name: str, cell: str, is_quoted: bool) -> str:
        if not cell:
            raise InvalidQueryError(f"the cell for ${{{name}}} in --query is empty")
        text = self.escape_phrase(cell)
        return text if is_quoted or (text.isascii() and text.isdigit()) else f'"{text}"'


class LuceneSyntax(TextSyntax):
    """The language of Solr and of `query_string`, in which a phrase can hold any character.

    Lucene drops a clause that its analyser reduces to no token, such as a stop word or punctuation, and
    the other clauses then match alone. An alternative that matches no document keeps such a clause.
    """

    supports_field_groups = True
    _NO_MATCH = Phrase("zzqxnomatchxqzz")

    def __init__(self, fields: Sequence[str] = ()) -> None:
        """Each phrase is searched in any of `fields`, or else in the request's default field."""
        super().__init__()
        self._fields = [escape_field_name(field) for field in fields]

    def escape_phrase(self, text: str) -> str:
        return text.replace("\\", "\\\\").replace('"', '\\"')

    def apply_field(self, phrase: str) -> str:
        if not self._fields:
            return phrase
        return self.render_group(" OR ".join(f"{field}:{phrase}" for field in self._fields))

    def render_conjunction(self, required: list[Node], excluded: list[Node], has_field: bool) -> str:
        if excluded:
            required = [Or([node, self._NO_MATCH]) for node in required]
        return super().render_conjunction(required, excluded, has_field)

    def render_placeholder(self, node: Node, has_field: bool) -> str:
        return self.render_operand(
            Or([node, self._NO_MATCH]) if _may_have_no_token(node) else node, has_field
        )


def _may_have_no_token(node: Node) -> bool:
    if isinstance(node, And | Or):
        return all(map(_may_have_no_token, node.operands))
    return isinstance(node, Phrase) and not has_alphanumeric(node.text)


def escape_field_name(name: str) -> str:
    return re.sub(r"[^\w.]", r"\\\g<0>", name)


def list_query_fields(template: Template) -> list[str]:
    """Return the fields that a Lucene `--query` names directly before `${term}`."""
    pairs = zip(template.literals, template.placeholders, strict=False)
    matches = (
        re.search(r'(\w[\w.]*):[("]*$', literal) for literal, placeholder in pairs if placeholder.name == TERM
    )
    return list(dict.fromkeys(match[1] for match in matches if match))
