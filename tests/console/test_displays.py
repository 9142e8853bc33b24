import logging
from collections import Counter

import pytest

from crawler.cli.monitoring import configure_logging
from crawler.console import formatting
from crawler.console.displays import HadoopReporter, ProgressBar, ProgressLog, format_bar
from tests.console.helpers import advance_job, parse_options, simulate_job


def get_screen_lines(output):
    """The lines that a terminal is left with."""
    return [line.split("\r\x1b[K")[-1] for line in output.split("\n")]


def test_a_notice_goes_above_the_bar_and_stays_text(capsys):
    bar = ProgressBar(configure_logging(parse_options()))
    bar.update(simulate_job(5, 10, total=100))
    logging.getLogger("crawler").warning("odd %s", "\x1b[2J\nterm")
    notice, status_line = get_screen_lines(capsys.readouterr().err)
    assert notice == r"crawler: odd \x1b[2J\nterm"
    assert status_line.startswith(" 50% █") and status_line.endswith(
        "50 of 100 terms, 10/s, 5s left, 0 failed"
    )


def test_a_removed_bar_is_not_redrawn(capsys):
    bar, monitor = (
        ProgressBar(configure_logging(parse_options())),
        simulate_job(1, 1e6, command="grep", total=10**7),
    )
    bar.update(monitor)
    assert "1 MB of 10 MB, 1 MB/s" in capsys.readouterr().err
    bar.remove()
    advance_job(monitor, 1, 1e6, bar)
    assert capsys.readouterr().err == "\r\x1b[K"


@pytest.mark.parametrize("limit", formatting.LIMIT_LABELS)
def test_a_large_jobs_bar_has_every_figure_in_80_columns(limit):
    monitor = simulate_job(100, 7000, total=1_500_000, limited_by=limit, failures=Counter(timeout=1200))
    line = format_bar(monitor, 79)
    assert all(part in line for part in ("46%", "█", "7,000/s", "1m 54s left", "1,200 failed"))
    assert line.lower().endswith((limit, "rate limit"))
    assert all(len(format_bar(monitor, width)) <= width for width in range(1, 200))


def test_the_log_interval_doubles_up_to_a_minute(capsys):
    configure_logging(parse_options())
    advance_job(simulate_job(0, 0, total=1000), 200, 1, ProgressLog())
    lines = capsys.readouterr().err.splitlines()
    assert [int(line.split()[2]) for line in lines] == [10, 20, 40, 80, 140, 200]
    assert lines[0] == "crawler: 1%, 10 of 1,000 terms, 1/s, 16m 30s left, 0 failed"


def test_hadoop_counters_add_up_and_a_pause_still_reports(capsys):
    reporter, monitor = HadoopReporter(configure_logging(parse_options("--quiet"))), simulate_job(0, 0)
    monitor.progress.failures.update(f"http-{status}" for status in range(400, 600))
    advance_job(monitor, 9, 100, reporter)
    monitor.progress.state = "outage"
    advance_job(monitor, 60, 0, reporter)
    lines = capsys.readouterr().err.splitlines()
    totals = Counter()
    for line in lines:
        if not line.startswith("reporter:status:"):
            group, name, amount = line.removeprefix("reporter:counter:").split(",")
            totals[group, name] += int(amount)
    assert (totals["crawler", "terms"], totals["crawler", "failed"]) == (900, 200)
    assert totals["crawler failures", "other"] == 170 and len(totals) < 40
    assert sum("waiting out an outage" in line for line in lines) == 30


def test_the_summary():
    monitor = simulate_job(
        10, 100, done=50, counters=Counter(kept=50, requests=10, unchecked=3), limited_by="cpu"
    )
    monitor.progress.failures.update({"no-count": 1, "timeout": 2})
    monitor.progress.gauges.update(first_retrieved=0, last_retrieved=86400)
    monitor.progress.histogram[0] = 43
    monitor.progress.state = "done"
    assert formatting.format_summary(monitor) == [
        "done: 1,050 terms in 10s (100/s), 3 failed, limited by this machine's CPU",
        "failures: 2 timeout, 1 no-count",
        "no hits: 40",
        "3 zeros could not be checked: no count above 0 showed that the service works",
        "50 counts kept from an earlier run",
        "retrieved from 1970-01-01T00:00:00Z to 1970-01-02T00:00:00Z (1,010 requests in this run)",
    ]
