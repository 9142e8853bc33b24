"""Run contenders interleaved on the same workload, compare their outputs, and compute the figures."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from statistics import median

from benchmarks.measure import Command, Sample, measure_command

Rows = Sequence[object]


def read_lines(path: Path) -> Rows:
    return path.read_bytes().splitlines()


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    output: Path | None = None
    """The file that it writes; by default, its standard output is taken."""
    read: Callable[[Path], Rows] | None = read_lines
    """Turns the output into rows that compare with the others'. None when it has nothing to compare."""
    expected: Rows | None = None
    """Its expected rows, if they differ from the others'."""
    units: float = 1
    """How much work it is given, such as a number of terms. Contenders are compared by rate."""
    startup: float = 0
    """Seconds to leave out of its rate, for one that is given too little work to make up for them."""
    cores: Sequence[int] | None = None
    env: Mapping[str, str] | None = None
    statuses: Collection[int] = (0,)
    before: Callable[[], object] | None = None
    """Called before each run, untimed."""
    after: Callable[[Sample], Mapping[str, float]] | None = None
    """Called after each run. It returns further figures, whose medians join the table."""

    def prepare_run(self) -> None:
        if self.output:
            self.output.unlink(missing_ok=True)
        if self.before:
            self.before()


@dataclass
class Result:
    """A contender's runs."""

    contender: Contender
    samples: list[Sample] = field(default_factory=list)
    extras: list[Mapping[str, float]] = field(default_factory=list)
    mismatch: str | None = None
    """The first difference from the expected output."""

    @property
    def wall(self) -> float:
        return median(sample.wall for sample in self.samples)

    @property
    def spread(self) -> float:
        """The range of the wall times, as a share of their median."""
        walls = [sample.wall for sample in self.samples]
        return (max(walls) - min(walls)) / self.wall

    @property
    def cpu(self) -> float:
        return median(sample.cpu for sample in self.samples)

    @property
    def peak_mb(self) -> float:
        return max(sample.peak_mb for sample in self.samples)

    @property
    def rate(self) -> float:
        return self.contender.units / (self.wall - self.contender.startup)

    @property
    def extra(self) -> dict[str, float]:
        names = self.extras[0] if self.extras else ()
        return {name: median(extra[name] for extra in self.extras) for name in names}


class Comparison(dict[str, Result]):
    """Results by the contender's name."""

    def get_ratio(self, name: str, peer: str) -> float:
        """How many times as fast as `peer`."""
        return self[name].rate / self[peer].rate


def find_difference(rows: Rows, expected: Rows) -> str | None:
    """Describe the first difference between `rows` and `expected`, or return None."""
    for number, (actual, reference) in enumerate(zip_longest(rows, expected), 1):
        if actual != reference:
            sizes = f"{len(rows)} rows for {len(expected)}"
            return f"row {number} is {actual!r:.80}, not {reference!r:.80} ({sizes})"
    return None


def run_interleaved(
    contenders: Sequence[Contender], runs: int, stdout: Path, expected: Rows | None
) -> Comparison:
    """Run each in turn, `runs` times over, so that a drift in the machine's speed affects all equally.

    Every run's output is checked: against `expected`, or else against the first output.
    """
    results = Comparison({contender.name: Result(contender) for contender in contenders})
    for contender in list(contenders) * runs:
        result = results[contender.name]
        contender.prepare_run()
        sample = measure_command(contender.command, cores=contender.cores, stdout=stdout, env=contender.env)
        if sample.status not in contender.statuses:
            raise RuntimeError(f"{contender.name} ended with status {sample.status}: {sample.stderr[-2000:]}")
        result.samples.append(sample)
        if contender.after:
            result.extras.append(contender.after(sample))
        if contender.read:
            rows, reference = contender.read(contender.output or stdout), contender.expected
            if reference is None:
                reference = expected = rows if expected is None else expected
            result.mismatch = result.mismatch or find_difference(rows, reference)
    return results
