"""`--cross` of 3,000 terms with themselves, all with hits: requests, peak memory and speed.

The `engines` suite measures `--query` and `--years`.
"""

import csv
import itertools
import json
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import CRAWLER, Sample, measure_command
from benchmarks.servers.nginx import run_nginx
from benchmarks.terms import Terms, generate_distinct_terms, get_count


def run_suite(bench: Bench) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(3000)))
    with run_nginx(bench.directory) as server:
        url = server.get_url().replace("${term}", "${term}%20AND%20${other}")
        small = cross_terms(bench, terms.take_first(len(terms) // 3), url)
        large = cross_terms(bench, terms, url)
    bench.report_target(
        "peak memory, times that for a ninth of the pairs", large.peak_mb / small.peak_mb, at_most=1.2
    )


def cross_terms(bench: Bench, terms: Terms, url: str) -> Sample:
    output, size = terms.path.with_suffix(".csv"), len(terms)
    options = ["--url", url, "--cross", terms.path, "--log-format", "json"]
    sample = measure_command([*CRAWLER, "run", terms.path, output, *options])
    request_count = json.loads(sample.stderr.splitlines()[-1])["requests"]
    figures = {
        "rows/s": size**2 / sample.wall,
        "s": sample.wall,
        "CPU s": sample.cpu,
        "peak MB": sample.peak_mb,
    }
    bench.report_table(f"{size:,} × {size:,} terms", [{"requests": request_count, **figures}])
    bench.report_check("every row is correct", sample.status == 0 and has_expected_rows(output, terms))
    bench.report_target("requests per unordered pair", request_count / (size * (size + 1) / 2), at_most=1.01)
    return sample


def has_expected_rows(path: Path, terms: Terms) -> bool:
    """The server returns the count at the end of the query, which is that of the pair's later term."""
    pairs = itertools.product(enumerate(terms.terms), repeat=2)
    expected = (
        [first[1], second[1], *(get_count(term) for _, term in (max(first, second), first, second))]
        for first, second in pairs
    )
    with path.open(encoding="utf-8", newline="") as file:
        actual = (row[:5] for row in itertools.islice(csv.reader(file), 1, None))
        return all(row == expected_row for row, expected_row in itertools.zip_longest(actual, expected))
