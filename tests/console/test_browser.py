"""The page in headless Chromium, with the light color scheme, and in Firefox, with the dark one."""

import contextlib
import signal
from pathlib import Path

import pytest
from yarl import URL

from crawler.console.server import serve_console
from crawler.pipeline.progress import WorkerProgress
from tests.console.helpers import SCRIPT, advance_job, read_console_url, simulate_job
from tests.support.browsers import FirefoxTab

pytestmark = pytest.mark.external

FIND_LOW_CONTRAST = "\n" + Path(__file__).with_name("contrast.js").read_text()


@contextlib.asynccontextmanager
async def open_console(tab, monitor):
    async with serve_console(monitor, "127.0.0.1", 0) as url:
        await tab.load_url(url)
        yield


async def test_the_page_follows_a_job_to_its_end(tab, start_run, blocking_service, tmp_path):
    job = start_run("--console", "0", "--report", "report.html")
    await tab.load_url(read_console_url(job))
    await tab.wait_for_text("#examples h3", "http-400 1 of 1")
    await tab.wait_for_text("#top bdi", SCRIPT)
    await tab.wait_for_text("#blocked", "waits for blocked")
    assert await tab.get_text("#examples bdi") == f"bad{SCRIPT}"
    assert await tab.evaluate_script("document.documentElement.scrollWidth") <= 360

    blocking_service.release()
    assert job.wait() == 1
    await tab.wait_for_text("#ended", "it finished")
    assert (await tab.get_text("header .state"), await tab.get_text("#stale")) == ("done", "")
    final_tiles = await tab.get_text(".tiles")

    await tab.load_url((tmp_path / "report.html").as_uri())
    assert await tab.get_text(".tiles") == final_tiles
    assert await tab.evaluate_script("document.querySelectorAll('svg').length") == 4
    assert "input terms\noutput counts" in await tab.get_text("#metadata div")


async def test_the_page_reconnects_to_a_resumed_job(tab, start_run, blocking_service):
    job = start_run("--console", "0")
    url = read_console_url(job)
    await tab.load_url(url)
    await tab.wait_for_text("#examples h3", "http-400")
    job.send_signal(signal.SIGINT)
    await tab.wait_for_text("#ended", "interrupted")
    assert job.wait() == 130 and await tab.get_text("#stale") == ""

    job = start_run("--console", URL(url).port)
    await tab.wait_for_text("main > .note", "kept from an earlier run")
    assert await tab.get_text("#ended") == ""
    job.kill()
    await tab.wait_for_text("#stale", "No contact")


async def test_the_data_of_a_suspended_job_is_marked_as_stale(tab, start_run):
    job = start_run("--console", "0")
    await tab.load_url(read_console_url(job))
    await tab.wait_for_text("#examples h3", "http-400")
    job.send_signal(signal.SIGSTOP)
    await tab.wait_for_text("#stale", "The data below is stale")
    assert await tab.evaluate_script("document.title") == "no contact · crawler"
    assert await tab.evaluate_script(FIND_LOW_CONTRAST) == []
    job.send_signal(signal.SIGCONT)
    await tab.wait_for_text("body:not(.stale) h1", "crawler")


@pytest.mark.parametrize("selector", [".overview", "#top bdi", "body"])
async def test_a_selection_does_not_hide_the_state_or_a_notice(tab, selector):
    monitor = simulate_job(5, 10, total=100, top=[(5, "first")])
    async with open_console(tab, monitor):
        await tab.evaluate_script(f"getSelection().selectAllChildren(document.querySelector('{selector}'))")
        progress = monitor.progress
        progress.state, progress.cause, progress.top = "outage", "connection refused", [(9, "second")]
        await tab.wait_for_text("#wait", "connection refused")
        assert await tab.get_text("header .state") == "waiting out an outage"
        if selector == "#top bdi":
            assert await tab.evaluate_script("String(getSelection())") == "first"
            assert (await tab.get_text("#top li")).split() == ["first", "5"]
            await tab.evaluate_script("getSelection().removeAllRanges()")
            await tab.wait_for_text("#top bdi", "second")


@pytest.mark.parametrize("state", ["running", "throttled", "outage", "done", "stopped"])
async def test_text_contrast_is_at_least_4_5(tab, state):
    monitor = simulate_job(5, 10, total=100, top=[(5, "a")], waiting_for="b", workers={"w": WorkerProgress()})
    progress = monitor.progress
    progress.record_failure("c", "timeout", "no response")
    progress.histogram[1], progress.counters["unchecked"], progress.metadata["input"] = 3, 1, "terms.txt"
    progress.state, progress.waiting_since = state, 0
    advance_job(monitor, 1, 10)
    async with open_console(tab, monitor):
        assert await tab.evaluate_script(FIND_LOW_CONTRAST) == []
        is_dark = (
            await tab.evaluate_script("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 23)"
        )
        assert is_dark == isinstance(tab, FirefoxTab)
