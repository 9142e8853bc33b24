"""The registry of response formats.

A format is a function that returns an `ExtractedCount` for a document of its structure, and otherwise None.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from crawler.count.response.documents import get_local_name, is_element
from crawler.count.response.extraction import ExtractedCount

Extractor = Callable[[Any], ExtractedCount | None]
_E = TypeVar("_E", bound=Extractor)
_Index = dict[str, list[tuple[str, Extractor]]]

ANY_ROOT = "*"
RESULTS_ELEMENTS: dict[str, str] = {}
"""By the name of an XML format, the local name of the element that holds the search results."""
_BY_JSON_KEY: _Index = {}
_BY_XML_ROOT: _Index = {}


def register_json_format(name: str, *keys: str) -> Callable[[_E], _E]:
    """Call the decorated function for each JSON object that has one of `keys`."""
    return _create_decorator(_BY_JSON_KEY, name, keys)


def register_xml_format(name: str, *roots: str, results_element: str = "") -> Callable[[_E], _E]:
    """Call the decorated function for each XML document whose root has one of these local names.

    Formats for `ANY_ROOT` are tried last. The content of `results_element` may be skipped.
    """
    if results_element:
        RESULTS_ELEMENTS[name] = results_element
    return _create_decorator(_BY_XML_ROOT, name, roots)


def _create_decorator(index: _Index, name: str, keys: tuple[str, ...]) -> Callable[[_E], _E]:
    def register(extractor: _E) -> _E:
        for key in keys:
            index.setdefault(key, []).append((name, extractor))
        return extractor

    return register


def detect_format(document: object) -> tuple[str, ExtractedCount] | None:
    """Return the name of the document's format, and what that format extracts."""
    if isinstance(document, dict):
        index, keys = _BY_JSON_KEY, iter(document)
    elif is_element(document):
        index, keys = _BY_XML_ROOT, iter([get_local_name(document), ANY_ROOT])
    else:
        return None
    for key in keys:
        if key in index:
            for name, extract_count in index[key]:
                if extracted := extract_count(document):
                    return name, extracted
    return None


def merge_searches(key: str, searches: Sequence[ExtractedCount | None]) -> ExtractedCount | None:
    """Combine the array `key` of a multi-search response. It has a count only if it has one search."""
    recognised = [search for search in searches if search]
    if not recognised:
        return None
    failed = [search for search in recognised if search.failure]
    first = min(failed, key=lambda search: bool(search.exempt_requests), default=recognised[0])
    if len(searches) > 1:
        return first._replace(path="a single path: it answers several searches", value=None)
    return first._replace(path=f"{key}[0].{first.path}")
