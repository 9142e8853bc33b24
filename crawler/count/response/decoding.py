"""Parse a response body as JSON or XML. lxml is imported with the first XML body."""

import json
import re

import orjson

from crawler.count.models import Failure
from crawler.count.response.documents import (
    MAX_JSON_DEPTH,
    HtmlPageError,
    NestingError,
    ParseError,
    TruncationError,
)

_CHARSET = re.compile(r'charset\s*=\s*"?([\w-]+)', re.I | re.A)


def decode_body(body: bytes, content_type: str) -> str:
    import webencodings

    label = _CHARSET.search(content_type)
    text, _ = webencodings.decode(body, (label and webencodings.lookup(label[1])) or webencodings.UTF8)
    return text.strip()


def parse_document(body: bytes, content_type: str) -> object:
    """Return the JSON value or the root element. The body decides which, since Content-Type is unreliable."""
    if not body.startswith(b"<"):
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass
    text = decode_body(body, content_type)
    if not text:
        raise TruncationError("the response is empty")
    if text[0] == "<":
        from crawler.count.response.xml_parser import parse_xml

        return parse_xml(text)
    if text[0] in "{[":
        return _parse_json(text)
    if "html" in content_type.lower():
        raise HtmlPageError(text)
    raise ParseError(Failure("no-count", "the response is neither JSON nor XML"))


def _parse_json(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise NestingError(MAX_JSON_DEPTH) from None
        is_truncated = "end of data" in error.msg or text[-1] not in "}]"
        cause = error.msg
    try:
        # Lone surrogates in snippets, raw tabs and NaN scores do not affect the count.
        return json.loads(text, strict=False)
    except RecursionError:
        raise NestingError(MAX_JSON_DEPTH) from None
    except ValueError:
        if is_truncated:
            raise TruncationError("the response's JSON is truncated") from None
        raise ParseError(Failure("malformed", f"the response is not valid JSON: {cause}")) from None
