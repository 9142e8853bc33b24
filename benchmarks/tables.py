"""CSV files and workbooks of ten columns under --keep-columns, beside bare terms and pandas.

`--scale 4` gives 1.5 million rows of CSV.
"""

import csv
import datetime
import hashlib
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import xlsxwriter
from python_calamine import CalamineWorkbook

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.compare import Comparison, Contender
from benchmarks.machine import CLIENT_CORE
from benchmarks.servers.nginx import run_nginx
from benchmarks.terms import Terms, generate_distinct_terms, get_count

HEADER = ["id", "term", "code", "price", "change", "added", "category", "note", "city", "stock"]
BARE_TERMS = "bare terms"
TO_CSV = "crawler, to CSV"
PANDAS = "pandas and aiohttp"
COUNT_FRAME = "pandas and count_frame"
Row = Sequence[object]


def run_suite(bench: Bench) -> None:
    if bench.is_selected(title := "CSV of ten columns, 375,000 rows"):
        results = compare_on_table(bench, title, 375_000, ".csv", [BARE_TERMS])
        bench.report_target("peak MB", results["crawler"].peak_mb, at_most=200)
        bench.report_target(
            "time, times the bare terms", results.get_ratio(BARE_TERMS, "crawler"), at_most=1.3
        )
    if bench.is_selected(title := "workbook of ten columns, 100,000 rows"):
        results = compare_on_table(bench, title, 100_000, ".xlsx", [TO_CSV, BARE_TERMS])
        bench.report_figure("time, times the bare terms", results.get_ratio(BARE_TERMS, "crawler"))
    for kind, row_count, suffix in (("CSV", 60_000, ".csv"), ("workbook", 20_000, ".xlsx")):
        if bench.is_selected(title := f"{kind} beside pandas, {row_count:,} rows"):
            results = compare_on_table(bench, title, row_count, suffix, [PANDAS, COUNT_FRAME])
            bench.report_target(f"speed, times {PANDAS}", results.get_ratio("crawler", PANDAS), at_least=2)
            bench.report_figure(
                f"speed of {COUNT_FRAME}, times {PANDAS}", results.get_ratio(COUNT_FRAME, PANDAS)
            )


def compare_on_table(
    bench: Bench, title: str, row_count: int, suffix: str, peer_names: list[str]
) -> Comparison:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(row_count)))
    table = bench.directory / f"table{suffix}"
    write_table(table, generate_rows(terms))
    expected = hash_rows(
        [*row, *(["count", "status", "detail"] if row is HEADER else [get_count(row[1]), "ok", ""])]
        for row in generate_rows(terms)
    )
    with run_nginx(bench.directory) as server:
        url = server.get_url()

        def create_contender(name: str, output_suffix: str) -> Contender:
            job = peers.create_crawler(
                terms, url, "--column", "term", "--keep-columns", name=name, suffix=output_suffix
            )
            command = [table if argument == terms.path else argument for argument in job.command]
            return replace(job, command=command, read=hash_table, expected=expected)

        output = bench.directory / f"pandas{suffix}"
        script = [sys.executable, Path(peers.__file__).with_name("pandas_table.py"), table, output, url]
        pandas = Contender(PANDAS, script, output, read=hash_table, expected=expected, units=len(terms))
        contenders = [
            create_contender("crawler", suffix),
            create_contender(TO_CSV, ".csv"),
            peers.create_crawler(terms, url, name=BARE_TERMS),
            pandas,
            replace(pandas, name=COUNT_FRAME, command=[*script, "count_frame"]),
        ]
        selected = [
            replace(contender, cores=CLIENT_CORE)
            for contender in contenders
            if contender.name in ("crawler", *peer_names)
        ]
        return bench.compare(title, selected, unit="rows", runs=bench.reduced_run_count)


def generate_rows(terms: Terms) -> Iterator[Row]:
    rng = random.Random(1)
    yield HEADER
    for number, term in enumerate(terms.terms):
        yield [
            number,
            term,
            f"{rng.randrange(10_000):05}",
            rng.randrange(10_000) + 0.25,
            rng.randrange(-50, 50) + 0.5,
            datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2000)),
            rng.choice(["garden", "kitchen", "outdoor clothing"]),
            rng.choice(["", "reviewed", "seasonal, check in spring", 'the 27" model']),
            rng.choice(["Zürich", "Lagos", "São Paulo"]),
            rng.randrange(500),
        ]


def write_table(path: Path, rows: Iterable[Row]) -> None:
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)


def hash_table(path: Path) -> list[bytes]:
    if path.suffix == ".xlsx":
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        return hash_rows(sheet.iter_rows())
    with path.open(newline="", encoding="utf-8") as file:
        return hash_rows(csv.reader(file))


def hash_rows(rows: Iterable[Row]) -> list[bytes]:
    """Return a short digest of each row's text, so that the harness holds no copy of the cells."""
    texts = (
        "\0".join(str(cell).removesuffix(".0").removesuffix(" 00:00:00") for cell in row) for row in rows
    )
    return [hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts]
