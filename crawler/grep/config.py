"""The options of a grep job."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from crawler.pipeline.errors import UsageError
from crawler.pipeline.progress import Progress
from crawler.pipeline.runner import get_memory_limit

Strings: TypeAlias = str | Iterable[str]
Numbers: TypeAlias = int | str | Iterable[int]
Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

DEFAULT_MEMORY_BYTES = 1 << 30


@dataclass(repr=False, eq=False)
class Job:
    """The keywords are the options of `crawler grep`. `memory` is in bytes."""

    pattern: Strings | None
    paths: Paths
    _: KW_ONLY
    pattern_file: Paths = ()
    fixed: bool = False
    perl: bool = False
    ignore_case: bool = False
    whole_words: bool = False
    invert: bool = False
    where: Strings = ()
    where_not: Strings = ()
    crlf: bool = False
    only_matching: bool = False
    group: Numbers | None = None
    field: Numbers | None = None
    json: Strings | None = None
    query_param: str | None = None
    url_decode: bool = False
    normalize: bool = False
    include: Strings = ()
    exclude: Strings = ()
    exclude_dir: Strings = ()
    follow_links: bool = False
    sort: Literal["count", "key"] = "count"
    top: int | None = None
    memory: int | None = None
    workers: int | None = None
    scheduler: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        for name in ("top", "memory"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"--{name} must be at least 1, got {value}")
        if not isinstance(self.progress, Progress | None):
            raise UsageError(f"progress must be a crawler.Progress or None, got {self.progress!r:.80}")
        if self.sort not in ("count", "key"):
            raise UsageError(f"--sort must be count or key, got {self.sort!r}")

    def get_memory_bytes(self) -> int:
        return self.memory or min(DEFAULT_MEMORY_BYTES, get_memory_limit() // 2)


def to_strings(value: Any, separator: str | None = None) -> list[str]:
    """Convert an option that takes one value or several. `separator` divides a single string."""
    if separator and isinstance(value, str):
        return [item.strip() for item in value.split(separator)]
    items = () if value is None else [value] if isinstance(value, str | bytes | int | os.PathLike) else value
    return [os.fsdecode(item) if isinstance(item, bytes | os.PathLike) else str(item) for item in items]


def to_numbers(value: Numbers | None, option: str) -> tuple[int, ...]:
    items = to_strings(value, ",")
    if not all(item.isdecimal() and len(item) < 4 for item in items):
        raise UsageError(f"{option} must be numbers from 0 to 999, such as 2 or 9,7, got {','.join(items)!r}")
    return tuple(map(int, items))
