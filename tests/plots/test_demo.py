"""The demo's dated collection, through the command."""

import csv
import io
import re
from pathlib import Path

from tests.support.command import run_crawler


def run_demo(*arguments, **options):
    process = run_crawler("run", *arguments, "--demo", **options)
    assert process.returncode == 0, process.stderr
    return list(csv.DictReader(io.StringIO(process.stdout)))


def test_years_give_the_trends_of_the_picture_in_the_docs(tmp_path):
    rows = run_demo("--years", "2000-2025", "--plot", tmp_path / "trend.svg")
    shares = {(row["term"], int(row["year"])): float(row["share"]) for row in rows}
    assert len(shares) == 5 * 26 and rows[0]["total"] == "1500"
    assert shares["map/reduce", 2013] > 2 * max(shares["map/reduce", 2000], shares["map/reduce", 2025])
    picture = Path(__file__).parents[2] / "docs/trend.svg"
    actual, expected = (
        re.findall(r">([^<]+)</(?:text|title)>", path.read_text())
        for path in (tmp_path / "trend.svg", picture)
    )
    assert actual == expected and "2000: 266 hits" in actual


def test_pairs_and_boolean_queries_agree(tmp_path):
    (tmp_path / "others.txt").write_text("Unix\n")
    [pair] = run_demo("-", "--cross", tmp_path / "others.txt", input="Python")
    both, python, unix = (int(pair[name]) for name in ("count", "term_count", "other_count"))
    (tmp_path / "terms.csv").write_text("term,or,not\nPython,Unix,\nPython,,Unix\nUnix Python,,\n")
    options = "--column", "term", "--synonyms", "or", "--exclude", "not", "--match", "all", "--format", "csv"
    counts = [int(row["count"]) for row in run_demo(tmp_path / "terms.csv", *options)]
    assert both > 0 and counts == [python + unix - both, python - both, both]


def test_a_query_is_refused():
    process = run_crawler("run", "--demo", "--query", "text:${term}")
    assert process.returncode == 2 and "--demo does not support --query" in process.stderr
