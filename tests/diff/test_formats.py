"""Every form of result file gives the same comparison."""

import asyncio
import gzip
import random

import pytest

from crawler import UsageError
from crawler.diff import parsers, reader
from crawler.diff.api import diff_files
from crawler.pipeline.tables.writers import open_table
from tests.diff.reference import get_rows, write_result

TERMS = [
    *(
        "plain",
        "a|7",
        "|",
        '"quoted" text',
        'monitor 27"',
        "a,b;c",
        "=1+1",
        "-3",
        "'tis",
        "'=x",
        "NA",
        "null",
    ),
    *("007", "7", "東京", "{a}", "#", "a\\", "count", "a\u2028b"),
]
COUNTS = {term: None if index == 5 else index for index, term in enumerate(TERMS)}
HEADER = "term,count,status,detail,line\n"


def write_table(path, format, names, rows):
    async def write_rows():
        async with open_table(str(path), format, names) as table:
            await table.write_rows(rows)

    asyncio.run(write_rows())
    return path


@pytest.fixture
def read_counts(tmp_path):
    """Read a file as NEW, against a baseline of one other term."""
    baseline = write_result(tmp_path / "baseline.txt", {"baseline": 1})

    def read_counts(path, **options):
        return {term: new for term, old, new, _ in get_rows(diff_files(baseline, path, **options)) if not old}

    return read_counts


@pytest.mark.parametrize("suffix", ["", ".gz", ".zst"])
@pytest.mark.parametrize("format", ["pipe", "csv", "tsv", "jsonl", "xlsx"])
def test_formats_are_recognised_by_content(tmp_path, monkeypatch, read_counts, format, suffix):
    if format != "xlsx":
        monkeypatch.delattr(reader, "parse_rows")
    names = ["term", "count", "status", "detail", "line", "query", "retrieved_at"][
        : 2 if format == "pipe" else 7
    ]
    rows = [(term, count, "ok", "", 1, f'"{term}"', "2025-01-01T00:00:00Z") for term, count in COUNTS.items()]
    path = write_table(tmp_path / f"result{suffix}", format, names, [row[: len(names)] for row in rows])
    assert read_counts(path) == COUNTS


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl"])
def test_kept_cells_of_any_content_across_block_boundaries(tmp_path, monkeypatch, read_counts, format):
    monkeypatch.setattr(parsers, "BLOCK_BYTES", 700)
    rng = random.Random(format)

    def generate_text(alphabet):
        return "".join(rng.choices(alphabet, k=rng.randrange(6)))

    counts = {f"{generate_text(TERMS)}{index}": index for index in range(150)}
    # A TSV file is regular until its first cell with a line break, and then the general reader takes over.
    rows = [
        (generate_text('a,"\n' if count > 90 else 'a,"'), term, count, "ok", "")
        for term, count in counts.items()
    ]
    path = write_table(tmp_path / "result", format, ["note", "gene", "count", "status", "detail"], rows)
    assert read_counts(path, column="gene") == counts


def test_rows_before_an_irregular_block_are_read_once(diff_contents, monkeypatch):
    monkeypatch.setattr(parsers, "BLOCK_BYTES", 64)
    rows = "".join(f"t{index},2,1,ok,\n" for index in range(30))
    result = diff_contents(f'term,n,count,status,detail\n{rows}monitor 27",2,1,ok,\n', "", weight="n")
    assert result.rows["weight"].to_list() == [2] * 31


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".jsonl"])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r"), ("utf-8", "\n\n")]
)
def test_files_saved_again(tmp_path, read_counts, suffix, encoding, newline):
    counts = {"café": 3, "=a|b": 0, "c,d": None}
    path = write_result(tmp_path / f"result{suffix}", counts)
    path.write_bytes(path.read_text().replace("\n", newline).encode(encoding))
    assert read_counts(path) == counts


@pytest.mark.parametrize("name", ["result.txt", "result.csv"])
def test_a_legacy_encoding_must_be_named(tmp_path, read_counts, name):
    path = write_result(tmp_path / name, {"a": 1, "café": 3})
    path.write_bytes(path.read_text().encode("cp1252"))
    with pytest.raises(UsageError, match=r"line [23] is not valid utf-8.*--encoding"):
        read_counts(path)
    assert read_counts(path, encoding="cp1252") == {"a": 1, "café": 3}


