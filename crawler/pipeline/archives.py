"""Decompression and archive traversal. A format is recognised by its magic bytes, never by its name.

Each library is imported where it is used, so that a job on plain files does not pay for it at start-up.
"""

import contextlib
import io
import re
import stat
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, Any, Self

from crawler.pipeline.errors import CrawlerError, UsageError

HEAD_BYTES = 512
MAX_NESTING_DEPTH = 8
"""Each compression and each archive is one layer, so `.tar.gz` has two."""
_CHUNK_BYTES = 1 << 17
_PADDING = b"\0\r\n \t"
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<zip>PK\x03\x04|PK\x05\x06)|(?P<tar>(?s:.{257})ustar(?:\x00|  \x00))"
    rb"|(?P<lz4>\x04\x22\x4d\x18|\x02\x21\x4c\x18)|(?P<_7z>7z\xbc\xaf\x27\x1c)|(?P<rar>Rar!\x1a\x07)"
    rb"|(?P<lzip>LZIP\x01)|(?P<lzop>\x89LZO\x00)|(?P<lzma>\x5d\x00\x00.[\x00-\x04]\xff{8})"
    rb"|(?P<snappy>\xff\x06\x00\x00sNaPpY)|(?P<compress>\x1f\x9d[\x89-\x90])"
)
_XLS_MAGIC = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_DOCUMENT_MARKERS = ("[Content_Types].xml", "META-INF/manifest.xml")
"""Members that mark a zip file as an Office Open XML or OpenDocument file."""
COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}


@contextlib.contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert a failure to read or decompress the file `name` to a UsageError that names it."""
    try:
        yield
    except (CrawlerError, MemoryError):
        raise
    except Exception as error:  # the decompressors, zipfile, tarfile and fsspec share no base class
        cause = getattr(error, "strerror", None) or f"the archive is damaged or truncated ({error})"
        raise UsageError(f"cannot read {'standard input' if name == '-' else name}: {cause}") from error


class Member(io.BufferedIOBase):
    """A named byte stream whose first bytes are known. A failed read raises UsageError."""

    def __init__(self, name: str, read_chunk: Callable[[int], bytes]) -> None:
        self.name = name
        self._read_chunk = read_chunk
        self._unread = head = b""
        # No magic number holds a line break, so a pipe that has sent one line is not waited for.
        while len(head) < HEAD_BYTES and b"\n" not in head and (chunk := self.read1(HEAD_BYTES)):
            head += chunk
        self.head = self._unread = head
        self.is_workbook = head.startswith(_XLS_MAGIC)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        """Return up to `size` bytes, blocking only while none is available."""
        size = _CHUNK_BYTES if size < 0 else size
        if self._unread or not size:
            chunk, self._unread = self._unread[:size], self._unread[size:]
            return chunk
        with translate_read_errors(self.name):
            return self._read_chunk(size)

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(self.read1, b""))
        chunks = []
        while size and (chunk := self.read1(size)):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)


def is_plain(head: bytes) -> bool:
    """Whether a file whose first `HEAD_BYTES` are `head` is neither compressed nor an archive."""
    return not _MAGIC.match(head)


def unpack_members(name: str, file: IO[bytes], *, for_tables: bool, depth: int = 0) -> Iterator[Member]:
    """Yield each decompressed file in `file`. See `iterate_members` for `for_tables`."""
    member = Member(name, getattr(file, "read1", file.read))
    magic = _MAGIC.match(member.head)
    if not magic:
        yield member
        return
    format_name = str(magic.lastgroup).lstrip("_")
    if depth == MAX_NESTING_DEPTH:
        raise UsageError(f"cannot read {name}: archives are nested more than {MAX_NESTING_DEPTH} layers deep")
    with translate_read_errors(name), contextlib.ExitStack() as stack:
        if format_name in COMPRESSION_BY_SUFFIX.values():
            content: Any = _DecompressedStream(member, format_name)
            yield from unpack_members(name, content, for_tables=for_tables, depth=depth + 1)
            return
        if format_name == "tar":
            entries = _iterate_tar(member)
        elif format_name == "zip":
            import zipfile

            if depth or not file.seekable():
                file = _spool(member, stack)
            archive = stack.enter_context(zipfile.ZipFile(file))
            if for_tables and any(marker in archive.NameToInfo for marker in _DOCUMENT_MARKERS):
                file.seek(0)
                member = Member(name, file.read)
                member.is_workbook = True
                yield member
                return
            entries = _iterate_zip(name, archive)
        else:
            raise UsageError(
                f"cannot read {name}: the {format_name} format is not supported; unpack it first"
            )
        for path, content in entries:
            parts = [part for part in path.split("/") if part not in ("", ".", "..")] or [path]
            is_metadata = parts[-1].startswith("._")  # macOS stores extended attributes under this prefix
            is_hidden = parts[-1] == "_SUCCESS" or any(part.startswith(".") for part in parts)
            if not is_metadata and not (for_tables and is_hidden):
                yield from unpack_members(
                    "/".join([name, *parts]), content, for_tables=for_tables, depth=depth + 1
                )


def _spool(member: Member, stack: contextlib.ExitStack) -> IO[bytes]:
    """Copy `member` to a seekable file: a zip file's directory is at its end."""
    import shutil
    import tempfile

    file = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 24))  # noqa: SIM115
    shutil.copyfileobj(member, file)
    return file


