"""The command and the Python API, as a user runs them."""

import contextlib
import gzip
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crawler.grep.api import count_lines, count_lines_async
from crawler.pipeline.errors import UsageError
from crawler.pipeline.tables.formats import InputOptions
from crawler.pipeline.tables.reader import read_rows
from tests.support.command import CRAWLER, run_crawler, start_crawler, wait_until

RESULT = "      3 C\n      1 A\n"


@pytest.fixture(autouse=True)
def _create_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("C\nB\nB\nC\n")
    (tmp_path / "in/b").write_text("C\nA")


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("A|C in", RESULT),
        ("-raEh A|C in", RESULT),
        ("-e a in/a -i -e c in/b", RESULT),
        ("-vF B in --top 1", "      3 C\n"),
        ("-- -x|A in", "      1 A\n"),
        ("-e -x|A in", "      1 A\n"),
        ("-reA", "      1 A\n"),
        ("-owe A in", "      1 A\n"),
        ("A|C in --format keys --memory 1.5GB", "C\nA\n"),
        (". in --sort key --top 2", "      1 A\n      2 B\n"),
        ("-P (?i)[a\\x63] in", RESULT),
        (". in --where-not B --where [A-C] --normalize", RESULT.lower()),
        ("-R . --exclude b --include [ab] --exclude-dir out", "      2 C\n      2 B\n"),
        ("-f in/b in", RESULT),
        ("-Ff in/b -e B in/a", "      2 C\n      2 B\n"),
    ],
)
def test_options(arguments, output):
    process = run_crawler("grep", *arguments.split())
    assert (process.returncode, process.stdout, process.stderr) == (0, output, "")


def test_standard_input_may_be_compressed():
    assert run_crawler("grep", "A|C", input=gzip.compress(b"C\nA\nC\nC")).stdout == RESULT


def test_nothing_matched():
    process = run_crawler("grep", "Z", "in")
    assert (process.returncode, process.stdout, process.stderr) == (1, "", "")


def test_csv_and_json_keep_keys_as_text():
    text = b'=1+1\n=1+1\na,"b"\xff\n'
    assert (
        run_crawler("grep", "", "--format", "csv", input=text).stdout
        == 'key,count\r\n\'=1+1,2\r\n"a,""b""\\xff",1\r\n'
    )
    rows = run_crawler("grep", "", "--format", "jsonl", input=text).stdout.splitlines()
    assert list(map(json.loads, rows)) == [{"key": "=1+1", "count": 2}, {"key": 'a,"b"\\xff', "count": 1}]


