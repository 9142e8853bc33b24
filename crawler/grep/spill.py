"""Sums and sorts frames within a memory limit, by spilling hash partitions to a temporary file."""

import contextlib
import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import polars as pl

from crawler.grep.frames import COUNT, KEY, create_frame, sum_counts
from crawler.pipeline.errors import Stopped

_ROW_BYTES = 80  # a row's view and count, and their copies while it is sorted
_MAX_PARTITION_COUNT = 64
_MAX_SPILL_DEPTH = 3
_MIN_COMPACTION_BYTES = 32 << 20
_PAGE_BYTES = 2 << 20


class SpillFile:
    """Frames on disk. The file has no name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        with self._translate_errors():
            self._file = tempfile.TemporaryFile(prefix="crawler-grep-")  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)
        self._offsets = [0]

    @staticmethod
    @contextlib.contextmanager
    def _translate_errors() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Stopped(f"cannot spill keys: {error.strerror}; set TMPDIR or raise --memory") from error

    def write_frame(self, frame: pl.DataFrame) -> int:
        """Return the index under which `frame` can be read."""
        frame.write_ipc_stream(buffer := io.BytesIO())
        with self._translate_errors():
            self._file.seek(self._offsets[-1])
            self._offsets.append(self._offsets[-1] + self._file.write(buffer.getbuffer()))
            self._file.flush()
        return len(self._offsets) - 2

    def read_frame(self, index: int) -> pl.DataFrame:
        with self._translate_errors():
            self._file.seek(self._offsets[index])
            return pl.read_ipc_stream(self._file.read(self._offsets[index + 1] - self._offsets[index]))


class FrameAggregator:
    def __init__(self, memory_bytes: int, depth: int = 0) -> None:
        self._memory_bytes, self._depth = memory_bytes, depth
        self._frames: list[pl.DataFrame] = []
        self._size, self._keys_repeat = 0, depth == 0
        self._compaction_size = min(_MIN_COMPACTION_BYTES, memory_bytes // 4)
        self._partition_count = min(4 + (memory_bytes >> 22), _MAX_PARTITION_COUNT)
        self._file: SpillFile | None = None
        self._partitions: dict[Any, list[int]] = {}

    def add_frame(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._size += _get_size(frame)
        if self._size > self._compaction_size:
            self._keys_repeat = self._estimate_distinct_share() < 0.8
            if self._keys_repeat:
                self._compact()
            self._compaction_size = max(self._compaction_size, (3 if self._keys_repeat else 16) * self._size)
        if self._size > 0.75 * self._memory_bytes and self._depth < _MAX_SPILL_DEPTH:
            self._spill()

    def _estimate_distinct_share(self) -> float:
        """Counting the distinct hashes takes a fifth of the time of summing, and copies no key."""
        keys = pl.concat([frame["key"] for frame in self._frames], rechunk=False)
        return keys.hash().n_unique() / len(keys)

    def _take_frames(self) -> pl.DataFrame:
        frames, self._frames, self._size = self._frames, [], 0
        return pl.concat(frames, rechunk=False)

    def _compact(self) -> bool:
        """Sum the frames if there is memory for a copy of the keys, and return whether there was."""
        if has_memory := 0 < self._size < self._memory_bytes // 3:
            previous_size, self._frames = self._size, [sum_counts(self._take_frames().lazy()).collect()]
            self._size = _get_size(self._frames[0])
            self._keys_repeat = self._size < 0.8 * previous_size
        return has_memory

    def _spill(self) -> None:
        self._file = self._file or SpillFile()
        if self._frames:
            frame = self._take_frames().with_columns(partition=KEY.hash(self._depth) % self._partition_count)
            for partition, rows in frame.partition_by("partition", include_key=False, as_dict=True).items():
                self._partitions.setdefault(partition, []).append(self._file.write_frame(rows))

    def estimate_top_rows(self, limit: int) -> pl.DataFrame:
        if self._size < _MIN_COMPACTION_BYTES:
            self._compact()
        return (self._frames or [create_frame([], [])])[0].top_k(limit, by=COUNT).sort(COUNT, descending=True)

    def iterate_unsorted(self) -> Iterator[pl.DataFrame]:
        self._compact()
        yield from _iterate_pages(self._take_frames(), _PAGE_BYTES) if self._frames else ()
        for indexes in self._partitions.values():
            assert self._file
            yield from map(self._file.read_frame, indexes)

    def iterate_sorted(
        self, by_key: bool, limit: int | None, page_bytes: int = _PAGE_BYTES
    ) -> Iterator[pl.DataFrame]:
        if not self._file:
            if self._keys_repeat or limit:
                is_summed = self._compact()
                if is_summed and limit and not by_key:
                    self._frames = [self._take_frames().top_k(limit, by=[COUNT, KEY])]
            yield from _iterate_pages(_sum_and_sort(self._take_frames(), by_key).slice(0, limit), page_bytes)
            return
        for frame in self._merge_partitions(by_key, limit):
            yield from _iterate_pages(frame.slice(0, limit), page_bytes)
            if limit and (limit := limit - len(frame)) <= 0:
                return

    def _merge_partitions(self, by_key: bool, limit: int | None) -> Iterator[pl.DataFrame]:
        """Sort each partition into pages, then load the pages in the order of their first rows."""
        self._spill()
        assert self._file
        run_file, pages = SpillFile(), []
        page_bytes = min(self._memory_bytes // (8 * self._partition_count), _PAGE_BYTES // 2)
        for indexes in self._partitions.values():
            aggregator = FrameAggregator(self._memory_bytes, self._depth + 1)
            for index in indexes:
                aggregator.add_frame(self._file.read_frame(index))
            for page in aggregator.iterate_sorted(by_key, limit, max(page_bytes, 1 << 14)):
                key, count = page.row(0)
                pages.append((0 if by_key else count, key, run_file.write_frame(page)))
        self._file = None
        pages.sort(reverse=not by_key)
        pending: list[pl.DataFrame] = []
        for start in range(0, len(pages), step := 2 * self._partition_count):
            pending += [run_file.read_frame(index) for _, _, index in pages[start : start + step]]
            frame = pl.concat(pending)
            if start + step < len(pages):  # a row is final if it precedes the first row that is not loaded
                count, key, _ = pages[start + step]
                is_final = key > KEY if by_key else (count < COUNT) | ((count == COUNT) & (key < KEY))
                frame, pending = frame.filter(is_final), [frame.remove(is_final)]
            yield _sum_and_sort(frame, by_key)


def _get_size(frame: pl.DataFrame) -> int:
    return int(frame["key"].bin.size().cast(pl.Int64).sum()) + _ROW_BYTES * len(frame)


def _sum_and_sort(frame: pl.DataFrame, by_key: bool) -> pl.DataFrame:
    """Summing runs of sorted keys copies no key, and is twice as fast as a group-by and a sort."""
    # Most comparisons are decided by an integer: the first bytes after the prefix that all keys share.
    *extremes, min_size = frame.select(low=KEY.min(), high=KEY.max(), size=KEY.bin.size().min()).row(0)
    offset = len(os.path.commonprefix(extremes)) if len(frame) else 0  # noqa: RUF071 (these are not paths)
    available_bytes = (min_size or 0) - offset
    width, dtype = (16, pl.UInt128) if available_bytes >= 16 else (8, pl.UInt64)
    prefix = KEY.bin.slice(offset, width)
    prefix = prefix if available_bytes >= width else (prefix + bytes(width)).bin.head(width)
    prefix = prefix.bin.reinterpret(dtype=dtype, endianness="big")
    frame = frame.sort(prefix, KEY, descending=not by_key).with_columns(COUNT.cum_sum())
    frame = frame.filter(KEY.ne_missing(KEY.shift(-1))).with_columns(COUNT - COUNT.shift(1, fill_value=0))
    return frame if by_key else frame.sort(COUNT, descending=True, maintain_order=True)


def _iterate_pages(frame: pl.DataFrame, page_bytes: int) -> Iterator[pl.DataFrame]:
    return frame.iter_slices(page_bytes * len(frame) // (_get_size(frame) + 1) + 1)
