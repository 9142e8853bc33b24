"""A query, its states, and the requests that are sent for it. Times are monotonic seconds."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from crawler.count.models import OK, Failure, HttpResponse, QueryKey
from crawler.count.throttle.controller import ThrottleDecision
from crawler.count.throttle.limits import Rate


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig:
    """`max_concurrency`, `rate` and `batch_size` count searches; `max_requests` counts requests."""

    max_concurrency: int
    rate: Rate | None = None
    retries: int = 5
    max_outage: float = 600
    max_requests: int | None = None
    batch_size: int = 1
    get_search_id: Callable[[QueryKey], Hashable] | None = None
    """Set if one search answers several keys: it returns the same value for those keys."""
    accepted_statuses: Sequence[str] = ()
    is_stream: bool = False
    """Whether rows are read while the job runs, so that zeros cannot wait indefinitely for a first hit."""
    service_name: str = "the service"
    control_key: QueryKey | None = None
    is_control_trusted: bool = True
    """False for the user's `--control`, whose count of 0 is more likely a mistake than an outage."""


class QueryState(Enum):
    """docs/architecture.md has the transitions."""

    QUEUED = auto()
    IN_FLIGHT = auto()
    DELAYED = auto()
    UNCONFIRMED = auto()
    FINISHED = auto()


QUEUED, IN_FLIGHT, DELAYED, UNCONFIRMED, FINISHED = QueryState


class Request:
    """One attempt for one query or a batch."""

    is_first_attempt = True
    """True only for a single key that has never been requested."""
    is_known_throttled = False
    """The response asks for a long pause, as it did for the same key in an earlier run."""
    no_cache = False
    avoid_connection = 0
    new_connection = False
    connection_id = 0
    retry_after: float | None = None
    received_at = 0.0
    response: HttpResponse | Failure | None = None
    holds_slot = False
    """An error keeps its concurrency slot until it is classified, so that it cannot raise the rate."""

    def __init__(self, queries: Sequence["Query"], keys: list[QueryKey], is_batch: bool, now: float) -> None:
        self.queries = queries
        self.keys = keys
        self.is_batch = is_batch
        self.sent_at = now


class Query:
    """The state of one key. The defaults are class attributes, since most queries never change them."""

    state = IN_FLIGHT
    is_canary = False
    needs_hits = True
    """False for a probe whose key may truly have no hits."""
    request: Request
    """The last request that was answered."""
    failure: Failure | None = None
    """The last failure, or the accepted status of the last count."""
    status, detail = OK, ""
    """Those of the result."""
    failure_count = 0
    """The failed attempts that count against `--retries`."""
    had_free_retry = False
    outage_count = 0
    """The outages at whose start this query was in flight."""
    throttle_decision: ThrottleDecision | None = None
    needs_single_request = False
    zero_sent_at: float | None = None
    """When the request of the last zero was sent."""
    zero_count = 0
    """The zeros that a canary has confirmed."""
    was_confirmed = is_in_unlikely_run = False
    recheck_group: "RecheckGroup | None" = None
    discarded_count: int | None = -1
    """The last result that was discarded because its connection lost synchronisation."""

    def __init__(self, key: QueryKey) -> None:
        self.key = key


@dataclass(slots=True)
class RecheckGroup:
    """The zeros that one canary confirmed. They are final once the rechecks drawn from them agree."""

    zeros: list[Query]
    confirmed_at: float
    canary_number: int
    open_recheck_count: int = 0
