"""Atomic replacement of a file, through a unique temporary file beside it.

A writer holds an flock on its temporary file. That is also the lock on the destination: a locked
temporary file belongs to a running job, and an unlocked one was left by a job that was killed.
"""

import contextlib
import errno
import os
import re
import stat
import sys
import zlib
from pathlib import Path

from crawler.pipeline.errors import UsageError

if sys.platform != "win32":
    import fcntl

_TEMPORARY_NAME = re.compile(r"\.crawler-[0-9a-f]{8}-[0-9a-f]{16}\.tmp(\.d)?")
_COPY_BYTES = 1 << 20


def is_temporary_name(name: str) -> bool:
    """Whether `name` is that of a temporary file or scratch directory of an `AtomicFile`."""
    return bool(_TEMPORARY_NAME.fullmatch(name))


class AtomicFile:
    """The next content of `path`. It has the permissions of `permissions_from`, or else of `path`."""

    def __init__(self, path: str, permissions_from: str | None = None) -> None:
        self.destination = Path(os.path.realpath(path))
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(self.destination.stat().st_mode):
                raise UsageError(f"cannot write {path}: it is a directory")
            if not os.access(self.destination, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if os.path.ismount(self.destination):
                raise UsageError(f"cannot replace {path}: it is a mount point; mount its directory instead")
        has_reference = permissions_from is not None and Path(permissions_from).exists()
        self._reference = Path(permissions_from) if permissions_from and has_reference else self.destination
        # The name has a fixed length, because the destination's may be at the file system's limit.
        self._prefix = f".crawler-{zlib.crc32(os.fsencode(self.destination.name)):08x}-"
        self._scratch_directory: Path | None = None
        self._create_temporary_file()
        try:
            self._remove_stale_files(path)
        except BaseException:
            self.close()
            raise

    def create_scratch_directory(self) -> Path:
        """Create a private directory that is removed with the temporary file, after a kill too."""
        self._scratch_directory = Path(f"{self._path}.d")
        self._scratch_directory.mkdir(0o700)
        return self._scratch_directory

    def commit(self, destination: Path | None = None) -> None:
        """Rename the file to its destination. A power cut leaves the old file or the whole new one."""
        destination = destination or self.destination
        while True:
            _sync_descriptor(self.file.fileno())
            if sys.platform == "win32":  # an open file can be neither renamed nor removed
                self.file.close()
                break
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(self._path.lstat(), os.fstat(self.file.fileno())):
                    break
            self._restore_temporary_file()
        self._path.replace(destination)
        with contextlib.suppress(OSError):  # not every system can open or sync a directory
            descriptor = os.open(destination.parent, os.O_RDONLY)
            try:
                _sync_descriptor(descriptor)
            finally:
                os.close(descriptor)

    def close(self) -> None:
        """Release the lock, and discard the content unless it was committed."""
        if self._scratch_directory:
            _remove_directory(self._scratch_directory)
        with contextlib.suppress(OSError):
            self.file.close()
        with contextlib.suppress(OSError):
            self._path.unlink()

    def _create_temporary_file(self) -> None:
        self._path = self.destination.with_name(f"{self._prefix}{os.urandom(8).hex()}.tmp")
        mode = 0o600 if self._reference.exists() else 0o666
        self.file = open(  # noqa: SIM115
            self._path, "x+b", buffering=0, opener=lambda path, flags: os.open(path, flags, mode)
        )
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # a file system without locks
                fcntl.flock(self.file, fcntl.LOCK_EX)
        _copy_permissions(self._reference, self._path)

    def _restore_temporary_file(self) -> None:
        """Copy the content, which the open descriptor still holds, after another process removed the file."""
        with self.file as removed:
            self._create_temporary_file()
            removed.seek(0)
            with open(self.file.fileno(), "wb", closefd=False) as copy:
                while chunk := removed.read(_COPY_BYTES):
                    copy.write(chunk)

    def _remove_stale_files(self, display_path: str) -> None:
        with contextlib.suppress(PermissionError):  # a directory that can be written but not listed
            for name in os.listdir(self._path.parent):  # noqa: PTH208 (no Path for each of many names)
                if not name.startswith(self._prefix) or name == self._path.name:
                    continue
                other = self._path.with_name(name.removesuffix(".d"))
                try:
                    with contextlib.suppress(FileNotFoundError):
                        _remove_unless_locked(other)
                    _remove_directory(Path(f"{other}.d"))
                except BlockingIOError:
                    raise UsageError(f"cannot write {display_path}: another job is writing it") from None
                except OSError:
                    continue


def remove_file(path: str) -> None:
    """Remove `path` if it exists, and any temporary file that a killed job left for it."""
    Path(path).unlink(missing_ok=True)
    with contextlib.suppress(UsageError):
        AtomicFile(path).close()


def restrict_permissions(path: str, reference: str) -> None:
    """If `reference` exists, create `path` or change its mode so that no more users can read it."""
    if Path(reference).is_file():
        is_new = not Path(path).exists()
        if is_new:  # closing a descriptor of an existing database would release this process's locks on it
            Path(path).touch(0o600)
        allowed_bits = 0o666 if is_new else Path(path).stat().st_mode
        _copy_permissions(Path(reference), Path(path), allowed_bits, required_bits=0o600)


def _copy_permissions(reference: Path, path: Path, allowed_bits: int = 0o777, required_bits: int = 0) -> None:
    with contextlib.suppress(OSError):  # `reference` is absent, or the file system has no modes
        status = reference.stat()
        if sys.platform != "win32" and status.st_gid != path.stat().st_gid:
            try:
                os.chown(path, -1, status.st_gid)
            except OSError:  # the file keeps another group, whose members get what everyone gets
                allowed_bits &= 0o707 | (status.st_mode & 0o007) << 3
        path.chmod(status.st_mode & allowed_bits & 0o777 | required_bits)


def _remove_unless_locked(path: Path) -> None:
    if sys.platform == "win32":
        path.unlink()  # fails while its writer has it open
    else:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()


def _remove_directory(path: Path) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def _sync_descriptor(descriptor: int) -> None:
    """Flush to the storage medium. On macOS, fsync() stops at the drive's cache."""
    if sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        with contextlib.suppress(OSError):  # network file systems do not support it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
