"""The source stage: file discovery, the input opener, and blocking reads off the event loop."""

import asyncio
import contextlib
import os
import stat
import threading
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

from crawler.pipeline import archives
from crawler.pipeline.archives import HEAD_BYTES as HEAD_BYTES
from crawler.pipeline.archives import Member as Member
from crawler.pipeline.archives import is_plain as is_plain
from crawler.pipeline.archives import translate_read_errors as translate_read_errors
from crawler.pipeline.errors import UsageError

T = TypeVar("T")

STDIO = "-"
_FileId = tuple[int, int]


def get_display_name(path: str) -> str:
    return "standard input" if path == STDIO else path


def find_files(
    paths: Iterable[str],
    *,
    output_paths: Collection[str] = (),
    like_grep: bool = False,
    follow_links: bool = False,
    accept: Callable[[os.DirEntry[str]], bool] | None = None,
    on_skipped_link: Callable[[str], None] | None = None,
) -> list[str]:
    """Return the files that `paths` name, with each directory expanded in name order.

    Inside a directory, these are skipped: hidden files, `_SUCCESS` markers, the job's `output_paths`, the
    file behind standard output, links to directories, and entries that `accept` rejects.
    `like_grep` selects as `grep -r` does: hidden files too, and no symbolic link.
    `follow_links` follows every link, except one that forms a cycle.
    """
    outputs: list[str | int] = [*output_paths, 1]
    output_ids = {file_id for file in outputs if (file_id := _get_file_id(file))}
    output_inodes = {inode for _, inode in output_ids}

    def is_selected(entry: os.DirEntry[str]) -> bool:
        if not like_grep and (entry.name.startswith(".") or entry.name == "_SUCCESS"):
            return False
        if accept and not accept(entry):
            return False
        if entry.is_symlink() and not follow_links and (like_grep or entry.is_dir()):
            if on_skipped_link:
                on_skipped_link(entry.path)
            return False
        # A regular file's inode is known without a call to stat(), which would double the time.
        may_be_output = entry.inode() in output_inodes or not entry.is_file(follow_symlinks=False)
        return not (may_be_output and _get_file_id(entry.path) in output_ids)

    def list_directory(directory: str) -> tuple[_FileId | None, Iterator[os.DirEntry[str]]]:
        with translate_read_errors(directory):
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
            return _get_file_id(directory), iter([entry for entry in entries if is_selected(entry)])

    def walk_directory(root: str) -> Iterator[str]:
        stack = [list_directory(root)]
        while stack:
            entry = next(stack[-1][1], None)
            if entry is None:
                stack.pop()
            elif entry.is_file():
                yield entry.path
            elif entry.is_dir():
                if not follow_links or _get_file_id(entry.path) not in (file_id for file_id, _ in stack):
                    stack.append(list_directory(entry.path))
            elif on_skipped_link and entry.is_symlink():
                on_skipped_link(entry.path)

    files: list[str] = []
    for path in paths:
        with translate_read_errors(path):
            status = os.fstat(0) if path == STDIO else Path(path).stat()
            if stat.S_ISDIR(status.st_mode) and path != STDIO:
                files += walk_directory(path)
            elif stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) in output_ids:
                raise UsageError(
                    f"{get_display_name(path)} is both an input and an output of this job: "
                    "write to another file"
                )
            else:
                files.append(path)
    return files


def _get_file_id(file: str | int) -> _FileId | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_same_file(path: str, other_path: str) -> bool:
    """Whether two paths lead to one file, through any link. The file need not exist."""
    file_id = _get_file_id(path)
    if file_id and file_id == _get_file_id(other_path):
        return True
    return os.path.realpath(path) == os.path.realpath(other_path)


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe or a device, which can be neither read twice nor replaced."""
    if path in (STDIO, "/dev/stdin", "/dev/stdout", "/dev/stderr") or path.startswith("/dev/fd/"):
        return True
    try:
        return stat.S_IFMT(Path(path).stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
    except OSError:
        return False


def iterate_members(
    path: str, file: IO[bytes] | None = None, *, for_tables: bool = False
) -> Iterator[Member]:
    """Yield each decompressed member of a file, pipe or archive. Read one before requesting the next.

    With an open `file`, `path` is only its name. `for_tables` skips hidden members, as `find_files`
    skips hidden files, and leaves a workbook whole although it is a zip file.
    """
    with contextlib.ExitStack() as stack:
        if file is None:
            # Not sys.stdin: a thread that is blocked inside it at exit aborts the interpreter.
            with translate_read_errors(path):
                file = stack.enter_context(open(0 if path == STDIO else path, "rb", closefd=path != STDIO))
        yield from archives.unpack_members(get_display_name(path), file, for_tables=for_tables)


def iterate_in_thread(items: Iterable[T], *, ahead: int = 2) -> AsyncGenerator[T]:
    """Iterate a blocking iterable in a thread of its own, at most `ahead` items before the consumer."""
    return iterate_in_threads([items], ahead=ahead)


async def iterate_in_threads(sources: Collection[Iterable[T]], *, ahead: int = 2) -> AsyncGenerator[T]:
    """Iterate each blocking iterable in a thread of its own, and yield the items as they arrive.

    The threads are daemons. An executor's thread would delay the exit while standard input is idle.
    """
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[tuple[T] | BaseException | None] = asyncio.Queue()
    capacity = threading.Semaphore(ahead - 1)
    closed = False

    def send(message: tuple[T] | BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, message)

    def produce(items: Iterable[T]) -> None:
        try:
            for item in items:
                send((item,))
                capacity.acquire()
                if closed:
                    return
        except BaseException as error:
            send(error)
        else:
            send(None)

    for items in sources:
        threading.Thread(target=produce, args=[items], name="crawler-source", daemon=True).start()
    try:
        for _ in sources:
            while (message := await queue.get()) is not None:
                if isinstance(message, BaseException):
                    raise message
                capacity.release()
                yield message[0]
    finally:
        closed = True
        capacity.release(len(sources))
