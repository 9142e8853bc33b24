"""What the real commands show."""

import contextlib
import json
import os
import signal
import socket
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.console.helpers import read_console_url
from tests.support.command import wait_until


def fetch_text(url):
    with build_opener(ProxyHandler({})).open(url) as response:
        return response.read().decode()


@pytest.fixture
def terminal(monkeypatch):
    """A terminal's descriptor, and a function that reads it until a text has appeared."""
    monkeypatch.setenv("TERM", "xterm")
    controller, descriptor = os.openpty()
    output = bytearray()

    def read_until(text):
        while text.encode() not in output:
            output.extend(os.read(controller, 4096))
        return output.decode(errors="replace")

    yield descriptor, read_until
    os.close(controller)
    os.close(descriptor)


def test_a_terminal_gets_a_bar_and_after_ctrl_c_a_summary(start_run, terminal):
    descriptor, read_until = terminal
    job = start_run(stderr=descriptor, stdin=descriptor)
    read_until(" 75% ")
    read_until("1 failed")
    job.send_signal(signal.SIGINT)
    assert "\r\x1b[Kcrawler: stopped: 3 of 4 terms" in read_until("failures: 1 http-400")
    assert job.wait() == 130


def test_greps_bar_is_erased_before_its_results(start_command, terminal, tmp_path):
    descriptor, read_until = terminal
    job = start_command("grep", "a", "--report", "r.html", stdout=descriptor, stderr=descriptor)
    read_until("B/s, 0 matches")
    job.communicate("cat\ndog\ncat\n")
    assert read_until("cat\r\n").endswith("\r\x1b[K      2 cat\r\n")
    assert "<bdi>cat</bdi>" in (tmp_path / "r.html").read_text()


def test_no_secret_is_shown(start_run, blocking_service, tmp_path):
    job = start_run("--console", "0", "--report", "report.html")
    url = read_console_url(job)
    wait_until(lambda: json.loads(fetch_text(url + "status"))["failed"])
    texts = [fetch_text(url + path) for path in ("", "status", "metrics")]
    blocking_service.release()
    texts += [job.communicate()[1], (tmp_path / "report.html").read_text()]
    assert job.returncode == 1
    assert all("http-400" in text for text in texts[1:]) and "hunter2" not in "".join(texts)


def test_a_busy_port_is_exit_2_before_any_work(start_run, blocking_service, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        job = start_run("--console", str(listener.getsockname()[1]), "--log-format", "json")
        assert "already in use" in json.loads(job.communicate()[1])["message"]
    assert (job.returncode, blocking_service.received_terms, list(tmp_path.glob("*counts*"))) == (2, [], [])


def test_the_report_cannot_replace_a_redirected_standard_input(start_command, tmp_path):
    (tmp_path / "log").write_text("a\n")
    with (tmp_path / "log").open() as stdin:
        assert start_command("grep", "a", "--report", "log", stdin=stdin).wait() == 2
    assert (tmp_path / "log").read_text() == "a\n"


def test_a_closed_standard_error_does_not_stop_the_job(start_command):
    reader, writer = os.pipe()
    os.close(reader)
    with contextlib.closing(os.fdopen(writer)) as closed:
        job = start_command("run", "--demo", stderr=closed)
    assert "|" in job.communicate()[0] and job.returncode == 0
