"""The options that `run` and `probe` share, and their conversion to a `Search`."""

import importlib
import os
import re
from dataclasses import fields

from crawler.cli.options import Conflicts, Option, Options
from crawler.count.config import MATCH_MODES, Search
from crawler.count.services.registry import get_preset_names
from crawler.pipeline.errors import UsageError

_PRESET_OPTIONS = ("service", "field", "raw", "query", "match", "synonyms", "exclude", "date_field")
_TERM_PLACEHOLDER = re.compile(r"\{(term|searchTerms)\}")

REQUEST_OPTIONS = [
    Option(
        "--url", metavar="TEMPLATE", help="a URL with ${term}, ${COLUMN} or {env:NAME}; a preset's address"
    ),
    Option("--service", metavar="NAME", help=f"a preset: {', '.join(get_preset_names())}"),
    Option("--description", metavar="URL", help="take the template from an OpenSearch description document"),
    Option("--data", metavar="TEMPLATE", help="a POST body, JSON or form; @FILE reads a file"),
    Option("--count-path", metavar="PATH", help="where the count is: JMESPath for JSON, XPath for XML"),
    Option("--timeout", type=float, default=Search.timeout, metavar="S", help="seconds for one attempt"),
]
QUERY_OPTIONS = [
    Option("--field", metavar="NAME", help="the field to search"),
    Option("--match", choices=MATCH_MODES, default=Search.match, help="how a term of several words matches"),
    Option("--raw", help="each term is a query in the service's syntax"),
    Option("--query", metavar="TEXT", help="your own query, with ${term} in it; @FILE reads a file"),
]
EXPANSION_OPTIONS = [
    Option("--years", metavar="FIRST-LAST", help="count each term in each year, such as 2000-2025"),
    Option("--date-field", metavar="NAME", help="the field that --years filters on"),
    Option("--cross", metavar="FILE", help="count each term together with each term of FILE"),
]
ACCESS_OPTIONS = [
    Option("-H", "--header", metavar="'NAME: VALUE'", repeatable=True, help="a header; may be repeated"),
    Option("--header-command", metavar="CMD", help="prints header lines; runs at the start and after a 401"),
    Option("--cacert", metavar="FILE", help="trust the certificate authorities of this PEM file"),
    Option("--cert", metavar="FILE", help="a client certificate, in PEM format"),
    Option("--key", metavar="FILE", help="the private key of --cert"),
    Option("--insecure", help="do not verify the server's certificate"),
]


def find_search_conflicts(options: Options) -> Conflicts:
    conflicts = {
        "description": ("url", "data", *_PRESET_OPTIONS),
        "service": ("data",),
        "raw": ("match",),
        "insecure": ("cacert",),
    }
    # A preset's address has no placeholder, so a URL that has one is a request of its own.
    if _TERM_PLACEHOLDER.search(options.url or ""):
        conflicts["url"] = _PRESET_OPTIONS
    if options.service in ("elasticsearch", "opensearch") and (options.query or "").startswith(("{", "@")):
        conflicts["query"] = ("field",)  # a JSON query names its own fields
    return conflicts


def import_http_library() -> None:
    """Import aiohttp without the 55 ms that it spends loading CAs into TLS contexts that are never used.

    This changes the environment for a moment, so only a command may call it, before it starts a thread.
    """
    original_value = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        del os.environ["SSL_CERT_FILE"]
        if original_value is not None:
            os.environ["SSL_CERT_FILE"] = original_value


def create_search(options: Options) -> Search:
    names = {field.name for field in fields(Search)}
    values = {name: value for name, value in vars(options).items() if name in names}
    return Search(headers=_parse_headers(options.header), **values)


def _parse_headers(lines: list[str]) -> dict[str, str]:
    """Errors never quote a line, which may hold a secret."""
    headers: dict[str, str] = {}
    for line in filter(str.strip, lines):
        if "\n" in line:
            raise UsageError("a header cannot hold a line break")
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon:
            raise UsageError("a header has no colon: write it as -H 'Name: value'")
        separator = "; " if name.lower() == "cookie" else ", "
        headers[name] = headers[name] + separator + value if name in headers else value
    return headers
