"""The `run` job from file to file."""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any

from crawler.count.config import (
    Search,
    create_type_error,
    require_flag,
    require_integer,
    require_path,
    require_text,
)
from crawler.count.expansion.output import open_expanded_output
from crawler.count.expansion.rows import ExpandedBatch, WriteFunction
from crawler.count.job import Job, create_job, run_job
from crawler.count.journal.options import MaxAge, create_journal_options
from crawler.count.models import OK, QueryResult
from crawler.count.notices import warn_if_long
from crawler.count.output import SidecarPaths, contains_hits, open_output, validate_output
from crawler.count.records import InputOptions, RecordSource
from crawler.pipeline.errors import UsageError
from crawler.pipeline.progress import Progress
from crawler.pipeline.source import find_files, get_display_name, is_same_file, is_stream, iterate_in_thread
from crawler.pipeline.tables.formats import TableFormat


async def count_file(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    search: Search | str,
    *,
    format: TableFormat | None = None,
    column: str | int | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    sheet: str | None = None,
    input_format: str | None = None,
    keep_columns: bool = False,
    provenance: bool = False,
    limit: int | None = None,
    dry_run: bool = False,
    update: bool = False,
    max_age: MaxAge | None = None,
    plot: str | os.PathLike[str] | bool | None = None,
    fresh: bool = False,
    retry_failed: bool = False,
    progress: Progress | None = None,
    _identity: str | None = None,
) -> Progress:
    """Do what `crawler run INPUT OUTPUT` does, and return the job's final counters.

    With `plot=True`, the figure goes to `Progress.figures` and to no file.
    """
    input, output = require_path("input", input), require_path("output", output)
    if not isinstance(progress, Progress | None):
        raise create_type_error("progress", "a Progress", progress)
    progress = progress or Progress()
    provenance, dry_run = require_flag("provenance", provenance), require_flag("dry_run", dry_run)
    options = _create_input_options(
        keep_columns,
        limit,
        column=column,
        encoding=encoding,
        delimiter=delimiter,
        sheet=sheet,
        input_format=input_format,
    )
    is_expanded = isinstance(search, Search) and (search.years is not None or search.cross is not None)
    format = validate_output(output, format, is_table=keep_columns or provenance or is_expanded)
    sidecars = SidecarPaths.from_output(output)
    journal = create_journal_options(
        sidecars and sidecars.journal,
        "an OUTPUT file, beside which the journal is kept",
        fresh=fresh,
        retry_failed=retry_failed,
        update=update,
        max_age=max_age,
    )
    if journal:
        journal = dataclasses.replace(journal, output=output, is_partial=bool(limit), is_read_only=dry_run)
    written_paths = [output, *sidecars.get_all()] if sidecars else []
    plot_path = None if isinstance(plot, bool | None) else _validate_plot_path(plot, written_paths)
    written_paths += [plot_path] if plot_path else []
    files = find_files([input], output_paths=written_paths)
    _validate_other_inputs(search, files, written_paths)

    job = await create_job(
        search, progress, options, journal, input=input, is_stream=not sidecars, identity=_identity
    )
    progress.metadata.setdefault("input", get_display_name(input))
    progress.metadata.setdefault("output", output if sidecars else "standard output")
    list_columns = job.plan.search.synonyms, job.plan.search.exclude
    source = RecordSource(files, options, job.plan.service.columns, list_columns)
    async for _ in iterate_in_thread(map(RecordSource.validate, [source])):  # before any request
        if source.row_count is not None:
            job.set_record_count(source.row_count)

    if dry_run:
        from crawler.count.api.dry_run import print_dry_run

        await print_dry_run(job, iterate_in_thread(source))
        return progress
    sink = _open_file_sink(job, source, output, format, provenance=provenance, plot=plot_path or bool(plot))
    with contextlib.nullcontext() if journal else warn_if_long(progress):
        await run_job(job, iterate_in_thread(source), sink)
    return progress


def _create_input_options(keep_columns: bool, limit: int | None, **texts: object) -> InputOptions:
    if type(texts["column"]) is int:
        texts["column"] = str(texts["column"])
    if limit is not None and require_integer("limit", limit) < 1:
        raise UsageError(f"--limit must be at least 1, got {limit}")
    given: dict[str, Any] = {
        name: require_text(name, text) for name, text in texts.items() if text is not None
    }
    return InputOptions(keep_columns=require_flag("keep_columns", keep_columns), limit=limit, **given)


def _validate_plot_path(plot: object, written_paths: Sequence[str]) -> str:
    from crawler.pipeline.plots import validate_plot_path

    path = require_path("plot", plot)
    validate_plot_path(path)
    if any(is_same_file(path, other) for other in written_paths):
        raise UsageError(f"--plot {path} is also the job's OUTPUT: name another file")
    return path


def _validate_other_inputs(search: Search | str, files: Sequence[str], written_paths: Sequence[str]) -> None:
    """Refuse a job that would overwrite the file of `--cross`, `--data` or `--query`."""
    if isinstance(search, Search):
        paths = [text[1:] for text in (search.data, search.query) if text and text.startswith("@")]
        if isinstance(search.cross, str):
            if search.cross in files and is_stream(search.cross):
                raise UsageError("INPUT and --cross name the same stream, which can be read only once")
            paths.append(search.cross)
        find_files(paths, output_paths=written_paths)


@contextlib.asynccontextmanager
async def _open_file_sink(
    job: Job,
    source: RecordSource,
    output: str,
    format: TableFormat | None,
    *,
    provenance: bool,
    plot: str | bool,
) -> AsyncIterator[WriteFunction]:
    describe_query = job.plan.service.describe_query if provenance else None
    has_count = False

    async def write(batch: object, start: int, results: Sequence[QueryResult]) -> None:
        nonlocal has_count
        if not has_count and (not isinstance(batch, ExpandedBatch) or batch.records):
            has_count = any(result.hit_count or result.status == OK for result in results)
        for write_to_sink in sinks:
            await write_to_sink(batch, start, results)

    async with contextlib.AsyncExitStack() as stack:
        sinks: list[WriteFunction] = []
        if plot:  # closed last, so that a failure to draw loses no rows
            from crawler.count.api.figure import open_figure

            sinks.append(await stack.enter_async_context(open_figure(job, None if plot is True else plot)))
        if job.expansion:
            expanded = open_expanded_output(output, format, source, job.expansion, describe_query)
            sinks.append(await stack.enter_async_context(expanded))
        else:
            plain = open_output(output, format, source, describe_query=describe_query)
            sinks.append((await stack.enter_async_context(plain)).write)
        yield write
        if job.journal and job.progress.done and not has_count:
            delimiter = source.dialect.delimiter if source.options.keep_columns else None
            if await asyncio.to_thread(contains_hits, output, format, delimiter):
                await job.journal.discard_failures()
                raise _create_no_hit_error(output, job.progress)


def _create_no_hit_error(output: str, progress: Progress) -> UsageError:
    advice = (
        "if the zeros are true, verify them with --control TERM (a term that has hits), or remove the file"
    )
    if not progress.counters["unchecked"] and progress.failures:
        ((reason, _),) = progress.failures.most_common(1)
        advice = f"the terms failed with {reason}: {progress.failure_examples[reason][0][1]}"
    return UsageError(f"no term had a hit, so {output}, which has hits, was not replaced: {advice}")
