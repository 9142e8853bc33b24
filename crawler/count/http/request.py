"""Build HTTP requests from templates, and describe and fingerprint them without their credentials."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from yarl import URL

from crawler.count.http import credentials
from crawler.count.http.credentials import SECRET_MARKER, VARIABLE_MARKER
from crawler.count.http.redaction import MASK, Redactor
from crawler.count.models import InvalidQueryError
from crawler.count.query.template import TERM, Syntax, Template, is_valid_unicode
from crawler.pipeline.errors import UsageError
from crawler.version import __version__

MAX_VALUE_LENGTH = 8192
USER_AGENT = f"crawler/{__version__} (hit counter; aiohttp)"
CONTACT_VARIABLE = "CRAWLER_CONTACT"

_CONTENT_TYPES: dict[Syntax, str] = {
    "json": "application/json",
    "xml": "application/xml",
    "form": "application/x-www-form-urlencoded",
}
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_MARKED_VARIABLE = re.compile(f"{VARIABLE_MARKER}([0-9]+)x")


@dataclass(frozen=True, repr=False)
class RequestTemplate:
    """A request as users write it, with `${NAME}` and `{env:NAME}`."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    data: str | None = None
    named_url: str | None = None
    """The URL that the user gave, when `url` comes from a fetched document.

    `headers` are then sent only to its origin, and `{env:NAME}` in `url` is not expanded.
    """


@dataclass(slots=True, repr=False)
class HttpRequest:
    builder: "RequestBuilder"
    values: str | Sequence[str]
    target: str
    """The percent-encoded path and query."""
    body: bytes | None
    """The method is GET if this is None, and POST otherwise."""


class RequestDescription(NamedTuple):
    """A request with its secrets masked."""

    method: str
    url: str
    headers: dict[str, str]
    body: str | None


