"""The `diff` job: read both files, join them by partition, and keep the totals and the ranked rows."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from crawler.diff import join
from crawler.diff.gate import Gate
from crawler.diff.highlights import Highlights
from crawler.diff.layout import get_key_column
from crawler.diff.reader import ResultFile
from crawler.diff.spill import Partitions, SortedRuns, SpillFile
from crawler.diff.summary import Summary
from crawler.pipeline.errors import UsageError

log = logging.getLogger("crawler")


@dataclass(frozen=True)
class Comparison:
    key_names: list[str]
    has_years: bool
    summary: Summary
    highlights: Highlights | None
    sorted_runs: SortedRuns
    top: int | None

    def iterate_rows(self) -> Iterator[pl.DataFrame]:
        """Yield at least one frame of output rows, the most important first."""
        remaining = self.top
        for frame in self.sorted_runs:
            yield self.select_output_columns(frame.slice(0, remaining))
            if remaining is not None and (remaining := remaining - frame.height) <= 0:
                return

    def select_output_columns(self, terms: pl.DataFrame) -> pl.DataFrame:
        """Return the columns of the command's output, followed by `weight`."""
        old, new = pl.col("old"), pl.col("new")
        keys = {name: pl.col(get_key_column(name)) for name in self.key_names}
        if self.has_years:
            keys["year"] = keys["year"].cast(pl.Int64, strict=False)
        ratio = pl.when(old > 0).then(new / old).round_sig_figs(6)
        return terms.select(
            **keys, old=old, new=new, delta=new - old, ratio=ratio, change="change", weight="weight"
        )


@contextlib.contextmanager
def compare_files(
    old: ResultFile,
    new: ResultFile,
    gate: Gate | None,
    *,
    top: int | None,
    includes_unchanged: bool,
    keeps_highlights: bool,
) -> Iterator[Comparison]:
    with SpillFile() as spill_file:
        partitions = _read_files(old, new, spill_file)
        key_names = old.key_names
        keys = [get_key_column(name) for name in key_names]
        order = join.get_order(keys)
        summary = Summary(gate, old.weight_column, "terms" if len(keys) == 1 else "rows")
        highlights = Highlights(order) if keeps_highlights else None
        sorted_runs = SortedRuns(spill_file if partitions.is_spilled else None, order)
        conflicts = _RepeatedTermCheck({"old": old, "new": new})
        for rows in partitions:
            terms = join.group_rows(rows, keys, is_weighted=old.weight_column is not None)
            del rows
            conflicts.check_terms(terms)
            _validate_weights(terms, old, new)
            terms = join.classify_changes(terms, keys)
            summary.add_terms(terms)
            ranked_terms = join.rank_changes(
                terms if includes_unchanged else terms.filter(pl.col("change") != "same"), keys
            )
            if highlights:
                highlights.add_terms(terms, ranked_terms)
            sorted_runs.add_frame(ranked_terms if top is None else ranked_terms.bottom_k(top, by=order))
        if not summary.weight_with_hits:
            raise UsageError(
                f"every term that has hits in {old.name} has the weight 0 in {old.weight_column!r}"
            )
        conflicts.log_warnings()
        yield Comparison(key_names, old.has_years, summary, highlights, sorted_runs, top)


def _read_files(old: ResultFile, new: ResultFile, spill_file: SpillFile) -> Partitions:
    partitions, has_hits = Partitions(spill_file), False
    for frame in old:
        has_hits = has_hits or (frame["count"] > 0).any()
        partitions.add_frame(frame.with_columns(is_new=False))
    if not has_hits:
        raise UsageError(f"the baseline {old.name} has no count above 0, so no loss could be detected")
    for frame in new:
        if new.key_names != old.key_names:
            raise UsageError(
                f"the files are not comparable: {old.name} has a row for each {' and '.join(old.key_names)}, "
                f"and {new.name} for each {' and '.join(new.key_names)}"
            )
        partitions.add_frame(frame.with_columns(is_new=True))
    if old.weight_column is not None and not (old.has_weights or new.has_weights):
        raise UsageError(
            f"--weight: neither file has an input column {old.weight_column!r}; see `run --keep-columns`"
        )
    return partitions


def _validate_weights(terms: pl.DataFrame, old: ResultFile, new: ResultFile) -> None:
    if not old.has_weights and (unknown := terms.filter(pl.col("weight").is_null())).height:
        raise UsageError(
            f"the weight of {unknown.item(0, 0)!r:.200} is unknown: it is not in {new.name}, "
            f"and {old.name} has no column {old.weight_column!r}"
        )


class _RepeatedTermCheck:
    """Finds terms that one file gives different counts for."""

    def __init__(self, files: dict[str, ResultFile]) -> None:
        self._files = files
        self._examples: dict[str, str] = {}

    def check_terms(self, terms: pl.DataFrame) -> None:
        for side, file in self._files.items():
            for row in terms.filter(pl.col(side) != pl.col(f"min_{side}")).head(1).iter_rows(named=True):
                term = row[get_key_column("term")]
                counts = f"{row[f'min_{side}']} and {row[side]}"
                message = f"{file.name} has different counts for {term!r:.200} ({counts})"
                if file.has_input_columns:
                    raise UsageError(f"{message}: repeat --column for each column that the query uses")
                self._examples[side] = message

    def log_warnings(self) -> None:
        for message in self._examples.values():
            log.warning("%s; the highest count of a repeated term is used", message)
