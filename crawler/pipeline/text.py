"""Prepare untrusted text for display."""

import re

# Control codes, line separators, bidirectional embeddings, overrides and isolates, and lone surrogates.
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with the characters that could control a terminal or a page escaped."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL_CHARACTERS, lambda match: ascii(match[0])[1:-1], text)


def truncate_text(text: str, max_characters: int) -> str:
    """Shorten `text` to `max_characters` code points with an ellipsis, between two grapheme clusters."""
    if len(text) <= max_characters:
        return text
    import regex

    # The last cluster of the slice may be incomplete. The ellipsis replaces it.
    return "".join(regex.findall(r"\X", text[:max_characters])[:-1]) + "…"
