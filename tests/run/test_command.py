"""The command's contract: rows, streams, options and exit statuses."""

import asyncio
import csv
import gzip
import io
import json
import random

import pytest
from aiohttp import web

from crawler import UsageError
from tests.support.command import run_crawler, start_crawler
from tests.support.service import create_feed_response, format_rows, generate_words, get_hit_count


def test_rows_come_in_input_order_however_responses_arrive(serve, job):
    rng = random.Random(1)

    async def delay_randomly(term, request):
        await asyncio.sleep(rng.random() / 50)

    terms = job.write([*generate_words(401), "w3", "w3"])
    service = serve(delay_randomly)
    completed = job.run(service.url)
    assert (completed.returncode, completed.stdout, job.text) == (0, "", format_rows(terms))
    assert "403 terms" in completed.stderr
    assert service.term_counts["w3"] == 1
    assert job.list_files() == ["out.txt", "out.txt.journal", "terms.txt"]


def test_a_response_without_a_count_gives_minus_one_and_a_reason(serve, job):
    empty = web.Response(text="<rss><channel/></rss>").text
    service = serve(lambda term, _: web.Response(text=empty) if term == "odd" else None)
    job.write(["a", "odd", "b"])
    completed = job.run(service.url, "--retries", 0)
    assert (completed.returncode, job.text) == (1, format_rows(["a"]) + "odd|-1\n" + format_rows(["b"]))
    failure = json.loads(job.failed.read_text())
    assert (failure["term"], failure["status"], failure["line"]) == ("odd", "no-count", 2)
    assert "no-count" in completed.stderr

    piped = run_crawler("run", "-", "--url", service.url, "--quiet", "--retries", 0, input="a\nodd\n")
    assert (piped.returncode, piped.stdout) == (1, format_rows(["a"]) + "odd|-1\n")
    assert "'odd'" in piped.stderr and "no-count" in piped.stderr


def test_a_pipe_gets_each_row_before_the_input_ends(service):
    with start_crawler("run", "-", "--url", service.url) as process:
        for term in ("first", "zero", "third"):
            print(term, file=process.stdin, flush=True)
            assert process.stdout.readline() == format_rows([term])
        process.stdin.close()
        assert process.wait() == 0


def test_a_closed_pipe_ends_the_job_silently(service, job):
    job.write(generate_words(50_000))
    with start_crawler("run", job.input, "--url", service.url, "--quiet") as process:
        assert process.stdout.readline() == format_rows(["w0"])
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_compressed_input_is_detected_by_its_content(service):
    assert run_crawler(
        "run", "-", "--url", service.url, input=gzip.compress(b"a\nb\n")
    ).stdout == format_rows("ab")


def test_a_directory_is_read_without_hidden_files_markers_or_the_output(service, tmp_path):
    for name, text in {"part-1": "b", "part-0": "a\n", ".crc": "x\n", "_SUCCESS": "y\n"}.items():
        (tmp_path / name).write_text(text)
    for _ in range(2):
        assert run_crawler("run", tmp_path, tmp_path / "out", "--url", service.url).returncode == 0
        assert (tmp_path / "out").read_text() == format_rows("ab")


def test_the_input_cannot_be_the_output(service, job):
    job.write(["a"])
    completed = run_crawler("run", job.input, job.input, "--url", service.url)
    assert (completed.returncode, job.input.read_text()) == (2, "a\n")


def test_csv_escapes_formulas_and_jsonl_keeps_terms_exact(serve, job, tmp_path):
    service = serve(lambda term, _: web.Response(status=400) if term == "bad" else None)
    job.write(["=1+1", "", 'a,"b"', "bad"])
    run_crawler("run", job.input, tmp_path / "out.csv", "--url", service.url)
    table = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [(row["term"], row["count"], row["status"], row["line"]) for row in table] == [
        ("'=1+1", str(get_hit_count("=1+1")), "ok", "1"),
        ('a,"b"', str(get_hit_count('a,"b"')), "ok", "3"),
        ("bad", "", "http-400", "4"),
    ]
    lines = run_crawler("run", job.input, "--format", "jsonl", "--url", service.url).stdout.splitlines()
    assert json.loads(lines[0]) == {
        "term": "=1+1",
        "count": get_hit_count("=1+1"),
        "status": "ok",
        "detail": "",
        "line": 1,
    }
    assert json.loads(lines[2])["count"] is None


