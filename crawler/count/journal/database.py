"""The journal's SQLite file: its format, its migration and its lock. Every method blocks.

Results are only appended, one row for each commit. An index would multiply the bytes written, so
`ResultIndex` builds one elsewhere when a job resumes. docs/guarantees.md describes the format.
"""

import contextlib
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from crawler.count.journal.index import decode_key
from crawler.count.models import QueryKey
from crawler.pipeline.errors import CrawlerError, Stopped, UsageError

FORMAT_VERSION = 2
FORMAT_1_PREFIX = "format1:"
"""It marks a migrated fingerprint, which has an earlier definition."""
_APPLICATION_ID = int.from_bytes(b"crwl")
_NEW_TABLES = f"""
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL,
        finished INTEGER NOT NULL, retry_through INTEGER NOT NULL
    );
    CREATE TABLE throttled_keys (fingerprint TEXT NOT NULL, key TEXT NOT NULL);
"""
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    {_NEW_TABLES}
    CREATE TABLE batches (
        id INTEGER PRIMARY KEY, job_id INTEGER NOT NULL, crc32 INTEGER NOT NULL, answers TEXT NOT NULL
    );
"""
_MIGRATION_FROM_FORMAT_1 = f"""
    {_NEW_TABLES}
    INSERT INTO jobs SELECT 1, '{FORMAT_1_PREFIX}' || identity, finished, retry_through FROM job;
    DROP TABLE job;
    ALTER TABLE batches ADD COLUMN job_id INTEGER NOT NULL DEFAULT 1;
