"""The command's output, exit status and report."""

import contextlib
import json
import os
import pty
import random

import lxml.html
import pytest

from crawler.cli.main import run_command
from crawler.diff.api import diff_files
from tests.diff.reference import write_result
from tests.support import command

MARKUP = "<img src=x onerror=window.injected=1>"


@pytest.fixture
def run_diff(tmp_path, capfd):
    def run_diff(old, new, *arguments):
        paths = write_result(tmp_path / "old.txt", old), write_result(tmp_path / "new.jsonl", new)
        return run_command(["diff", *map(str, paths), *arguments]), *capfd.readouterr()

    return run_diff


def test_csv_is_the_default_and_the_summary_goes_to_standard_error(run_diff):
    status, stdout, stderr = run_diff(
        {"=a,b": 4, "b": 0, "c": 1, "d": 1}, {"=a,b": 1, "b": 2, "c": 1, "d": 1}
    )
    assert (status, stdout) == (
        1,
        'term,old,new,delta,ratio,change\n"\'=a,b",4,1,-3,0.25,down\nb,0,2,2,,found\n',
    )
    assert stderr == (
        "change  terms  share\n"
        "down        1    25%  fewer hits\n"
        "found       1    25%  had none, now hits\n"
        "same        2    50%  equal counts\n"
        "changed: 2 of 4 terms (50%) differ\n"
    )


def test_no_change_gives_only_the_header(run_diff):
    assert run_diff({"a": 1}, {"a": 1})[:2] == (0, "term,old,new,delta,ratio,change\n")


def test_json_lines_with_all_and_top(run_diff):
    _, stdout, _ = run_diff(
        {"=a": 1, "b": 2}, {"=a": None, "b": 2}, "--format", "jsonl", "--all", "--top", "1"
    )
    assert json.loads(stdout) == {
        "term": "=a",
        "old": 1,
        "new": None,
        "delta": None,
        "ratio": None,
        "change": "failed",
    }


@pytest.mark.parametrize(("max_share", "status", "verdict"), [("50%", 0, "passed"), ("49.9%", 1, "failed")])
def test_the_gate_sets_the_exit_status(run_diff, max_share, status, verdict):
    actual = run_diff({"a": 10, "b": 10}, {"a": 8, "b": 9}, "--max-loss", "10%", "--max-share", max_share)
    assert actual[0] == status
    assert actual[2].splitlines()[-1] == (
        f"{verdict}: 1 of 2 terms (50%) lost more than 10% of their hits or have no verified count in NEW; "
        f"--max-share is {max_share}"
    )


def test_a_baseline_without_hits_exits_with_2_and_writes_no_rows(run_diff):
    assert run_diff({"a": 0}, {"a": 0}, "--max-loss", "10%")[:2] == (2, "")


def test_the_table_aligns_wide_characters_and_escapes_control_characters(run_diff, monkeypatch):
    monkeypatch.setenv("COLUMNS", "61")
    old = {"東京": 1200, "a\x1b[2J": 10, "x" * 90: 1}
    assert run_diff(old, dict(zip(old, [0, 15, None], strict=True)), "--format", "table")[1] == (
        "term                          old  new   delta  ratio  change\n"
        "東京                        1,200    0  -1,200      0  lost\n"
        "a\\x1b[2J                       10   15      +5  1.500  up\n"
        "xxxxxxxxxxxxxxxxxxxxxxxxx…      1                      failed\n"
    )


def test_a_terminal_gets_the_first_rows_as_a_table_and_a_pipe_is_an_input(tmp_path):
    new = write_result(tmp_path / "new.csv", {f"t{index}": 0 for index in range(50)})
    controller, terminal = pty.openpty()
    with command.start_crawler("diff", "-", new, stdin=-1, stdout=terminal) as process:
        os.close(terminal)
        _, stderr = process.communicate("".join(f"t{index}|{index + 1}\n" for index in range(50)))
    output = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO
        while chunk := os.read(controller, 1 << 16):
            output += chunk
    os.close(controller)
    lines = output.decode().splitlines()
    assert lines[1].split() == ["t49", "50", "0", "-50", "0", "lost"] and len(lines) == 41
    assert process.returncode == 1 and "and 10 more" in stderr


@pytest.fixture
def report(tmp_path):
    rng = random.Random(1)
    old = {f"term {index}": int(rng.lognormvariate(4, 3)) for index in range(20_000)}
    new = {term: int((count + 1) * rng.lognormvariate(0, 1)) for term, count in old.items()}
    old |= {MARKUP: 10**8, "東京" * 500: 10**7, "missing": 1}
    new |= {MARKUP: 0, "東京" * 500: 0}
    paths = write_result(tmp_path / "<b>old.txt", old), write_result(tmp_path / "new.txt", new)
    diff_files(*paths, max_loss="10%", top=1, report=tmp_path / "report.html", plot=tmp_path / "plot.svg")
    return tmp_path / "report.html"


def test_the_report_is_small_and_keeps_terms_as_text(report):
    html = report.read_text()
    assert len(html) < 500_000 and MARKUP not in html and "&lt;img src=x" in html and "<b>old" not in html
    assert all(url.startswith("data:") for *_, url, _ in lxml.html.iterlinks(html))
    assert "lost (" in report.with_name("plot.svg").read_text()


@pytest.mark.external
async def test_the_report_in_a_browser(report, tab):
    await tab.load_url(report.as_uri())
    assert await tab.get_text("#verdict strong") == "Failed"
    assert (await tab.get_text("#lost bdi")).splitlines()[0] == MARKUP
    for name, row_count in {"losses": 25, "gains": 25, "unmatched": 1}.items():
        assert len((await tab.get_text(f"#{name} bdi")).splitlines()) == row_count
    assert await tab.evaluate_script("document.querySelector('#plot img').naturalWidth") > 500
    for width in (360, 1280):
        await tab.set_viewport(width, 800)
        assert await tab.evaluate_script("document.documentElement.scrollWidth") <= width
