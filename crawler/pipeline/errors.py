"""The errors that end a job. Each message is one line that names the cause and the remedy."""

import errno
import os

_MAX_PATH_CHARACTERS = 100


class CrawlerError(Exception):
    """The base of every error that this package raises on purpose."""


class UsageError(CrawlerError):
    """The job cannot work as given: bad options or input, or a service that rejects the request."""


class Stopped(CrawlerError):
    """The job stopped before its end for a transient cause, such as an outage or a full disk."""


def describe_error(error: BaseException) -> str:
    """Return the cause in one line. Another library's message may hold a secret, and is never quoted."""
    if isinstance(error, BaseExceptionGroup):
        return describe_error(error.exceptions[0])
    if isinstance(error, CrawlerError):
        return str(error)
    if not isinstance(error, Exception):
        return "interrupted"
    if isinstance(error, BrokenPipeError):
        return "the output was closed"
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        path = error.filename if isinstance(error.filename, str) and "://" not in error.filename else ""
        if len(path) > _MAX_PATH_CHARACTERS:
            path = path[:_MAX_PATH_CHARACTERS] + "..."
        return (f"{path}: " if path else "") + os.strerror(error.errno)
    location, traceback = "", error.__traceback__
    while traceback:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if module.startswith("crawler."):
            location = f" in {module}, line {traceback.tb_lineno}"
        traceback = traceback.tb_next
    return f"unexpected {type(error).__name__}{location}"
