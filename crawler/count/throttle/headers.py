"""Parses `Retry-After` and the RateLimit headers. Header names are lower-case."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime

ItemParameters = dict[str, dict[str, str]]
"""The parameters of each item of a structured-field list, by item name."""

MIN_EPOCH_SECONDS = 1e9
"""A greater reset value is a timestamp, not a delay."""
MIN_EPOCH_MILLISECONDS = 1e12

_HEADER_NAME = re.compile(r"(?:x-)?rate-?limit(?:-([a-z-]+))?")


@dataclass(frozen=True)
class Quota:
    """One policy of the RateLimit headers, and its state."""

    limit: float | None = None
    window_seconds: float | None = None
    remaining: float | None = None
    reset_seconds: float | None = None


def parse_retry_after(headers: Mapping[str, str], wall_time: float) -> float | None:
    """Return the delay of `Retry-After` in seconds, or None if the header is absent or invalid."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text)
    retry_time = _parse_date(text)
    return None if retry_time is None else max(0.0, retry_time - _get_server_time(headers, wall_time))


def parse_quotas(headers: Mapping[str, str], wall_time: float) -> list[Quota] | None:
    """Parse every form of the IETF's RateLimit drafts, `X-RateLimit-*` and `X-Rate-Limit-*`.

    Return None if they must be ignored: the response came from a cache, or `Retry-After` takes precedence.
    """
    fields = {
        match[1] or "": value for name, value in headers.items() if (match := _HEADER_NAME.fullmatch(name))
    }
    if not fields:
        return []
    if _parse_number(headers.get("age")) or parse_retry_after(headers, wall_time) is not None:
        return None
    if _parse_number(fields.get("onetime-remaining")) or _parse_number(fields.get("prepaid-remaining-usd")):
        return [Quota()]  # OpenAlex: the other fields cover only the free budget, and prepaid credit remains
    policies = _parse_items(fields.get("policy", ""))
    quotas = _merge_named_quotas(policies, _parse_items(fields.get("", "")))
    return quotas or [_parse_unnamed_quota(fields, policies, headers, wall_time)]


def _merge_named_quotas(policies: ItemParameters, states: ItemParameters) -> list[Quota]:
    """Read the form of the later drafts, in which a policy and its state share a name."""
    merged_items = (policies.get(name, {}) | states.get(name, {}) for name in policies | states)
    return [
        Quota(*(_parse_number(item.get(key)) for key in "qwrt"))
        for item in merged_items
        if item.keys() & {"q", "r"} and item.get("qu", "requests") == "requests"
    ]


def _parse_unnamed_quota(
    fields: dict[str, str], policies: ItemParameters, headers: Mapping[str, str], wall_time: float
) -> Quota:
    """Read one header for each number, or `RateLimit: limit=100, remaining=40, reset=30`."""
    fields = fields | dict(re.findall(r"(limit|remaining|reset)=([0-9.]+)", fields.get("", "")))
    reset_text = fields.get("reset-after") or fields.get("reset", "")
    reset = _parse_date(reset_text) or _parse_number(reset_text)
    if reset and reset > MIN_EPOCH_SECONDS:
        reset_time = reset / 1000 if reset > MIN_EPOCH_MILLISECONDS else reset
        reset = max(0.0, reset_time - _get_server_time(headers, wall_time))
    policy_limit, policy = next(iter(policies.items()), ("", {}))  # such as `100;w=60`
    return Quota(
        limit=_parse_number(fields.get("limit", policy_limit)),
        window_seconds=_parse_number(fields.get("interval", policy.get("w"))),
        remaining=_parse_number(fields.get("remaining")),
        reset_seconds=reset,
    )


def _get_server_time(headers: Mapping[str, str], wall_time: float) -> float:
    """Return the time by the server's clock. `Date` is truncated to a second, so a close `wall_time` wins."""
    date = _parse_date(headers.get("date", ""))
    return wall_time if date is None or -1 < wall_time - date < 2 else date


def _parse_date(text: str) -> float | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _parse_items(text: str) -> ItemParameters:
    """Parse `"burst";q=100;w=60, "daily";q=1000;w=86400`."""
    items = (item.strip().partition(";") for item in text.replace('"', "").split(","))
    return {name: dict(re.findall(r"([a-z]+)=([^; ]*)", parameters)) for name, _, parameters in items if name}


def _parse_number(text: str | None) -> float | None:
    """Parse the first of a list of numbers, which may end in `s`."""
    match = re.match(r" *([0-9]{1,16}(?:\.[0-9]+)?)s? *(?:$|[,;])", text or "")
    return float(match[1]) if match else None