def test_a_truncated_archive_is_an_error(tmp_path, read_counts):
    (path := tmp_path / "result.gz").write_bytes(gzip.compress(b"a|1\n" * 9000)[:-9])
    with pytest.raises(UsageError, match=r"cannot read .*result\.gz"):
        read_counts(path)


@pytest.mark.parametrize(
    ("new", "options"),
    [
        ("Nightly run\n\nterm;count;status;detail;line\na;4;ok;;1\n;;;;\n", {}),
        (",term,count,status,detail,line\n0,a,4.0,ok,,1\n", {}),
        ("Term,Count\na,4\n", {}),
        ("key,count,status,count_2,status_2,detail\n a ,900,unchecked,4,ok,\n,5,,,,\n", {"column": "key"}),
        ("id,year,count,status,detail\na,1999,4,ok,\n", {"column": "1"}),
        ("gene;count;status;detail\r\na;4;ok;\r\n", {}),
        ("a|4\t\n", {}),
        ('{"x":"b","count":1,"status":"ok"}\n{"term":"a","count":4,"status":"ok"}\n', {}),
        ('{"count":4,"detail":"","line":1,"status":"ok","term":"a"}', {}),
    ],
)
def test_layouts(diff_contents, new, options):
    assert get_rows(diff_contents({"a": 5}, new, **options)) == [("a", 5, 4, "down")]


def test_a_kept_cell_matches_the_term_that_was_searched(diff_contents):
    assert diff_contents({"rain coat": 5}, 'name,count,status,detail\n" rain\r\ncoat",5,ok,\n').passed


def test_years_are_joined_by_term_and_year(diff_contents):
    old = "term,year,count,total,share,status,detail\na,2000,1,10,0.1,ok,\na,2001,2,10,0.2,ok,\n"
    new = '{"count":0,"detail":"","share":0.0,"status":"ok","term":"a","total":9,"year":2001}\n'
    result = diff_contents(old, new)
    assert result.rows.select("term", "year", "change").rows() == [
        ("a", 2001, "lost"),
        ("a", 2000, "removed"),
    ]
    with pytest.raises(UsageError, match=r"for each term and year, and .*new\.csv for each term$"):
        diff_contents(old, {"a": 1})


def test_pairs_are_joined_by_both_terms(diff_contents):
    header = "term,other,count,term_count,other_count,jaccard,npmi,status,detail\n"
    result = diff_contents(
        f"{header}a,'=b,1,9,9,,,ok,\na,c,2,9,9,,,ok,\n", f"{header}a,c,2,8,8,,,ok,\na,'=b,3,9,9,,,ok,\n"
    )
    assert result.rows.rows() == [("a", "=b", 1, 3, 2, 3, "up")]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ("boots\nscarf\n", {}, "is not a result of `crawler run`"),
        (f"{HEADER}a,1,ok,,1\nTotal,1,,,\n", {}, "the row 'Total' has no status"),
        ("a|1\nb\n", {}, "the count of 'b' must be an integer"),
        ("a|1\nb|2|", {}, r"the count of 'b\|2\|' must be an integer"),
        ("a|1\nb|2|\n", {}, r"the count of 'b\|2\|' must be an integer"),
        ("a|1\nb|2|\r\nc|1\r\n", {}, r"the count of 'b\|2\|' must be an integer"),
        ("a|1\n42\n", {}, "the count of '42' must be an integer"),
        (f'{HEADER}a,"1,234",ok,,1\n', {}, "must be an integer such as 1234, got '1,234'"),
        (f"{HEADER}a,1.234,ok,,1\n", {}, "got '1.234'"),
        (f"{HEADER}a,1.000,ok,,1\n", {}, "got '1.000'"),
        (f'{HEADER}"a,1,ok,,1\n', {}, "is not valid CSV"),
        ('{"term":"a","count":1}\n{"term":"b","count":0,"status":"unchecked"}', {}, "keys change"),
        ('{"term":"a","count":1}\n{"term":"b","cou', {}, "line 2 is not a JSON object"),
        (
            "id,gene,count,status,detail\n1,a,1,ok,\n",
            {},
            "name it with --column; its input columns are: id, gene",
        ),
        ("id,gene,count,status,detail\n1,a,1,ok,\n", {"column": "x"}, "has no column 'x'"),
    ],
)
def test_invalid_files(diff_contents, new, options, message):
    with pytest.raises(UsageError, match=message):
        diff_contents({"a": 1}, new, **options)


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*old\.csv: No such file"):
        diff_files(tmp_path / "old.csv", tmp_path / "new.csv")
