"""Totals of a comparison, accumulated over its partitions."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

import polars as pl

from crawler.diff.gate import Gate
from crawler.diff.join import CHANGES

CHANGE_DESCRIPTIONS = {
    "lost": "had hits, now none",
    "down": "fewer hits",
    "up": "more hits",
    "found": "had none, now hits",
    "failed": "failed or unchecked",
    "removed": "only in OLD",
    "added": "only in NEW",
    "same": "equal counts",
}


def format_percentage(share: float | Fraction, digit_count: int = 3) -> str:
    """Round to `digit_count` significant digits, or more if a share below 1 would read as 100%."""
    percentage = Decimal(f"{float(share) * 100:.{digit_count}g}")
    if percentage == 100 and share < 1 and digit_count < 15:
        return format_percentage(share, digit_count + 1)
    return f"{percentage:f}%"


@dataclass
class Summary:
    gate: Gate | None
    weight_column: str | None
    unit: str
    """What a row is, in the plural."""
    counts: Counter[str] = field(default_factory=Counter)
    weights: dict[str, float] = field(default_factory=lambda: dict.fromkeys(CHANGES, 0.0))
    weight_with_hits: float = 0
    """The weight of the terms that have hits in OLD."""
    regression_count: int = 0
    regression_weight: float = 0
    baseline_count: int = 0
    """The terms that the gate evaluates: those with a count in OLD, and any other regression."""
    baseline_weight: float = 0

    def add_terms(self, terms: pl.DataFrame) -> None:
        weight = pl.col("weight")
        for change, count, total in terms.group_by("change").agg(pl.len(), weight.sum()).iter_rows():
            self.counts[change] += count
            self.weights[change] += total
        self.weight_with_hits += terms.select((weight * (pl.col("old") > 0)).sum()).item()
        if self.gate:
            flags = terms.select(weight, "old", is_regression=self.gate.find_regressions())
            regressions = flags.filter("is_regression")["weight"]
            baseline = flags.filter(pl.col("is_regression") | pl.col("old").is_not_null())["weight"]
            self.regression_count += regressions.len()
            self.regression_weight += float(regressions.sum())
            self.baseline_count += baseline.len()
            self.baseline_weight += float(baseline.sum())

    @property
    def change_count(self) -> int:
        return self.counts.total() - self.counts["same"]

    @property
    def passed(self) -> bool:
        """Whether the gate passed or, without one, nothing changed."""
        if self.gate is None:
            return not self.change_count
        return self.gate.is_within_limit(self.regression_weight, self.baseline_weight)

    def get_shares(self, change: str) -> tuple[str, str]:
        """Return the share of the terms and the share of the weight."""
        shares = self.counts[change] / self.counts.total(), self.weights[change] / sum(self.weights.values())
        return format_percentage(shares[0]), format_percentage(shares[1])

    def get_verdict(self) -> tuple[str, str]:
        """Return a word and the sentence that explains it."""
        term_count = self.counts.total()
        if self.gate is None and self.passed:
            return "unchanged", f"{term_count:,} of {term_count:,} {self.unit} have the same count"
        if self.gate is None:
            share = format_percentage(self.change_count / term_count)
            return "changed", f"{self.change_count:,} of {term_count:,} {self.unit} ({share}) differ"
        limit = format_percentage(self.gate.max_share, 15)
        share = format_percentage(self.regression_weight / self.baseline_weight)
        if share == limit:
            share = format_percentage(self.regression_weight / self.baseline_weight, 9)
        loss = (
            f"more than {format_percentage(self.gate.max_loss, 15)} of their hits"
            if self.gate.max_loss
            else "hits"
        )
        return (
            "passed" if self.passed else "failed",
            f"{self.regression_count:,} of {self.baseline_count:,} {self.unit} "
            f"({share}{' of the weight' if self.weight_column else ''}) lost {loss} "
            f"or have no verified count in NEW; --max-share is {limit}",
        )
