"""The values that pass between the stages of `run`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from crawler.pipeline.errors import Stopped

QueryKey: TypeAlias = str | tuple[str, ...]
"""The values that a request depends on, in the order of `Service.variables`.

It is a bare string when there is one variable. Deduplication and the journal use it as their key.
"""

OK = "ok"
UNCHECKED = "unchecked"
"""The status of a zero in a job with no count above 0, which leaves no canary to verify it with."""
INEXACT = "inexact"
QUERY_CHANGED = "query-changed"


class Failure(NamedTuple):
    """Why one attempt gave no exact count."""

    reason: str
    """A short fixed name to group by, such as `timeout`, `http-503`, `no-count` or `inexact`."""
    detail: str
    """One line for the user. It may quote the response, and must not vary with time or chance."""
    is_retryable: bool = False
    reported_count: int | None = None
    """The service's number, when `reason` is `INEXACT` or `QUERY_CHANGED`."""
    retry_after: float | None = None
    """The seconds to pause for, when the body and not a header calls for it."""


class InvalidQueryError(Exception):
    """A key that cannot be sent. The message gives the cause."""


class QueryResult(NamedTuple):
    """The final result of a query."""

    hit_count: int | None
    """Before `--accept` is applied, this is also set for `INEXACT` and `QUERY_CHANGED`."""
    status: str
    """`OK`, `UNCHECKED`, or a failure's reason."""
    detail: str
    retrieved_at: int
    """Seconds since the epoch, or 0 for a row that needed no request."""


class KeyBatch(Protocol):
    """Rows to count. They wait in the reorder window, and only their keys reach the scheduler."""

    @property
    def keys(self) -> Sequence[QueryKey]: ...

    @property
    def known_results(self) -> Mapping[int, QueryResult]:
        """By row index, the results that need no request: journalled, blank or invalid rows."""

    @property
    def byte_count(self) -> int:
        """The approximate size of the rows in the input."""


@dataclass(frozen=True)
class ResumeState:
    """What the scheduler needs to know of earlier runs of the job."""

    sample: Sequence[tuple[QueryKey, int]] = ()
    """Up to 64 journalled keys with counts above 0, drawn at random from the whole job."""
    must_match: bool = True
    """Whether the job stops if the counts of `sample` have changed. False under `--update`."""
    throttled_keys: Collection[QueryKey] = field(default_factory=frozenset)
    """The keys of every earlier `LongPauseError`."""


class LongPauseError(Stopped):
    """The response for `keys` asked for a pause beyond `--max-outage`."""

    def __init__(self, message: str = "", keys: Sequence[QueryKey] = ()) -> None:
        super().__init__(message)
        self.keys = keys


@dataclass(slots=True)
class HttpResponse:
    status: int
    body: bytes
    headers: Mapping[str, str]
    """Names are lower-case, and the values of a repeated name are joined by commas."""
    connection_id: int = 0
    """Unique in the process, or 0 if it is unknown."""
