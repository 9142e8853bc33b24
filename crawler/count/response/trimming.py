"""Parse a large response without building its list of search results, which no format reads.

The caller accepts only a count from a trimmed document, and parses the whole body after any failure.
"""

import re
import threading
from typing import Any

from stringzilla import contains, find

from crawler.count.response.documents import JsonObject

MIN_JSON_BYTES = 8192
"""Below this size, orjson parses the whole body as fast."""
MIN_XML_BYTES = 1024

_KEPT_ITEM_COUNT = 2
"""Formats read the first item of an array, and check whether there is a second."""
_COMPLETE_MEMBERS = re.compile("(?i)warn|error|message")
"""Formats read every item of the arrays in or below the members whose keys match."""
_MAX_TRIMMED_DEPTH = 3
_MAX_TRIMMED_MEMBERS = 32
_MAX_XML_HEAD_BYTES = 2048

_thread_state = threading.local()


def parse_trimmed_json(body: bytes) -> JsonObject | None:
    """Return the object with its arrays shortened. simdjson validates the whole body."""
    import simdjson

    def trim_value(value: Any, key: str, depth: int) -> Any:
        if type(value) is simdjson.Object:
            if (
                depth > _MAX_TRIMMED_DEPTH
                or len(value) > _MAX_TRIMMED_MEMBERS
                or _COMPLETE_MEMBERS.search(key)
            ):
                return value.as_dict()
            members = {name: trim_value(value[name], name, depth + 1) for name in value}
            # A lookup finds the first of a repeated key, and the full parser keeps the last.
            return members if len(members) == len(value) else value.as_dict()
        if type(value) is simdjson.Array:
            return value.as_list() if _COMPLETE_MEMBERS.search(key) else value[:_KEPT_ITEM_COUNT]
        return value

    if not hasattr(_thread_state, "parser"):
        _thread_state.parser = simdjson.Parser()
    try:
        document = trim_value(_thread_state.parser.parse(body), "", 0)
    except (ValueError, RuntimeError, KeyError):
        return None
    return document if type(document) is dict else None


def trim_xml(body: bytes, start_tags: re.Pattern[bytes]) -> tuple[bytes, str] | None:
    """Empty the first element that `start_tags` matches. Return the body and the element's local name."""
    start_tag = start_tags.search(body, 0, _MAX_XML_HEAD_BYTES)
    if not start_tag:
        return None
    name, start = start_tag["name"], start_tag.end()
    end = find(body, b"</%b>" % name, start)
    # Outside comments, CDATA sections and processing instructions, `<` always starts a tag.
    if end < 0 or contains(body, b"<?", 1, end) or contains(body, b"<%b" % name, start, end):
        return None
    if contains(body, b"<!", start, end) or b"<!-" in body[:start] or b"<![" in body[:start]:
        return None
    return body[:start] + body[end:], name.rpartition(b":")[2].decode()
