"""Select the rows to plot from a stream, in bounded memory."""

import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

Row: TypeAlias = Sequence[Any]


class TopGroups:
    """Keep the `group_limit` terms with the highest score, each with its rows by their second cell.

    A term's rows must be adjacent. `select_rows` bounds the rows that are kept for a term.
    """

    def __init__(
        self,
        group_limit: int,
        compute_score: Callable[[Iterable[Row]], int],
        select_rows: Callable[[dict[Any, Row]], dict[Any, Row]] = lambda rows: rows,
    ) -> None:
        self._group_limit = group_limit
        self._compute_score = compute_score
        self._select_rows = select_rows
        self._groups: dict[str, dict[Any, Row]] = {}
        self.is_truncated = False

    def add_rows(self, rows: Iterable[Row]) -> None:
        for term, group in itertools.groupby(rows, operator.itemgetter(0)):
            if not term:
                continue
            if term not in self._groups and len(self._groups) >= 10 * self._group_limit:
                self._groups = self.get_groups()
            self._groups[term] = self._select_rows(
                self._groups.get(term, {}) | {row[1]: row for row in group}
            )

    def get_groups(self) -> dict[str, dict[Any, Row]]:
        """Return the groups in input order, or by descending score once some were dropped."""
        self.is_truncated |= len(self._groups) > self._group_limit
        if not self.is_truncated:
            return self._groups
        items = self._groups.items()
        return dict(
            heapq.nlargest(self._group_limit, items, lambda item: self._compute_score(item[1].values()))
        )
