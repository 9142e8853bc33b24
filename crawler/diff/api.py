"""`crawler diff` for Python programs."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from crawler.diff.gate import create_gate
from crawler.diff.job import Comparison, compare_files
from crawler.diff.join import CHANGES
from crawler.diff.reader import ResultFile
from crawler.pipeline.errors import UsageError
from crawler.pipeline.source import STDIO, is_same_file

FilePath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class DiffResult:
    rows: pl.DataFrame
    """The command's rows, the most important first."""
    counts: Mapping[str, int]
    """The number of terms for each kind of change, whatever `top` is."""
    passed: bool
    """Whether the thresholds were met or, without thresholds, nothing changed."""
    verdict: str
    """The last line of the command's summary."""
    regression_share: float | None
    """The share of the terms, or of the weight, that `max_share` limits. None without thresholds."""


def diff_files(
    old: FilePath,
    new: FilePath,
    *,
    column: str | Sequence[str] = (),
    weight: str | None = None,
    max_loss: str | float | None = None,
    max_share: str | float | None = None,
    top: int | None = None,
    all: bool = False,
    encoding: str = "utf-8",
    report: FilePath | None = None,
    plot: FilePath | None = None,
) -> DiffResult:
    """Compare two result files of `run`. Each keyword is the option of the same name.

    A threshold is a string such as "10%", or a fraction such as 0.1. Raises `UsageError` for bad input.
    """
    with open_comparison(
        old,
        new,
        column=column,
        weight=weight,
        max_loss=max_loss,
        max_share=max_share,
        top=top,
        all=all,
        encoding=encoding,
        report=report,
        plot=plot,
    ) as comparison:
        rows, summary = pl.concat(comparison.iterate_rows()), comparison.summary
    return DiffResult(
        rows=rows.drop("weight") if weight is None else rows,
        counts={change: summary.counts[change] for change in CHANGES},
        passed=summary.passed,
        verdict="{}: {}".format(*summary.get_verdict()),
        regression_share=summary.regression_weight / summary.baseline_weight if summary.gate else None,
    )


@contextlib.contextmanager
def open_comparison(
    old: FilePath,
    new: FilePath,
    *,
    column: str | Sequence[str],
    weight: str | None,
    max_loss: str | float | None,
    max_share: str | float | None,
    top: int | None,
    all: bool,
    encoding: str,
    report: FilePath | None,
    plot: FilePath | None,
) -> Iterator[Comparison]:
    """Validate the options, compare the files, and save the report and the plot."""
    gate = create_gate(max_loss, max_share)
    columns = list(column) if isinstance(column, Sequence) and not isinstance(column, str) else [column]
    for name, value in [*(("column", item) for item in columns), ("weight", weight or "")]:
        if not isinstance(value, str):
            raise UsageError(f"{name} must be a string, got {value!r:.80}")
    if top is not None and (type(top) is not int or top < 0):
        raise UsageError(f"--top must be an integer of at least 0, got {top!r:.80}")
    inputs = [_convert_path("old", old), _convert_path("new", new)]
    if inputs == [STDIO, STDIO]:
        raise UsageError("OLD and NEW cannot both be standard input")
    outputs = {
        name: _convert_path(name, path)
        for name, path in (("report", report), ("plot", plot))
        if path is not None
    }
    _validate_outputs(outputs, inputs)
    old_file, new_file = (ResultFile(path, columns, weight, encoding) for path in inputs)
    with compare_files(
        old_file, new_file, gate, top=top, includes_unchanged=all, keeps_highlights=bool(outputs)
    ) as comparison:
        if comparison.highlights:
            from crawler.diff.report import save_documents

            save_documents(comparison, comparison.highlights, outputs, old_file.name, new_file.name)
        yield comparison


def _convert_path(name: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)):
        raise UsageError(f"{name} must be a file name, got {path!r:.80}")
    return text


def _validate_outputs(outputs: Mapping[str, str], inputs: Sequence[str]) -> None:
    if "plot" in outputs:
        from crawler.pipeline.plots import validate_plot_path

        validate_plot_path(outputs["plot"])
    used_paths = list(inputs)
    for name, path in outputs.items():
        if path == STDIO:
            raise UsageError(f"--{name} must name a file, since the rows go to standard output")
        if any(is_same_file(path, other) for other in used_paths):
            raise UsageError(f"--{name} {path} would overwrite a file that this command reads or writes")
        used_paths.append(path)
