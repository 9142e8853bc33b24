"""Mask known secrets in foreign text, such as a response that echoes the request.

The text is decoded, in every order of up to `_MAX_LAYERS` encodings, and each match is mapped back to its
span in the original. So a secret is found however much of it is escaped, and the rest is unchanged.
"""

import bisect
import codecs
import functools
import html
import re
from collections import deque
from collections.abc import Callable, Iterable
from itertools import accumulate
from urllib.parse import unquote

MASK = "***"
_MIN_SECRET_LENGTH = 4
"""A shorter value occurs in any text by chance, and masking it there would reveal it."""
_MAX_LAYERS = 3

_runtime_secrets: deque[str] = deque(maxlen=256)

_Span = tuple[int, int]


def _decode_backslash(escape: str) -> str:
    if len(escape) == 2 and escape[1] not in "bfnrt":
        return escape[1]
    code_units = codecs.decode(escape, "unicode_escape")
    return code_units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _decode_percent(escape: str) -> str:
    return unquote(escape, "latin-1" if len(escape) == 3 else "utf-8")


_DECODERS: list[tuple[re.Pattern[str], Callable[[str], str]]] = [
    (re.compile(r"(%(?:[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3}|[0-9a-f]{2}))", re.I | re.A), _decode_percent),
    (re.compile(r"(&(?:#[0-9]{1,8};?|#x[0-9a-f]{1,8};?|\w{2,32};))", re.I | re.A), html.unescape),
    (
        re.compile(
            r"(\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[bfnrt]|\W))"
        ),
        _decode_backslash,
    ),
]
"""Each pattern captures the encoding of one character."""


def register_secrets(secrets: Iterable[str]) -> None:
    """Make every `Redactor` of this process mask `secrets`, which were obtained after it was created."""
    _runtime_secrets.extend(secret for secret in secrets if secret not in _runtime_secrets)


class Redactor:
    """It can be pickled, and used from any thread."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = frozenset(secrets)

    def redact(self, text: str) -> str:
        patterns = _compile_patterns(self.secrets.union(_runtime_secrets.copy()))
        if not patterns:
            return text
        parts: list[str] = []
        position = 0
        for start, end in sorted(_find_spans(text, patterns, _MAX_LAYERS, {})):
            if start >= position:
                parts += text[position:start], MASK
            position = max(position, end)
        return "".join(parts) + text[position:]

    def redact_bytes(self, body: bytes) -> bytes:
        return self.redact(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")


@functools.lru_cache(16)
def _compile_patterns(secrets: frozenset[str]) -> list[re.Pattern[str]]:
    """A form encodes a space as +, and a server may decode + as a space, so they match each other."""
    return [
        re.compile(r"[+\s]".join(map(re.escape, re.split(r"[+\s]", secret))))
        for secret in secrets
        if len(secret) >= _MIN_SECRET_LENGTH
    ]


def _find_spans(
    text: str, patterns: list[re.Pattern[str]], layer_count: int, visited: dict[str, int]
) -> list[_Span]:
    """`visited` has the `layer_count` of each text searched: most orders of decoding give the same text."""
    visited[text] = layer_count
    spans = [match.span() for pattern in patterns for match in pattern.finditer(text)]
    for escape_pattern, decode in _DECODERS if layer_count else ():
        parts = escape_pattern.split(text)
        decoded_parts = parts.copy()
        decoded_parts[1::2] = map(
            {escape: decode(escape) for escape in {*parts[1::2]}}.__getitem__, parts[1::2]
        )
        decoded = "".join(decoded_parts)
        if visited.get(decoded, -1) < layer_count - 1:
            decoded_spans = _find_spans(decoded, patterns, layer_count - 1, visited)
            spans += _map_spans(decoded_spans, decoded_parts, parts) if decoded_spans else ()
    return spans


def _map_spans(spans: list[_Span], decoded_parts: list[str], parts: list[str]) -> list[_Span]:
    """Translate spans in the joined `decoded_parts` to spans in the joined `parts`."""
    decoded_starts, starts = ([0, *accumulate(map(len, texts))] for texts in (decoded_parts, parts))

    def map_offset(offset: int) -> int:
        index = bisect.bisect_right(decoded_starts, offset) - 1
        return starts[index] + offset - decoded_starts[index]

    return [(map_offset(start), map_offset(end)) for start, end in spans]
