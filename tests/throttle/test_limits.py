import pickle

import pytest

from crawler.count.throttle.limits import get_default_concurrency, parse_rate
from crawler.pipeline.errors import UsageError


@pytest.mark.parametrize(
    ("text", "per_second", "formatted"),
    [
        ("10/s", 10, "10/s"),
        ("1/m", 1 / 60, "1/m"),
        ("1/3s", 1 / 3, "1/3s"),
        ("5000/s", 5000, "5000/s"),
        ("0.5/s", 0.5, "0.5/s"),
        (" 3600 / Hour ", 1, "3600/h"),
        ("30/5min", 0.1, "30/300s"),
    ],
)
def test_rates_are_parsed_and_formatted(text, per_second, formatted):
    rate = parse_rate(text)
    assert rate.per_second == pytest.approx(per_second)
    assert str(rate) == formatted
    assert parse_rate(formatted) == rate == pickle.loads(pickle.dumps(rate))


@pytest.mark.parametrize(
    "text", ["", "10", "0/s", "1/0s", "-1/s", "1/ms", "inf/s", "1_0/s", "٣/s", "9" * 999]
)
def test_an_invalid_rate_gets_one_short_line(text):
    with pytest.raises(UsageError, match=r"^--rate .*10/s.{,80}$"):
        parse_rate(text)


def test_shares_add_up_to_the_rate():
    assert parse_rate("1/3s").divide(4).per_second == pytest.approx(1 / 12)


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "::1", "10.1.2.3", "172.31.0.1", "192.168.0.9", "fd00::1", "::ffff:10.0.0.1"],
)
def test_loopback_and_private_addresses_get_512(address):
    assert get_default_concurrency([address]) == 512


@pytest.mark.parametrize(
    "addresses",
    [
        [],
        ["203.0.113.7"],
        ["172.32.0.1"],
        ["198.18.0.1"],
        ["2001:db8::1"],
        ["10.0.0.1", "203.0.113.7"],
        ["x"],
    ],
)
def test_other_mixed_and_unknown_addresses_get_16(addresses):
    assert get_default_concurrency(addresses) == 16
