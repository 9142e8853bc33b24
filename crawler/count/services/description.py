"""Read the request template from an OpenSearch description document, version 1.0 or 1.1."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urljoin

from crawler.count.config import Search
from crawler.count.http.request import RequestTemplate
from crawler.count.response.decoding import parse_document
from crawler.count.response.documents import (
    Element,
    ParseError,
    find_elements,
    get_local_name,
    get_text,
    is_element,
)
from crawler.count.response.extraction import shorten_message
from crawler.count.services.template import TemplateService
from crawler.pipeline.errors import UsageError

_TERM = "${term}"
_NAMESPACE = "http://a9.com/-/spec/opensearch/1.1/"
_PARAMETER = re.compile(r"\{(?:(?P<prefix>[^{}:?]*+):)?(?P<name>[^{}?]*+)(?P<optional>\?)?\}")
_MEDIA_TYPES = ("rss", "atom", "rdf", "json", "xml")
"""Substrings of the usable media types, in order of preference."""


class _UnusableUrlError(Exception):
    """Why one `Url` element cannot give counts."""


def create_described_service(search: Search, environ: Mapping[str, str], document: bytes) -> TemplateService:
    assert search.description
    root = _parse_description(document)
    elements = [element for element in find_elements(root, "Url") if _returns_results(element)]
    if not elements:
        raise UsageError("the description has no template for search results")
    causes = []
    for element in sorted(elements, key=_rank_media_type):
        try:
            url = _convert_template(element, search.description)
        except _UnusableUrlError as error:
            causes.append(f"its {_get_media_type(element)} template {error}")
            continue
        encodings = {get_text(name).upper().replace("-", "") for name in find_elements(root, "InputEncoding")}
        template = RequestTemplate(url, search.headers, named_url=search.description)
        return TemplateService(
            search, template, environ, is_ascii_only=not (encodings <= {""} or "UTF8" in encodings)
        )
    summary = "; ".join(map(shorten_message, list(dict.fromkeys(causes))[:3]))
    raise UsageError(f"the description cannot give counts: {summary}. Write the request with --url")


def _parse_description(document: bytes) -> Element:
    try:
        root = parse_document(document, "")
    except ParseError as error:
        raise UsageError(f"--description is not a description document: {error.failure.detail}") from None
    if not is_element(root) or get_local_name(root) != "OpenSearchDescription":
        raise UsageError("--description is not a description document: its root is not OpenSearchDescription")
    return root


def _returns_results(element: Element) -> bool:
    relations = element.get("rel", "").lower().split() or ["results"]
    return "results" in relations and not re.search(
        "suggestions|opensearchdescription", _get_media_type(element)
    )


def _get_media_type(element: Element) -> str:
    """Version 1.0 has no `type`: its results are RSS."""
    return element.get("type", "application/rss+xml").partition(";")[0].strip().lower()


def _rank_media_type(element: Element) -> int:
    media_type = _get_media_type(element)
    ranks = (
        rank for rank, name in enumerate(_MEDIA_TYPES) if name in media_type and "html" not in media_type
    )
    return next(ranks, len(_MEDIA_TYPES))


def _convert_template(element: Element, description_url: str) -> str:
    missing: list[str] = []

    def substitute_parameter(parameter: re.Match[str]) -> str:
        value = _get_parameter_value(parameter, element)
        if value is None and not parameter["optional"]:
            missing.append(parameter[0])
        return value or ""

    # A dollar sign in the document is text, and must not start or escape a placeholder.
    template = _PARAMETER.sub(substitute_parameter, _read_template(element).replace("${", "%24{"))
    method = next((value for key, value in element.items() if key.rpartition("}")[2] == "method"), "GET")
    problems = {
        "gives no feed": _rank_media_type(element) == len(_MEDIA_TYPES),
        f"uses {method.upper()} and not GET": method.upper() != "GET",
        "has no {searchTerms}": _TERM not in template,
        f"requires {', '.join(missing)}": bool(missing),
        "has a stray brace": bool(re.search("[{}]", template.replace(_TERM, ""))),
    }
    if any(problems.values()):
        raise _UnusableUrlError(", and ".join(problem for problem, applies in problems.items() if applies))
    return _resolve_url(template, description_url)


def _read_template(element: Element) -> str:
    """Return the template, with the parameters that are child elements appended."""
    template = re.sub(r"\s*[\n\t]\s*|\s{2,}", "", element.get("template") or element.text or "").strip()
    names = set(re.findall("[?&]([^?&=]*)=", template))
    pairs = []
    for child in find_elements(element, "Param") + find_elements(element, "Parameter"):
        name, value = child.get("name"), child.get("value")
        if name and value is not None and name not in names:
            parameter = _PARAMETER.fullmatch(value)
            if not (
                parameter and child.get("minimum") == "0" and _get_parameter_value(parameter, element) is None
            ):
                pairs.append(f"{quote(name)}={quote(value, safe='{}:?')}")
    separator = "&" if "?" in _PARAMETER.sub("", template) else "?"
    return template + separator + "&".join(pairs) if pairs else template


def _get_parameter_value(parameter: re.Match[str], element: Element) -> str | None:
    if parameter["prefix"] and element.nsmap.get(parameter["prefix"]) != _NAMESPACE:
        return None
    return {
        "searchTerms": _TERM,
        # Services read 0 as their default page size, or reject it.
        "count": "1",
        "startIndex": quote(element.get("indexOffset", "1").strip(), safe=""),
        "startPage": quote(element.get("pageOffset", "1").strip(), safe=""),
        "language": "" if parameter["optional"] else "*",
        "inputEncoding": "UTF-8",
        "outputEncoding": "UTF-8",
    }.get(parameter["name"])


def _resolve_url(template: str, description_url: str) -> str:
    try:
        url = urljoin(re.sub("(?<=://)[^/?]*@", "", description_url, count=1), template)
    except ValueError:
        url = ""
    if not re.match("https?://", url, re.I) or "{env:" in url:
        raise _UnusableUrlError("is not an absolute http or https URL")
    return url
