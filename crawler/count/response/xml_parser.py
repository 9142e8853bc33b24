"""Parse XML with lxml. No entity is expanded and no external resource is loaded."""

import re
import threading

from lxml import etree

from crawler.count.models import Failure
from crawler.count.response.documents import (
    MAX_XML_DEPTH,
    Element,
    HtmlPageError,
    MalformedXmlError,
    NestingError,
    ParseError,
    TruncationError,
)

_DECLARES_ENTITIES = Failure("entities", "the response declares XML entities")
_DECLARATION = re.compile(r"<\?xml\s[^>]*>")
_ROOT = re.compile(
    r"""(?: \s++ | <\?.*?\?> | <!--.*?--> | <!DOCTYPE (?:[^>\["']++ | "[^"]*+" | '[^']*+')*+ > )*+
        <(?P<name>[^\s<>/!?]++)""",
    re.X | re.S,
)
_HTML_START = re.compile(r"<!doctype\s+html|<(?:html|head|body|meta|script|title|h1|div|p|br)[\s/>]", re.I)
_NOT_MARKUP = re.compile(r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?[^<>]*+(?<=\?)>", re.S)


class _ThreadState(threading.local):
    """An lxml parser serialises its callers, so each thread has its own."""

    def __init__(self) -> None:
        self.parser = etree.XMLParser(
            encoding="utf-8", resolve_entities=False, remove_comments=True, remove_pis=True
        )


_thread_state = _ThreadState()


def parse_xml(text: str) -> Element:
    if declaration := _DECLARATION.match(text):
        text = text[declaration.end() :].lstrip()
    root = _ROOT.match(text)
    if _HTML_START.match(text) or (root and _HTML_START.match(text, root.start("name") - 1)):
        raise HtmlPageError(text)
    # `_ROOT` does not match past a DOCTYPE with an internal subset, which any entity declaration needs.
    if not root and "<!ENTITY" in text:
        raise ParseError(_DECLARES_ENTITIES)
    try:
        return etree.fromstring(text.encode(), _thread_state.parser)
    except etree.XMLSyntaxError as error:
        cause = error.msg
    if "Excessive depth" in cause:
        raise NestingError(MAX_XML_DEPTH)
    markup = _NOT_MARKUP.sub("", text)
    first_tag = re.search(r"<([^\s<>/!?]{1,100}+)", markup)
    if not first_tag or not re.search(rf"</{re.escape(first_tag[1])}\s*+>", markup):
        raise TruncationError("the response's root element is not closed")
    if "<!ENTITY" in markup:
        raise ParseError(_DECLARES_ENTITIES)
    raise MalformedXmlError(cause.partition(", line ")[0].partition("\n")[0][:100], first_tag[1], markup)
