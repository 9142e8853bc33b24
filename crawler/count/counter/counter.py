"""Maps batches of keys to their results, in input order, through an executor."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Sequence
from itertools import takewhile
from math import inf
from operator import itemgetter

from crawler.count.counter.aggregator import ProgressAggregator, get_label
from crawler.count.counter.checks import (
    COMPARED_COUNTS,
    FIRST_SAMPLE_SIZE,
    FULL_SAMPLE_SIZE,
    CapCheck,
    IgnoredTermCheck,
    check_changes,
    count_changes,
)
from crawler.count.counter.window import BatchT, QueryDeduplicator, ReorderWindow
from crawler.count.executor import Deliver, LocalExecutor, QueryExecutor
from crawler.count.models import OK, QueryKey, QueryResult, ResumeState
from crawler.count.plan import Plan
from crawler.pipeline.progress import Progress

CHECK_POLL_SECONDS = 0.005
STREAM_HOLD_SECONDS = 1.0
"""How long a stream's rows wait for further counts to be compared with, while its input is idle."""
STREAM_CAP_RESULTS = 1000
"""After this many results, a stream's rows no longer wait for a count above a shared round maximum."""


class QueryCounter:
    """`record` gets each requested result once it is final, out of order."""

    def __init__(
        self, plan: Plan, progress: Progress, record: Deliver | None, resume: ResumeState, *, is_stream: bool
    ) -> None:
        self._progress, self._record, self._is_stream = progress, record, is_stream
        sample_size = min(FULL_SAMPLE_SIZE, max(1, (plan.search.max_requests or sys.maxsize) // 4))
        self._resume_sample = resume.sample[:sample_size] if resume.must_match else ()
        self._deduplicator = QueryDeduplicator()
        self._aggregator = ProgressAggregator(progress, plan.service.variables, plan.search.accept)
        self._term_check = IgnoredTermCheck(plan.service.variables)
        self._cap_check = CapCheck(is_enabled=not plan.service.marks_inexact_counts)
        self._check_results: dict[QueryKey, QueryResult | None] = {}
        """The keys that are being requested for a check and not for a row."""
        self._is_checking_term = False
        self._first_result_at = self._last_input_at = inf
        self._changed = asyncio.Event()
        self._executor = _get_executor_class(plan)(
            plan, resume, self._handle_results, progress, is_stream=is_stream
        )
        self.task = asyncio.create_task(self._executor.run())
        self.task.add_done_callback(self._notify_change)

    async def count(
        self, batches: AsyncIterable[BatchT]
    ) -> AsyncGenerator[tuple[BatchT, int, list[QueryResult]]]:
        """Yield a batch, a row index, and the results of its rows from that index on, as they are ready."""
        window: ReorderWindow[BatchT] = ReorderWindow(self._deduplicator)
        has_capacity = asyncio.Event()
        submit_task = asyncio.create_task(self._submit_batches(batches, window, has_capacity))
        submit_task.add_done_callback(self._notify_change)
        try:
            while window.batches or not submit_task.done():
                self._changed.clear()
                if results := self._get_releasable_results(window, has_input=not submit_task.done()):
                    batch, start = window.remove(len(results))
                    if not window.is_full:
                        has_capacity.set()
                    yield batch, start, self._apply_statuses(batch.keys, start, results)
                    continue
                if window.batches:
                    self._progress.waiting_for = get_label(window.batches[0].keys[window.start])
                await self._wait_for_change(STREAM_HOLD_SECONDS / 4 if window.batches else None)
            submit_task.result()
        finally:
            self._progress.waiting_for = ""
            submit_task.cancel()
            await asyncio.gather(submit_task, return_exceptions=True)

    async def _submit_batches(
        self, batches: AsyncIterable[BatchT], window: ReorderWindow[BatchT], has_capacity: asyncio.Event
    ) -> None:
        self._executor.set_input_state(False)
        try:
            async for batch in batches:
                keys, known_results = batch.keys, batch.known_results
                if known_results:
                    keys = [key for index, key in enumerate(keys) if index not in known_results]
                if keys and self._resume_sample:
                    await self._check_resume_sample()
                if known_results:
                    self._add_rows([batch.keys[index] for index in known_results], [*known_results.values()])
                if batch.keys:
                    window.add(batch)
                new_keys, finished_keys = self._deduplicator.add(keys, window.row_count)
                self._add_repeated_rows(finished_keys)
                if new_keys:
                    self._executor.submit(new_keys)
                self._last_input_at = time.monotonic()
                self._changed.set()
                if window.is_full:
                    has_capacity.clear()
                    self._executor.set_input_state(True)
                    await has_capacity.wait()
                    self._executor.set_input_state(False)
        finally:
            self._executor.set_input_state(True)

    async def _check_resume_sample(self) -> None:
        """Request some journalled keys again, so that one output never mixes the counts of two indexes."""
        sample, self._resume_sample = self._resume_sample, ()
        changed_count = 0
        self._executor.set_input_state(True)
        for part in filter(None, (sample[:FIRST_SAMPLE_SIZE], sample[FIRST_SAMPLE_SIZE:])):
            while self._check_results:  # the check for an ignored term is under way
                await asyncio.sleep(CHECK_POLL_SECONDS)
            self._submit_check([key for key, _ in part])
            while not (results := self._take_check_results()):
                await asyncio.sleep(CHECK_POLL_SECONDS)
            changed_count += count_changes(part, results)
            if not changed_count:
                break
        self._executor.set_input_state(False)
        check_changes(changed_count, len(sample))

    def _submit_check(self, keys: list[QueryKey]) -> None:
        self._check_results = dict.fromkeys(keys)
        self._executor.submit(keys, is_urgent=True)

    def _take_check_results(self) -> list[QueryResult]:
        """Return the results of the current check in the order of its keys, once it has them all."""
        results = [result for result in self._check_results.values() if result]
        if len(results) < len(self._check_results):
            return []
        self._check_results = {}
        return results

    def _handle_results(self, keys: list[QueryKey], results: list[QueryResult]) -> None:
        self._changed.set()
        if self._check_results:
            by_key = dict(zip(keys, results, strict=True))
            for key in self._check_results.keys() & by_key.keys():
                self._check_results[key] = by_key.pop(key)
            keys, results = list(by_key), list(by_key.values())
        if keys:
            if self._record:
                self._record(keys, results)
            repeated_keys = self._deduplicator.finish(keys, results)
            self._add_rows(keys, results)
            self._add_repeated_rows(repeated_keys)

    def _add_rows(self, keys: Sequence[QueryKey], results: Sequence[QueryResult]) -> None:
        keys, counts = self._aggregator.add(keys, results)
        if counts:
            self._first_result_at = min(self._first_result_at, time.monotonic())
            self._term_check.add(keys, counts)
            self._cap_check.add(keys, counts, max(counts))

    def _add_repeated_rows(self, keys: list[QueryKey]) -> None:
        if keys:
            self._aggregator.add(
                keys, [result for key in keys if (result := self._deduplicator.results[key])]
            )

    def _get_releasable_results(self, window: ReorderWindow[BatchT], *, has_input: bool) -> list[QueryResult]:
        """Return the ready results, up to the first that a check may still change."""
        is_idle = not self._deduplicator.pending_count
        if self._is_term_check_open(is_idle=is_idle):
            return []
        results, cap_check = window.get_ready_results(), self._cap_check
        if cap_check.suspect_count is None or cap_check.is_capped:
            return results
        is_input_idle = self._is_stream and time.monotonic() - self._last_input_at >= STREAM_HOLD_SECONDS
        has_enough_results = cap_check.is_shared and self._term_check.result_count >= STREAM_CAP_RESULTS
        is_blocked = is_idle and (window.is_full or is_input_idle or not has_input)
        releasable = list(takewhile(lambda result: not cap_check.is_suspect(result), results))
        if releasable or not results or not (is_blocked or (self._is_stream and has_enough_results)):
            return releasable
        cap_check.resolve_cap(is_window_full=window.is_full and has_input)
        return results

    def _is_term_check_open(self, *, is_idle: bool) -> bool:
        if not self._check_results and (keys := self._term_check.get_keys_to_request(is_idle=is_idle)):
            self._is_checking_term = True
            self._submit_check(keys)
        if self._is_checking_term:
            if not (results := self._take_check_results()):
                return True
            self._is_checking_term = False
            self._term_check.check_results(results)
        is_early = time.monotonic() - self._first_result_at < STREAM_HOLD_SECONDS and not self.task.done()
        return is_early and not is_idle and self._term_check.result_count < COMPARED_COUNTS

    def _apply_statuses(
        self, keys: Sequence[QueryKey], start: int, results: list[QueryResult]
    ) -> list[QueryResult]:
        """Mark capped counts, and remove the number from each failure that `--accept` does not cover."""
        cap_check, aggregator = self._cap_check, self._aggregator
        if not cap_check.is_capped and {*map(itemgetter(1), results)} == {OK}:
            return results
        for index, result in enumerate(results):
            if cap_check.is_capped and cap_check.is_suspect(result):
                results[index] = result = cap_check.mark_inexact(result)
                if aggregator.is_failure(result):
                    aggregator.replace_with_failure(keys[start + index], result)
            if result.hit_count is not None and aggregator.is_failure(result):
                results[index] = result._replace(hit_count=None)
        return results

    async def _wait_for_change(self, timeout: float | None) -> None:
        if self.task.done():
            self.task.result()
        timer = asyncio.get_running_loop().call_later(timeout, self._notify_change) if timeout else None
        await self._changed.wait()
        if timer:
            timer.cancel()

    def _notify_change(self, _: object = None) -> None:
        self._changed.set()


def _get_executor_class(plan: Plan) -> Callable[..., QueryExecutor]:
    if plan.search.workers is None and plan.search.scheduler is None:
        return LocalExecutor
    from crawler.count.distributed.coordinator import DistributedExecutor

    return DistributedExecutor


@contextlib.asynccontextmanager
async def open_counter(
    plan: Plan,
    progress: Progress,
    *,
    record: Deliver | None = None,
    resume: ResumeState | None = None,
    is_stream: bool = False,
) -> AsyncIterator[QueryCounter]:
    counter = QueryCounter(plan, progress, record, resume or ResumeState(), is_stream=is_stream)
    try:
        yield counter
    finally:
        counter.task.cancel()
        await asyncio.gather(counter.task, return_exceptions=True)
