"""Build the AST of a `QueryKey`. `--match`, synonyms, exclusions, years and pairs are defined here only."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from crawler.count.config import Search
from crawler.count.models import InvalidQueryError, QueryKey
from crawler.count.query.lists import split_values
from crawler.count.query.nodes import AllWords, And, Node, Not, Or, Phrase, Query, Raw, UserQuery, YearRange
from crawler.count.query.template import TERM, Template
from crawler.pipeline.errors import UsageError

YEAR = "year"
OTHER = "other"
OTHER_SYNONYMS = "other_synonyms"
OTHER_EXCLUDE = "other_exclude"


class Scope(Enum):
    """How much of a row's query replaces `${term}` in one copy of `--query`."""

    PHRASE = auto()
    TERM = auto()
    """The words of one term or synonym, under `--match`."""
    ROW = auto()
    """The term with its synonyms and exclusions."""


def has_alphanumeric(text: str) -> bool:
    return any(map(str.isalnum, text))


def require_alphanumeric(text: str) -> None:
    if not has_alphanumeric(text):
        raise InvalidQueryError("the service cannot search for text with no letter or digit")


def list_variables(search: Search, placeholders: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of a key's values, and those of them that are input columns."""
    generated = [YEAR] if search.years else []
    if search.cross is not None:
        generated.append(OTHER)
        generated += [OTHER_SYNONYMS] if search.synonyms else []
        generated += [OTHER_EXCLUDE] if search.exclude else []
    for option, column in (("--synonyms", search.synonyms), ("--exclude", search.exclude)):
        if column in (TERM, *generated):
            raise UsageError(f"{option} cannot use a column named {column}: give the column's number")
    names = [*placeholders, search.synonyms, search.exclude]
    columns = tuple(dict.fromkeys(name for name in names if name and name not in (TERM, *generated)))
    return (TERM, *columns, *generated), columns


class QueryBuilder:
    def __init__(
        self,
        search: Search,
        variables: Sequence[str],
        *,
        template: Template | None,
        scope: Scope,
        filters_years: bool,
        indexes_punctuation: bool,
    ) -> None:
        """Without `indexes_punctuation`, a synonym, exclusion or word with no letter or digit is omitted."""
        self._search = search
        self._variables = variables
        self._template = template
        self._scope = scope if template else None
        self._filters_years = filters_years
        self._is_searchable = bool if indexes_punctuation else has_alphanumeric

    def build_query(self, key: QueryKey) -> Query:
        if isinstance(key, str):
            return Query(self._build_row(key, "", "", {}) if key else None)
        search, cells = self._search, dict(zip(self._variables, key, strict=True))
        year = cells[YEAR] if self._filters_years else ""
        query = Query(None, YearRange(int(year), int(year)) if year else None, cells)
        if key[0]:
            synonyms, exclusions = (cells.get(name or "", "") for name in (search.synonyms, search.exclude))
            query.expression = self._build_row(key[0], synonyms, exclusions, cells)
            if search.cross is not None and cells[OTHER]:
                synonyms, exclusions = cells.get(OTHER_SYNONYMS, ""), cells.get(OTHER_EXCLUDE, "")
                other = self._build_row(cells[OTHER], synonyms, exclusions, cells)
                query.expression = And([query.expression, other])
        return query

    def _build_row(self, term: str, synonyms: str, exclusions: str, cells: Mapping[str, str]) -> Node:
        if synonyms:
            terms = dict.fromkeys(filter(self._is_searchable, [term, *self._split_cell(synonyms)])) or [term]
            node = _join_alternatives([self._build_term(text, cells) for text in terms])
        else:
            node = self._build_term(term, cells)
        if exclusions and (phrases := self._split_cell(exclusions)):
            excluded = [
                self._apply_template(Scope.TERM, self._build_phrase(text, cells), cells) for text in phrases
            ]
            node = And([node, *map(Not, excluded)])
        return self._apply_template(Scope.ROW, node, cells)

    def _build_term(self, text: str, cells: Mapping[str, str]) -> Node:
        match = self._search.match
        words = [] if match == "phrase" else list(dict.fromkeys(filter(self._is_searchable, text.split())))
        phrases = [self._build_phrase(word, cells) for word in words or [text]]
        # An engine may split even one word, such as x-ray, which under `all` need not be adjacent.
        node = AllWords(phrases) if match == "all" else _join_alternatives(phrases)
        return self._apply_template(Scope.TERM, node, cells)

    def _build_phrase(self, text: str, cells: Mapping[str, str]) -> Node:
        return self._apply_template(Scope.PHRASE, Raw(text) if self._search.raw else Phrase(text), cells)

    def _apply_template(self, scope: Scope, node: Node, cells: Mapping[str, str]) -> Node:
        return UserQuery(self._template, node, cells) if scope is self._scope and self._template else node

    def _split_cell(self, cell: str) -> list[str]:
        return list(dict.fromkeys(filter(self._is_searchable, split_values(cell, is_raw=self._search.raw))))


def _join_alternatives(nodes: list[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else Or(nodes)