def _iterate_zip(name: str, archive: Any) -> Iterator[tuple[str, IO[bytes]]]:
    for info in archive.infolist():
        if info.is_dir() or stat.S_ISLNK(info.external_attr >> 16):
            continue
        if info.flag_bits & 1:
            raise UsageError(f"cannot read {name}/{info.filename}: it is encrypted; unpack it first")
        try:
            content = archive.open(info)
        except NotImplementedError as error:
            raise UsageError(f"cannot read {name}/{info.filename}: {error}; unpack it first") from None
        with content:
            yield info.filename, content


def _iterate_tar(member: Member) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile

    class StrictTarInfo(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            # TarFile.next() would take a damaged header for the end of the archive.
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                    raise
                raise tarfile.ReadError(str(error)) from None

    # ignore_zeros reads concatenated archives, and reaches the checksum of an enclosing compression.
    with tarfile.open(fileobj=member, mode="r|", ignore_zeros=True, tarinfo=StrictTarInfo) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would grow with each member
            if info.isfile() and (content := archive.extractfile(info)):
                yield info.name, content


class _DecompressedStream:
    """Every compressed stream in a file, in order. Only padding may stand between or after them.

    `lzma.open` and `bz2.open` are not used: they take a damaged later stream for the end of the file.
    """

    def __init__(self, source: Member, format_name: str) -> None:
        self._source = source
        self._format_name = format_name
        self._decompressor = _create_decompressor(format_name)

    def read(self, size: int) -> bytes:
        while True:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data
                while not (data := data.lstrip(_PADDING)):
                    if not (data := self._source.read1()):
                        return b""
                self._decompressor = _create_decompressor(self._format_name)
            elif self._decompressor.needs_input and not (data := self._source.read1()):
                raise EOFError(f"the {self._format_name} stream has no end marker")
            if chunk := self._decompressor.decompress(data, size):
                return bytes(chunk)


def _create_decompressor(format_name: str) -> Any:
    library = _import_library(format_name)
    if format_name == "gzip":
        return library.igzip_lib.IgzipDecompressor(library.igzip_lib.DECOMP_GZIP)
    if format_name == "zstd":
        parameter = library.DecompressionParameter.window_log_max
        return library.ZstdDecompressor(options={parameter: parameter.bounds()[1]})
    return (
        library.BZ2Decompressor() if format_name == "bzip2" else library.LZMADecompressor(library.FORMAT_XZ)
    )


def compress(data: bytes | bytearray, format_name: str) -> bytes:
    """Return `data` as one complete stream. In each format, concatenated streams are a valid file."""
    library = _import_library(format_name)
    return bytes(library.compress(data, mtime=0) if format_name == "gzip" else library.compress(data))


def _import_library(format_name: str) -> ModuleType:
    import importlib

    zstd = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    modules = {"gzip": "isal.igzip", "bzip2": "bz2", "xz": "lzma", "zstd": zstd}
    return importlib.import_module(modules[format_name])
