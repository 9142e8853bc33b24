"""The map stage on Dask. Each task reads its own inputs and sums their keys within `--memory`.

A task returns a small sum directly. A large one stays in a spill file on the worker, and is fetched in pages.
"""

import contextlib
import functools
import pickle
import uuid
import weakref
from asyncio import create_task
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from crawler.grep.config import Job
from crawler.grep.inputs import Input, is_url, open_raw
from crawler.grep.mapper import MapOutput, MapOutputs, Mapper
from crawler.grep.query import Query
from crawler.grep.reduce import CountAggregator
from crawler.grep.spill import SpillFile
from crawler.grep.splits import Split, is_divisible, read_splits
from crawler.pipeline.cluster import Client, connect, get_worker_threads, require_version
from crawler.pipeline.errors import Stopped, UsageError
from crawler.pipeline.ordered import map_ordered
from crawler.pipeline.progress import Progress, WorkerProgress
from crawler.pipeline.source import HEAD_BYTES, is_stream, iterate_in_thread
from crawler.version import __version__

_TASKS_PER_THREAD = 6
_MIN_TASK_BLOCKS, _MAX_TASK_BLOCKS = 2, 64
_MAX_TASK_FILES = 1000
_MAX_ATTEMPTS = 3

Task = list[Input] | Split
# On a worker: each file lives for as long as Dask keeps the TaskResult that owns it.
_spill_files: weakref.WeakValueDictionary[str, SpillFile] = weakref.WeakValueDictionary()


@dataclass(repr=False)
class TaskResult:
    worker: str
    output: MapOutput
    file_id: str
    page_count: int = 0
    file: SpillFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskResult, (self.worker, self.output, self.file_id, self.page_count)


async def map_on_cluster(
    job: Job, query: Query, inputs: list[Input], block_bytes: int, progress: Progress
) -> MapOutputs:
    async with connect(workers=job.workers, scheduler=job.scheduler) as client:
        thread_count = sum((await get_worker_threads(client)).values()) or 1
        total_bytes = sum(each.size or 0 for each in inputs)
        arguments = __version__, pickle.dumps((query, total_bytes)), job.get_memory_bytes(), block_bytes
        tasks = iterate_in_thread(_plan_tasks(inputs, total_bytes // thread_count, block_bytes))
        run_task, window = functools.partial(_run_task, client, arguments), max(4 * thread_count, 16)
        results = map_ordered(lambda task: create_task(run_task(task)), tasks, window=window)
        async with contextlib.aclosing(tasks), contextlib.aclosing(results):
            async for batch in results:
                for result in batch:
                    worker = progress.workers.setdefault(result.worker, WorkerProgress(concurrency=1))
                    worker.done += result.output.size
                    yield [result.output]
                    for index in range(result.page_count):
                        assert result.file
                        yield [MapOutput([result.file.read_frame(index)])]


def _plan_tasks(inputs: list[Input], bytes_per_thread: int, block_bytes: int) -> Iterator[Task]:
    task_bytes = bytes_per_thread // _TASKS_PER_THREAD
    task_bytes = min(max(task_bytes, _MIN_TASK_BLOCKS * block_bytes), _MAX_TASK_BLOCKS * block_bytes)
    group: list[Input] = []
    group_bytes = 0
    for path, size, *_ in inputs:
        if not is_url(path) and is_stream(path):  # only this process can read it
            yield from read_splits([Input(path, None)], block_bytes)
            continue
        path = path if is_url(path) else str(Path(path).absolute())
        if size and size > task_bytes:
            with open_raw(path) as file:
                head = file.read(HEAD_BYTES)
            if is_divisible(head):
                for start in range(0, size, task_bytes):
                    end = min(start + task_bytes, size)
                    yield [Input(path, end - start, start, head, is_last=end == size)]
                continue
        group.append(Input(path, size))
        group_bytes += size or 0
        if group_bytes >= task_bytes or len(group) >= _MAX_TASK_FILES:
            yield group
            group, group_bytes = [], 0
    yield group


async def _run_task(client: Client, arguments: tuple[object, ...], task: Task) -> TaskResult:
    """Run `task` and copy its pages. It is repeated if its worker is lost before the copy is complete."""
    for _ in range(_MAX_ATTEMPTS):
        # With a unique key, Dask does not hash the arguments and merge two readings of one file.
        future = client.submit(map_task, *arguments, pickle.dumps(task), key=f"grep-map-{uuid.uuid4().hex}")
        result: TaskResult = await future
        result.file = SpillFile() if result.page_count else None
        with contextlib.suppress(OSError, KeyError):
            for index in range(result.page_count):
                pages = await client.run(read_page, result.file_id, index, workers=[result.worker])
                assert result.file
                result.file.write_frame(pages[result.worker])
            return result
    raise Stopped(f"Dask workers were lost {_MAX_ATTEMPTS} times while they sent the keys of one task")


def map_task(
    version: str, mapper_arguments: bytes, memory_bytes: int, block_bytes: int, task: bytes
) -> TaskResult:
    from distributed import get_worker

    worker = get_worker()
    require_version(worker.address, __version__, version)
    mapper = _create_mapper(mapper_arguments)
    aggregator = CountAggregator(memory_bytes // worker.state.nthreads)
    source, totals = pickle.loads(task), [0, 0, 0]
    try:
        for split in [source] if isinstance(source, Split) else read_splits(source, block_bytes):
            counts, *amounts = mapper.map_split(split)
            aggregator.add_counts(*counts)
            totals = [total + amount for total, amount in zip(totals, amounts, strict=True)]
    except UsageError as error:
        raise UsageError(f"{error}, as seen by the worker at {worker.address}") from None
    pages = aggregator.iterate_unsorted()
    result = TaskResult(worker.address, MapOutput([next(pages, {})], *totals), uuid.uuid4().hex)
    for page in pages:
        result.file = _spill_files[result.file_id] = result.file or SpillFile()
        result.page_count = result.file.write_frame(cast(Any, page)) + 1
    return result


def read_page(file_id: str, index: int) -> object:
    return _spill_files[file_id].read_frame(index)


@functools.lru_cache(maxsize=2)
def _create_mapper(arguments: bytes) -> Mapper:
    return Mapper(*pickle.loads(arguments))
