"""Decodes a byte stream to blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator

import webencodings

from crawler.pipeline.archives import Member
from crawler.pipeline.errors import UsageError
from crawler.pipeline.tables.formats import Dialect

MAX_LINE_LENGTH = 1 << 20
_CHUNK_BYTES = 1 << 16


class TextReader:
    """Iterates blocks of whole lines, with their line breaks. A byte order mark overrides `encoding`.

    A line is truncated soon after `MAX_LINE_LENGTH`, so that it cannot exhaust the memory and the caller
    can still detect it. The blocks of a stream are what has arrived; those of a file are reproducible.
    """

    def __init__(self, member: Member, encoding: str, *, is_stream: bool) -> None:
        self._member = member
        self._read_chunk = member.read1 if is_stream else member.read
        self._encoding = webencodings.Encoding(encoding, codecs.lookup(encoding))
        self._decoder = webencodings.IncrementalDecoder(self._encoding, errors="strict")
        self._newlines = io.IncrementalNewlineDecoder(None, translate=False)

    def get_dialect(self) -> Dialect:
        """Return the encoding and line break of the blocks so far."""
        encoding = self._decoder.encoding or self._encoding
        has_bom = self._member.head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        newline = "\r\n" if "\r\n" in (self._newlines.newlines or ()) else "\n"
        name = encoding.codec_info.name.removesuffix("-sig")
        return Dialect("text", newline=newline, encoding=name, has_bom=has_bom)

    def __iter__(self) -> Iterator[str]:
        remainder, line_number, is_final = "", 1, False
        while not is_final:
            is_final = not (chunk := self._read_chunk(_CHUNK_BYTES))
            try:
                text = remainder + self._newlines.decode(self._decoder.decode(chunk, is_final), is_final)
            except UnicodeError as error:
                encoding = (self._decoder.encoding or self._encoding).name
                valid = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
                line_number += _count_line_breaks(
                    self._newlines.decode(valid.decode(encoding, "ignore"), True)
                )
                raise self._create_error(line_number, f"is not valid {encoding}") from None
            if "\0" in text:
                line_number += _count_line_breaks(text[: text.index("\0")])
                raise self._create_error(line_number, "holds a NUL byte")
            end = len(text) if is_final else max(text.rfind("\n"), text.rfind("\r")) + 1
            block, remainder = text[:end], text[end : end + MAX_LINE_LENGTH + 1]
            line_number += _count_line_breaks(block)
            if block:
                yield block

    def _create_error(self, line_number: int, cause: str) -> UsageError:
        return UsageError(
            f"{self._member.name}, line {line_number} {cause}: specify the file's encoding with --encoding "
            "(such as cp1252 or utf-16-le), or save it as UTF-8 text"
        )


def split_lines(block: str) -> list[str]:
    """Split at LF, CRLF and CR only. `str.splitlines` also splits at characters that a term may hold."""
    lines = (block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block).split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _count_line_breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
