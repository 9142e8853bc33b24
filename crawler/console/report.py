"""Save the console's final page as one file."""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from crawler.console.monitor import Monitor
from crawler.console.page import render_report
from crawler.pipeline.errors import CrawlerError, UsageError
from crawler.pipeline.sink import open_sink
from crawler.pipeline.source import STDIO, is_same_file, is_stream

log = logging.getLogger("crawler")


class _DiscardOutput(Exception):
    """Makes a sink close without publishing its file."""


async def validate_report_path(path: str, job_paths: Sequence[str], job_directories: Sequence[str]) -> None:
    """Raise `UsageError` before the job starts if the report would fail or overwrite the job's data."""
    if path == STDIO:
        raise UsageError("--report must name a file, got -")
    if is_stream(path):
        return
    # The shell may have redirected a standard stream to the same file.
    if any(is_same_file(path, other) for other in (*job_paths, "/dev/stdin", "/dev/stdout")):
        raise UsageError(f"cannot write the report {path}: the job itself reads or writes that file")
    parents = Path(os.path.realpath(path)).parents
    if any(Path(os.path.realpath(directory)) in parents for directory in job_directories):
        raise UsageError(f"cannot write the report {path}: in that directory it would be read as data")
    with contextlib.suppress(_DiscardOutput):
        async with open_sink(path):
            raise _DiscardOutput


async def save_report(path: str, monitor: Monitor) -> None:
    """A failure is only logged: the results are complete, and an error status would have them redone."""
    try:
        async with open_sink(path) as sink:
            await sink.write(render_report(monitor).encode())
    except CrawlerError as error:
        log.error("the report was not saved: %s", error)
