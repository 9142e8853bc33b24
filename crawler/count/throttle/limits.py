"""The limits that are known before a job starts: `--rate`, and the default for `--concurrency`."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass

from crawler.pipeline.errors import UsageError

PRIVATE_MAX_CONCURRENCY = 512
PUBLIC_MAX_CONCURRENCY = 16

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER_PATTERN = r"[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_UNIT_PATTERN = r"s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?"
_RATE_PATTERN = rf"({_NUMBER_PATTERN}) */ *({_NUMBER_PATTERN})? *({_UNIT_PATTERN})"
# `is_private` also includes the ranges for documentation and benchmarks, and proxies that
# answer DNS queries themselves assign one of those (198.18.0.0/15) to every public host.
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")


@dataclass(frozen=True)
class Rate:
    """At most `requests` in `seconds`, evenly spaced."""

    requests: float
    seconds: float = 1

    @property
    def per_second(self) -> float:
        return self.requests / self.seconds

    def divide(self, share_count: int) -> "Rate":
        """Return one of `share_count` equal shares."""
        return Rate(self.requests / share_count, self.seconds)

    def __str__(self) -> str:
        units = (unit for unit, seconds in _UNIT_SECONDS.items() if seconds == self.seconds)
        return f"{self.requests:g}/{next(units, f'{self.seconds:g}s')}"


def parse_rate(text: str) -> Rate:
    """Parse `10/s`, `500/m`, `1000/h` or `1/3s`."""
    if match := re.fullmatch(_RATE_PATTERN, text.strip().lower()):
        requests, seconds = float(match[1]), float(match[2] or 1) * _UNIT_SECONDS[match[3][0]]
        if requests and seconds:
            return Rate(requests, seconds)
    raise UsageError(f"--rate must be a rate above 0, such as 10/s, 500/m or 1/3s, got {text[:40]!r}")


def get_default_concurrency(addresses: Sequence[str]) -> int:
    """Return the default `--concurrency` for a host that resolved to `addresses`, empty if unknown."""
    is_private = addresses and all(map(_is_private_address, addresses))
    return PRIVATE_MAX_CONCURRENCY if is_private else PUBLIC_MAX_CONCURRENCY


def _is_private_address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or any(address in ipaddress.ip_network(cidr) for cidr in _PRIVATE_NETWORKS)
