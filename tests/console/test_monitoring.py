import asyncio
import json
import logging
import socket

import click
import lxml.html
import pytest

from crawler.cli.monitoring import monitor_job
from crawler.pipeline.errors import Stopped, UsageError
from crawler.pipeline.progress import Progress
from tests.console.helpers import SCRIPT, parse_options

log = logging.getLogger("crawler")


@pytest.mark.parametrize(
    ("error", "done", "has_summary"),
    [
        (asyncio.CancelledError(), 0, True),
        (Stopped("the disk is full"), 5, True),
        (UsageError("no such file"), 0, False),
        (BrokenPipeError(), 5, False),
    ],
)
async def test_which_errors_get_a_summary_and_a_report(capsys, tmp_path, error, done, has_summary):
    progress = Progress(done=done)
    with pytest.raises(type(error)):
        async with monitor_job(parse_options("--report", tmp_path / "r.html"), progress):
            raise error
    assert progress.state == "stopped"
    assert capsys.readouterr().err.startswith(f"crawler: stopped: {done} terms") == has_summary
    assert (tmp_path / "r.html").exists() == has_summary


async def test_the_message_of_an_unexpected_exception_is_not_shown():
    progress = Progress(done=1)
    with pytest.raises(ValueError):
        async with monitor_job(parse_options(), progress):
            raise ValueError("?key=hunter2")
    assert progress.cause.startswith("unexpected ValueError in crawler.") and "hunter2" not in progress.cause


async def test_quiet_leaves_only_errors(capsys):
    async with monitor_job(parse_options("--quiet"), Progress(done=1)):
        log.warning("a notice")
        logging.getLogger("asyncio").warning("another's notice")
        log.error("an error")
    assert capsys.readouterr().err == "crawler: an error\n"


async def test_grep_is_silent(capsys):
    async with monitor_job(parse_options(command="grep"), Progress(unit="bytes", done=1)):
        pass
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("command", ["run", "grep"])
async def test_json_is_one_event_a_line(capsys, command):
    term = "a\nb\u2028\udcff"
    async with monitor_job(parse_options("--log-format", "json", command=command), Progress(done=7)):
        log.info("a notice")
        log.error("no count", extra={"event": "failed", "fields": {"term": term}})
    log.error("the end", exc_info=ValueError())
    events = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert [event["event"] for event in events] == ["notice", "failed", "summary", "error"]
    assert (events[1]["term"], events[2]["done"], events[2]["state"]) == (term, 7, "done")


@pytest.mark.parametrize("command", ["run", "grep"])
async def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path, command):
    progress = Progress(
        unit="terms" if command == "run" else "bytes",
        title=SCRIPT,
        done=3,
        top=[(10**18, SCRIPT), (0, "\udcff" + "x" * 10**6)],
    )
    progress.histogram.update([0, 19])
    async with monitor_job(parse_options("--report", tmp_path / "r.html", command=command), progress):
        pass
    report = (tmp_path / "r.html").read_text()
    page = lxml.html.fromstring(report)
    assert page.xpath("//script | //@src | //@href") == ["data:,"]
    assert page.xpath("//*[@id='top']//bdi/text()")[0] == SCRIPT
    assert page.xpath("//svg") and "The job has ended" in report and len(report) < 50_000


@pytest.mark.parametrize("report", ["missing/r.html", ".", "terms", "./out", "x" * 300, "terms/r.html", "-"])
async def test_a_report_that_cannot_be_written_is_refused_before_any_work(tmp_path, monkeypatch, report):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "terms").touch()
    with pytest.raises(UsageError, match=r"cannot write|must name a file"):
        async with monitor_job(
            parse_options("--report", report), Progress(), inputs=["terms"], outputs=["out"]
        ):
            pytest.fail("the job started")


async def test_the_report_names_its_input_and_output_without_secrets(tmp_path):
    inputs = ["-", "https://user:hunter2@example.test/a.log?signature=hunter2"]
    options = parse_options("--report", tmp_path / "r.html", command="grep")
    async with monitor_job(options, Progress(unit="bytes"), inputs=inputs):
        pass
    labels = lxml.html.parse(tmp_path / "r.html").xpath("//*[@id='metadata']//bdi/text()")
    assert labels == ["standard input, https://example.test/a.log", "standard output"]


async def test_the_report_of_a_job_by_year_counts_queries_and_shows_its_plot(tmp_path):
    options = parse_options("--report", tmp_path / "r.html")
    options.years = "2000-2025"
    async with monitor_job(options, Progress(done=52, figures=["<svg/>"])):
        pass
    document = lxml.html.parse(tmp_path / "r.html")
    assert document.xpath("//img/@src") == ["data:image/svg+xml;base64,PHN2Zy8+"]
    assert "52 queries" in document.xpath("string(//*[@class='headline'])")


async def test_a_report_cannot_become_the_next_jobs_terms(tmp_path):
    with pytest.raises(UsageError, match="would be read as data"):
        async with monitor_job(
            parse_options("--report", tmp_path / "r.html"), Progress(), inputs=[str(tmp_path)]
        ):
            pytest.fail("the job started")


async def test_a_report_that_fails_at_the_end_does_not_fail_the_job(tmp_path, capsys):
    async with monitor_job(parse_options("--report", tmp_path / "r.html"), Progress()):
        tmp_path.rmdir()
    assert "the report was not saved" in capsys.readouterr().err


async def test_a_busy_port_is_refused_before_any_work():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(UsageError, match="already in use"),
    ):
        async with monitor_job(parse_options("--console", listener.getsockname()[1]), Progress()):
            pytest.fail("the job started")


@pytest.mark.parametrize(
    ("text", "address"),
    [("80", ("127.0.0.1", 80)), (":80", ("127.0.0.1", 80)), ("[::1]:80", ("::1", 80)), ("a:0", ("a", 0))],
)
def test_addresses(text, address):
    assert parse_options("--console", text).console == address


@pytest.mark.parametrize("text", ["", "web", "65536", "host:", "http://localhost:80", "٨٠"])
def test_bad_addresses(text):
    with pytest.raises(click.BadParameter, match="is not PORT or HOST:PORT"):
        parse_options("--console", text)
