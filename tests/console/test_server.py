import asyncio
import json
from collections import Counter

import aiohttp
import lxml.html
import pytest
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from crawler.console import page
from crawler.console.server import serve_console
from crawler.pipeline.progress import WorkerProgress
from tests.console.helpers import SCRIPT, open_console_client, simulate_job

PATHS = ["/", "/live.js", "/events", "/failures", "/status", "/metrics", "/healthz"]


def create_busy_job(command="run"):
    monitor = simulate_job(
        10,
        100,
        command=command,
        total=4000,
        top=[(9, SCRIPT)],
        gauges={"latency_seconds": 0.02},
        counters=Counter(matches=7),
    )
    progress = monitor.progress
    progress.failures, progress.histogram = Counter(timeout=2), Counter({0: 1, 2: 5})
    progress.failure_examples["timeout"] = [(SCRIPT, SCRIPT)]
    progress.workers[SCRIPT] = WorkerProgress(done=1000)
    return monitor


async def test_status():
    async with open_console_client(create_busy_job()) as client:
        status = await (await client.get("/status")).json()
    assert (status["done"], status["rate"], status["seconds_left"]) == (1000, 100, 30)
    assert status["top"] == [{"count": 9, "text": SCRIPT}]
    assert [tuple(row.values()) for row in status["distribution"]] == [(0, 0, 1), (1, 9, 0), (10, 99, 5)]
    assert status["workers"][SCRIPT]["done"] == 1000 and len(status["history"]) == 10


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run", {("crawler_processed_terms_total",): 1000, ("crawler_failed_terms_total", "timeout"): 2}),
        ("grep", {("crawler_worker_processed_bytes_total", SCRIPT): 1000, ("crawler_matches_total",): 7}),
    ],
)
async def test_metrics(command, expected):
    async with open_console_client(create_busy_job(command)) as client:
        families = text_string_to_metric_families(await (await client.get("/metrics")).text())
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values.items() >= (expected | {("crawler_state", "running"): 1}).items()


async def test_an_outage_is_shown_and_is_healthy():
    monitor = create_busy_job()
    monitor.progress.state, monitor.progress.cause = "outage", SCRIPT
    async with open_console_client(monitor) as client:
        assert (await client.get("/healthz")).status == 200
        text = await (await client.get("/")).text()
    assert "waiting out an outage" in text and SCRIPT not in text and "&lt;script&gt;" in text


@pytest.mark.parametrize("command", ["run", "grep"])
@pytest.mark.parametrize("seconds", [0, 3])
def test_a_job_that_has_done_nothing_has_a_page(command, seconds):
    assert "0 " in page.render_report(simulate_job(seconds, 0, command=command, total=0))


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("LOCALHOST", 200),
        ("[::1]:9", 200),
        ("other.test", 403),
        ("127.0.0.1.other.test", 403),
        ("localhost.other.test:80", 403),
    ],
)
async def test_only_local_names_are_served(host, status):
    async with open_console_client(create_busy_job()) as client:
        for path in PATHS:
            async with client.get(path, headers={"Host": host}) as response:
                assert response.status == status


async def test_it_is_read_only():
    async with open_console_client(create_busy_job()) as client:
        assert {(await client.post(path)).status for path in PATHS} == {405}


async def test_a_malformed_request_is_not_logged(caplog):
    async with serve_console(create_busy_job(), "127.0.0.1", 0) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        writer.write(b"GET / HTTP/1.1\r\nno colon\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.close()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_open_pages_share_a_rendering_and_all_get_the_last(monkeypatch):
    monitor, rendered_states = create_busy_job(), []

    def render_content(monitor, charts, is_live):
        rendered_states.append(monitor.progress.state)
        return monitor.progress.state

    monkeypatch.setattr("crawler.console.server._UPDATE_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(page, "render_content", render_content)
    async with aiohttp.ClientSession() as client:
        async with serve_console(monitor, "127.0.0.1", 0) as url:
            streams = [await client.get(url + "events") for _ in range(5)]
            monitor.progress.state = "done"
        for stream in streams:
            events = (await stream.text()).replace("data:", "").split()
            assert list(map(json.loads, events)) == ["running", "done"]
    assert rendered_states == ["running", "done"]


async def test_each_reason_has_examples_and_all_failures_can_be_fetched():
    monitor = simulate_job(1, 10)
    expected = [{"term": f"東京\n{n}", "status": "http-400", "detail": "x" * 50} for n in range(2500)]
    expected.append({"term": "\udcff", "status": "timeout", "detail": ""})
    async with open_console_client(monitor) as client:
        for failures in (expected[:2000], expected[2000:]):
            for failure in failures:
                monitor.progress.record_failure(*failure.values())
            lines = (await (await client.get("/failures")).text()).splitlines()
        document = lxml.html.fromstring(await (await client.get("/")).text())
    assert list(map(json.loads, lines)) == expected
    assert [item.text_content() for item in document.xpath("//h3")] == [
        "http-400 8 of 2,500",
        "timeout 1 of 1",
    ]
    assert document.xpath("//*[@id='examples']//a/@href") == ["failures"]
