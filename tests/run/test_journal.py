"""The journal's format, and its migration from format 1."""

import asyncio
import contextlib
import gc
import shutil
import sqlite3
import threading
import zlib
from pathlib import Path

import pytest

from crawler import UsageError
from crawler.count.journal.index import ResultIndex
from crawler.count.journal.options import JournalOptions
from crawler.count.journal.session import Journal
from crawler.count.models import LongPauseError, QueryResult
from tests.support.service import format_rows, generate_words

FIXTURES = Path(__file__).parents[1] / "fixtures" / "journal_format_1"
FIXTURE_TERMS = ["bad", "zero", "東京", *generate_words(200)]
FIXTURE_PATH = "/search?q=${term}&author_key=a1&api_key=abcd"
FIXTURE_URL = "http://127.0.0.1:9" + FIXTURE_PATH


@pytest.fixture
def copy_fixture(job, service, monkeypatch):
    monkeypatch.setenv("http_proxy", service.base)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    job.write(FIXTURE_TERMS)

    def copy(name):
        for path in FIXTURES.glob(f"{name}.journal*"):
            shutil.copyfile(path, job.output.with_name(f"out.txt{path.suffix}"))

    return copy


@pytest.mark.parametrize("name", ["interrupted", "killed"])
def test_an_unfinished_journal_in_format_1_resumes(job, service, copy_fixture, name):
    copy_fixture(name)
    progress = job.count(FIXTURE_URL)
    assert (progress.counters["kept"], job.text) == (103, "bad|-1\n" + format_rows(FIXTURE_TERMS[1:]))
    assert "bad" not in service.received_terms
    with pytest.raises(UsageError, match="different request"):
        job.count(FIXTURE_URL.replace("a1", "a2"), update=True)
    assert job.count(FIXTURE_URL, update=True).counters["kept"] == 202


@pytest.mark.parametrize("option", ["retry_failed", "update"])
def test_a_finished_journal_in_format_1_keeps_its_counts(job, copy_fixture, option):
    copy_fixture("finished")
    assert job.count(FIXTURE_URL, **{option: True}).counters["kept"] == 202
    assert job.text == format_rows(FIXTURE_TERMS)


def test_a_refused_run_and_a_dry_run_do_not_migrate_the_journal(job, copy_fixture, capfd):
    copy_fixture("interrupted")
    with pytest.raises(UsageError, match="--fresh"):
        job.count(FIXTURE_URL + "&lang=de")
    job.count(FIXTURE_URL, dry_run=True)
    assert "counts in the journal: 103\n" in capfd.readouterr().out
    assert job.journal.read_bytes() == (FIXTURES / "interrupted.journal").read_bytes()


async def restore_results(journal, keys):
    known_results = {}
    await journal.restore_results(keys, known_results)
    return {keys[index]: result for index, result in known_results.items()}


async def test_a_journal_in_format_2_opens(tmp_path):
    """The schema is written out here, so that a change to the format cannot pass unnoticed."""
    path = str(tmp_path / "journal")
    entries = '[[["a","2020"],11,"ok","",1700000000],[["b","2020"],null,"timeout","slow",1700000001]]'
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript("""
            PRAGMA application_id = 1668446060; PRAGMA user_version = 2;
            CREATE TABLE jobs (id INTEGER PRIMARY KEY, fingerprint, finished, retry_through);
            CREATE TABLE batches (id INTEGER PRIMARY KEY, job_id, crc32, answers);
            CREATE TABLE throttled_keys (fingerprint, key);
            INSERT INTO jobs VALUES (1, 'request', 0, 0);
            INSERT INTO throttled_keys VALUES ('request', '["c","2020"]');
        """)
        database.execute("INSERT INTO batches VALUES (1, 1, ?, ?)", [zlib.crc32(entries.encode()), entries])
    async with Journal(JournalOptions(path=path), "request") as journal:
        assert await restore_results(journal, [("a", "2020"), ("b", "2020"), ("a", "2021")]) == {
            ("a", "2020"): (11, "ok", "", 1700000000),
            ("b", "2020"): (None, "timeout", "slow", 1700000001),
        }
        assert journal.resume_state.sample == [(("a", "2020"), 11)]
        assert journal.resume_state.throttled_keys == {("c", "2020")}


async def record_and_stop(options, results):
    with pytest.raises(LongPauseError):
        async with Journal(options, "request") as journal:
            journal.record(list(results), list(results.values()))
            raise LongPauseError


@pytest.mark.parametrize("create_key", [str, lambda term: (term, "", "x")])
async def test_every_key_finds_its_own_result(tmp_path, create_key):
    terms = [
        "1",
        "01",
        "1.0",
        "null",
        '["a"]',
        'say "x"',
        "back\\slash",
        "tab\t",
        "東京",
        "😀",
        "A",
        "a",
        "\x7f",
    ]
    results = {create_key(term): QueryResult(count, "ok", "", 1) for count, term in enumerate(terms)}
    options = JournalOptions(path=str(tmp_path / "journal"))
    await record_and_stop(options, results)
    async with Journal(options, "request") as journal:
        assert await restore_results(journal, [*results, create_key("absent")]) == results


async def test_the_sample_comes_from_the_whole_job_and_unchecked_zeros_are_not_kept(tmp_path):
    results = {f"w{index}": QueryResult(index % 2 * index, "ok", "", 1) for index in range(10_000)}
    options = JournalOptions(path=str(tmp_path / "journal"))
    await record_and_stop(options, results | {"early": QueryResult(0, "unchecked", "", 1)})
    async with Journal(options, "request") as journal:
        sample = dict(journal.resume_state.sample)
        assert len(sample) == 64 and all(results[key].hit_count == count for key, count in sample.items())
        assert 0 < min(sample.values()) < 3000 and max(sample.values()) > 7000
        assert await restore_results(journal, ["early"]) == {}


async def test_an_update_retries_each_failure_once_unless_its_status_is_accepted(tmp_path):
    path = str(tmp_path / "journal")
    failure, inexact = QueryResult(None, "timeout", "", 1), QueryResult(1000, "inexact", "", 1)
    await record_and_stop(JournalOptions(path=path), {"a": failure, "b": failure, "c": inexact})
    update = JournalOptions(path=path, update=True)
    await record_and_stop(update, {"a": failure})
    async with Journal(update, "request", accepted_statuses=["inexact"]) as journal:
        assert await restore_results(journal, ["a", "b", "c"]) == {"a": failure, "c": inexact}
    async with Journal(update, "request") as journal:
        assert await restore_results(journal, ["a", "b", "c"]) == {}


async def test_cancellation_interrupts_the_index_build_and_logs_nothing(tmp_path, monkeypatch, caplog):
    options, has_started = JournalOptions(path=str(tmp_path / "journal")), threading.Event()
    await record_and_stop(options, {"a": QueryResult(1, "ok", "", 1)})

    def load_forever(index):
        index._connection.set_progress_handler(has_started.set, 1000)
        index._execute("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")

    with monkeypatch.context() as patch:
        patch.setattr(ResultIndex, "load_staged", load_forever)
        task = asyncio.create_task(Journal(options, "request").__aenter__())
        await asyncio.to_thread(has_started.wait)
        task.cancel()
        await asyncio.wait([task])
    del task
    gc.collect()
    async with Journal(options, "request") as journal:
        assert (journal.kept_count, caplog.text) == (1, "")
