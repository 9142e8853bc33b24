"""Hash partitioning and an external merge sort, which bound the memory of a comparison."""

import contextlib
import io
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import IO, TypeAlias

import polars as pl

from crawler.diff.layout import KEY_COLUMNS
from crawler.pipeline.sink import translate_write_errors

MAX_BUFFER_BYTES = 160 << 20
PARTITION_COUNT = 32
RUN_CHUNK_BYTES = 1 << 20

_FrameLoader: TypeAlias = Callable[[], pl.DataFrame]


def get_size(frame: pl.DataFrame) -> int:
    """Return the bytes that `frame` holds. Polars' estimate leaves out the 16-byte view of each string."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())


class SpillFile(contextlib.ExitStack):
    """Frames in one anonymous temporary file, so that a killed process leaves nothing behind."""

    _file: IO[bytes] | None = None

    def store_frame(self, frame: pl.DataFrame) -> _FrameLoader:
        buffer = io.BytesIO()
        frame.write_ipc(buffer)
        with translate_write_errors(f"a temporary file in {tempfile.gettempdir()} (set TMPDIR)"):
            file = self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            offset = file.seek(0, io.SEEK_END)
            length = file.write(buffer.getbuffer())
            file.flush()

        def load_frame() -> pl.DataFrame:
            file.seek(offset)
            return pl.read_ipc(file.read(length))

        return load_frame


class Partitions:
    """Rows grouped by the hash of their keys. There is one partition while all rows fit in memory."""

    def __init__(self, spill_file: SpillFile) -> None:
        self._spill_file = spill_file
        self._buffer: list[pl.DataFrame] = []
        self._buffer_bytes = 0
        self._loaders: dict[object, list[_FrameLoader]] = {}

    @property
    def is_spilled(self) -> bool:
        return bool(self._loaders)

    def add_frame(self, frame: pl.DataFrame) -> None:
        self._buffer.append(frame)
        self._buffer_bytes += get_size(frame)
        if self._buffer_bytes > MAX_BUFFER_BYTES // (8 if self.is_spilled else 1):
            self._spill_buffer()

    def _spill_buffer(self) -> None:
        rows = self._take_buffer()
        rows = rows.with_columns(partition=rows.select(KEY_COLUMNS).hash_rows() % PARTITION_COUNT)
        for index, frame in rows.partition_by("partition", include_key=False, as_dict=True).items():
            self._loaders.setdefault(index, []).append(self._spill_file.store_frame(frame))

    def _take_buffer(self) -> pl.DataFrame:
        frames, self._buffer, self._buffer_bytes = self._buffer, [], 0
        return pl.concat(frames)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._buffer and not self.is_spilled:
            yield self._take_buffer()
        elif self._buffer:
            self._spill_buffer()
        for loaders in self._loaders.values():
            yield pl.concat([load_frame() for load_frame in loaders])


class SortedRuns:
    """Sort each added frame by `order`, and merge them on iteration. No two rows may be equal in `order`."""

    def __init__(self, spill_file: SpillFile | None, order: Sequence[str]) -> None:
        self._spill_file, self._order = spill_file, order
        self._runs: list[deque[_FrameLoader]] = []

    def _sort_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The streaming engine sorts by several columns three times as fast as `DataFrame.sort`."""
        return frame.lazy().sort(self._order).collect(engine="streaming")

    def add_frame(self, frame: pl.DataFrame) -> None:
        run = self._sort_rows(frame)
        if self._spill_file is None or run.is_empty():
            self._runs.append(deque([lambda: run]))
        else:
            chunk_rows = max(1, run.height * RUN_CHUNK_BYTES // 2 // get_size(run))
            self._runs.append(deque(map(self._spill_file.store_frame, run.iter_slices(chunk_rows))))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if len(self._runs) == 1:
            yield from (load_frame() for load_frame in self._runs[0])
            return
        heads = {index: run.popleft()() for index, run in enumerate(self._runs)}
        while heads:
            # A row is final unless it sorts after the last loaded row of a run that has more.
            is_last_row = pl.int_range(pl.len()) == pl.len() - 1
            merged = pl.concat(
                head.with_columns(run=pl.lit(index, pl.Int32), is_limit=is_last_row & bool(self._runs[index]))
                for index, head in heads.items()
            )
            merged = self._sort_rows(merged)
            if merged["is_limit"].any():
                merged = merged.head(merged["is_limit"].arg_true()[0] + 1)
            yield merged.drop("run", "is_limit")
            row_counts = dict(merged["run"].value_counts().iter_rows())
            for index in list(heads):
                heads[index] = heads[index].slice(row_counts.get(index, 0))
                if self._runs[index] and get_size(heads[index]) < RUN_CHUNK_BYTES // 2:
                    heads[index] = pl.concat([heads[index], self._runs[index].popleft()()], rechunk=True)
                if heads[index].is_empty():
                    del heads[index]
