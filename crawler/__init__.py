"""Hit counts for millions of search terms, and a map/reduce grep. See docs/api.md."""

import importlib
from typing import TYPE_CHECKING

from crawler.pipeline.errors import CrawlerError, Stopped, UsageError
from crawler.version import __version__

if TYPE_CHECKING:
    from crawler.count.api.files import count_file
    from crawler.count.api.frames import count_frame
    from crawler.count.api.terms import count_terms, iter_counts
    from crawler.count.config import Search
    from crawler.count.expansion.rows import ExtendedResult
    from crawler.count.output import Result
    from crawler.diff.api import DiffResult, diff_files
    from crawler.grep.api import count_lines, count_lines_async
    from crawler.pipeline.progress import Progress

__all__ = [
    "CrawlerError",
    "DiffResult",
    "ExtendedResult",
    "Progress",
    "Result",
    "Search",
    "Stopped",
    "UsageError",
    "__version__",
    "count_file",
    "count_frame",
    "count_lines",
    "count_lines_async",
    "count_terms",
    "diff_files",
    "iter_counts",
]

# Imported on first use, since each job's libraries take a large part of a second to load.
_MODULES = {
    "DiffResult": "diff.api",
    "ExtendedResult": "count.expansion.rows",
    "Progress": "pipeline.progress",
    "Result": "count.output",
    "Search": "count.config",
    "count_file": "count.api.files",
    "count_frame": "count.api.frames",
    "count_lines": "grep.api",
    "count_lines_async": "grep.api",
    "count_terms": "count.api.terms",
    "diff_files": "diff.api",
    "iter_counts": "count.api.terms",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'crawler' has no attribute {name!r}")
        return getattr(importlib.import_module(f"crawler.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
