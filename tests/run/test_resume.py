"""No lost work: every way of stopping a job, and the runs that follow it."""

import asyncio
import contextlib
import logging
import resource
import shutil
import signal
import sqlite3
import stat
import tempfile
import time
from collections import Counter

import pytest
from aiohttp import web

from crawler import Stopped, UsageError
from tests.support.command import run_crawler, wait_until
from tests.support.service import create_feed_response, format_rows, generate_words, get_hit_count

TERMS = generate_words(200)


async def hang_on_second_half(term, request):
    if term in TERMS[100:]:
        await asyncio.sleep(600)


def reject_bad_term(term, request):
    return web.Response(status=400) if term == "bad" else None


def count_committed_results(job):
    """Read a copy of the journal, which is what a power cut would leave."""
    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(OSError, sqlite3.Error):
        for suffix in ("", "-wal"):
            shutil.copy(f"{job.journal}{suffix}", f"{directory}/copy{suffix}")
        with contextlib.closing(sqlite3.connect(f"{directory}/copy")) as database:
            return database.execute("SELECT sum(json_array_length(answers)) FROM batches").fetchone()[0]
    return 0


@contextlib.contextmanager
def start_half_of_job(job, service):
    """Yield a running process that has committed the first 100 of 200 terms."""
    job.write(TERMS)
    service.handler = hang_on_second_half
    with job.start(service.url) as process:
        try:
            wait_until(lambda: count_committed_results(job) == 100)
            yield process
        finally:
            process.kill()
    service.handler = None
    service.received_terms.clear()


def run_until_stopped(job, service, url_suffix="", **options):
    """Stop a job after 100 requests, and return the terms that it counted."""
    with pytest.raises(Stopped, match="--max-requests"):
        job.count(service.url + url_suffix, max_requests=100, concurrency=1, **options)
    service.received_terms.clear()
    return [row.partition("|")[0] for row in job.partial.read_text().splitlines()]


@pytest.fixture
def unfinished_job(job, service):
    job.write(TERMS)
    assert run_until_stopped(job, service) == TERMS[:100]
    return job


@pytest.fixture
def finished_job(job, service):
    job.write(TERMS)
    job.count(service.url)
    service.received_terms.clear()
    return job


@pytest.fixture
def info_log(caplog):
    caplog.set_level(logging.INFO, "crawler")
    return caplog


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_resumes_after_a_signal(job, service, signal_number):
    job.output.write_text("the old output\n")
    with start_half_of_job(job, service) as process:
        with pytest.raises(UsageError, match="another run"):
            job.count(service.url, fresh=True)
        process.send_signal(signal_number)
        stderr = process.communicate()[1]
        if signal_number != signal.SIGKILL:
            assert process.returncode == 128 + signal_number and "same command" in stderr
    assert job.text == "the old output\n"
    completed = job.run(service.url)
    assert (completed.returncode, job.text) == (0, format_rows(TERMS))
    assert set(TERMS[100:]) <= set(service.received_terms) and len(service.received_terms) <= 100 + 64
    assert "resuming with 100 kept counts" in completed.stderr and " old" in completed.stderr
    assert job.list_files() == ["out.txt", "out.txt.journal", "terms.txt"]


def test_a_second_run_through_a_symbolic_link_is_refused(job, service, tmp_path):
    (link := tmp_path / "link.txt").symlink_to(job.output)
    with start_half_of_job(job, service):
        completed = run_crawler("run", job.input, link, "--url", service.url)
        assert completed.returncode == 2 and "another job" in completed.stderr
    assert job.count(service.url).counters["kept"] == 100
    assert link.read_text() == format_rows(TERMS)


def test_an_edited_input_and_a_new_key_keep_the_counts(unfinished_job, service):
    job = unfinished_job
    assert (job.partial.read_text(), job.output.exists()) == (format_rows(TERMS[:100]), False)
    terms = job.write(["new", *reversed(TERMS[:120])])
    progress = job.count(service.url + "&api_key=newkey", concurrency=3, rate="5000/s")
    assert (job.text, job.partial.exists(), progress.counters["kept"]) == (format_rows(terms), False, 100)


