"""Lists and opens the inputs: local paths, standard input, and fsspec URLs."""

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from typing import IO, Any, NamedTuple

from crawler.grep.config import Job, to_strings
from crawler.pipeline.errors import CrawlerError, UsageError
from crawler.pipeline.source import STDIO, find_files, translate_read_errors

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")


class Input(NamedTuple):
    """A file, or with `head` the lines of a plain file that start within `size` bytes from `start`."""

    path: str
    size: int | None
    """None for a pipe, and for a URL whose server does not report it."""
    start: int = 0
    head: bytes = b""
    """The file's first bytes, which distinguish it from a replacement with the same name."""
    is_last: bool = True

    def __repr__(self) -> str:  # Dask logs the arguments of a task that fails
        return redact_path(self.path)


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def redact_path(path: str) -> str:
    """`path` without the password or the signature that a URL may contain."""
    return _SECRETS.sub("", path) if is_url(path) else path


def list_inputs(job: Job, outputs: Collection[str], on_skipped_link: Callable[[str], None]) -> list[Input]:
    include, exclude = to_strings(job.include), to_strings(job.exclude)
    exclude_dir = [glob.rstrip("/") for glob in to_strings(job.exclude_dir)]

    def is_selected(name: str, is_directory: bool) -> bool:
        if is_directory:
            return not _matches_glob(name, exclude_dir)
        return not _matches_glob(name, exclude) and (not include or _matches_glob(name, include))

    def accept_entry(entry: os.DirEntry[str]) -> bool:
        return not (include or exclude or exclude_dir) or is_selected(entry.name, entry.is_dir())

    inputs: list[Input] = []
    for path in to_strings(job.paths):
        if is_url(path):
            inputs += _list_url(path, is_selected)
        elif path in (STDIO, ".") or is_selected(path.rstrip("/"), os.path.isdir(path)):  # noqa: PTH112
            files = find_files(
                [path],
                output_paths=outputs,
                like_grep=True,
                follow_links=job.follow_links,
                accept=accept_entry,
                on_skipped_link=on_skipped_link,
            )
            inputs += [Input(file, _get_size(file)) for file in files]
    return inputs


def _matches_glob(name: str, globs: list[str]) -> bool:
    """As in GNU grep, a path on the command line also matches by any suffix that follows a slash."""
    return any(fnmatch.fnmatchcase(name, each) for glob in globs for each in (glob, f"*/{glob}"))


def _get_size(path: str) -> int | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib takes longer than the call)
    except OSError:
        return None if path == STDIO else 0  # reading it reports the cause
    return status.st_size if stat.S_ISREG(status.st_mode) and path != STDIO else None


def _list_url(url: str, is_selected: Callable[[str, bool], bool]) -> Iterator[Input]:
    with _open_file_system(url) as (system, path):
        if (info := system.info(path))["type"] != "directory":
            yield from [Input(url, info["size"])] * is_selected(redact_path(url), False)
            return
        for name, info in sorted(system.find(path, detail=True).items()):
            *directories, base_name = (suffix := name.removeprefix(path.rstrip("/"))).split("/")
            if is_selected(base_name, False) and all(is_selected(each, True) for each in directories[1:]):
                yield Input(url.rstrip("/") + suffix, info["size"])


@contextlib.contextmanager
def open_raw(path: str) -> Iterator[IO[bytes]]:
    """Open an input's stored bytes. An error inside the block becomes a UsageError that names `path`."""
    if is_url(path):
        with _open_file_system(path) as (system, inner_path), system.open(inner_path, "rb") as file:
            yield file
    else:
        with (
            translate_read_errors(path),
            open(0 if path == STDIO else path, "rb", 0, closefd=path != STDIO) as file,
        ):
            yield file


@contextlib.contextmanager
def _open_file_system(url: str) -> Iterator[tuple[Any, str]]:
    try:
        import fsspec

        yield fsspec.url_to_fs(url)
    except CrawlerError as error:  # the opener quotes the file system's message
        raise UsageError(_SECRETS.sub("", str(error))) from error
    except ImportError as error:
        remedy = "pip install 'crawler[dask]'" if error.name == "fsspec" else error
        raise UsageError(f"cannot read {redact_path(url)}: {remedy}") from error
    except Exception as error:  # each file system has its own errors, and their text may contain the URL
        message = _SECRETS.sub("", str(error).partition("\n")[0]) or type(error).__name__
        cause = "no such file" if isinstance(error, FileNotFoundError) else message
        raise UsageError(f"cannot read {redact_path(url)}: {cause}") from error
