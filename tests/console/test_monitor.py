from collections import Counter

import pytest

from crawler.console import formatting
from crawler.console.monitor import MAX_HISTORY_POINTS, Monitor
from crawler.console.status import get_status
from crawler.pipeline.progress import Progress
from tests.console.helpers import advance_job, pause_job, simulate_job


def test_the_time_left_follows_the_recent_rate():
    monitor = simulate_job(60, 1000, total=100_000)
    assert monitor.seconds_left == pytest.approx(40)
    advance_job(monitor, 20, 100)
    assert monitor.seconds_left == pytest.approx(380)


def test_a_slow_job_has_a_steady_rate_between_its_terms():
    monitor = simulate_job(1230, 1 / 60, total=100)
    assert monitor.rate == pytest.approx(1 / 60, rel=0.05)
    assert formatting.format_rate(monitor).endswith("/min")


def test_kept_counts_do_not_affect_the_rate():
    monitor = simulate_job(5, 100, done=9000, counters=Counter(kept=9000), total=10_000)
    assert (monitor.rate, monitor.seconds_left, monitor.fraction) == (100, 5, 0.95)


def test_an_outage_has_no_rate_and_no_estimate():
    monitor = simulate_job(5, 100, total=1000)
    monitor.progress.state = "outage"
    advance_job(monitor, 1, 0)
    assert (
        formatting.format_progress_line(monitor) == "500 of 1,000 terms, 0/s, 0 failed, waiting out an outage"
    )


def test_a_stall_shows_in_the_rate():
    monitor = simulate_job(60, 100, total=100_000)
    advance_job(monitor, 6, 0)
    assert (monitor.rate, monitor.seconds_left) == (0, None)


@pytest.mark.parametrize("state", ["outage", "throttled", "running"])
@pytest.mark.parametrize("rate", [5, 1 / 3])
def test_a_pause_is_left_out_of_the_estimate(state, rate):
    monitor = simulate_job(12, rate, total=2000)
    pause_job(monitor, 40, state)
    advance_job(monitor, 3, rate)
    assert monitor.seconds_left == pytest.approx((2000 - monitor.progress.done) / rate, rel=0.05)


@pytest.mark.parametrize("initial_seconds", [0.25, 20], ids=["first request", "slowdown"])
def test_a_slow_rate_replaces_a_fast_start(initial_seconds):
    monitor = simulate_job(initial_seconds, 4)
    advance_job(monitor, 150, 1 / 60)
    assert monitor.rate == pytest.approx(1 / 60)


def test_a_service_that_pauses_after_every_response_has_a_rate():
    monitor = simulate_job(1, 1)
    for _ in range(3):
        pause_job(monitor, 9, "throttled")
        advance_job(monitor, 1, 1)
    pause_job(monitor, 5, "throttled")
    assert monitor.rate == pytest.approx(0.1)


def test_start_up_is_left_out_of_the_estimate():
    monitor = simulate_job(20, 0)
    monitor.elapsed += 3  # an import blocks the loop
    advance_job(monitor, 1, 100)
    assert monitor.rate == pytest.approx(100)


def test_a_suspension_is_left_out_of_the_estimate():
    monitor = simulate_job(12, 100, total=2000)
    monitor.sample(500)
    advance_job(monitor, 1, 100)
    assert monitor.rate == pytest.approx(100)


def test_pauses_that_recur_are_part_of_the_estimate():
    monitor = simulate_job(10, 6, total=2000)
    for _ in range(3):
        pause_job(monitor, 50, "throttled")
        advance_job(monitor, 10, 6)
    assert monitor.rate == pytest.approx(1)
    advance_job(monitor, 120, 6)
    assert monitor.rate == pytest.approx(6, rel=0.05)


def test_a_service_that_never_responds_is_not_reported_as_rate_limited():
    monitor = simulate_job(10, 5, total=400, limited_by="rate", waiting_since=10)
    advance_job(monitor, 3, 0)
    assert formatting.format_progress_line(monitor).endswith("0 failed, no response for 3s")
    status = get_status(monitor)
    assert (status["limited_by"], status["seconds_without_response"]) == (None, 3)


@pytest.mark.parametrize(
    ("state", "give_up_at", "expected"),
    [
        ("outage", 610, "waiting out an outage for 20s, retry in 25s, gives up in 9m 40s"),
        ("throttled", None, "paused by the service for 20s, retry in 25s"),
    ],
)
def test_a_pause_shows_its_times(state, give_up_at, expected):
    monitor = simulate_job(10, 5, total=400)
    progress = monitor.progress
    progress.state, progress.paused_since, progress.retry_at, progress.give_up_at = state, 10, 55, give_up_at
    advance_job(monitor, 20, 0)
    assert formatting.format_progress_line(monitor).endswith(expected)


def test_only_a_term_that_blocks_the_output_unusually_long_is_named():
    fast_monitor, slow_monitor = simulate_job(10, 5), simulate_job(30, 1 / 5)
    for monitor, rate in ((fast_monitor, 5), (slow_monitor, 1 / 5)):
        monitor.progress.waiting_for = "third"
        advance_job(monitor, 5, rate)
    assert (fast_monitor.blocking_key, slow_monitor.blocking_key) == ("third", None)


def test_the_history_of_a_slow_job_is_steady_and_shows_an_outage():
    monitor = simulate_job(60, 1 / 3)
    assert {(point["rate"], point["concurrency"]) for point in get_status(monitor)["history"]} == {
        (0.3333, 1)
    }
    pause_job(monitor, 30, "outage")
    advance_job(monitor, 30, 1 / 3)
    rates = [point["rate"] for point in get_status(monitor)["history"]]
    assert (min(rates), max(rates), rates[-1]) == pytest.approx((0, 1 / 3, 1 / 3), rel=0.1)


def test_the_history_is_bounded_and_spans_the_job():
    points = get_status(simulate_job(2000, 40))["history"]
    assert MAX_HISTORY_POINTS / 2 - 1 <= len(points) <= MAX_HISTORY_POINTS
    assert points[0]["elapsed_seconds"] < 40 and points[-1]["elapsed_seconds"] > 1960
    assert {point["rate"] for point in points} == {40}


def test_a_job_shorter_than_a_sample_has_a_point():
    monitor = Monitor(Progress(started=0, done=5, state="done"), "run")
    monitor.sample(0.1)
    assert [point["rate"] for point in get_status(monitor)["history"]] == [50]


@pytest.mark.parametrize(
    ("format_value", "value", "text"),
    [
        (formatting.format_duration, 0.04, "0.04s"),
        (formatting.format_duration, 59.7, "1m"),
        (formatting.format_duration, 3725, "1h 2m"),
        (formatting.format_duration, 90_000, "1d 1h"),
        (formatting.format_bytes, 999, "999 B"),
        (formatting.format_bytes, 999_600, "1 MB"),
        (formatting.format_compact, 1_250_000_000, "1.25B"),
        (formatting.format_percent, 0.9999, "99%"),
        (formatting.format_latency, 0.0123, "12.3 ms"),
    ],
)
def test_number_formats(format_value, value, text):
    assert format_value(value) == text
