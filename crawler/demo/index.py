"""Phrase search over a few texts."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"#?\w+(?:[&/|-]\w+)*[+#%]*")
"""`C++`, `AT&T` and `TCP/IP` are single tokens."""


def split_tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def _normalize_text(text: str) -> str:
    return f" {' '.join(split_tokens(text))} "


class PhraseIndex:
    def __init__(self, texts: Iterable[str]) -> None:
        self._normalized_texts = {text: _normalize_text(text) for text in texts}

    def find_texts(self, phrase: str) -> list[str]:
        """Return the texts in which the tokens of `phrase` are adjacent, ignoring case."""
        normalized_phrase = _normalize_text(phrase)
        return [
            text for text, normalized in self._normalized_texts.items() if normalized_phrase in normalized
        ]
