"""Tables through `crawler run` and `count_file`, against a real service."""

import csv
import gzip
import io
import json

import openpyxl
import pytest

from crawler import UsageError, count_file
from tests.support.command import run_crawler
from tests.support.service import get_hit_count


def test_a_table_on_standard_input_keeps_its_columns_and_shares_equal_requests(service):
    table = "q|site\na|x&y\n|z\na|x&y\nb|\nc|\n"
    options = ["--column", "q", "--delimiter", "|", "--keep-columns", "--limit", "4"]
    process = run_crawler("run", "-", *options, "--url", service.url + "${site}", input=table)
    row = f"a|x&y|{get_hit_count('ax&y')}|ok|\n"
    assert process.stdout == f"q|site|count|status|detail\n{row}|z|||\n{row}b||{get_hit_count('b')}|ok|\n"
    assert (process.returncode, sorted(service.received_terms)) == (0, ["ax&y", "b"])


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_the_output_of_grep_reads_back_as_the_exact_terms(service, format):
    terms = ["'-a", "'tis", "-dev", "=1+1", 'a,"b"', "c\td"]
    keys = run_crawler("grep", ".", "--format", format, input="\n".join(terms)).stdout
    process = run_crawler("run", "-", "--column", "key", "--url", service.url, input=keys)
    assert (process.returncode, sorted(service.received_terms)) == (0, terms)


async def test_a_workbook_in_and_out(service, build_workbook, tmp_path):
    (tmp_path / "in.xlsx").write_bytes(build_workbook(A=[["id"]], B=[["Title"], ["id", "n"], [7157, -3.5]]))
    await count_file(
        tmp_path / "in.xlsx", tmp_path / "out.xlsx", service.url, column="id", sheet="B", keep_columns=True
    )
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == [
        ("id", "n", "count", "status", "detail"),
        (7157, -3.5, get_hit_count("7157"), "ok", None),
    ]


async def test_provenance_in_a_compressed_output(service, tmp_path):
    (tmp_path / "in").write_text(json.dumps({"q": "C++"}))
    await count_file(
        tmp_path / "in", tmp_path / "out.tsv.gz", service.url, input_format="jsonl", provenance=True
    )
    text = gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode()
    (row,) = csv.DictReader(io.StringIO(text), delimiter="\t")
    assert (row["count"], row["retrieved_at"][-1]) == (str(get_hit_count("C++")), "Z")
    assert row["query"].endswith(("C++", "C%2B%2B"))


async def test_an_input_that_is_overwritten_in_mid_job_gives_the_original_list(serve, tmp_path):
    terms = [f"{number:0200}" for number in range(1000)]
    (tmp_path / "in").write_text("\n".join(terms))

    def overwrite_input(term, request):
        if term == terms[0]:
            (tmp_path / "in").write_text("other\n")

    await count_file(tmp_path / "in", tmp_path / "out", serve(overwrite_input).url)
    assert (tmp_path / "out").read_text().splitlines() == [f"{term}|{get_hit_count(term)}" for term in terms]


async def test_sidecars_are_no_more_readable_than_the_output(service, tmp_path):
    (tmp_path / "in").write_text("a\n" + "x" * 9000)
    (tmp_path / "out").touch(0o600)
    await count_file(tmp_path / "in", tmp_path / "out", service.url)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.glob("out*")}
    assert modes == {"out": 0o600, "out.journal": 0o600, "out.failed.jsonl": 0o600}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a\n", "out.json", "not supported"),
        ("a\n", "x" * 300, "too long"),
        ("a\n", "dangling-link", "No such file"),
        ("a\n" * 1_048_576, "out.xlsx", "1,048,576 rows"),
    ],
    ids=["format", "long name", "unwritable", "row limit"],
)
async def test_an_unusable_output_fails_before_the_first_request(service, tmp_path, content, name, message):
    (tmp_path / "in").write_text(content)
    (tmp_path / "dangling-link").symlink_to("missing/out")
    with pytest.raises(UsageError, match=message):
        await count_file(tmp_path / "in", tmp_path / name, service.url)
    assert (service.received_terms, sorted(path.name for path in tmp_path.iterdir())) == (
        [],
        ["dangling-link", "in"],
    )