class RequestBuilder:
    """A `RequestTemplate`, parsed and validated once. It can be pickled."""

    def __init__(self, template: RequestTemplate, environ: Mapping[str, str]) -> None:
        self.template = template
        declared = {name.lower(): value for name, value in template.headers.items()}
        self._syntax = _detect_syntax(template.data or "", declared.get("content-type"))
        self._environment: dict[str, str] = {}
        url, headers, self._body = self._parse_templates(environ)
        self.variables = tuple(dict.fromkeys([TERM, *url.variables, *(self._body or url).variables]))
        """`term`, whether it is used or not, then the other variables in order of appearance."""

        url_text = self._mark_variables(url)
        body_text = self._mark_variables(self._body) if self._body else None
        self.url = named_url = encode_url(url_text)
        if template.named_url:
            named_url = encode_url(self._parse_template(template.named_url, "url", environ).render(""))
        if body_text is not None and self._syntax == "json":
            _parse_json_values(body_text)
        # The target is percent-encoded, so it has no brace. A `$` before a placeholder would escape it.
        target = self.url.raw_path_qs.replace(f"${VARIABLE_MARKER}", f"%24{VARIABLE_MARKER}")
        self._target = Template(self._replace_markers(target), "url")
        self._has_path_variable = VARIABLE_MARKER in self.url.raw_path
        self.url = self.url.with_user(None)
        self._url_text = url_text

        if (named_url.user or named_url.password) and "authorization" not in declared:
            headers["Authorization"] = encode_basic_auth(named_url)
        body_secrets = [*credentials.find_secrets(body_text or "", self._syntax)]
        secrets = [*self._environment.values(), *body_secrets]
        for text in (url_text, str(named_url)):
            secrets += credentials.find_secrets(text, "url")
        for name, value in headers.items():
            secrets += credentials.find_header_secrets(name, value)
        self.redactor = Redactor(secrets)
        self.has_secret_body = bool(body_secrets or (self._body and self._body.environment_values))

        self._named_origin = _get_origin(named_url)
        self._public_headers = {"User-Agent": USER_AGENT}
        if self._body or "content-type" in declared:
            self._public_headers["Content-Type"] = (
                declared.get("content-type") or _CONTENT_TYPES[self._syntax]
            )
        self._private_headers = merge_headers(self._public_headers, headers)

    def require_placeholder(self) -> None:
        """Raise `UsageError` if every row would send the same request."""
        if self._target.placeholders or (self._body and self._body.placeholders):
            return
        if VARIABLE_MARKER in self._url_text:
            raise UsageError(
                "${term} is in the URL's fragment, after #, which is never sent: put it in the query"
            )
        if re.search(r'=(&|$)|/$|""', self._url_text) or re.search(r'=(&|$)|""', self.template.data or ""):
            raise UsageError(
                "the template has no ${term}, which the shell may have expanded: put it in single quotes"
            )
        raise UsageError("the template has no ${term} placeholder, as in 'http://host/search?q=${term}'")

    def validate(self, values: str | Sequence[str]) -> None:
        """Raise `InvalidQueryError` if `values` cannot be sent."""
        for value in (values,) if isinstance(values, str) else values:
            if len(value) > MAX_VALUE_LENGTH:
                raise InvalidQueryError(f"the term is longer than {MAX_VALUE_LENGTH:,} characters")
            if not is_valid_unicode(value):
                raise InvalidQueryError("the term is not valid Unicode")
        if self._has_path_variable:
            path = self._target.render(self._bind_values(values)).partition("?")[0]
            if not {".", ".."}.isdisjoint(path.split("/")):
                raise InvalidQueryError("the path segments . and .. would change the URL's path")

    def build(self, values: str | Sequence[str], body: bytes | None = None) -> HttpRequest:
        """`values` follow `variables`, and must pass `validate`. `body` replaces that of the template."""
        bound = values if isinstance(values, str) else self._bind_values(values)
        target = self._target
        if body is None and self._body:
            body = self._body.render(bound).encode()
        return HttpRequest(
            self, values, target.render(bound) if target.placeholders else target.literals[0], body
        )

    def is_named_origin(self, url: URL) -> bool:
        """Whether `url` has the origin that the user gave. No credential is sent to any other."""
        return _get_origin(url) == self._named_origin

    def get_headers(self, url: URL) -> dict[str, str]:
        return self._private_headers if self.is_named_origin(url) else self._public_headers

    def describe(self, request: HttpRequest | None = None) -> RequestDescription:
        """Describe `request`, or else the template."""
        if request and request.builder is not self:
            return request.builder.describe(request)
        values = self._bind_values(request.values) if request else None

        def describe_template(template: Template, syntax: Syntax) -> str:
            text = credentials.mask_credentials(self._mark_variables(template), syntax)
            if values is None:
                return self._replace_markers(text)
            return self._replace_markers(
                text, lambda name: template.escape(values if isinstance(values, str) else values[name])
            )

        url, _, body = self._parse_templates(dict.fromkeys(self._environment, SECRET_MARKER))
        body_text = describe_template(body, self._syntax) if body else None
        if request and request.body is not None and request.body != self.build(request.values).body:
            body_text = self.redactor.redact(request.body.decode(errors="replace"))
        headers = {
            name: value if credentials.is_public_header(name) or value == USER_AGENT else MASK
            for name, value in self.get_headers(self.url).items()
        }
        method = "GET" if body_text is None else "POST"
        return RequestDescription(method, describe_template(url, "url").strip(), headers, body_text)

    def get_fingerprint_parts(self) -> list[object]:
        """Return what determines the counts, as JSON values. They may hold secrets, so store only a hash.

        Well-known credentials, the contact address and the User-Agent are omitted.
        """
        environ = {
            name: SECRET_MARKER
            if name == CONTACT_VARIABLE or credentials.is_well_known_credential(name)
            else value
            for name, value in self._environment.items()
        }
        url, headers, body = self._parse_templates(environ)
        base, _, query = self._mark_variables(url).strip().partition("#")[0].partition("?")
        body_parts: object = body and self._mark_variables(body)
        if isinstance(body_parts, str) and self._syntax == "form":
            body_parts = credentials.omit_credentials(_split_parameters(body_parts))
        elif isinstance(body_parts, str) and self._syntax == "json":
            body_parts = [
                credentials.omit_credentials([*value.items()]) if isinstance(value, dict) else value
                for value in _parse_json_values(body_parts)
            ]
        lowered: list[tuple[str, object]] = sorted((name.lower(), value) for name, value in headers.items())
        return [
            self.variables,
            re.sub("(?<=://)[^/]*@", "", base, count=1),
            credentials.omit_credentials(_split_parameters(query)),
            credentials.omit_credentials([header for header in lowered if header[0] != "user-agent"]),
            body_parts,
        ]

    def _parse_templates(
        self, environ: Mapping[str, str]
    ) -> tuple[Template, dict[str, str], Template | None]:
        template = self.template
        url = self._parse_template(template.url, "url", None if template.named_url else environ)
        headers = {}
        for name, text in template.headers.items():
            header = self._parse_template(text, "text", environ)
            headers[name] = header.literals[0].strip()
            validate_header(name, headers[name])
            if header.placeholders:
                raise UsageError(
                    f"the {name} header cannot hold ${{{header.variables[0]}}}: put it in the URL or --data"
                    " ($${ writes a literal ${)"
                )
        if template.data is None:
            return url, headers, None
        return url, headers, self._parse_template(template.data, self._syntax, environ)

    def _parse_template(self, text: str, syntax: Syntax, environ: Mapping[str, str] | None) -> Template:
        template = Template(text, syntax, environ)
        self._environment = template.environment_values | self._environment
        return template

    def _mark_variables(self, template: Template) -> str:
        return template.substitute(
            lambda placeholder: f"{VARIABLE_MARKER}{self.variables.index(placeholder.name)}x"
        )

    def _replace_markers(self, text: str, get_text: Callable[[str], str] = "${{{}}}".format) -> str:
        return _MARKED_VARIABLE.sub(lambda marker: get_text(self.variables[int(marker[1])]), text)

    def _bind_values(self, values: str | Sequence[str]) -> str | dict[str, str]:
        return values if isinstance(values, str) else dict(zip(self.variables, values, strict=False))


