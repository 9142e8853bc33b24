"""The map stage: the counts of a block, by the cheapest method that the query and the data allow."""

import io
import itertools
import threading
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from typing import TYPE_CHECKING, NamedTuple

from crawler.grep.matcher import PythonMatcher
from crawler.grep.prefilter import Prefilter, find_required_literals
from crawler.grep.query import MAX_SHORT_LIST_LENGTH, Query
from crawler.grep.reduce import Counts, iterate_rows
from crawler.grep.splits import Split

if TYPE_CHECKING:
    from crawler.grep.frames import PolarsMatcher

_CHUNK_BYTES = 1 << 17
_MIN_PREFILTER_BYTES = 4 << 20
_PREFILTER_BYTES_PER_LITERAL = 7000  # the input that repays the time to compile one literal
_PREFILTER_RETRY_BLOCKS = 32
_MAX_PREFILTER_COUNT = 3
_MIN_POLARS_BYTES = 1 << 15
_MAX_PYTHON_SECONDS = 0.3  # above this, importing Polars and using every core is faster


class MapOutput(NamedTuple):
    counts: list[Counts]
    not_json_count: int = 0
    size: int = 0
    file_count: int = 0


MapOutputs = AsyncGenerator[list[MapOutput]]


class Mapper:
    """Thread-safe. `total_bytes` is the expected size of all blocks, and affects only the speed."""

    def __init__(self, query: Query, total_bytes: int) -> None:
        self._query, self._total_bytes = query, total_bytes
        required = [pattern for pattern, is_negated in query.conditions if not is_negated]
        max_list_length = max(total_bytes, 1 << 22) // _PREFILTER_BYTES_PER_LITERAL
        candidates = {
            literals
            for pattern in (query.extractor, *required)
            if pattern and (tree := pattern.get_tree(True)).list_length <= max_list_length
            for literals in find_required_literals(tree.root)
        }
        best_candidates = sorted(candidates, reverse=True)[:_MAX_PREFILTER_COUNT]
        self._prefilters = list(map(Prefilter, best_candidates))
        self._useful_prefilters: list[Prefilter] = []
        self._python_matcher = PythonMatcher(query)
        self._polars_matcher: PolarsMatcher | None = None
        self._lock = threading.Lock()
        self._block_count = self._input_bytes = self._filtered_bytes = self._python_bytes = 0
        self._python_seconds = self._max_chunk_seconds = 0.0
        # glibc returns each freed block to the system, and faulting it in again can take half of the time.
        # It stops once it has seen a larger allocation freed (M_MMAP_THRESHOLD in mallopt(3)).
        bytes(31 << 20)

    def map_split(self, split: Split) -> MapOutput:
        input_size = len(block := split.read())
        block = self._apply_prefilter(block)
        self._input_bytes += input_size
        self._filtered_bytes += len(block)
        block = block.replace(b"\r\n", b"\n") if self._query.crlf else block
        if not self._query.has_transform:
            return MapOutput(self._count_keys(block), 0, split.size, split.file_count)
        rows: Iterable[tuple[bytes, int]]
        if self._query.json_paths and not self._query.patterns:  # such lines seldom repeat
            rows = zip(io.BytesIO(block), itertools.repeat(1))
        else:
            rows = itertools.chain(*map(iterate_rows, self._count_keys(block)))
        with self._lock:  # it holds the GIL throughout
            counter, not_json_count = self._query.transform_keys(rows)
        return MapOutput([counter], not_json_count, split.size, split.file_count)

    def _count_keys(self, block: bytes) -> list[Counts]:
        counts: list[Counts] = [counter := Counter[bytes]()]
        block = self._count_in_python(block, counter, can_switch=True)
        if block and self._polars_matcher:
            frame, remainder = self._polars_matcher.count_keys(block)
            counts.append(frame)
            self._count_in_python(remainder, counter, can_switch=False)
        return counts

    def _apply_prefilter(self, block: bytes) -> bytes:
        if max(self._total_bytes, self._input_bytes) < _MIN_PREFILTER_BYTES:
            return block
        if self._block_count % _PREFILTER_RETRY_BLOCKS == 0:  # the data may have changed
            self._useful_prefilters = self._prefilters
        self._block_count += 1
        for prefilter in (prefilters := self._useful_prefilters):
            if (lines := prefilter.filter_block(block)) is not None:
                return lines
            self._useful_prefilters = prefilters = prefilters[1:]
        return block

    def _count_in_python(self, block: bytes, counter: Counter[bytes], *, can_switch: bool) -> bytes:
        """Count chunks of `block` until Polars is the faster choice, and return the rest."""
        start = 0
        while start < len(block):
            with self._lock:  # RE2 releases the GIL for each match, and threads that alternate so are slower
                if can_switch and self._should_use_polars(len(block) - start):
                    break
                end = block.find(b"\n", start + _CHUNK_BYTES) + 1 or len(block)
                start_time = time.thread_time()
                counter.update(self._python_matcher.find_keys(block[start:end]))
                seconds = time.thread_time() - start_time
                # The slowest chunk is left out, since it includes compilation.
                self._python_seconds += min(seconds, self._max_chunk_seconds)
                self._max_chunk_seconds = max(seconds, self._max_chunk_seconds)
                self._python_bytes, start = self._python_bytes + end - start, end
        return block[start:]

    def _should_use_polars(self, size: int) -> bool:
        query = self._query
        has_long_list = any(p.get_tree(True).list_length > MAX_SHORT_LIST_LENGTH for p in query.patterns)
        if size < _MIN_POLARS_BYTES and not has_long_list:
            return False
        expected_bytes = self._filtered_bytes * max(self._total_bytes / self._input_bytes, 1)
        seconds_per_byte = self._python_seconds / max(self._python_bytes - _CHUNK_BYTES, _CHUNK_BYTES)
        is_python_slow = has_long_list or expected_bytes * seconds_per_byte > _MAX_PYTHON_SECONDS
        if is_python_slow and not self._polars_matcher:
            from crawler.grep.frames import PolarsMatcher

            self._polars_matcher = PolarsMatcher(query)
        return self._polars_matcher is not None