@pytest.mark.parametrize("parameter", ["lang=de", "author_key=a2"])
def test_a_different_request_requires_fresh(unfinished_job, service, parameter):
    url = f"{service.url}&{parameter}"
    with pytest.raises(UsageError, match=r"an unfinished job.*--fresh"):
        unfinished_job.count(url)
    assert service.received_terms == []
    unfinished_job.count(url, fresh=True)
    assert sorted(service.received_terms) == sorted(TERMS)


def test_fresh_is_not_read_from_the_environment(unfinished_job, service):
    completed = unfinished_job.run(service.url + "&lang=de", env={"CRAWLER_FRESH": "1"})
    assert (completed.returncode, service.received_terms) == (2, []) and "--fresh" in completed.stderr


def test_a_resume_on_a_different_index_is_refused_but_an_update_is_not(unfinished_job, service):
    service.handler = lambda term, _: create_feed_response(3 * get_hit_count(term))
    with pytest.raises(UsageError, match="--fresh"):
        unfinished_job.count(service.url)
    assert not unfinished_job.output.exists()
    assert unfinished_job.count(service.url, update=True).counters["kept"] == 100


def test_retry_failed_requests_the_failures_and_a_plain_run_requests_everything(job, service):
    terms = job.write(["a", "bad", "b"])
    with pytest.raises(UsageError, match="--retry-failed requires the journal"):
        job.count(service.url, retry_failed=True)
    service.handler = reject_bad_term
    assert job.count(service.url).failures == {"http-400": 1}
    with pytest.raises(UsageError, match="--fresh instead of --retry-failed"):
        job.count(service.url + "&x=1", retry_failed=True)

    service.handler = None
    assert job.count(service.url, retry_failed=True).counters["kept"] == 2
    assert (job.text, job.failed.exists()) == (format_rows(terms), False)

    service.handler = lambda term, _: create_feed_response(len(term))
    job.count(service.url)
    assert job.text == "a|1\nbad|3\nb|1\n"


def test_update_requests_only_new_and_failed_terms(job, service):
    job.write([*TERMS, "bad", "zero"])
    service.handler = reject_bad_term
    job.count(service.url, update=True)
    service.handler, service.received_terms = None, []
    terms = job.write(["new", *TERMS, "bad", "zero"])
    assert job.count(service.url, update=True).counters["kept"] == 201
    assert (job.text, sorted(service.received_terms)) == (format_rows(terms), ["bad", "new"])


def test_max_age_refreshes_old_counts_and_the_journal_drops_them(job, service, monkeypatch):
    job.write(TERMS[:50])
    with monkeypatch.context() as patch:
        past = time.time() - 40 * 86400
        patch.setattr(time, "time", lambda: past)
        job.count(service.url)
    job.write(TERMS[:80])
    assert job.count(service.url, max_age="50d").counters["kept"] == 50
    service.handler = lambda term, _: create_feed_response(get_hit_count(term) + 1)
    assert job.count(service.url, max_age="30d").counters["kept"] == 30
    assert job.text == "".join(f"{term}|{get_hit_count(term) + 1}\n" for term in TERMS[:50]) + format_rows(
        TERMS[50:80]
    )
    with contextlib.closing(sqlite3.connect(job.journal)) as database:
        entries = database.execute("SELECT value ->> 0 FROM batches, json_each(answers)")
        assert Counter(term for (term,) in entries) == Counter(TERMS[:80])


@pytest.mark.parametrize("url_suffix", ["", "&lang=de"])
def test_a_rerun_keeps_the_old_counts_until_it_has_finished(finished_job, service, info_log, url_suffix):
    run_until_stopped(finished_job, service, url_suffix)
    assert ("--update" in info_log.text) == (url_suffix == "")
    assert finished_job.count(service.url, update=True).counters["kept"] == 200
    assert (finished_job.text, service.received_terms) == (format_rows(TERMS), [])


def test_a_stopped_rerun_resumes_without_the_old_counts_and_then_replaces_them(finished_job, service):
    finished_job.write(TERMS[:150])
    run_until_stopped(finished_job, service)
    assert finished_job.count(service.url).counters["kept"] == 100
    finished_job.write(TERMS)
    assert finished_job.count(service.url, update=True).counters["kept"] == 150


