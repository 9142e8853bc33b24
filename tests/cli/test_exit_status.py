import asyncio
import errno
import os
import signal
import subprocess
import sys

import pytest

from crawler import count_file
from tests.support import command


@pytest.mark.parametrize(
    ("error", "expected_status", "cause"),
    [
        (MemoryError(), 3, "out of memory"),
        (RecursionError("hunter2"), 2, "unexpected RecursionError in crawler.cli.run"),
        (ExceptionGroup("hunter2", [KeyError("hunter2")]), 2, "unexpected KeyError"),
        (OSError(errno.ENAMETOOLONG, "hunter2", "x" * 300), 2, "xxx...: File name too long"),
        (OSError(errno.ENOENT, "hunter2", "http://localhost/?key=hunter2"), 2, "No such file"),
        (OSError("hunter2"), 2, "unexpected OSError"),
        (asyncio.CancelledError(), 2, "unexpected RuntimeError"),
    ],
)
def test_an_unexpected_exception_gives_one_line(invoke_cli, monkeypatch, error, expected_status, cause):
    async def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(sys.modules[count_file.__module__], "count_file", raise_error)
    status, _, stderr = invoke_cli("run", "terms", "--quiet")
    assert (status, stderr.count("\n")) == (expected_status, 1)
    assert cause in stderr and "hunter2" not in stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Missing command"),
        (["count"], "No such command"),
        (["run", "--ulr", "x"], "--url"),
        (["run", "a", "b", "c"], "extra argument"),
        (["run", "--limit", "many"], "not a valid integer"),
        (["run", "terms", "x" * 300, "--demo"], "too long"),
    ],
)
def test_a_bad_command_line_exits_with_2(invoke_cli, tmp_path, arguments, cause):
    (tmp_path / "terms").write_text("a\n")
    status, stdout, stderr = invoke_cli(*arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1) and cause in stderr


def test_quiet_does_not_hide_that_zeros_are_unchecked(invoke_cli, service, tmp_path):
    (tmp_path / "terms").write_text("zero\n")
    status, stdout, stderr = invoke_cli("run", "terms", "--url", service.url, "--quiet")
    assert (status, stdout, stderr.count("\n")) == (0, "zero|0\n", 1) and "unchecked" in stderr


@pytest.mark.parametrize("is_ignored", [False, True], ids=["default", "nohup"])
def test_sighup_ends_a_job_like_sigterm_unless_it_is_ignored(tmp_path, is_ignored):
    def set_handler():
        signal.signal(signal.SIGHUP, signal.SIG_IGN if is_ignored else signal.SIG_DFL)

    arguments = ["grep", "A", "--report", "r.html"]
    with command.start_crawler(
        *arguments, cwd=tmp_path, preexec_fn=set_handler, stdout=subprocess.DEVNULL
    ) as process:
        process.stdin.write("A\n" * 1_000_000)  # more than a pipe holds, so the job is reading
        process.stdin.flush()
        process.send_signal(signal.SIGHUP)
        if is_ignored:
            process.stdin.close()
        assert process.wait() == (0 if is_ignored else 129)
    assert ("was stopped" in (tmp_path / "r.html").read_text()) != is_ignored


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_a_command_that_has_no_job_on_the_event_loop(tmp_path, signal_name):
    os.mkfifo(tmp_path / "old")
    (tmp_path / "new").write_text("a|1\n")
    with command.start_crawler("diff", "old", "new", cwd=tmp_path) as process, (tmp_path / "old").open("w"):
        process.send_signal(signal.Signals[signal_name])
        assert (process.wait(), process.stderr.read()) == (128 + signal.Signals[signal_name], "")
