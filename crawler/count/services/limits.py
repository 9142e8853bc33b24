"""The registry of the limits that public hosts publish. docs/services.md gives their sources."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from crawler.count.http.request import RequestTemplate


class PublishedLimit(NamedTuple):
    rate: str | None = None
    """Written as for `--rate`."""
    concurrency: int | None = None
    estimate_cost: Callable[[int], str | None] | None = None
    """Describes the price of a number of requests, or the rules for that many. It must be picklable."""
    throttling_status: int | None = None
    """A status that the host sends in place of 429."""


class Endpoint:
    """The parts of a request template that select a limit."""

    def __init__(self, template: RequestTemplate, environ: Mapping[str, str]) -> None:
        url = re.sub(r"\$?\{env:(\w+)\}", lambda variable: environ.get(variable[1], ""), template.url)
        parts = re.match(r"\s*\w+://(?:[^/?#]*@)?(?P<host>[^/?#:]*)[^/?#]*(?P<path>[^?#]*)", url)
        self.host = parts["host"].lower().rstrip(".") if parts else ""
        self.path = parts["path"] if parts else ""
        self.header_names = {name.lower() for name in template.headers}
        self._parameters = f"{url}&{template.data or ''}"

    def has_parameter(self, name: str) -> bool:
        return bool(re.search(f"[?&]{name}=[^&]", self._parameters))


LimitFunction = Callable[[Endpoint], PublishedLimit | None]
_LIMIT_FUNCTIONS: list[LimitFunction] = []


def register_limit(function: LimitFunction) -> LimitFunction:
    """`function` returns the limit of its own host, and None for any other."""
    _LIMIT_FUNCTIONS.append(function)
    return function


def find_published_limit(endpoint: Endpoint) -> PublishedLimit | None:
    return next(filter(None, (get_limit(endpoint) for get_limit in _LIMIT_FUNCTIONS)), None)
