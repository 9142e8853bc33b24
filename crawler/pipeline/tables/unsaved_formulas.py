"""Finds the formulas of an .xlsx sheet that have no saved value, which calamine reads as empty cells.

Only a spreadsheet program computes values: openpyxl and pandas save a formula alone.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterator
from xml.etree import ElementTree

from crawler.pipeline.errors import UsageError

_CHUNK_BYTES = 1 << 20
_FORMULA_START = re.compile(rb"<f[ >]")
_CELL_WITHOUT_VALUE = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*r="(([A-Z]{1,3})\d+)"[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
"""A cell of the type `str` has a computed value, which may be the empty string."""


def reject_unsaved_formulas(name: str, content: bytes, sheet_name: str, indexes: Collection[int]) -> None:
    """Raise UsageError if a column in `indexes` has such a formula."""
    for chunk in filter(_FORMULA_START.search, _read_sheet_xml(content, sheet_name)):
        for reference, letters in _CELL_WITHOUT_VALUE.findall(chunk):
            if sum((code - 64) * 26**power for power, code in enumerate(reversed(letters))) - 1 in indexes:
                raise UsageError(
                    f"{name}, cell {reference.decode()} is a formula with no saved value: "
                    "open the workbook in a spreadsheet program and save it"
                )


def _read_sheet_xml(content: bytes, sheet_name: str) -> Iterator[bytes]:
    """Yield chunks of whole cells, or nothing for another format of workbook."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[sheet_name]
        link_id = {key.rpartition("}")[2]: value for key, value in attributes.items()}["id"]
        target = {link.get("Id"): link.attrib["Target"] for link in links}[link_id]
        file, rest = archive.open(posixpath.join("/xl", target).lstrip("/")), b""
        while data := file.read(_CHUNK_BYTES):
            chunk, separator, rest = (rest + data).rpartition(b"</c>")
            rest = rest[-_CHUNK_BYTES:]
            yield chunk + separator
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        return
