"""One run's use of the journal: which stored results it keeps, and the periodic commit of new ones."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple

import orjson

from crawler.count.journal.database import (
    FORMAT_1_PREFIX,
    JournalDatabase,
    StoredJob,
    translate_sqlite_errors,
)
from crawler.count.journal.index import ResultIndex
from crawler.count.journal.options import JournalOptions
from crawler.count.models import OK, UNCHECKED, LongPauseError, QueryKey, QueryResult, ResumeState
from crawler.pipeline.errors import CrawlerError, UsageError
from crawler.pipeline.sink import restrict_permissions, translate_write_errors

T = TypeVar("T")
Args = TypeVarTuple("Args")

COMMIT_INTERVAL_SECONDS = 0.5

log = logging.getLogger("crawler")


class Journal:
    """An async context manager. A block that ends without an exception finishes the job."""

    def __init__(
        self,
        options: JournalOptions,
        fingerprint: str,
        get_format1_fingerprint: Callable[[], str | None] = lambda: None,
        accepted_statuses: Collection[str] = (),
    ) -> None:
        self.resume_state = ResumeState()
        self.kept_count = 0
        """The number of stored results that this run may use."""
        self._options = options
        self._fingerprint = fingerprint
        self._get_format1_fingerprint = get_format1_fingerprint
        self._successful_statuses = [OK, *accepted_statuses]
        self._job_ids: list[int] = []
        """The jobs that this run continues. New results are added to the last."""
        self._obsolete_batch_ids: list[int] = []
        self._first_batch_id: int | None = None
        self._pending_arrays: list[bytes] = []
        """The uncommitted entries, as the items of JSON arrays."""
        self._ignores_finished_job = False
        self._is_cancelled = False
        self._resources = contextlib.ExitStack()
        self._thread = ThreadPoolExecutor(1, "crawler-journal")

    async def __aenter__(self) -> Self:
        self._index = ResultIndex()
        try:
            await self._run_in_thread(self._open)
        except BaseException:
            self._is_cancelled = True
            self._index.interrupt()
            await self._close()
            raise
        self._commit_task = asyncio.create_task(self._commit_periodically())
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._commit_task.cancel()
        try:
            await asyncio.gather(self._commit_task, return_exceptions=True)
            with contextlib.suppress(*[CrawlerError] if error else []):
                await self.commit()
                if isinstance(error, LongPauseError):
                    await self._run_in_thread(
                        self._database.add_throttled_keys, self._fingerprint, error.keys
                    )
            if not error:
                obsolete_batch_ids = None if self._options.is_partial else self._obsolete_batch_ids
                if self._job_ids:
                    await self._run_in_thread(self._database.finish_jobs, self._job_ids, obsolete_batch_ids)
        finally:
            await self._close()

    def create_update_preview(self) -> "Journal | None":
        """Return a read-only journal as `--update` would open it, if that keeps more than this run does."""
        if not self._ignores_finished_job:
            return None
        options = dataclasses.replace(self._options, update=True, is_read_only=True)
        return Journal(options, self._fingerprint, self._get_format1_fingerprint, self._successful_statuses)

    def record(self, keys: Sequence[QueryKey], results: Sequence[QueryResult]) -> None:
        # No run may reuse an unchecked zero, and a request that finds nothing must not bind the journal.
        pairs = zip(keys, results, strict=True)
        if entries := [(key, *result) for key, result in pairs if result.status != UNCHECKED]:
            self._pending_arrays.append(orjson.dumps(entries)[1:-1])

    async def restore_results(self, keys: Sequence[QueryKey], known_results: dict[int, QueryResult]) -> int:
        """Add the stored results of `keys` to `known_results`, by index. Return how many were added."""
        if not self.kept_count:
            return 0
        indexes: Sequence[int] = range(len(keys))
        if known_results:
            indexes = [index for index in indexes if index not in known_results]
            keys = [keys[index] for index in indexes]
        found = await self._run_in_thread(self._index.find, keys)
        restored = {
            index: result for index, result in zip(indexes, map(found.get, keys), strict=True) if result
        }
        known_results |= restored
        return len(restored)

    async def commit(self) -> None:
        arrays, self._pending_arrays = self._pending_arrays, []
        if arrays:
            await self._run_in_thread(self._append_batch, b"[%b]" % b",".join(arrays))

    async def discard_failures(self) -> None:
        """Undo a run that has only failures, so that the next one requests its terms again."""
        if self._job_ids:
            await self._run_in_thread(self._database.discard_failures, self._job_ids, self._first_batch_id)

    def raise_commit_error(self) -> None:
        if self._commit_task.done():
            self._commit_task.result()

    async def _commit_periodically(self) -> None:
        while True:
            await asyncio.sleep(COMMIT_INTERVAL_SECONDS)
            await self.commit()

    async def _run_in_thread(self, function: Callable[[*Args], T], *arguments: *Args) -> T:
        """Run `function` in the journal's thread. Cancellation does not skip it."""
        future = asyncio.wrap_future(self._thread.submit(function, *arguments))
        future.add_done_callback(asyncio.Future.exception)  # or asyncio logs the error of a cancelled call
        with translate_sqlite_errors(self._options.path):
            return await asyncio.shield(future)

    async def _close(self) -> None:
        try:
            await self._run_in_thread(self._resources.close)
        finally:
            self._thread.shutdown(wait=False)

    # The methods below run in the journal's thread.

    def _open(self) -> None:
        options, is_valid = self._options, False
        self._resources.callback(self._index.close)
        if options.retry_failed and not Path(options.path).exists():
            raise UsageError(
                f"--retry-failed requires the journal of an earlier run: there is no {options.path}"
            )
        self._database = database = JournalDatabase(self._prepare_file())
        self._resources.callback(lambda: database.close(remove_if_empty=is_valid))
        database.open()
        is_valid = True
        if options.fresh:
            database.discard_unfinished_jobs()
        jobs = self._select_jobs(database.read_jobs())
        self._job_ids = [job.id for job in jobs]
        self._load_results(jobs)
        self.resume_state = ResumeState(
            sample=self._index.draw_sample(self.kept_count),
            must_match=not options.update,
            throttled_keys=database.read_throttled_keys(self._fingerprint),
        )
        database.commit()

    def _prepare_file(self) -> str:
        """Return the path to open. A read-only run uses a copy, since SQLite writes to recover a WAL."""
        path = self._options.path
        with translate_write_errors(path):
            if not self._options.is_read_only:
                if self._options.output:
                    restrict_permissions(path, self._options.output)
                return path
            copy = Path(self._resources.enter_context(tempfile.TemporaryDirectory()), "journal")
            for suffix in ("", "-wal"):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
            return str(copy)

    def _select_jobs(self, jobs: list[StoredJob]) -> list[StoredJob]:
        """Return the stored jobs whose results this run keeps."""
        options = self._options
        keeps_finished = options.update or options.retry_failed
        candidates = [job for job in jobs if keeps_finished or not job.is_finished]
        selected = [
            job._replace(fingerprint=self._fingerprint)
            for job in candidates
            if self._has_same_fingerprint(job)
        ]
        if candidates and not selected:
            state = "a finished" if candidates[-1].is_finished else "an unfinished"
            instead = f" instead of --{'update' if options.update else 'retry-failed'}" * keeps_finished
            raise UsageError(
                f"{options.path} holds {state} job with a different request: "
                f"run that command again, or use --fresh{instead} to discard it"
            )
        if not (keeps_finished or options.fresh):
            self._ignores_finished_job = any(
                job.is_finished and self._has_same_fingerprint(job) for job in jobs
            )
        if self._ignores_finished_job:
            log.info(
                "%s holds a finished job, and every term is requested again; "
                "--update would keep its counts and request only new and failed terms",
                options.path,
            )
        if keeps_finished:
            # An interrupted retry keeps its position, or terms that always fail could use up every run.
            selected = [
                job._replace(retry_through=job.retry_through or job.last_batch_id) for job in selected
            ]
        for job in selected:
            self._database.update_job(job)
        return selected

    def _has_same_fingerprint(self, job: StoredJob) -> bool:
        if job.fingerprint.startswith(FORMAT_1_PREFIX):
            return job.fingerprint.removeprefix(FORMAT_1_PREFIX) == self._get_format1_fingerprint()
        return job.fingerprint == self._fingerprint

    def _load_results(self, jobs: list[StoredJob]) -> None:
        max_age = self._options.max_age_seconds
        min_time = 0 if max_age is None else time.time() - max_age
        for job in jobs:
            for batch_id, entries in self._database.read_batches(job.id):
                if self._is_cancelled:
                    return
                is_retried = batch_id <= job.retry_through
                needs_filter = is_retried or min_time or UNCHECKED.encode() in entries  # format 1 stored them
                rows = orjson.loads(entries) if needs_filter else []
                invalid_indexes = [
                    index
                    for index, (_, _, status, _, retrieved_at) in enumerate(rows)
                    if retrieved_at < min_time
                    or (status not in self._successful_statuses if is_retried else status == UNCHECKED)
                ]
                self._index.stage(entries, invalid_indexes)
                if rows and len(invalid_indexes) == len(rows):
                    self._obsolete_batch_ids.append(batch_id)
        self.kept_count = self._index.load_staged()
        if self.kept_count and not self._options.is_read_only:
            ages = [
                _format_age(time.time() - timestamp) for timestamp in reversed(self._index.get_staged_times())
            ]
            log.info(
                "%s with %s kept counts, %s old; --fresh would start again",
                "updating" if self._options.update else "resuming",
                f"{self.kept_count:,}",
                " to ".join(dict.fromkeys(ages)),
            )

    def _append_batch(self, entries: bytes) -> None:
        if not self._job_ids:  # added with its first result, so that a mistyped request binds nothing
            self._job_ids.append(self._database.add_job(self._fingerprint))
        batch_id = self._database.add_batch(self._job_ids[-1], entries)
        self._first_batch_id = self._first_batch_id or batch_id


def _format_age(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"