def encode_url(text: str) -> URL:
    """Escape only what a URL cannot hold, and drop the fragment."""
    try:
        parts = urlsplit(text.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError("the URL must start with http:// or https:// and a host")
        if VARIABLE_MARKER in parts.netloc:
            raise UsageError("the URL's host cannot hold a placeholder: put it in the path or the query")
        origin = URL(f"{parts.scheme}://{parts.netloc}")
        if not re.fullmatch(r"\S+", str(origin.host)):  # `host` also validates an xn-- name
            raise ValueError
    except (ValueError, IndexError):
        # The library's message may quote a password.
        raise UsageError("the URL's host or port is not valid") from None
    path, query = (
        quote(_STRAY_PERCENT.sub("%25", part), safe="%/?:@!$&'()*+,;=[]", errors="surrogateescape")
        for part in (parts.path or "/", parts.query)
    )
    return URL.build(
        scheme=origin.scheme, authority=origin.raw_authority, path=path, query_string=query, encoded=True
    )


def encode_basic_auth(url: URL) -> str:
    return "Basic " + base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()


def validate_header(name: str, value: str) -> None:
    if not re.fullmatch(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+", name):
        raise UsageError("a header's name is not valid: write it as 'Name: value'")
    if not value.replace("\t", " ").isprintable():
        raise UsageError(f"the {name} header holds a line break or another control character")


def merge_headers(defaults: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Names are compared without case."""
    overridden = {name.lower() for name in overrides}
    return {
        **{name: value for name, value in defaults.items() if name.lower() not in overridden},
        **overrides,
    }


def _get_origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, (url.raw_host or "").lower(), url.port


def _split_parameters(query: str) -> list[tuple[str, object]]:
    return [(name, value) for name, _, value in (pair.partition("=") for pair in query.split("&") if pair)]


def _detect_syntax(data: str, content_type: str | None) -> Syntax:
    """The body's first character decides, unless `content_type` names a syntax."""
    for syntax in _CONTENT_TYPES:
        if syntax in (content_type or "").lower():
            return syntax
    first = re.sub(r"^\s*\{env:", "", Template(data).render("x")).lstrip()[:1]
    if first in ("{", "["):
        return "json"
    return "xml" if first == "<" else "text" if content_type else "form"


def _parse_json_values(body: str) -> list[object]:
    """A body is one JSON value, or several, as in NDJSON."""
    values, rest = [], body.strip()
    try:
        while rest:
            value, end = json.JSONDecoder().raw_decode(rest)
            values.append(value)
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise UsageError(f"--data is not valid JSON ({cause}): put it in single quotes") from None
    return values
