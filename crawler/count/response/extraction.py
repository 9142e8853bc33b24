"""The value that a response format extracts, and its conversion to a count or a failure."""

import re
import textwrap
from typing import NamedTuple

from crawler.count.models import INEXACT, QUERY_CHANGED, Failure
from crawler.pipeline.text import escape_control_characters

MAX_MESSAGE_LENGTH = 200
_MAX_COUNT = 10**18
_DIGITS = re.compile(r"[0-9]{1,18}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,5}")


class ExtractedCount(NamedTuple):
    path: str
    """The location of the count, written as a `--count-path`."""
    value: object
    """The value at `path`, or None."""
    failure: Failure | None = None
    """Why no number in this response is an exact count."""
    exempt_requests: str = ""
    """A regex for the request templates to which `failure` does not apply."""

    def get_result(self) -> int | Failure:
        count = parse_count(self.value)
        if failure := self.failure:
            if count is None:
                return failure
            reported_count = count if failure.reason in (INEXACT, QUERY_CHANGED) else None
            return failure._replace(detail=f"{failure.detail} (saw {count})", reported_count=reported_count)
        if count is not None:
            return count
        if self.value is None:
            return Failure("no-count", f"the response has no value at {self.path}")
        is_container = isinstance(self.value, dict | list)
        value = "an object or an array" if is_container else f'"{shorten_message(str(self.value))}"'
        return Failure("no-count", f"{self.path} holds {value}, which is not a count")


def parse_count(value: object) -> int | None:
    """Return a non-negative integer, or None. A string may have commas as thousands separators."""
    if type(value) is int:
        return value if 0 <= value < _MAX_COUNT else None
    if isinstance(value, str):
        digits = value.strip()
        return int(digits.replace(",", "")) if _DIGITS.fullmatch(digits) else None
    if type(value) is float and value.is_integer() and 0 <= value < 2**53:
        return int(value)
    return None


def shorten_message(text: str) -> str:
    """Return one short printable line. It is truncated between words, so a secret can still be redacted."""
    words = text.split(None, MAX_MESSAGE_LENGTH)[:MAX_MESSAGE_LENGTH]
    line = " ".join(word if len(word) < MAX_MESSAGE_LENGTH else "..." for word in words)
    return escape_control_characters(
        textwrap.shorten(line, MAX_MESSAGE_LENGTH, placeholder=" ...", break_on_hyphens=False)
    )


def report_inexact(detail: str) -> Failure:
    """A bound or an estimate, which a retry would repeat."""
    return Failure(INEXACT, detail)


def report_partial(detail: str) -> Failure:
    """A search of part of the index, which a retry may complete."""
    return Failure(INEXACT, detail, is_retryable=True)


def report_changed_query(detail: str) -> Failure:
    """A count for a query that differs from the one sent."""
    return Failure(QUERY_CHANGED, shorten_message(detail))