def test_variables_set_options_and_the_command_line_wins(service, job):
    job.write(["a"])
    env = {
        "CRAWLER_INPUT": str(job.input),
        "CRAWLER_OUTPUT": str(job.output),
        "CRAWLER_URL": service.url,
        "CRAWLER_HEADER": "X-One: 1\nX-Two: 2",
        "CRAWLER_QUIET": "true",
        "CRAWLER_FORMAT": "jsonl",
        "CRAWLER_RETRIES": "1",
    }
    completed = run_crawler("run", env=env)
    assert (completed.returncode, completed.stderr, json.loads(job.text)["count"]) == (
        0,
        "",
        get_hit_count("a"),
    )
    assert [service.requests[-1].headers.get(name) for name in ("X-One", "X-Two")] == ["1", "2"]
    run_crawler("run", "--format", "pipe", "-H", "X-Three: 3", env=env)
    assert job.text == format_rows("a")
    assert [service.requests[-1].headers.get(name) for name in ("X-One", "X-Three")] == [None, "3"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-", "--url", "http://127.0.0.1:9/?q="], "single quotes"),
        (["-", "--url", "http://127.0.0.1:9/search"], "no ${term} placeholder"),
        (["-", "--url", "ftp://127.0.0.1/${term}"], "http://"),
        (["nowhere.txt", "--url", "http://127.0.0.1:9/${term}"], "nowhere.txt"),
        (["-", "no/such/out", "--url", "http://127.0.0.1:9/${term}"], "no directory"),
        (["-", "--url", "http://127.0.0.1:9/${term}?k={env:UNSET_KEY}"], "UNSET_KEY"),
        (["-", "--url", "http://127.0.0.1:9/${term}", "--concurrency", "0"], "--concurrency"),
        (["-", "--url", "http://127.0.0.1:9/${term}", "-H", "no colon"], "Name: value"),
        (["-", "counts.xls", "--url", "http://127.0.0.1:9/${term}"], ".csv"),
        (["-", "http://127.0.0.1:9/${term}"], "--url"),
        (["-"], "--url"),
        ([], "INPUT"),
    ],
)
def test_a_usage_error_gives_exit_2_and_one_line(arguments, cause):
    completed = run_crawler("run", *arguments, input="a\n")
    assert (completed.returncode, completed.stdout, completed.stderr.count("\n")) == (2, "", 1)
    assert cause in completed.stderr


def test_bad_bytes_in_a_file_are_found_before_any_request(service, job):
    job.input.write_bytes(b"a\n" * 50_000 + "naïve\n".encode("cp1252"))
    completed = job.run(service.url)
    assert (completed.returncode, service.received_terms, job.output.exists()) == (2, [], False)
    assert "line 50001" in completed.stderr and "--encoding" in completed.stderr
    assert job.run(service.url, "--encoding", "cp1252").returncode == 0
    assert job.text.endswith(format_rows(["a", "naïve"]))


def test_an_empty_input_gives_an_empty_output(service, job):
    job.write([])
    assert (job.run(service.url).returncode, job.text) == (0, "")


def test_the_proxy_variables_are_followed_and_the_user_agent_names_the_tool(serve):
    proxy, direct = serve(lambda term, _: create_feed_response(7)), serve()
    env = {"http_proxy": proxy.base}
    assert run_crawler("run", "-", "--url", direct.url, input="a\n", env=env).stdout == "a|7\n"
    assert proxy.requests[0].headers["User-Agent"].startswith("crawler/")
    env["no_proxy"] = "127.0.0.1"
    assert run_crawler("run", "-", "--url", direct.url, input="a\n", env=env).stdout == format_rows("a")


