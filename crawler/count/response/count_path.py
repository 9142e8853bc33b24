"""`--count-path`: JMESPath for JSON and XPath for XML. Also lists the paths of a document's numbers."""

import collections
import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from crawler.count.models import Failure
from crawler.count.response.documents import Element, get_local_name, get_text, is_element
from crawler.count.response.extraction import ExtractedCount, parse_count, shorten_message
from crawler.pipeline.errors import UsageError

if TYPE_CHECKING:
    from jmespath.parser import ParsedResult
    from lxml.etree import XPath

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_LISTED_ITEMS = 3
"""Only this many items of an array are listed, so that search results do not displace the count."""


class CountPath:
    """Many paths are valid in both languages, so the type of the document decides which applies."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.has_only_keys = bool(re.fullmatch(r'(?:\.?(?:[A-Za-z_]\w*+|"[^"\\]*"))+', text))
        """Whether the path passes through no array."""
        if _compile_jmespath(text) is None:
            from lxml import etree

            try:
                _compile_xpath(text, ())
            except (etree.XPathError, ValueError):
                raise UsageError(
                    f"--count-path {text} is neither JMESPath (hits.total.value) nor XPath (//total)"
                ) from None

    def extract_count(self, document: object) -> ExtractedCount:
        try:
            if is_element(document):
                return self._extract_from_xml(document)
            if expression := _compile_jmespath(self.text):
                return ExtractedCount(self.text, expression.search(document))
            return self._report_unusable("is not JMESPath, and the response is JSON")
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            return self._report_unusable(f"does not work on this response: {type(error).__name__}")

    def _extract_from_xml(self, root: Element) -> ExtractedCount:
        """Names match as the document writes them: with its prefixes, and bare in its default namespace."""
        from lxml import etree

        declarations: list[Any] = [item for _, item in etree.iterwalk(root, events=("start-ns",))]
        namespaces = {prefix: uri for prefix, uri in reversed(declarations) if uri}
        if namespaces.pop("", None):
            for element in root.iter(etree.Element):
                if not element.prefix:
                    element.tag = get_local_name(element)
        used = tuple((prefix, uri) for prefix, uri in namespaces.items() if f"{prefix}:" in self.text)
        try:
            nodes = _compile_xpath(self.text, used)(root)
        except etree.XPathError as error:
            return self._report_unusable(f"does not work as XPath, and the response is XML: {error}")
        if not isinstance(nodes, list):
            return ExtractedCount(self.text, nodes)
        values = {get_text(node) if is_element(node) else str(node) for node in nodes}
        if len(values) > 1:
            return self._report_unusable(f"matches {len(values)} different values")
        return ExtractedCount(self.text, values.pop() if values else None)

    def _report_unusable(self, cause: str) -> ExtractedCount:
        detail = shorten_message(f"--count-path {self.text} {cause}")
        return ExtractedCount(self.text, None, Failure("no-count", detail))


@functools.lru_cache(maxsize=32)
def _compile_jmespath(text: str) -> "ParsedResult | None":
    import jmespath

    with contextlib.suppress(ValueError, RecursionError):
        return jmespath.compile(text)
    return None


@functools.lru_cache(maxsize=32)
def _compile_xpath(text: str, namespaces: tuple[tuple[str, str], ...]) -> "XPath":
    from lxml import etree

    return etree.XPath(text, namespaces=dict(namespaces), regexp=False, smart_strings=False)


def list_numeric_fields(document: object) -> Iterator[tuple[str, int]]:
    """Yield the path and value of everything that could be a count, in breadth-first order."""
    list_members = _list_xml_members if is_element(document) else _list_json_members
    root_path = f"/{_get_qualified_name(document)}" if is_element(document) else ""
    queue = collections.deque([(root_path, document)])
    while queue:
        path, node = queue.popleft()
        count = parse_count(node.text if is_element(node) and not len(node) else node)
        if count is not None:
            yield path or "@", count
        queue.extend(list_members(path, node))


def _list_json_members(path: str, node: object) -> Iterator[tuple[str, object]]:
    if isinstance(node, list):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(node[:_MAX_LISTED_ITEMS]))
    elif isinstance(node, dict):
        for key, value in node.items():
            step = key if _IDENTIFIER.fullmatch(key) else json.dumps(key)
            yield f"{path}.{step}" if path else step, value


def _list_xml_members(path: str, node: object) -> Iterator[tuple[str, object]]:
    if not is_element(node):
        return
    for key, value in node.items():
        step = f'*[local-name()="{key.rpartition("}")[2]}"]' if "}" in key else key
        yield f"{path}/@{step}", value
    children = [(_get_qualified_name(child), child) for child in node.iterchildren("*")]
    name_counts = collections.Counter(name for name, _ in children)
    label_counts = collections.Counter((name, child.get("name")) for name, child in children)
    positions: collections.Counter[str] = collections.Counter()
    for name, child in children:
        positions[name] += 1
        label = child.get("name", "")
        if _IDENTIFIER.fullmatch(label) and label_counts[name, label] == 1:
            yield f'{path}/{name}[@name="{label}"]', child
        elif positions[name] <= _MAX_LISTED_ITEMS:
            yield f"{path}/{name}" + (f"[{positions[name]}]" if name_counts[name] > 1 else ""), child


def _get_qualified_name(element: Element) -> str:
    return f"{element.prefix}:{get_local_name(element)}" if element.prefix else get_local_name(element)
