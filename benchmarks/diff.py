"""`crawler diff` against a pandas script on 1.5 million rows, and its memory on 15 million."""

import gzip
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.bench import Bench
from benchmarks.compare import Contender
from benchmarks.measure import CRAWLER

GATE_OPTIONS = ["--max-loss", "10%", "--max-share", "1%"]
MAX_PEAK_MB = 1000
API_SCRIPT = """
import sys, crawler
result = crawler.diff_files(*sys.argv[1:], max_loss="10%", max_share="1%")
result.rows.write_csv(sys.stdout.buffer)
sys.exit(not result.passed)
"""
CASES = {
    "CSV, 30% changed": (1_500_000, ".csv", 0.3),
    "CSV, 1% changed": (1_500_000, ".csv", 0.01),
    "pipe, 30% changed": (1_500_000, ".txt", 0.3),
    "JSON Lines, 30% changed": (1_500_000, ".jsonl", 0.3),
    "gzipped CSV, 30% changed": (1_500_000, ".csv.gz", 0.3),
    "small CSV": (5_000, ".csv", 0.3),
}


def write_results(directory: Path, row_count: int, suffix: str, changed_share: float) -> list[Path]:
    """Write two results with heavy-tailed counts. In NEW, 0.1% of the terms fail and the order is random."""
    index = pl.int_range(row_count)

    def draw_uniform(seed: int) -> pl.Expr:
        return (index.hash(seed).hash(seed) % 10**9 + 1) / 10**9

    words = pl.lit(pl.Series(["rain coat", "TP53", "Zürich café", "東京", 'monitor 27", flat']))
    old_count = (draw_uniform(1) ** -1.5).cast(pl.Int64) - 1
    changed_count = ((old_count + 1) * 2 * draw_uniform(2)).cast(pl.Int64)
    new_count = pl.when(draw_uniform(3) < changed_share).then(changed_count).otherwise(old_count)
    terms = pl.select(
        term=pl.format("{} {}", words.gather(index.hash(4) % 5), index),
        old=old_count,
        new=pl.when(draw_uniform(5) > 0.001).then(new_count),
    )
    sides = {"old": terms.slice(row_count // 1000), "new": terms.head(row_count - row_count // 1000)}
    sides["new"] = sides["new"].sample(fraction=1, shuffle=True, seed=1)
    for side, frame in sides.items():
        status = pl.when(pl.col(side).is_null()).then(pl.lit("timeout")).otherwise(pl.lit("ok"))
        rows = frame.select("term", count=side, status=status, detail=pl.lit(None, pl.String))
        rows, path = rows.with_columns(line=pl.int_range(pl.len()) + 1), directory / f"{side}{suffix}"
        if suffix == ".jsonl":
            rows.with_columns(detail=pl.lit("")).write_ndjson(path)
        elif suffix == ".txt":
            rows = rows.select("term", pl.col("count").fill_null(-1))
            rows.write_csv(path, separator="|", include_header=False, quote_style="never")
        elif suffix == ".csv.gz":
            path.write_bytes(gzip.compress(rows.write_csv().encode(), 1))
        else:
            rows.write_csv(path)
    return [directory / f"{side}{suffix}" for side in sides]


def read_row_hashes(path: Path) -> list[int]:
    """The ratio is left out, since the contenders round it differently and it follows from the counts."""
    return pl.read_csv(path, infer_schema=False).drop("ratio").hash_rows().to_list()


def create_contenders(paths: list[Path]) -> list[Contender]:
    commands = {
        "crawler": [*CRAWLER, "diff", *paths, *GATE_OPTIONS],
        "API": [sys.executable, "-c", API_SCRIPT, *paths],
        "pandas": [sys.executable, Path(__file__).with_name("peers") / "pandas_diff.py", *paths],
    }
    return [
        Contender(name, command, read=read_row_hashes, statuses=(0, 1)) for name, command in commands.items()
    ]


def run_suite(bench: Bench) -> None:
    for title, (row_count, suffix, changed_share) in CASES.items():
        if bench.is_selected(title):
            paths = write_results(bench.directory, bench.scale_size(row_count), suffix, changed_share)
            results = bench.compare(
                f"{title}, {bench.scale_size(row_count):,} rows", create_contenders(paths)
            )
            if row_count == 1_500_000:
                bench.report_target(
                    "times as fast as pandas", results.get_ratio("crawler", "pandas"), at_least=2
                )

    if bench.is_selected(title := "ten times the size, half changed, with a report"):
        paths = write_results(bench.directory, bench.scale_size(15_000_000), ".csv", 0.7)
        command, _, peer = create_contenders(paths)
        report = bench.directory / "report.html"
        command = replace(command, command=[*command.command, "--report", report])
        results = bench.compare(title, [command, peer], runs=1)
        bench.report_target("peak MB", results["crawler"].peak_mb, at_most=MAX_PEAK_MB)
        bench.report_figure("report KB", report.stat().st_size / 1000)
