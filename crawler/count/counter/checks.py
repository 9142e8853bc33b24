"""Checks that compare the counts of many keys: an ignored term, an unflagged cap and a replaced index."""

from collections import deque
from collections.abc import Sequence
from statistics import median

from crawler.count.models import INEXACT, OK, QueryKey, QueryResult
from crawler.pipeline.errors import UsageError

NONSENSE_TERM = "qzjxvkwpfzqhxw"
MIN_COMPARED_COUNTS, COMPARED_COUNTS = 5, 20
EQUAL_SHARE, EQUAL_RATIO = 0.9, 1.25
"""Counts are nearly all equal if this share is within this ratio of the median. An index may be growing."""

MIN_CAP, MIN_LARGE_CAP = 100, 1000
"""A cap is 1, 2 or 5 times a power of ten. It takes three keys to show a small one, and two a large one."""

FIRST_SAMPLE_SIZE, FULL_SAMPLE_SIZE = 8, 32
MATERIAL_CHANGE = 0.1
MIN_CHANGED_KEYS, MAX_CHANGED_SHARE, MAX_CHANGED_SHARE_OF_FEW = 5, 1 / 3, 2 / 3


class IgnoredTermCheck:
    """When counts are nearly all equal, requests a nonsense term, which must get another count.

    Small differences may come from a growing index, or from a query such as `base OR ${term}`. So the keys
    with the lowest and the highest count are requested again too: only the second cause repeats them.
    """

    def __init__(self, variables: Sequence[str]) -> None:
        self.result_count = 0
        self._variables = variables
        self._recent: deque[tuple[int, QueryKey]] = deque(maxlen=COMPARED_COUNTS)
        self._extremes: list[tuple[int, QueryKey]] = []
        self._next_check_at = 0

    def add(self, keys: Sequence[QueryKey], counts: Sequence[int]) -> None:
        self._recent.extend(zip(counts[-COMPARED_COUNTS:], keys[-COMPARED_COUNTS:], strict=True))
        self.result_count += len(counts)

    def get_keys_to_request(self, *, is_idle: bool) -> list[QueryKey]:
        min_size = MIN_COMPARED_COUNTS if is_idle else COMPARED_COUNTS
        if len(self._recent) < min_size or self.result_count < self._next_check_at:
            return []
        median_count = median(count for count, _ in self._recent)
        equal = [
            pair
            for pair in self._recent
            if median_count / EQUAL_RATIO <= pair[0] <= median_count * EQUAL_RATIO
        ]
        if not median_count or len(equal) < EQUAL_SHARE * len(self._recent):
            return []
        self._next_check_at = 2 * self.result_count + 1000
        self._extremes = (low_count, low_key), (high_count, high_key) = [min(equal), max(equal)]
        nonsense_key: QueryKey = NONSENSE_TERM
        if not isinstance(low_key, str):
            values = zip(self._variables, low_key, strict=True)
            nonsense_key = tuple(value if name == "year" else NONSENSE_TERM for name, value in values)
        return [nonsense_key, low_key, high_key] if low_count < high_count else [nonsense_key]

    def check_results(self, results: Sequence[QueryResult]) -> None:
        """`results` are those of the keys from `get_keys_to_request`."""
        count, *repeated_counts = (result.hit_count for result in results)
        earlier_counts = [earlier_count for earlier_count, _ in self._extremes]
        highest = max(earlier_counts[1], max(self._recent)[0])
        is_equal = count and earlier_counts[0] / EQUAL_RATIO <= count <= highest * EQUAL_RATIO
        if is_equal and repeated_counts != earlier_counts:
            raise UsageError(
                f"the service is ignoring the term: the terms and the nonsense term {NONSENSE_TERM} all have "
                f"about {count:,} hits; check the name of the query parameter, then add --fresh"
            )


class CapCheck:
    """Finds a round maximum that several keys share and none exceeds."""

    def __init__(self, *, is_enabled: bool) -> None:
        self.max_count = 0
        self.suspect_count: int | None = None
        """The maximum, while it is round. Rows that have it wait for `resolve_cap`."""
        self.is_capped = False
        self._is_enabled = is_enabled
        self._keys: set[QueryKey] = set()

    @property
    def is_shared(self) -> bool:
        return len(self._keys) >= (2 if self.max_count >= MIN_LARGE_CAP else 3)

    def add(self, keys: Sequence[QueryKey], counts: Sequence[int], max_count: int) -> None:
        if max_count > self.max_count:
            is_round = max_count >= MIN_CAP and str(max_count).rstrip("0") in ("1", "2", "5")
            self.max_count, self.is_capped = max_count, False
            self.suspect_count = max_count if is_round and self._is_enabled else None
            self._keys.clear()
        if max_count == self.suspect_count and not self.is_shared:
            self._keys.update(key for key, count in zip(keys, counts, strict=True) if count == max_count)

    def resolve_cap(self, *, is_window_full: bool) -> None:
        """The rows can wait no longer. A full window hides the later keys that might share a large cap."""
        self.is_capped = self.is_shared or (is_window_full and self.max_count >= MIN_LARGE_CAP)

    def mark_inexact(self, result: QueryResult) -> QueryResult:
        detail = (
            f"no term has more than {self.max_count:,} hits, so the service seems to cap its counts there"
        )
        return result._replace(status=INEXACT, detail=detail)

    def is_suspect(self, result: QueryResult) -> bool:
        return result.hit_count == self.suspect_count and result.status == OK


def count_changes(sample: Sequence[tuple[QueryKey, int]], results: Sequence[QueryResult]) -> int:
    """Return how many journalled counts differ materially from their new results."""
    return sum(
        result.hit_count == 0 or abs(result.hit_count - old_count) > max(1, MATERIAL_CHANGE * old_count)
        for (_, old_count), result in zip(sample, results, strict=True)
        if result.hit_count is not None
    )


def check_changes(changed_count: int, sample_size: int) -> None:
    max_share = MAX_CHANGED_SHARE if changed_count >= MIN_CHANGED_KEYS else MAX_CHANGED_SHARE_OF_FEW
    if changed_count > max_share * sample_size:
        raise UsageError(
            f"the index has changed since the job stopped: {changed_count} of {sample_size} journalled terms "
            "now have another count; add --fresh to count every term on the current index"
        )
