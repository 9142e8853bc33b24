"""Decide whether a redirect may be followed. One that drops the term would count another query."""

import re
from urllib.parse import unquote, unquote_plus, urljoin

from yarl import URL

from crawler.count.http.request import HttpRequest, encode_url
from crawler.count.models import Failure
from crawler.pipeline.errors import UsageError

MAX_REDIRECTS = 5
REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
TOO_MANY_REDIRECTS = Failure("redirect", f"more than {MAX_REDIRECTS} redirects")


def resolve_redirect(request: HttpRequest, url: URL, status: int, location: str) -> URL | Failure:
    """Return the URL to which `request`, last sent to `url`, is sent next."""
    try:
        target = encode_url(urljoin(str(url), location)).with_user(None)
    except (ValueError, UsageError):
        return Failure("redirect", f"HTTP {status} redirects to a location that is not an http(s) URL")
    prefix = f"HTTP {status} to {request.builder.redactor.redact(str(target.with_query(None)))}"
    if request.body is not None and status < 307:
        return Failure("redirect", f"{prefix} would turn the POST into a GET and drop the term")
    values = [request.values] if isinstance(request.values, str) else request.values
    if not all(_preserves_value(value, url, target) for value in values if value):
        return Failure("redirect", f"{prefix} would drop the term")
    if request.builder.has_secret_body and not request.builder.is_named_origin(target):
        return Failure("redirect", f"{prefix} would send a secret in the body to another origin")
    return target


def _preserves_value(value: str, url: URL, target: URL) -> bool:
    """Either the parameters that held `value` are unchanged, or it occurs as often as before.

    Counting occurrences is what distinguishes `/search?q=search` from `/search`.
    """
    pattern = re.compile(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", re.IGNORECASE)

    def count_occurrences(address: URL) -> int:
        values = [unquote_plus(pair.split("=", 1)[-1]) for pair in address.raw_query_string.split("&")]
        return sum(len(pattern.findall(part)) for part in (unquote(address.raw_path), *values))

    parameters = {pair for pair in url.query.items() if pattern.search(pair[1])}
    if parameters and parameters <= set(target.query.items()):
        return True
    return count_occurrences(target) >= count_occurrences(url)