@pytest.mark.parametrize("output_format", ["csv", "jsonl"])
def test_tables_read_back_as_the_exact_keys(output_format, tmp_path):
    keys = ["-dev", "'tis", "'=1", "=1+1", "@a", 'a,"b"', "a;b", "a\tb", "é\u2028日", "a\rb", "007", "key"]
    output = run_crawler("grep", "", "--format", output_format, input="\n".join(keys)).stdout
    (path := tmp_path / f"keys.{output_format}").write_bytes(output.encode())
    batches = read_rows(str(path), InputOptions(column="key"))
    assert sorted(key for batch in batches for key in batch.get_text(batch.selected[0])) == sorted(keys)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no pattern"),
        ("A in missing", "missing: No such file"),
        ("A*? in", "Perl syntax"),
        ("A in --group 1", "no group 1"),
        ("[^\\s] in", "-P"),
        ("A in --group 1 --group 2", "--group takes one value"),
        ("A in --field 1 --field 2", "--field takes one value"),
        ("A in --field one", "--field must be numbers"),
        ("A in --field 1 --json a", "only one of"),
        ("-f missing in", "missing: No such file"),
        ("-f -", "a PATH is required"),
        ("A in --top 0", "--top"),
        ("A in --memory lots", "not a size"),
        ("A in --out in", "not a result"),
        ("A in --out in/a", "is a file"),
        ("A in --workers 0", "--workers"),
    ],
)
def test_errors_are_one_line_and_give_no_result(arguments, cause):
    process = run_crawler("grep", *arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert cause in process.stderr and process.stderr.count("\n") == 1


def test_out_replaces_a_result_only_with_a_complete_one(tmp_path):
    (tmp_path / "truncated.gz").write_bytes(gzip.compress(b"A\n" * 1000)[:-9])
    assert run_crawler("grep", "A", "in", "truncated.gz", "--out", "out").returncode == 2
    assert not (tmp_path / "out").exists()
    run_crawler("grep", "B", "in", "--out", "out")
    run_crawler("grep", "A|C", "in", "--out", "out")
    assert read_directory(tmp_path / "out") == {"part-00000": RESULT, "_SUCCESS": ""}
    assert run_crawler("grep", "A", "in", "truncated.gz", "--out", "out").returncode == 2
    assert read_directory(tmp_path / "out") == {"part-00000": RESULT, "_SUCCESS": ""}


def test_a_result_inside_the_input_is_not_counted(tmp_path):
    for _ in range(2):
        run_crawler("grep", "A|C", "in", "--out", "in/out")
        assert (tmp_path / "in/out/part-00000").read_text() == RESULT


def test_a_closed_pipe_gives_no_message(tmp_path):
    (tmp_path / "many").write_text("".join(f"{number}\n" for number in range(200_000)))
    with start_crawler("grep", ".", "many") as process:
        assert process.stdout.readline() == "      1 99999\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_an_interrupt_while_standard_input_is_idle(tmp_path):
    with start_crawler("grep", "A", "--out", "out") as process:
        process.stdin.write("A\n" * 100_000)  # more than a pipe holds, so the job is reading
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="reads /proc")
def test_sighup_leaves_no_spill_file_and_writes_the_report(tmp_path):
    (spill_directory := tmp_path / "spill").mkdir()
    with start_crawler(
        "grep", ".", "--memory", "100K", "--report", "report.html", env={"TMPDIR": str(spill_directory)}
    ) as process:
        process.stdin.write("".join(f"{number}\n" for number in range(50_000)))
        process.stdin.flush()

        def has_spilled():
            with contextlib.suppress(FileNotFoundError):
                return any(
                    spill_directory in link.readlink().parents
                    for link in Path(f"/proc/{process.pid}/fd").iterdir()
                )

        wait_until(has_spilled)
        process.send_signal(signal.SIGHUP)
        assert process.wait() == 129
    assert not list(spill_directory.iterdir()) and (tmp_path / "report.html").exists()


def test_the_report_shows_every_pattern_and_flag(tmp_path):
    run_crawler("grep", "-iw", "-e", "A", "-e", "C", "--field", "1", "in", "--report", "report.html")
    assert "-i -w -e A -e C --field 1" in (tmp_path / "report.html").read_text()


def test_a_small_job_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", *CRAWLER[1:], "grep", "A", "in"]
    imported = {
        line.split()[-1]
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "crawler.grep.mapper" in imported
    assert not imported & {"polars", "re2", "regex", "hyperscan", "aiohttp", "distributed"}


def test_the_blocking_api(tmp_path):
    assert count_lines("A|C", "in") == [("C", 3), ("A", 1)]
    assert count_lines(["a", "b"], [tmp_path / "in/a", "in/b"], ignore_case=True, top=1) == [("B", 2)]
    with pytest.raises(UsageError, match="missing"):
        count_lines("A", "missing")


async def test_the_api_works_where_a_loop_is_running():
    assert count_lines("A", "in") == await count_lines_async("A", "in") == [("A", 1)]


def test_csv_spells_out_a_nul_that_a_visitor_sent():
    log = '10.0.0.1 - - [03/Mar/2026:10:00:01 +0000] "GET /s?q=a%00b HTTP/1.1" 200 5\n'
    process = run_crawler("grep", "", "--query-param", "q", "--format", "csv", input=log)
    assert process.stdout == "key,count\r\na\\x00b,1\r\n"
