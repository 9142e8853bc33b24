"""The `run` job for a program's own terms."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sequence
from typing import TypedDict, Unpack

from crawler.count.config import (
    Search,
    convert_terms,
    create_type_error,
    require_flag,
    require_iterable,
    require_path,
)
from crawler.count.expansion.rows import ExpandedBatch, ExtendedResult, WriteFunction
from crawler.count.job import Job, create_job, run_job
from crawler.count.journal.options import MaxAge, create_journal_options
from crawler.count.models import QueryResult
from crawler.count.output import Result, get_provenance
from crawler.count.query.template import is_valid_unicode
from crawler.count.records import InputOptions, RecordBatch, create_batch
from crawler.pipeline.errors import UsageError
from crawler.pipeline.loop import run_blocking
from crawler.pipeline.progress import Progress

BATCH_SIZE = 1024
_INVALID_UNICODE = QueryResult(None, "bad-term", "the text is not valid Unicode", 0)


class CountOptions(TypedDict, total=False):
    """The keywords that `count_terms`, `iter_counts` and `count_frame` share."""

    progress: Progress | bool | None
    """True shows a progress bar."""
    provenance: bool
    journal: str | os.PathLike[str] | None
    fresh: bool
    retry_failed: bool
    update: bool
    max_age: MaxAge | None


async def iter_counts(
    terms: Iterable[str | int] | AsyncIterable[str | int],
    search: Search | str,
    **options: Unpack[CountOptions],
) -> AsyncGenerator[Result]:
    """Yield a result for each term that is not blank, in order. A string for `search` is a URL template.

    `terms` is read lazily on the event loop, so a source that blocks should be an async iterable.
    Raises `UsageError` or `Stopped` when the job cannot continue. A term that fails raises nothing.
    """
    if isinstance(terms, AsyncIterable):
        source = _read_async_terms(terms)
    else:
        source = _read_terms(require_iterable("terms", terms))
    job = await _create_terms_job(search, options, is_stream=True)
    # The job has a task of its own, so that it never runs inside the caller's cancellation scopes.
    queue = asyncio.Queue[list[Result] | None]()

    async def write(batch: RecordBatch | ExpandedBatch, start: int, results: Sequence[QueryResult]) -> None:
        queue.put_nowait(_create_results(job, options, batch, start, results))
        await queue.join()

    task = asyncio.create_task(run_api_job(job, source, write, options))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (results := await queue.get()) is not None:
            queue.task_done()
            for result in results:
                yield result
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def count_terms(
    terms: Iterable[str | int], search: Search | str, **options: Unpack[CountOptions]
) -> list[Result]:
    """Block until every term has its result. It also works inside a running event loop, as in a notebook."""
    # The job has a thread of its own, and an iterable such as a database cursor may be bound to this one.
    texts = convert_terms("terms", require_iterable("terms", terms))
    collected: list[Result] = []

    async def collect_results() -> None:
        async def write(
            batch: RecordBatch | ExpandedBatch, start: int, results: Sequence[QueryResult]
        ) -> None:
            collected.extend(_create_results(job, options, batch, start, results))

        job = await _create_terms_job(search, options, is_stream=False)
        job.set_record_count(sum(map(bool, map(str.strip, texts))))
        await run_api_job(job, _read_terms(texts), write, options)

    run_blocking(collect_results())
    return collected


async def create_api_job(
    search: Search | str, options: CountOptions, *, column: str | None = None, is_stream: bool = False
) -> Job:
    if unknown := options.keys() - CountOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    progress, path = options.get("progress"), options.get("journal")
    if not isinstance(progress, Progress | bool | None):
        raise create_type_error("progress", "a Progress or a bool", progress)
    require_flag("provenance", options.get("provenance", False))
    journal = create_journal_options(
        None if path is None else require_path("journal", path),
        "journal=PATH",
        fresh=options.get("fresh", False),
        retry_failed=options.get("retry_failed", False),
        update=options.get("update", False),
        max_age=options.get("max_age"),
    )
    progress = progress if isinstance(progress, Progress) else Progress()
    return await create_job(search, progress, InputOptions(column=column), journal, is_stream=is_stream)


async def run_api_job(
    job: Job, source: AsyncGenerator[RecordBatch], write: WriteFunction, options: CountOptions
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        if options.get("progress") is True:
            from crawler.count.api.bar import show_progress_bar

            await stack.enter_async_context(show_progress_bar(job.progress))
        await run_job(job, source, contextlib.nullcontext(write))


async def _create_terms_job(search: Search | str, options: CountOptions, *, is_stream: bool) -> Job:
    job = await create_api_job(search, options, is_stream=is_stream)
    if columns := job.plan.service.columns:
        raise UsageError(
            f"the request uses the column {columns[0]!r}, and terms have no columns: "
            "use count_frame or count_file, or write $${ for a literal ${"
        )
    return job


def _create_results(
    job: Job,
    options: CountOptions,
    batch: RecordBatch | ExpandedBatch,
    start: int,
    results: Sequence[QueryResult],
) -> list[Result]:
    describe_query = job.plan.service.describe_query if options.get("provenance") else None
    if isinstance(batch, ExpandedBatch):
        rows = batch.create_rows(start, results, describe_query) if batch.records else []
        return [ExtendedResult(*row) for row in rows]
    end = start + len(results)
    columns = zip(batch.terms[start:end], results, batch.line_numbers[start:end], strict=True)
    if not describe_query:
        return [
            Result(term, count, status, detail, line) for term, (count, status, detail, _), line in columns
        ]
    extended: list[Result] = []
    for term, result, line in columns:
        query, time = get_provenance(term, result, describe_query)
        extended.append(ExtendedResult(term, *result[:3], line, query=query, retrieved_at=time))
    return extended


def create_api_batch(
    terms: Sequence[str],
    first_line_number: int,
    *,
    keep_blank: bool = False,
    columns: Sequence[Sequence[str]] = (),
) -> RecordBatch:
    """Unlike a file, a Python string can hold a lone surrogate, which can be neither sent nor journalled."""
    batch = create_batch(terms, first_line_number, keep_blank=keep_blank, columns=columns)
    if not all(is_valid_unicode("".join(cells)) for cells in (terms, *columns)):
        for index, key in enumerate(batch.keys):
            if not is_valid_unicode("".join(key)):
                batch.known_results.setdefault(index, _INVALID_UNICODE)
    return batch


async def _read_terms(terms: Iterable[object]) -> AsyncGenerator[RecordBatch]:
    iterator, position = iter(terms), 0
    while texts := convert_terms("terms", itertools.islice(iterator, BATCH_SIZE), position):
        if batch := create_api_batch(texts, position + 1):
            yield batch
        position += len(texts)
        await asyncio.sleep(0)


async def _read_async_terms(terms: AsyncIterable[object]) -> AsyncGenerator[RecordBatch]:
    """Yield as many terms at a time as have arrived, since a batch for each term would be slow."""
    buffer: list[object] = []
    has_terms, has_capacity = asyncio.Event(), asyncio.Event()

    async def fill_buffer() -> None:
        async for term in terms:
            buffer.append(term)
            has_terms.set()
            if len(buffer) >= BATCH_SIZE:
                has_capacity.clear()
                await has_capacity.wait()

    task, position = asyncio.create_task(fill_buffer()), 0
    task.add_done_callback(lambda _: has_terms.set())
    try:
        while buffer or not task.done():
            await has_terms.wait()
            texts = convert_terms("terms", buffer, position)
            buffer.clear()
            has_terms.clear()
            has_capacity.set()
            if batch := create_api_batch(texts, position + 1):
                yield batch
            position += len(texts)
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
