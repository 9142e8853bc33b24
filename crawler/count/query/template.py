"""Parse a URL, body, header or query template once, and escape each value for its position.

`${term}`, `{term}` and `{searchTerms}` are the term, `${NAME}` is any other variable, and `{env:NAME}` is an
environment variable. `$${` is a literal `${`, and Mustache's `{{term}}` is text. A value is never parsed.
"""

import html
import re
from collections.abc import Callable, Mapping
from json.encoder import encode_basestring
from typing import Literal, NamedTuple
from urllib.parse import quote

from crawler.pipeline.errors import UsageError

TERM = "term"

Syntax = Literal["url", "json", "xml", "form", "text"]

_TOKEN = re.compile(
    r"""(?P<escape>\$\$\{)
      | \{\{(?:term|searchTerms\??)\}\}
      | \$?\{(?:(?P<term>term|searchTerms\??)|env:(?P<environment>[^{}]*))\}
      | \$\{(?P<variable>[^{}]+)\}""",
    re.VERBOSE,
)
_QUOTE_OR_ESCAPE = re.compile(r'\\.|"', re.DOTALL)
_CDATA_START, _CDATA_END = "<![CDATA[", "]]>"
_SURROGATE = re.compile("[\ud800-\udfff]")
_PERCENT_ENCODINGS = [quote(bytes([byte]), safe="") for byte in range(256)]


def percent_encode(text: str) -> str:
    """Equivalent to `quote(text, safe="")`, in a third of the time or less."""
    if text.isascii() and text.replace(" ", "").isalnum():
        return text.replace(" ", "%20")
    return text.encode().decode("latin-1").translate(_PERCENT_ENCODINGS)


def _escape_json(text: str) -> str:
    return encode_basestring(text)[1:-1]


_ESCAPES: dict[Syntax, Callable[[str], str]] = {
    "url": percent_encode,
    "form": percent_encode,
    "json": _escape_json,
    "xml": html.escape,
    "text": str,
}


def is_valid_unicode(text: str) -> bool:
    """Bytes that are not UTF-8 reach a program as lone surrogates, which cannot be sent."""
    return text.isascii() or not _SURROGATE.search(text)


class Placeholder(NamedTuple):
    name: str
    is_quoted: bool
    """Whether it is between double quotes in the template."""


class Template:
    """A sequence of `literals` with one of `placeholders` between each two. It can be pickled.

    Environment variables become part of the literals; if `environ` is None, `{env:NAME}` is text.
    In JSON, a placeholder outside a string becomes a string. In XML, it interrupts a CDATA section.
    `decode` is applied to the text between the placeholders, so it cannot produce one.
    """

    def __init__(
        self,
        text: str,
        syntax: Syntax = "text",
        environ: Mapping[str, str] | None = None,
        decode: Callable[[str], str] = str,
    ) -> None:
        if not is_valid_unicode(text):
            raise UsageError("the template is not valid UTF-8: check the terminal's encoding")
        self.escape = _ESCAPES[syntax]
        self.literals = [""]
        self.placeholders: list[Placeholder] = []
        self.environment_values: dict[str, str] = {}
        position, is_quoted, is_in_cdata = 0, False, False
        for token in _TOKEN.finditer(text):
            literal, position = decode(text[position : token.start()]), token.end()
            is_quoted ^= _QUOTE_OR_ESCAPE.findall(literal).count('"') % 2 == 1
            before = after = '"' if syntax == "json" and not is_quoted else ""
            if syntax == "xml":
                is_in_cdata = _ends_inside_cdata(_CDATA_START * is_in_cdata + literal)
                before, after = (_CDATA_END, _CDATA_START) if is_in_cdata else ("", "")
            if token["term"] or token["variable"]:
                self.placeholders.append(Placeholder(token["variable"] or TERM, is_quoted))
                self.literals[-1] += literal + before
                self.literals.append(after)
            elif token["environment"] is not None and environ is not None:
                value = self._read_variable(environ, token["environment"])
                escape = _get_url_escape(text, token) if syntax == "url" else self.escape
                self.literals[-1] += literal + before + escape(value) + after
            else:
                self.literals[-1] += literal + ("${" if token["escape"] else token[0])
        self.literals[-1] += decode(text[position:])

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the placeholders: `term` first, and the others in order of appearance."""
        names = dict.fromkeys(placeholder.name for placeholder in self.placeholders)
        return tuple(sorted(names, key=lambda name: name != TERM))

    def render(self, values: str | Mapping[str, str]) -> str:
        """Substitute the escaped `values`. A string is the value of every placeholder."""
        if isinstance(values, str):
            return self.escape(values).join(self.literals)
        return self.substitute(lambda placeholder: self.escape(values[placeholder.name]))

    def normalize(self) -> str:
        """Return the text with an escaped `${NAME}` for each placeholder, and `$${` for any other `${`."""
        names = [self.escape(f"${{{placeholder.name}}}") for placeholder in self.placeholders]
        pairs = zip(self.literals, [*names, ""], strict=True)
        return "".join(literal.replace("${", "$${") + name for literal, name in pairs)

    def substitute(self, get_text: Callable[[Placeholder], str]) -> str:
        """Replace each placeholder by `get_text(placeholder)`, which is not escaped."""
        parts = [self.literals[0]]
        for placeholder, literal in zip(self.placeholders, self.literals[1:], strict=True):
            parts += get_text(placeholder), literal
        return "".join(parts)

    def _read_variable(self, environ: Mapping[str, str], name: str) -> str:
        value = environ.get(name, "").strip()
        if not value:
            raise UsageError(f"the variable {name} is not set, or empty: {{env:{name}}} needs its value")
        if not is_valid_unicode(value):
            raise UsageError(f"the variable {name} is not valid UTF-8: check the terminal's encoding")
        self.environment_values[name] = value
        return value


def _ends_inside_cdata(xml: str) -> bool:
    return xml.rfind(_CDATA_START) > xml.rfind(_CDATA_END)


def _get_url_escape(url: str, token: re.Match[str]) -> Callable[[str], str]:
    """An environment variable may hold a host, a whole base URL or several path segments."""
    before, after = url[: token.start()], url[token.end() :]
    is_userinfo = "://" in before and "@" in after.partition("/")[0].partition("?")[0]
    if "?" in before or is_userinfo:
        return percent_encode
    return quote if before.count("/") > 2 else str
