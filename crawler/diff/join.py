"""Join the rows of both files, and classify and rank each term's change."""

from collections.abc import Sequence

import polars as pl

CHANGES = ("lost", "down", "up", "found", "failed", "removed", "added", "same")
_RANKS = {"lost": 0, "down": 1, "up": 1, "found": 1, "failed": 2, "removed": 3, "added": 4, "same": 5}
_CHANGE_TYPE = pl.Enum(CHANGES)


def get_order(keys: Sequence[str]) -> list[str]:
    """Return the columns that sort the most important change first."""
    return ["rank", "negative_size", *keys]


def group_rows(rows: pl.DataFrame, keys: Sequence[str], *, is_weighted: bool) -> pl.DataFrame:
    """Return one row for each key. A single aggregation both joins the files and merges repeated rows.

    `rows` has the keys, `is_new`, `count`, `is_unchecked`, and under `is_weighted` also `weight`.
    """
    is_new = pl.col("is_new")
    sides = {"old": ~is_new, "new": is_new}
    columns = [pl.when(is_side).then("count").alias(side) for side, is_side in sides.items()]
    aggregations = [
        pl.col("old", "new").max(),
        pl.col("old", "new").min().name.prefix("min_"),
        is_new.min().alias("is_only_new"),
        is_new.max().alias("is_in_new"),
        pl.col("is_unchecked").max(),
    ]
    weight = pl.lit(1.0)
    if is_weighted:
        columns += [
            pl.when(is_side).then("weight").alias(f"{side}_weight") for side, is_side in sides.items()
        ]
        weights = pl.col("old_weight", "new_weight")
        aggregations += [weights.sum(), weights.max().name.prefix("max_")]
        # The sum of only nulls is 0, and their maximum is null.
        weight = pl.coalesce(
            pl.when(pl.col(f"max_{side}_weight").is_not_null()).then(f"{side}_weight") for side in sides
        )
    grouped = (
        rows.lazy().with_columns(*columns, pl.col("is_unchecked") & is_new).group_by(keys).agg(aggregations)
    )
    return grouped.with_columns(weight=weight).collect(engine="streaming")


def classify_changes(terms: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    old, new = pl.col("old"), pl.col("new")
    conditions = {
        "removed": ~pl.col("is_in_new"),
        "failed": new.is_null() | pl.col("is_unchecked") | (old.is_null() & ~pl.col("is_only_new")),
        "added": pl.col("is_only_new"),
        "same": old == new,
        "lost": new == 0,
        "found": old == 0,
        "down": new < old,
    }
    change = pl.lit("up", _CHANGE_TYPE)
    for name, condition in reversed(conditions.items()):
        change = pl.when(condition).then(pl.lit(name, _CHANGE_TYPE)).otherwise(change)
    return terms.select(*keys, old, new, "is_unchecked", pl.col("weight").fill_null(0), change=change)


def rank_changes(terms: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Add the columns of `get_order`. The size is the difference or else the known count, weighted."""
    old, new = pl.col("old"), pl.col("new")
    hits = pl.when(old != new).then((new - old).abs()).otherwise(pl.coalesce(old, new, 0))
    return terms.select(
        *keys,
        old,
        new,
        "change",
        "weight",
        rank=pl.lit(pl.Series([_RANKS[name] for name in CHANGES], dtype=pl.UInt8)).gather(
            pl.col("change").to_physical()
        ),
        negative_size=-(hits * pl.col("weight")),
    )