def test_a_limited_run_keeps_the_counts_of_the_whole_job(finished_job, service):
    finished_job.count(service.url, limit=5)
    assert (finished_job.text, sorted(service.received_terms)) == (format_rows(TERMS[:5]), TERMS[:5])
    assert finished_job.count(service.url, update=True).counters["kept"] == 200


def test_a_job_without_a_count_leaves_no_journal(job, serve):
    job.write(["a"])
    with pytest.raises(UsageError, match="404"):
        job.count(serve(lambda *_: web.Response(status=404)).url)
    assert job.list_files() == ["terms.txt"]


def test_a_term_that_always_gets_a_long_pause_fails_in_the_next_run(job, service):
    terms = job.write([*TERMS[:20], "bad", *TERMS[20:40]])
    service.handler = lambda term, _: (
        web.Response(status=429, headers={"Retry-After": "3600"}) if term == "bad" else None
    )
    with pytest.raises(Stopped, match="--max-outage"):
        job.count(service.url, concurrency=1)
    assert job.count(service.url, concurrency=1).failures == {"http-429": 1}
    assert job.text == format_rows(terms).replace(format_rows(["bad"]), "bad|-1\n")


def test_a_list_with_no_hit_does_not_replace_an_output_with_hits(job, service):
    job.write(["a", "b"])
    job.count(service.url)
    service.handler = lambda term, _: create_feed_response(0) if term != "known" else None
    completed = job.run(service.url + "&index=empty", "--quiet")
    assert (completed.returncode, job.text) == (2, format_rows("ab")) and "--control" in completed.stderr
    job.count(service.url, control="known")
    assert job.text == "a|0\nb|0\n"
    completed = job.run(service.url, "--quiet")
    assert completed.returncode == 0 and "2 zeros are unchecked" in completed.stderr


@pytest.mark.parametrize("options", [{}, {"max_age": 0}])
def test_a_list_of_failures_keeps_the_output_and_is_requested_again(job, service, options):
    job.write(["bad"])
    job.count(service.url)
    service.handler = reject_bad_term
    with pytest.raises(UsageError, match="was not replaced: the terms failed with http-400"):
        job.count(service.url, **options)
    service.handler = None
    assert (job.count(service.url, **options).failures, job.text) == ({}, format_rows(["bad"]))


def test_a_small_request_budget_finishes_the_job_over_several_runs(job, service):
    terms = job.write([*generate_words(20), "zero"])
    for _ in range(20):
        with contextlib.suppress(Stopped):
            job.count(service.url, max_requests=5)
            break
    assert job.text == format_rows(terms)


def test_the_journal_is_no_more_readable_than_the_output(finished_job, service):
    finished_job.output.chmod(0o600)
    finished_job.count(service.url)
    assert stat.S_IMODE(finished_job.journal.stat().st_mode) == 0o600
    finished_job.journal.unlink()
    finished_job.count(service.url)
    assert stat.S_IMODE(finished_job.journal.stat().st_mode) == 0o600


def set_later_version(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (set_later_version, "later version"),
        (lambda path: path.write_bytes(b"not a database" * 99), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-700]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"ok"', b'"no"')), "checksum"),
    ],
)
def test_an_invalid_journal_is_not_modified(unfinished_job, service, corrupt, message):
    corrupt(unfinished_job.journal)
    content = unfinished_job.journal.read_bytes()
    with pytest.raises(UsageError, match=message):
        unfinished_job.count(service.url)
    assert (service.received_terms, unfinished_job.journal.read_bytes()) == ([], content)


def test_a_full_disk_stops_the_job_and_it_resumes(job, service):
    terms = job.write(generate_words(3000))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    completed = job.run(service.url, "--rate", "400/s", preexec_fn=limit_file_size)
    assert (completed.returncode, job.output.exists()) == (3, False) and "cannot write" in completed.stderr
    assert format_rows(terms).startswith(job.partial.read_text()) and job.partial.read_text().endswith("\n")
    assert job.count(service.url).counters["kept"] > 0
    assert job.text == format_rows(terms)
