"""The grep job: source, map and reduce. Its caller is the sink."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Collection
from itertools import islice

from crawler.grep.config import Job
from crawler.grep.inputs import Input, is_url, list_inputs
from crawler.grep.mapper import MapOutputs, Mapper
from crawler.grep.query import Query
from crawler.grep.reduce import CountAggregator, Counts, iterate_rows
from crawler.grep.splits import BLOCK_BYTES, read_splits
from crawler.pipeline.archives import COMPRESSION_BY_SUFFIX
from crawler.pipeline.ordered import map_ordered
from crawler.pipeline.progress import Progress
from crawler.pipeline.runner import ThreadPoolRunner
from crawler.pipeline.source import iterate_in_thread, iterate_in_threads

_TOP_ROWS = 10
_MIN_DISPLAY_SECONDS = 0.2
_TYPICAL_COMPRESSION_RATIO = 5
_ARCHIVE_SUFFIXES = (*COMPRESSION_BY_SUFFIX, ".zip", ".tgz")

log = logging.getLogger("crawler")


async def iterate_pages(
    job: Job, outputs: Collection[str] = (), block_bytes: int = BLOCK_BYTES
) -> AsyncGenerator[Counts]:
    """Yield the sorted result, once every input has been read. `outputs` are never read as inputs."""
    progress = job.progress or Progress(unit="bytes")
    query = await asyncio.to_thread(Query, job)
    inputs = await asyncio.to_thread(_list_inputs, job, outputs, progress)
    if job.workers is None and job.scheduler is None:
        map_outputs = _map_locally(query, inputs, block_bytes)
    else:
        from crawler.grep.distributed import map_on_cluster

        map_outputs = map_on_cluster(job, query, inputs, block_bytes, progress)
    aggregator = CountAggregator(job.get_memory_bytes())
    await _reduce(map_outputs, aggregator, progress)
    pages = iterate_in_thread(aggregator.iterate_sorted(job.sort == "key", job.top))
    async with contextlib.aclosing(pages):
        first_page: Counts = await anext(pages, {})
        if job.sort == "count":
            _show_top_rows(first_page, progress)
        yield first_page
        async for page in pages:
            yield page


def _list_inputs(job: Job, outputs: Collection[str], progress: Progress) -> list[Input]:
    links: list[str] = []
    inputs = list_inputs(job, outputs, links.append)
    sizes = [each.size for each in inputs if each.size is not None]
    progress.total = sum(sizes) if len(sizes) == len(inputs) else None
    progress.gauges["files_total"] = len(inputs)
    if links:
        progress.counters["skipped_links"] = len(links)
        remedy = "their targets are not files" if job.follow_links else "-R follows them"
        log.warning("symbolic links skipped: %d, such as %s (%s)", len(links), links[0], remedy)
    return inputs


async def _map_locally(query: Query, inputs: list[Input], block_bytes: int) -> MapOutputs:
    slow_inputs = [each for each in inputs if each.path.endswith(_ARCHIVE_SUFFIXES) or is_url(each.path)]
    mapper = Mapper(query, sum(each.size or 0 for each in inputs + slow_inputs * _TYPICAL_COMPRESSION_RATIO))
    with ThreadPoolRunner() as runner:
        # One thread reads each archive or URL, so several are read in parallel. Two pipes may be one pipe.
        max_readers = 1 if sum(each.size is None for each in inputs) > 1 else runner.size
        iterators = [iter(inputs)] * max(1, min(max_readers, len(slow_inputs)))
        splits = iterate_in_threads([read_splits(each, block_bytes, may_vanish=True) for each in iterators])
        window = 2 * runner.size + 2
        batches = map_ordered(lambda split: runner.submit(mapper.map_split, split), splits, window=window)
        async with contextlib.aclosing(splits), contextlib.aclosing(batches):
            async for batch in batches:
                yield batch


async def _reduce(map_outputs: MapOutputs, aggregator: CountAggregator, progress: Progress) -> None:
    next_display_time = time.monotonic() + _MIN_DISPLAY_SECONDS
    async with contextlib.aclosing(map_outputs):
        async for batch in map_outputs:
            if all_counts := [counts for output in batch for counts in output.counts if len(counts)]:
                await asyncio.to_thread(aggregator.add_counts, *all_counts)
            for output in batch:
                progress.done += output.size
                progress.counters.update(files=output.file_count, not_json=output.not_json_count)
            progress.counters["matches"] = aggregator.match_count
            if (now := time.monotonic()) > next_display_time:
                _show_top_rows(await asyncio.to_thread(aggregator.estimate_top_rows, _TOP_ROWS), progress)
                # The display takes at most 2% of the time.
                next_display_time = now + max(_MIN_DISPLAY_SECONDS, 50 * (time.monotonic() - now))
    if not_json_count := progress.counters["not_json"]:
        log.warning("lines skipped because they are not JSON: %d", not_json_count)


def _show_top_rows(counts: Counts, progress: Progress) -> None:
    rows = islice(iterate_rows(counts if isinstance(counts, dict) else counts.head(_TOP_ROWS)), _TOP_ROWS)
    progress.top = [(count, key[:2000].decode("utf-8", "backslashreplace")) for key, count in rows]