"""


class StoredJob(NamedTuple):
    id: int
    fingerprint: str
    is_finished: bool
    retry_through: int
    """The failures in batches up to this id are to be requested again."""
    last_batch_id: int


@contextlib.contextmanager
def translate_sqlite_errors(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise _create_error(path, getattr(error, "sqlite_errorname", ""), str(error)) from error


def _create_error(path: str, code: str, cause: str) -> CrawlerError:
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return UsageError(f"{path} is locked: another run is writing the same output")
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return Stopped(f"cannot write {path}: {cause}; check that the disk is not full")
    if code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        return UsageError(f"cannot open {path}: check that its directory exists and is writable")
    return UsageError(f"{path} is damaged ({cause}) and was not modified: move it away to start again")


class JournalDatabase:
    """Locked against other runs from `open` to `close`. Nothing changes in the file before `commit`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection = sqlite3.connect(path, timeout=0.2, isolation_level=None)
        self._execute = self._connection.execute

    def open(self) -> None:
        """Take the lock, validate the file, and begin a transaction in which it has the current format."""
        # The lock lasts until the connection closes, and the WAL then needs no shared memory.
        self._connection.executescript("""
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;
            PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON; PRAGMA wal_autocheckpoint = 8000;
        """)
        application_id, version, table_count = self._execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application_id or version or table_count):
            # Small pages, since a slow job rewrites a page for every result.
            self._connection.executescript(
                f"PRAGMA page_size = 512; PRAGMA journal_mode = WAL; BEGIN; {_SCHEMA} COMMIT"
            )
        elif application_id != _APPLICATION_ID:
            raise sqlite3.DatabaseError("its application_id is not crawler's")
        elif version > FORMAT_VERSION:
            raise UsageError(
                f"{self._path} is from a later version (format {version}) and was not modified: "
                "upgrade crawler, or move the file away to start again"
            )
        elif self._execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("its integrity check failed")
        self._connection.executescript(f"BEGIN IMMEDIATE; {_MIGRATION_FROM_FORMAT_1 if version == 1 else ''}")
        if self._execute("SELECT 1 FROM batches WHERE job_id NOT IN (SELECT id FROM jobs)").fetchone():
            raise sqlite3.DatabaseError("a batch belongs to no job")

    def commit(self) -> None:
        self._connection.commit()

    def read_jobs(self) -> list[StoredJob]:
        """Return the jobs that have results, oldest first."""
        rows = self._execute(
            "SELECT jobs.*, max(batches.id) FROM batches CROSS JOIN jobs ON job_id = jobs.id"
            " GROUP BY jobs.id ORDER BY jobs.id"
        )
        return [StoredJob(*row) for row in rows]

    def read_batches(self, job_id: int) -> Iterator[tuple[int, bytes]]:
        """Yield the id and the JSON of each batch, oldest first."""
        query = "SELECT id, crc32, CAST(answers AS BLOB) FROM batches WHERE job_id = ? ORDER BY id"
        for batch_id, crc32, entries in self._execute(query, [job_id]):
            if crc32 != zlib.crc32(entries or b""):
                raise sqlite3.DatabaseError(f"the checksum of batch {batch_id} does not match")
            yield batch_id, entries

    def read_throttled_keys(self, fingerprint: str) -> frozenset[QueryKey]:
        rows = self._execute("SELECT key FROM throttled_keys WHERE fingerprint = ?", [fingerprint])
        return frozenset(decode_key(orjson.loads(key)) for (key,) in rows)

    def add_job(self, fingerprint: str) -> int:
        return self._execute("INSERT INTO jobs VALUES (NULL, ?, 0, 0)", [fingerprint]).lastrowid or 0

    def update_job(self, job: StoredJob) -> None:
        query = "UPDATE jobs SET fingerprint = ?, finished = ?, retry_through = ? WHERE id = ?"
        self._execute(query, [job.fingerprint, job.is_finished, job.retry_through, job.id])

    def add_batch(self, job_id: int, entries: bytes) -> int | None:
        query = "INSERT INTO batches (job_id, crc32, answers) VALUES (?, ?, CAST(? AS TEXT))"
        return self._execute(query, [job_id, zlib.crc32(entries), entries]).lastrowid

    def add_throttled_keys(self, fingerprint: str, keys: Iterable[QueryKey]) -> None:
        with self._begin_transaction():
            rows = [(fingerprint, orjson.dumps(key).decode()) for key in keys]
            self._connection.executemany("INSERT INTO throttled_keys VALUES (?, ?)", rows)

    def discard_unfinished_jobs(self) -> None:
        self._execute("DELETE FROM throttled_keys")
        self._delete_jobs("NOT finished")

    def discard_failures(self, job_ids: Iterable[int], first_batch_id: int | None) -> None:
        """Delete the batches from `first_batch_id` on, and mark the jobs' earlier failures for a retry."""
        query = "UPDATE jobs SET retry_through = (SELECT coalesce(max(id), 0) FROM batches) WHERE id = ?"
        with self._begin_transaction():
            self._execute("DELETE FROM batches WHERE id >= ?", [first_batch_id])
            self._connection.executemany(query, zip(job_ids))

    def finish_jobs(self, job_ids: Collection[int], obsolete_batch_ids: Iterable[int] | None) -> None:
        """Mark jobs as finished. Unless `obsolete_batch_ids` is None, delete the replaced results."""
        is_current = f"id IN ({','.join(map(str, job_ids))})"
        with self._begin_transaction():
            self._execute(f"UPDATE jobs SET finished = 1, retry_through = 0 WHERE {is_current}")
            if obsolete_batch_ids is not None:
                self._connection.executemany("DELETE FROM batches WHERE id = ?", zip(obsolete_batch_ids))
                self._delete_jobs(f"finished AND NOT {is_current}")

    def close(self, *, remove_if_empty: bool) -> None:
        query = "SELECT 1 FROM batches UNION ALL SELECT 1 FROM throttled_keys"
        is_empty = False
        with contextlib.suppress(sqlite3.Error):
            self._connection.rollback()
            is_empty = remove_if_empty and not self._execute(query).fetchone()
        self._connection.close()
        if is_empty:
            Path(self._path).unlink(missing_ok=True)

    def _begin_transaction(self) -> sqlite3.Connection:
        self._execute("BEGIN")
        return self._connection

    def _delete_jobs(self, condition: str) -> None:
        self._execute(f"DELETE FROM batches WHERE job_id IN (SELECT id FROM jobs WHERE {condition})")
        self._execute(f"DELETE FROM jobs WHERE {condition}")
