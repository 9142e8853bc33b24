"""What the report and the plot show of a comparison. Its size does not depend on the number of terms."""

import math
from collections.abc import Sequence

import polars as pl

MAX_TABLE_ROWS = 25
TABLE_CHANGES = {
    "lost": ("lost",),
    "losses": ("down",),
    "gains": ("up", "found"),
    "unmatched": ("failed", "removed", "added"),
}
_FINE_BINS_PER_DECADE = 60
_MAX_BINS_PER_AXIS = 60


class Highlights:
    def __init__(self, order: Sequence[str]) -> None:
        self._order = order
        self.tables: dict[str, pl.DataFrame] = {}
        self._bins: list[pl.DataFrame] = []

    def add_terms(self, terms: pl.DataFrame, ranked_terms: pl.DataFrame) -> None:
        for name, changes in TABLE_CHANGES.items():
            rows = ranked_terms.filter(pl.col("change").is_in(changes))
            rows = pl.concat([rows, self.tables.get(name, rows.clear())])
            self.tables[name] = rows.bottom_k(MAX_TABLE_ROWS, by=self._order).sort(self._order)
        counts = pl.col("old", "new")
        # The bin of 0 is negative infinity.
        bins = terms.filter(~pl.col("change").is_in(TABLE_CHANGES["unmatched"])).select(
            "change",
            (counts.log10() * _FINE_BINS_PER_DECADE).floor().name.suffix("_bin"),
            counts.cast(pl.Float64),
            term_count=pl.lit(1, pl.Int64),
        )
        self._bins = [_sum_bins(pl.concat([bins, *self._bins]))]

    def get_points(self) -> list[tuple[str, float, float, int]]:
        """Return (change, mean old count, mean new count, term count) for each cell of a log-log grid."""
        bins, indexes = self._bins[0], pl.col("old_bin", "new_bin")
        max_index = bins.select(pl.max_horizontal(indexes, 1).max()).item() or 1
        bins = _sum_bins(bins.with_columns((indexes / math.ceil(max_index / _MAX_BINS_PER_AXIS)).floor()))
        return (
            bins.select("change", pl.col("old", "new") / pl.col("term_count"), "term_count")
            .sort(pl.all())
            .rows()
        )


def _sum_bins(bins: pl.DataFrame) -> pl.DataFrame:
    return bins.group_by("change", "old_bin", "new_bin").sum()
