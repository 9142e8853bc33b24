"""The `run` job: records -> queries -> counts -> rows, in input order."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import dataclass
from typing import Any

from crawler.count.config import Search, resolve_search
from crawler.count.counter.counter import open_counter
from crawler.count.expansion.factory import create_expansion
from crawler.count.expansion.rows import Batch, Counted, CountFunction, RowSink
from crawler.count.expansion.years import YearExpansion
from crawler.count.format1 import compute_format1_fingerprint
from crawler.count.journal.options import JournalOptions
from crawler.count.journal.session import Journal
from crawler.count.models import ResumeState
from crawler.count.notices import describe_first_query, log_unchecked_zeros
from crawler.count.plan import Plan, create_plan, run_preflight
from crawler.count.records import InputOptions, RecordBatch
from crawler.pipeline.progress import Progress


@dataclass(frozen=True, repr=False)
class Job:
    plan: Plan
    progress: Progress
    expansion: YearExpansion | None = None
    journal: Journal | None = None
    is_stream: bool = False
    """Whether the rows are read while the job runs, so that none may be held back indefinitely."""

    def set_record_count(self, record_count: int) -> None:
        self.progress.total = record_count * (self.expansion.rows_per_record if self.expansion else 1)


async def run_job(job: Job, source: AsyncGenerator[RecordBatch], sink: RowSink) -> None:
    """Count the records of `source`, and write the results to `sink`."""
    journal = job.journal
    # The journal closes last: the job is finished only when the sink has published its rows.
    async with journal or contextlib.nullcontext(), sink as write, contextlib.aclosing(source):
        async with (
            open_counter(
                await run_preflight(job.plan),
                job.progress,
                record=journal.record if journal else None,
                resume=journal.resume_state if journal else ResumeState(),
                is_stream=job.is_stream,
            ) as counter,
            contextlib.aclosing(map_records(job, source, counter.count)) as counted,
        ):
            async for batch, start, results in counted:  # the map stage's output, in input order
                await write(batch, start, results)
                if journal:
                    journal.raise_commit_error()
        if journal:
            await journal.commit()
    log_unchecked_zeros(job.progress)


def map_records(
    job: Job, records: AsyncIterable[RecordBatch], count: CountFunction
) -> AsyncGenerator[Counted[Any]]:
    """The map stage: expand records to keys, take results from the journal, and count the other keys."""

    def count_missing(batches: AsyncIterable[Batch]) -> AsyncGenerator[Counted[Batch]]:
        return count(_restore_results(job, batches))

    return job.expansion.count(records, count_missing) if job.expansion else count_missing(records)


async def _restore_results(job: Job, batches: AsyncIterable[Batch]) -> AsyncGenerator[Batch]:
    async for batch in batches:
        if "query" not in job.progress.metadata:
            describe_first_query(batch, job.plan, job.progress)
        if job.journal:
            job.progress.counters["kept"] += await job.journal.restore_results(
                batch.keys, batch.known_results
            )
        yield batch


async def create_job(
    search: Search | str,
    progress: Progress,
    input_options: InputOptions,
    journal_options: JournalOptions | None,
    *,
    input: str | None = None,
    is_stream: bool = False,
    identity: str | None = None,
) -> Job:
    """Validate the options of a job. `identity` replaces the service's address in the fingerprint."""
    search = resolve_search(search)
    plan = await create_plan(search)
    service, journal = plan.service, None
    url = service.builder.describe().url
    address = url.partition("?")[0]
    progress.title = address if search.service else url
    progress.metadata["service"] = f"{search.service} at {address}" if search.service else address
    if journal_options:
        options = [identity, service.variables, search.field, search.raw, search.query, search.match]
        journal = Journal(
            journal_options,
            repr(options) if identity else service.fingerprint,
            lambda: identity or compute_format1_fingerprint(search, os.environ, service.described_url),
            search.accept,
        )
    expansion = await create_expansion(plan, input, input_options, progress)
    return Job(plan, progress, expansion, journal, is_stream)
