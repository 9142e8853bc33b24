"""The options that say which stored results a run keeps."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

from crawler.count.config import parse_max_age, require_flag
from crawler.pipeline.errors import UsageError

MaxAge: TypeAlias = str | float | timedelta


@dataclass(frozen=True, kw_only=True)
class JournalOptions:
    path: str
    fresh: bool = False
    retry_failed: bool = False
    update: bool = False
    max_age_seconds: float | None = None
    output: str | None = None
    """The file whose permissions the journal must not exceed."""
    is_partial: bool = False
    """Whether the job covers only a part of its input, and so must not delete earlier results."""
    is_read_only: bool = False


def create_journal_options(
    path: str | None,
    requirement: str,
    *,
    fresh: bool = False,
    retry_failed: bool = False,
    update: bool = False,
    max_age: MaxAge | None = None,
) -> JournalOptions | None:
    """Validate the options. Without a `path` there is no journal, and `requirement` says how to get one."""
    given = {
        "--retry-failed": require_flag("retry_failed", retry_failed),
        "--max-age": max_age is not None,
        "--update": require_flag("update", update),
    }
    fresh = require_flag("fresh", fresh)
    max_age_seconds = None if max_age is None else parse_max_age(max_age)
    if option := next(filter(given.get, given), None):
        if fresh:
            raise UsageError(f"--fresh discards the counts that {option} keeps: give only one of them")
        if path is None:
            raise UsageError(f"{option} requires {requirement}")
    if path is None:
        return None
    return JournalOptions(
        path=path,
        fresh=fresh,
        retry_failed=retry_failed,
        update=update or max_age is not None,
        max_age_seconds=max_age_seconds,
    )
