"""The sink stage: a batched async writer. A file is replaced atomically."""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiofiles
from aiofiles.threadpool.binary import AsyncFileIO

from crawler.pipeline.archives import COMPRESSION_BY_SUFFIX, compress
from crawler.pipeline.atomic import AtomicFile
from crawler.pipeline.atomic import is_temporary_name as is_temporary_name
from crawler.pipeline.atomic import remove_file as remove_file
from crawler.pipeline.atomic import restrict_permissions as restrict_permissions
from crawler.pipeline.errors import Stopped, UsageError
from crawler.pipeline.source import STDIO, is_stream

_BUFFER_BYTES = 1 << 18
_COMPRESSION_BUFFER_BYTES = 1 << 22
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    """Convert a failure to write `path` to an error that names it. BrokenPipeError passes through."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        error_type = Stopped if error.errno in _NO_SPACE_ERRORS else UsageError
        name = "standard output" if path == STDIO else path
        raise error_type(f"cannot write {name}: {error.strerror}") from error


class Sink:
    """The destination of a job's bytes. A stream gets them at once, and a file in large batches."""

    def __init__(self, file: AsyncFileIO, path: str, atomic_file: AtomicFile | None = None) -> None:
        self.atomic_file = atomic_file
        self.complete_size = 0
        """The file's size up to the end of the last call of `write` that has reached it whole."""
        self._file = file
        self._path = path
        self._compression = COMPRESSION_BY_SUFFIX.get(Path(path).suffix.lower())
        self._buffer_limit = _COMPRESSION_BUFFER_BYTES if self._compression else _BUFFER_BYTES
        self._buffer = bytearray()
        self._boundaries: list[int] = []

    async def write(self, data: bytes | memoryview) -> None:
        self._buffer += data
        self._boundaries.append(len(self._buffer))
        if not self.atomic_file or len(self._buffer) > self._buffer_limit:
            await self.flush()

    async def flush(self) -> None:
        data: bytes | bytearray = self._buffer
        boundaries, self._buffer, self._boundaries = self._boundaries, bytearray(), []
        if self._compression and (data or not self.complete_size):  # an empty file is no valid archive
            data = await asyncio.to_thread(compress, data, self._compression)
            boundaries = [len(data)]
        offset = 0
        try:
            with translate_write_errors(self._path):
                while offset < len(data):
                    written = await self._file.write(memoryview(data)[offset:])
                    if written is None:  # a full pipe that another process made non-blocking
                        await asyncio.sleep(0.005)
                    offset += written or 0
        finally:
            self.complete_size += max((end for end in boundaries if end <= offset), default=0)


@contextlib.asynccontextmanager
async def open_sink(
    path: str, *, partial: str | None = None, permissions_from: str | None = None
) -> AsyncIterator[Sink]:
    """Write to standard output, a pipe, or a file that replaces `path` once the block has succeeded.

    Entering fails if `path` is not writable or another job is writing it. A name that ends in `.gz`,
    `.bz2`, `.xz` or `.zst` is compressed. On `Stopped`, the complete writes so far are saved as `partial`.
    """
    is_file = not is_stream(path)
    # A file's operations run in order. A stream has a second thread, so that closing it never waits
    # behind a write to a pipe that has no reader.
    executor = ThreadPoolExecutor(1 if is_file else 2, "crawler-sink")
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(executor.shutdown, wait=False)
        with translate_write_errors(path):
            atomic_file = AtomicFile(path, permissions_from) if is_file else None
            if atomic_file:
                stack.callback(lambda: executor.submit(atomic_file.close).result())
            target = atomic_file.file.fileno() if atomic_file else 1 if path == STDIO else path
            file = await aiofiles.open(target, "ab", buffering=0, closefd=target == path, executor=executor)
            stack.push_async_callback(file.close)
        sink = Sink(file, path, atomic_file)
        loop = asyncio.get_running_loop()
        try:
            yield sink
            await sink.flush()
        except Stopped:
            if atomic_file and partial:
                with contextlib.suppress(Stopped):
                    await sink.flush()
                if sink.complete_size:
                    with contextlib.suppress(OSError):
                        await file.truncate(sink.complete_size)
                        await loop.run_in_executor(executor, atomic_file.commit, Path(partial))
            raise
        if atomic_file:
            with translate_write_errors(path):
                await loop.run_in_executor(executor, atomic_file.commit)
