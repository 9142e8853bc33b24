"""The keys that can serve as canaries: queries that have had hits, and are requested again as a test."""

from collections import deque
from collections.abc import Iterable
from random import Random

from crawler.count.models import QueryKey

POOL_SIZE = 4096
MAX_DELETED_KEYS = 8
"""More failed keys than this are put down to an outage, not to deleted documents."""


class CanaryPool:
    """Gives the least recently requested key first, since a cache is least likely to hold that one."""

    def __init__(self, keys: Iterable[QueryKey]) -> None:
        self._keys = deque(dict.fromkeys(keys))
        self._latest_key: QueryKey | None = None
        self.has_keys = bool(self._keys)
        self.failed_keys: dict[QueryKey, float] = {}
        """The keys that gave 0 and have not recovered, each with the time of that request."""

    @property
    def may_be_outage(self) -> bool:
        """Whether hits for yet another old key could come from a cache in front of a failed search."""
        return len(self.failed_keys) >= MAX_DELETED_KEYS

    def add(self, keys: list[QueryKey]) -> None:
        self._keys.extend(keys[: max(0, POOL_SIZE - len(self._keys))])
        self._latest_key = keys[-1]
        self.has_keys = True

    def take_key(self) -> QueryKey:
        """Return the next key. A full pool replaces it with a new one, so that it follows the job."""
        if not self._keys:
            return next(iter(self.failed_keys))
        key = self._keys.popleft()
        if len(self._keys) + 1 >= POOL_SIZE and self._latest_key is not None:
            self._keys.append(self._latest_key)
            self._latest_key = None
        else:
            self._keys.append(key)
        return key

    def get_random_key(self, rng: Random) -> QueryKey:
        return rng.choice(self._keys or list(self.failed_keys))

    def record_zero(self, key: QueryKey, sent_at: float) -> None:
        if key not in self.failed_keys:
            self.failed_keys[key] = sent_at
            self._keys = deque(other for other in self._keys if other != key)

    def restore_failed(self) -> None:
        """A failed key has hits again, so the service was at fault."""
        self._keys.extend(self.failed_keys)
        self.failed_keys.clear()

    def discard_failed(self) -> None:
        self.failed_keys.clear()
