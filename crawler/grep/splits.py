"""The source stage: divides inputs into splits, each of which reads as one block.

A large plain file is divided by offset, and each split is read by the thread that maps it. Archives and
pipes are read in order, and small files are concatenated.
"""

import codecs
import contextlib
import functools
import io
import logging
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from crawler.grep.inputs import Input, is_url, open_raw, redact_path
from crawler.pipeline.errors import UsageError
from crawler.pipeline.source import HEAD_BYTES, Member, is_plain, iterate_members, translate_read_errors

BLOCK_BYTES = 1 << 22
_MAX_WAIT_SECONDS = 0.25
_UTF32_BOMS = (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
_BOMS = (*_UTF32_BOMS, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

log = logging.getLogger("crawler")


class Split(NamedTuple):
    read: Callable[[], bytes]
    size: int
    """The stored bytes that it accounts for, which is the unit of progress."""
    file_count: int
    """The number of files that end in it."""


_Chunk = tuple[bytes, int, int]
"""Decoded bytes, which may end inside a line, and the `size` and `file_count` that they account for."""


def is_divisible(head: bytes) -> bool:
    return is_plain(head) and not head.startswith(_BOMS)


def read_splits(
    inputs: Iterable[Input], block_bytes: int = BLOCK_BYTES, *, may_vanish: bool = False
) -> Iterator[Split]:
    """With `may_vanish`, a missing file was rotated away after it was listed, which is only a warning."""
    chunks: list[bytes] = []
    partial_line: list[bytes] = []
    length = size = file_count = 0
    for source in inputs:
        items = _read_small_file(source, block_bytes) or _read_input(source, block_bytes, may_vanish)
        for item in items if source.size is not None else _add_timeouts(items):
            if isinstance(item, Split):
                yield item
                continue
            data, chunk_size, ended_file_count = item or (b"", 0, 0)
            end = data.rfind(b"\n") + 1
            if end:
                chunks += [*partial_line, data[:end]]
                partial_line = []
            partial_line += [data[end:]] if data[end:] else []
            length, size, file_count = length + len(data), size + chunk_size, file_count + ended_file_count
            if item is None or length >= block_bytes:
                yield Split(functools.partial(b"".join, chunks), size, file_count)
                chunks, length, size, file_count = [], 0, 0, 0
    yield Split(functools.partial(b"".join, chunks), size, file_count)


def _add_timeouts(items: Iterable[_Chunk | Split]) -> Iterator[_Chunk | Split | None]:
    """Read `items` in a thread, and insert None at each `_MAX_WAIT_SECONDS` in which something arrived."""
    messages: queue.Queue[_Chunk | Split | Exception | None] = queue.Queue(8)
    is_closed = False

    def produce() -> None:
        try:
            for item in items:
                messages.put(item)
                if is_closed:
                    return
            messages.put(None)
        except Exception as error:
            messages.put(error)

    threading.Thread(target=produce, name="crawler-pipe", daemon=True).start()
    deadline: float | None = None
    try:
        while True:
            with contextlib.suppress(queue.Empty):
                timeout = deadline and max(deadline - time.monotonic(), 0)
                if (message := messages.get(timeout=timeout)) is None:
                    return
                if isinstance(message, Exception):
                    raise message
                yield message
                deadline = deadline or time.monotonic() + _MAX_WAIT_SECONDS
            if deadline and time.monotonic() >= deadline:
                yield (deadline := None)
    finally:
        is_closed = True
        while not messages.empty():
            messages.get()


def _read_small_file(source: Input, block_bytes: int) -> list[_Chunk | Split] | None:
    """Read a plain file that still has its listed size in one call, which is three times as fast."""
    if source.size and source.size <= block_bytes and not source.head and not is_url(source.path):
        with contextlib.suppress(OSError), io.FileIO(source.path) as file:
            if len(data := file.read(source.size + 1)) == source.size and is_divisible(data):
                return [(_terminate_line(data), source.size, 1)]
    return None


def _read_input(source: Input, block_bytes: int, may_vanish: bool) -> Iterator[_Chunk | Split]:
    try:
        with open_raw(source.path) as file:
            if source.size and not source.head and not is_url(source.path):
                head, size = file.read(HEAD_BYTES), os.fstat(file.fileno()).st_size
                file.seek(0)
                should_divide = size > block_bytes and is_divisible(head)
                source = Input(source.path, size, head=head if should_divide else b"")
            yield from (_divide_file if source.head else _read_members)(source, file, block_bytes)
    except UsageError as error:
        if not (may_vanish and isinstance(error.__cause__, FileNotFoundError)):
            raise
        log.warning("%s was removed before it could be read", redact_path(source.path))
        yield b"", source.size or 0, 1


def _read_members(source: Input, file: IO[bytes], block_bytes: int) -> Iterator[_Chunk]:
    position = 0
    for member in iterate_members(redact_path(source.path), file):
        chunk = b"\n"
        for chunk in filter(None, _decode_member(member, block_bytes)):
            size = len(chunk) if source.size is None else max(min(file.tell(), source.size) - position, 0)
            position += size
            yield chunk, size, 0
        yield b"" if chunk.endswith(b"\n") else b"\n", 0, 0
    if source.size and not is_url(source.path) and os.fstat(file.fileno()).st_size < source.size:
        raise _create_truncation_error(source)
    yield b"", (source.size or position) - position, 1


def _decode_member(member: Member, block_bytes: int) -> Iterator[bytes]:
    chunks = iter(functools.partial(member.read1, block_bytes), b"")
    encoding = "utf-32" if member.head.startswith(_UTF32_BOMS) else "utf-16"
    has_bom = member.head.startswith(_BOMS)
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding)) if has_bom else chunks
    except UnicodeDecodeError as error:
        raise UsageError(f"cannot read {member.name}: it has a BOM, but is not valid {encoding}") from error


