"""A mapping from keys to results in a temporary file, so that memory does not grow with a job.

Each statement handles a whole batch as JSON. Row by row, `sqlite3` would take the GIL from the event
loop for every key.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import orjson

from crawler.count.models import QueryKey, QueryResult
from crawler.pipeline.errors import Stopped

SAMPLE_SIZE = 64
_SAMPLED_ROW_COUNT = 4096

# An entry is `[key, count, status, detail, retrieved_at]`, or NULL if the key must be requested again.
_SCHEMA = """
    PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF; PRAGMA cache_size = -8000;
    CREATE TABLE staging (key TEXT, entry TEXT);
    CREATE TABLE entries (key TEXT PRIMARY KEY, entry TEXT) WITHOUT ROWID;
"""
_SELECT_ENTRIES = "SELECT json_extract(value, '$[0]'), value FROM json_each(CAST(? AS TEXT))"
_FIND = """
    SELECT CAST('[' || coalesce(group_concat(entry), '') || ']' AS BLOB)
    FROM json_each(CAST(? AS TEXT)) AS requested CROSS JOIN entries ON entries.key = requested.value
"""
_SAMPLE = """
    SELECT entry FROM entries WHERE random() % ? = 0 AND json_extract(entry, '$[1]') > 0
    AND json_extract(entry, '$[2]') = 'ok' AND json_extract(entry, '$[0][0]') IS NOT ''
    ORDER BY random() LIMIT ?
"""


def decode_key(value: str | list[str]) -> QueryKey:
    return value if isinstance(value, str) else tuple(value)


class ResultIndex:
    """Every method blocks. The latest result of a key replaces the earlier ones."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._connection.executescript(_SCHEMA)

    def insert(self, items: Iterable[tuple[QueryKey, QueryResult]]) -> None:
        entries = orjson.dumps([(key, *result) for key, result in items])
        self._execute(f"INSERT OR REPLACE INTO entries {_SELECT_ENTRIES}", [entries])

    def find(self, keys: Sequence[QueryKey]) -> dict[QueryKey, QueryResult]:
        entries = orjson.loads(self._execute(_FIND, [orjson.dumps(keys)])[0][0])
        # No Python code runs for each entry, since this is most of the time that a resume takes.
        found_keys = [*map(list.pop, entries, repeat(0))]
        results = map(tuple.__new__, repeat(QueryResult), entries)
        is_bare = not keys or isinstance(keys[0], str)
        return dict(zip(found_keys if is_bare else map(tuple, found_keys), results, strict=True))

    def stage(self, entries: bytes, invalid_indexes: Sequence[int]) -> None:
        """Add a JSON array of entries for `load_staged`. An invalid one hides its key's earlier results."""
        self._execute(f"INSERT INTO staging {_SELECT_ENTRIES}", [entries])
        if invalid_indexes:
            ((first_row,),) = self._execute("SELECT last_insert_rowid() - changes() + 1")
            self._execute(
                "UPDATE staging SET entry = NULL WHERE rowid IN (SELECT ? + value FROM json_each(?))",
                [first_row, orjson.dumps(invalid_indexes).decode()],
            )

    def load_staged(self) -> int:
        """Index the staged entries in key order, which avoids random writes. Return the number of results."""
        self._execute("INSERT OR REPLACE INTO entries SELECT * FROM staging ORDER BY key, rowid")
        return int(self._execute("SELECT count(entry) FROM entries")[0][0])

    def get_staged_times(self) -> list[int]:
        """Return `retrieved_at` of the first and the last staged result."""
        query = (
            "SELECT json_extract(entry, '$[4]') FROM staging WHERE entry NOT NULL ORDER BY rowid {} LIMIT 1"
        )
        return [time for order in ("ASC", "DESC") for (time,) in self._execute(query.format(order))]

    def draw_sample(self, result_count: int) -> list[tuple[QueryKey, int]]:
        """Return random terms with hits. Rows are thinned first, since parsing them all is slow."""
        rows = self._execute(_SAMPLE, [result_count // _SAMPLED_ROW_COUNT + 1, SAMPLE_SIZE])
        if len(rows) < SAMPLE_SIZE:
            rows = self._execute(_SAMPLE, [1, SAMPLE_SIZE])
        return [(decode_key(key), count) for key, count, *_ in (orjson.loads(entry) for (entry,) in rows)]

    def interrupt(self) -> None:
        """Abort the statement that another thread is executing."""
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _execute(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except sqlite3.OperationalError as error:
            raise Stopped(
                f"cannot write a temporary index: {error}; check the free space in TMPDIR"
            ) from error
