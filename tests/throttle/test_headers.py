import math
from dataclasses import dataclass
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.count.throttle.controller import ThrottleController
from crawler.count.throttle.headers import Quota, parse_quotas, parse_retry_after
from tests.support.capacity import FixedLatency, QuotaAnnouncer
from tests.support.simulator import EPOCH
from tests.support.throttle import SimulatedJob


def format_date(seconds):
    return formatdate(EPOCH + seconds, usegmt=True)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "120"}, 120),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": format_date(30)}, 30),
        ({"retry-after": format_date(-30)}, 0),
        ({"retry-after": format_date(3605), "date": format_date(3600)}, 5),
        *(({"retry-after": text}, None) for text in ("", "soon", "-1", "nan", "inf")),
        ({}, None),
    ],
)
def test_retry_after_is_parsed(headers, seconds):
    assert parse_retry_after(headers, EPOCH) == seconds


def create_headers(prefix, reset):
    return {f"{prefix}-limit": "100", f"{prefix}-remaining": "40", f"{prefix}-reset": str(reset)}


@pytest.mark.parametrize(
    "headers",
    [
        create_headers("ratelimit", 30),
        create_headers("x-ratelimit", EPOCH + 30),
        create_headers("x-rate-limit", (EPOCH + 30) * 1000),
        create_headers("x-rate-limit", format_date(30)),
        create_headers("x-ratelimit", EPOCH + 530) | {"date": format_date(500)},
        {"ratelimit": "limit=100, remaining=40, reset=30"},
        {"ratelimit": '"default";r=40;t=30', "ratelimit-policy": '"default";q=100'},
    ],
)
def test_every_form_gives_the_same_quota(headers):
    assert parse_quotas(headers, EPOCH) == [Quota(limit=100, remaining=40, reset_seconds=30)]


def test_several_policies_are_merged_and_other_units_are_ignored():
    policies = '"burst";q=10;w=1, "day";q=1000;w=86400, "size";q=9;qu="content-bytes";w=1'
    headers = {"ratelimit": '"day";r=5;t=900', "ratelimit-policy": policies}
    assert parse_quotas(headers, EPOCH) == [Quota(10, 1), Quota(1000, 86400, 5, 900)]


NAMES = [f"x-ratelimit-{field}" for field in ("limit", "remaining", "reset", "interval")]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from([*NAMES, "ratelimit", "ratelimit-policy"]), st.text('019.;=,"qrtws -'))
)
def test_malformed_headers_never_break_the_controller(headers):
    controller = ThrottleController(8, None)
    controller.try_start(0, 0)
    controller.record_headers(headers, 0, EPOCH)
    assert 0 <= controller.try_start(0.1, 0) < math.inf


@dataclass
class TimestampAnnouncer(QuotaAnnouncer):
    def create_headers(self, limit, remaining, reset_seconds):
        reset_time = round(EPOCH + self.refilled_at + self.window_seconds)
        return dict(zip(NAMES, map(str, (limit, remaining, reset_time)), strict=False))


@dataclass
class CrossrefAnnouncer(QuotaAnnouncer):
    def create_headers(self, limit, remaining, reset_seconds):
        return {"X-Rate-Limit-Limit": str(limit), "X-Rate-Limit-Interval": "1s"}


@pytest.mark.parametrize(
    ("announcer", "rate", "window_seconds"),
    [
        *((announcer, 200, 1) for announcer in (QuotaAnnouncer, TimestampAnnouncer, CrossrefAnnouncer)),
        (QuotaAnnouncer, 5, 1),
        (TimestampAnnouncer, 10, 60),
    ],
)
def test_an_announced_quota_is_used_with_no_rejection(announcer, rate, window_seconds):
    service = announcer(0.02, rate, window_seconds=window_seconds, retry_after=1)
    measured = SimulatedJob(service).run(10 * window_seconds).measure()
    assert measured.rejected_share == 0
    assert measured.throughput >= 0.85 * rate


def test_all_of_a_daily_quota_is_used_at_full_speed():
    job = SimulatedJob(TimestampAnnouncer(0.1, 100 / 86400, window_seconds=86400), max_concurrency=4)
    assert len(job.run(10, response_count=95).start_times) >= 95


EXHAUSTED = {"x-ratelimit-limit": "1000", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "7200"}


@pytest.mark.parametrize(
    "headers",
    [{}, {"age": "0"}, {"retry-after": "x"}, {"x-ratelimit-prepaid-remaining-usd": "0"}],
    ids=str,
)
def test_an_exhausted_quota_pauses_the_job_until_its_reset(headers):
    controller = ThrottleController(8, None)
    controller.record_headers(EXHAUSTED | headers, 10, EPOCH)
    assert controller.paused_until == 7210


@pytest.mark.parametrize(
    "headers",
    [
        {"age": "3"},
        {"retry-after": "2"},
        {"x-ratelimit-onetime-remaining": "5000"},
        {"x-ratelimit-prepaid-remaining-usd": "0.5"},
    ],
    ids=str,
)
def test_a_cached_response_retry_after_and_prepaid_credit_override_an_exhausted_quota(headers):
    controller = ThrottleController(8, None)
    controller.record_headers(EXHAUSTED | headers, 10, EPOCH)
    assert [controller.try_start(12, in_flight) for in_flight in range(4)] == [0, 0, 0, 0]


def test_headers_are_no_longer_parsed_for_a_service_that_sends_no_quota():
    job = SimulatedJob(FixedLatency(0.01))
    assert job.controller.needs_headers
    assert not job.run(0.2).controller.needs_headers
