"""The fast path for an ordinary feed: it builds no tree and does not release the GIL.

It follows the markup from the first byte to the count, so it skips text that only resembles a count.
It does not check that the rest is well-formed, and leaves every unusual response to the parsers.
Searches of the whole body use StringZilla, which is about ten times as fast as `bytes`.
"""

import re

from stringzilla import contains, count, find, rfind

from crawler.count.response.documents import MAX_XML_DEPTH

_NAME = rb"[\w:.-]++"
_ATTRIBUTES = rb"""(?: \s [^"'<>/]++ (?: (?:"[^"]*+" | '[^']*+') [^"'<>/]*+ )*+ )?+"""
_TEXT = rb"[^<]*+ (?: (?:<!\[CDATA\[.*?\]\]> | <!--.*?-->) [^<]*+ )*+"


def _create_element_pattern(content: bytes) -> bytes:
    return rb"<%b %b (?: /> | > %b </%b> )" % (_NAME, _ATTRIBUTES, content, _NAME)


_LEAF = _create_element_pattern(_TEXT)
_BRANCH = _create_element_pattern(rb"%b (?: %b %b )*+" % (_TEXT, _LEAF, _TEXT))
_PARTS = {b"attributes": _ATTRIBUTES, b"text": _TEXT, b"branch": _BRANCH}
_START = re.compile(
    rb"""(?:\xef\xbb\xbf)?+ (?: \s*+ (?:<\?[^>]*+> | <!--.*?-->) )*+ \s*+
    (?: <(rss|rdf:RDF) %(attributes)b > \s*+ <channel %(attributes)b >
      | <((?:atom:)?feed) %(attributes)b > )"""
    % _PARTS,
    re.X | re.S,
)
_match_plain_total = re.compile(
    rb"""(?: [^<]*+ < (?!totalResults) \w++ > [^<]*+ </ [^>]++ > )*+ [^<]*+
    <((?:\w++:)?+totalResults)> ([0-9]{1,18}+) </\1>""",
    re.X,
).match
"""The usual case of `_TOTAL`: only text elements without attributes precede the total."""
_TOTAL = re.compile(
    rb"""(?: %(text)b %(branch)b )*?
    %(text)b <((?:\w++:)?+totalResults) %(attributes)b > \s*+ ([0-9]{1,18}+) \s*+ </\1>"""
    % _PARTS,
    re.X | re.S,
)
_MAX_HEAD_BYTES = 8192
_EXCLAMATION_MARK = ord("!")
_TEXT_DELIMITERS = ((b"<![CDATA[", b"]]>"), (b"<!--", b"-->"))
_SAMPLE_BYTES, _MAX_SAMPLE_TAGS = 512, 32
"""Denser markup than this after the count goes to the parser, which enforces the nesting limit."""


class FeedScanner:
    """It remembers the last feed's bytes up to its root's start tag, which a service seldom varies."""

    def __init__(self) -> None:
        self._last_start = b"<feed>", b"</feed>", True

    def scan(self, body: bytes) -> int | None:
        start, end_tag, is_atom = self._last_start
        if not body.startswith(start):
            root = _START.match(body, 0, _MAX_HEAD_BYTES)
            if not root:
                return None
            start, end_tag, is_atom = self._last_start = root[0], b"</%b>" % (root[1] or root[2]), not root[1]
        offset = len(start)
        total = _match_plain_total(body, offset, _MAX_HEAD_BYTES) or _TOTAL.match(
            body, offset, _MAX_HEAD_BYTES
        )
        if not total or not (body.endswith(end_tag) or body[-64:].rstrip().endswith(end_tag)):
            return None
        if count(body, b"totalResults") != 2 or contains(body, b"<error"):
            return None
        if (is_atom and contains(body, b"/api/errors")) or (
            _EXCLAMATION_MARK in body and _ends_inside_text(body)
        ):
            return None
        offset = total.end()
        if (
            count(body, b"<", offset, offset + _SAMPLE_BYTES) > _MAX_SAMPLE_TAGS
            and count(body, b"<") > MAX_XML_DEPTH
        ):
            return None
        return int(total[2])


def _ends_inside_text(body: bytes) -> bool:
    """Whether the end tag may be inside a truncated CDATA section or comment."""
    return any(find(body, start, rfind(body, end) + 1) >= 0 for start, end in _TEXT_DELIMITERS)
