"""The context of a suite: input sizes, a temporary directory, and reporting of figures and targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.compare import Comparison, Contender, Result, Rows, run_interleaved


@dataclass
class Bench:
    """Everything reported is printed at once, and kept in `records` for the JSON file."""

    directory: Path
    """Empty at the start, and removed at the end."""
    runs: int = 3
    scale: float = 1
    only: str = ""
    records: list[dict[str, object]] = field(default_factory=list)
    is_correct: bool = True
    """Whether every output and check has been correct."""

    @property
    def reduced_run_count(self) -> int:
        """For a case so long that one run evens out the noise: a third of `--runs`."""
        return math.ceil(self.runs / 3)

    def scale_size(self, full_size: float) -> int:
        """Return `full_size` multiplied by `--scale`."""
        return max(1, round(full_size * self.scale))

    def is_selected(self, title: str) -> bool:
        """Whether `--only` lets this case run."""
        return self.only.lower() in title.lower()

    def compare(
        self,
        title: str,
        contenders: Sequence[Contender],
        *,
        expected: Rows | None = None,
        unit: str | None = None,
        runs: int | None = None,
    ) -> Comparison:
        """Time the contenders and show a table. `unit` names their `units`; `runs` is a cap on `--runs`."""
        runs = min(self.runs, runs or self.runs)
        results = run_interleaved(contenders, runs, self.directory / "stdout", expected)
        first = contenders[0].name
        self.report_table(
            title,
            [create_row(results[name], unit, first, results.get_ratio(first, name)) for name in results],
        )
        self.records[-1]["walls"] = {name: [run.wall for run in results[name].samples] for name in results}
        for name, result in results.items():
            if result.mismatch:
                self.report_check(f"the output of {name}: {result.mismatch}", False)
        return results

    def report_table(self, title: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Show rows of figures, as Markdown."""
        self.records.append({"table": title, "rows": rows})
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells = [names, *([format_value(row.get(name, "")) for name in names] for row in rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        print(f"\n## {title}\n")
        for line in cells:
            print("|", " | ".join(map(str.ljust, line, widths)), "|")
        print()

    def report_figure(self, name: str, value: float) -> None:
        """Report a figure that has no target."""
        self.records.append({"figure": name, "value": value})
        print(f"- {name}: {format_value(value)}")

    def report_target(
        self, name: str, value: float, *, at_least: float | None = None, at_most: float | None = None
    ) -> bool:
        """Report a figure, and whether it meets its target."""
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        bounds = {"at least": at_least, "at most": at_most}
        goal = " and ".join(f"{side} {bound:g}" for side, bound in bounds.items() if bound is not None)
        self.records.append({"target": name, "value": value, "goal": goal, "met": met})
        print(f"- {'met' if met else 'MISSED'}: {name}: {format_value(value)} ({goal})")
        return met

    def report_check(self, name: str, passed: bool) -> None:
        """Report on correctness. A check that fails makes the whole run fail."""
        self.is_correct &= passed
        self.records.append({"check": name, "passed": passed})
        print(f"- {'correct' if passed else 'WRONG'}: {name}")


def create_row(result: Result, unit: str | None, first_name: str, ratio: float) -> dict[str, object]:
    contender = result.contender
    return {
        "contender": contender.name,
        **({unit: contender.units, f"{unit}/s": result.rate} if unit else {}),
        "median s": result.wall,
        "spread %": round(100 * result.spread),
        "CPU s": result.cpu,
        "peak MB": result.peak_mb,
        **result.extra,
        f"{first_name} ÷ this": ratio,
        "output": "WRONG" if result.mismatch else "same" if contender.read else "not compared",
    }


def format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
