"""The Python API of the grep job."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

from crawler.grep.config import Job
from crawler.grep.job import iterate_pages
from crawler.grep.reduce import iterate_rows
from crawler.grep.regex.engines import decode_text
from crawler.pipeline.loop import run_blocking

P = ParamSpec("P")
Rows = list[tuple[str, int]]


def _create_api(
    create_job: Callable[P, Job],
) -> tuple[Callable[P, Rows], Callable[P, Coroutine[Any, Any, Rows]]]:
    """Give both functions the parameters of `Job`, for type checkers and for help()."""

    async def count_lines_async(*args: P.args, **kwargs: P.kwargs) -> Rows:
        """Count the lines that match `pattern`, or any of several, as `crawler grep` does.

        Returns each key and its count, most frequent first. Invalid bytes are kept by `surrogateescape`.
        Raises `UsageError` for an invalid pattern or an unreadable input.
        """
        async with contextlib.aclosing(iterate_pages(create_job(*args, **kwargs))) as pages:
            return [(decode_text(key), count) async for page in pages for key, count in iterate_rows(page)]

    @functools.wraps(count_lines_async, assigned=["__doc__"])
    def count_lines(*args: P.args, **kwargs: P.kwargs) -> Rows:
        return run_blocking(count_lines_async(*args, **kwargs))

    count_lines_async.__signature__ = inspect.signature(create_job).replace(return_annotation=Rows)  # type: ignore[attr-defined]
    return count_lines, count_lines_async


count_lines, count_lines_async = _create_api(Job)