def _divide_file(source: Input, file: IO[bytes], block_bytes: int) -> Iterator[Split]:
    reader, end = _RangeReader(source, file), source.start + (source.size or 0)
    for start in range(source.start, end, block_bytes):
        size = min(block_bytes, end - start)
        read = functools.partial(reader.read_lines, start, start + size)
        if not reader.descriptor:  # it can be read only while `file` is open
            read = functools.partial(bytes, read())
        yield Split(read, size, source.is_last and start + size == end)


class _RangeReader:
    """Keeps the file open, so a rotated log is read to its end. A memory map would crash on truncation."""

    def __init__(self, source: Input, file: IO[bytes]) -> None:
        self._source, self._file = source, file
        self.descriptor = None
        if isinstance(file, io.FileIO) and hasattr(os, "pread"):
            self.descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self.descriptor)
        if self._read(0, len(source.head)) != source.head:
            raise UsageError(f"{source!r} is not the file that the job began with")

    def _read(self, start: int, size: int) -> bytes:
        if not self.descriptor:
            self._file.seek(start)
            return self._file.read(size)
        data = os.pread(self.descriptor, size, start)
        return data + self._read(start + len(data), size - len(data)) if 0 < len(data) < size else data

    def _find_line_start(self, offset: int, limit: float = math.inf) -> int:
        """The first line start or end of file at or after `offset`. The search stops at `limit`."""
        step = 1 << 12
        while 0 < offset < limit and (data := self._read(offset - 1, step)):
            if (index := data.find(b"\n")) >= 0:
                return offset + index
            offset, step = offset + len(data), min(2 * step, BLOCK_BYTES)
        return offset

    def read_lines(self, start: int, end: int) -> bytes:
        """The lines that start at or after `start` and before `end`."""
        with translate_read_errors(repr(self._source)):
            start, head = self._find_line_start(start, end), self._source.head
            block = self._read(start, self._find_line_start(end) - start) if start < end else b""
            # A log that was truncated may already have grown past `end` again.
            if not self._read(end - 1, 1) or (self.descriptor and self._read(0, len(head)) != head):
                raise _create_truncation_error(self._source)
        return _terminate_line(block)


def _create_truncation_error(source: Input) -> UsageError:
    return UsageError(f"cannot read {source!r}: it was truncated while it was being read")


def _terminate_line(data: bytes) -> bytes:
    return data + b"\n" if data and not data.endswith(b"\n") else data
