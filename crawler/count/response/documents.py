"""Parsed JSON and XML documents: navigation, nesting limits and parse errors."""

import re
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from crawler.count.models import Failure

if TYPE_CHECKING:
    from lxml.etree import _Element

Element: TypeAlias = "_Element"
JsonObject = dict[str, Any]

MAX_XML_DEPTH = 256
MAX_JSON_DEPTH = 1024
"""The deepest nesting that is parsed. libxml2 and orjson enforce these limits."""

_HTML_TITLE = re.compile(r"<title[^<>]*+>([^<]*+)", re.I)


class ParseError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class MalformedXmlError(ParseError):
    """The XML is complete, but the strict parser rejects it."""

    def __init__(self, cause: str, root_name: str, markup: str) -> None:
        super().__init__(Failure("malformed", f"the response is not well-formed XML: {cause}"))
        self.root_name = root_name
        self.markup = markup
        """The document without comments, CDATA sections and processing instructions."""


class HtmlPageError(ParseError):
    def __init__(self, text: str) -> None:
        super().__init__(Failure("html", "the response is an HTML page"))
        title = _HTML_TITLE.search(text)
        self.title = title[1] if title else ""


class NestingError(ParseError):
    def __init__(self, max_depth: int) -> None:
        super().__init__(Failure("too-deep", f"the response is nested more than {max_depth} levels deep"))


class TruncationError(ParseError):
    def __init__(self, detail: str) -> None:
        super().__init__(Failure("cut-off", detail, is_retryable=True))


def get_object(parent: JsonObject, key: str) -> JsonObject:
    """Return the object at `key`, or an empty one."""
    value = parent.get(key)
    return value if type(value) is dict else {}


def get_objects(parent: JsonObject, key: str) -> list[JsonObject]:
    """Return the array at `key`, with an empty object for each item of another type."""
    value = parent.get(key)
    return [item if type(item) is dict else {} for item in value] if type(value) is list else []


def get_strings(value: object) -> list[str]:
    """Return the non-empty strings of a JSON array, or of a single value."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if item and isinstance(item, str)]


def is_element(document: object) -> TypeGuard[Element]:
    return hasattr(document, "tag")


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def find_elements(parent: Element, *names: str) -> list[Element]:
    """Return the elements at the path `names` below `parent`, in any namespace."""
    elements = [parent]
    for name in names:
        elements = [child for element in elements for child in element.iterchildren("{*}" + name)]
    return elements


def get_text(element: Element) -> str:
    return " ".join(element.itertext()).strip() if len(element) else (element.text or "").strip()


def find_text(parent: Element, *names: str) -> str | None:
    elements = find_elements(parent, *names)
    return get_text(elements[0]) if elements else None