def test_a_long_job_on_standard_output_says_that_it_cannot_resume(service):
    with start_crawler("run", "-", "--url", service.url) as process:
        assert "cannot resume" in process.stderr.readline()
        process.terminate()
        assert process.wait() == 143


def test_a_hadoop_mapper_reports_and_exits_0_despite_failed_terms(serve):
    service = serve(lambda term, _: web.Response(status=400) if term == "bad" else None)
    completed = run_crawler("run", "--hadoop", "--url", service.url, input="a\nbad\n")
    assert (completed.returncode, completed.stdout) == (0, format_rows("a") + "bad|-1\n")
    assert "reporter:counter:" in completed.stderr and "reporter:status:" in completed.stderr
    service.stop()
    assert run_crawler("run", "--hadoop", "--url", service.url, "--retries", 0, input="a\n").returncode == 3


def test_the_demo_needs_nothing_else():
    completed = run_crawler("run", "--demo")
    counts = [int(row.rpartition("|")[2]) for row in completed.stdout.splitlines()]
    assert completed.returncode == 0
    assert min(counts) == 0 and len(set(counts)) > 3


def test_a_dry_run_prints_the_queries_and_the_estimate_and_changes_nothing(service, job):
    job.write(["a", "b"])
    job.count(service.url)
    job.write(["a", "b", "c d", "c d", "e", "x" * 9000])
    files = {path: path.read_bytes() for path in job.input.parent.iterdir()}
    service.received_terms.clear()
    completed = job.run(service.url, "--dry-run", "--update", "--rate", "1/m")
    assert (completed.returncode, completed.stdout) == (
        0,
        f"{service.base}/search?q=c%20d\n{service.base}/search?q=e\n\n"
        "rows: 6\ndistinct queries: 4\ncounts in the journal: 2\n"
        "requests: 2 (plus up to 10% to verify zeros)\ninvalid queries: 1\ntime: 2 min 0 s at 1/m\n",
    )
    assert (service.received_terms, {path: path.read_bytes() for path in job.input.parent.iterdir()}) == (
        [],
        files,
    )


def test_a_dry_run_of_a_rerun_names_the_counts_that_update_would_keep(service, job, capfd):
    job.write(["a", "b"])
    job.count(service.url)
    job.write(["a", "b", "c"])
    job.count(service.url, dry_run=True)
    assert "journal: 2 (2 are requested again without --update)\nrequests: 3 " in capfd.readouterr().out


def test_a_dry_run_of_a_new_job_writes_no_file(service, job, capfd):
    job.write(generate_words(10))
    job.count(service.url, dry_run=True, limit=3, plot=job.output.with_suffix(".svg"))
    assert "rows: 3\n" in capfd.readouterr().out
    assert (service.received_terms, job.list_files()) == ([], ["terms.txt"])


def test_the_progress_describes_the_job_and_holds_its_figure(service, job):
    job.write(["solar wind", "tide"])
    progress = job.count(service.url + "&api_key=hunter22", plot=job.output.with_suffix(".svg"))
    assert (progress.metadata["input"], progress.metadata["output"]) == (str(job.input), str(job.output))
    assert "q=solar%20wind" in progress.metadata["query"] and "hunter22" not in str(progress)
    assert progress.figures == [job.output.with_suffix(".svg").read_text()] and "tide" in progress.figures[0]


@pytest.mark.parametrize("option", ["cross", "data"])
def test_the_output_cannot_be_the_file_of_an_option(service, job, option):
    job.write(["a"])
    job.output.write_text("q=${term}")
    with pytest.raises(UsageError, match="both an input and an output"):
        job.count(service.url, **{option: f"@{job.output}" if option == "data" else job.output})
