"""The thresholds of `--max-loss` and `--max-share`, in exact arithmetic."""

import re
from dataclasses import dataclass
from fractions import Fraction

import polars as pl

from crawler.pipeline.errors import UsageError


@dataclass(frozen=True)
class Gate:
    max_loss: Fraction
    max_share: Fraction

    def find_regressions(self) -> pl.Expr:
        """Select the terms that lost more than `max_loss` of their hits, or have no verified new count."""
        old, new = pl.col("old").cast(pl.Int128), pl.col("new").cast(pl.Int128)
        exceeds_loss = (old - new) * self.max_loss.denominator > old * self.max_loss.numerator
        return pl.col("new").is_null() | pl.col("is_unchecked") | exceeds_loss.fill_null(False)

    def is_within_limit(self, regression_weight: float, baseline_weight: float) -> bool:
        return Fraction(regression_weight) <= self.max_share * Fraction(baseline_weight)


def create_gate(max_loss: str | float | None, max_share: str | float | None) -> Gate | None:
    """Return None if neither threshold is given. Otherwise the missing one is 0."""
    if max_loss is None and max_share is None:
        return None
    return Gate(_parse_threshold("--max-loss", max_loss), _parse_threshold("--max-share", max_share))


def _parse_threshold(option: str, value: str | float | None) -> Fraction:
    """Text must have a percent sign, since `0.5` could mean 0.5% or 50%. A number is a fraction of 1."""
    if value is None or value == "0":
        return Fraction(0)
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d{0,3}\.?\d{1,12})\s*%\s*", value, re.ASCII)):
        if (threshold := Fraction(match[1]) / 100) < 1:
            return threshold
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if 0 <= value < 1:
            return Fraction(value).limit_denominator(10**12)
        raise UsageError(f"{option} must be at least 0 and below 1, or a string such as '10%', got {value!r}")
    raise UsageError(f"{option} must be a percentage from 0% to below 100%, such as 10%, got {value!r}")
