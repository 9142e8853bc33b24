"""The messages between the coordinator and a worker. None has a `repr`, since Dask would log it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from crawler.count.models import QueryKey, ResumeState
from crawler.count.plan import Plan
from crawler.count.throttle.limits import Rate
from crawler.pipeline.errors import CrawlerError
from crawler.pipeline.progress import Progress


@dataclass(frozen=True, repr=False)
class SessionConfig:
    plan: Plan
    resume: ResumeState
    is_stream: bool


@dataclass(frozen=True, repr=False, kw_only=True)
class WorkRequest:
    session_id: str
    config: SessionConfig | None
    """Set in the first request of a session."""
    keys: list[QueryKey]
    urgent_keys: list[QueryKey]
    is_input_exhausted: bool
    max_concurrency: int
    rate: Rate | None
    request_limit: float
    """The most HTTP requests that the session may send, since its start."""
    pause_seconds: float
    """The rest of a pause that the service asked of any worker."""


@dataclass(frozen=True, repr=False, kw_only=True)
class WorkResponse:
    keys: list[QueryKey]
    result_columns: list[Sequence[Any]]
    """One column for each field of `QueryResult`. Columns pickle ten times as fast as named tuples."""
    queued_count: int
    request_count: int
    pause_seconds: float
    progress: Progress
    created_at: float
    """The worker's monotonic time, which the times in `progress` are relative to."""
    notices: list[tuple[int, str]]
    error: CrawlerError | None
