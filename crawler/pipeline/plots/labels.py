"""Label text: escaping, width estimates, truncation and axis ticks."""

import math
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from crawler.pipeline.text import escape_control_characters, truncate_text

FONT_SIZE = 12
MAX_TOOLTIP_LENGTH = 300


def _estimate_character_width(character: str) -> float:
    """Return the advance width in em, rounded up from the metrics of Arial."""
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 1.25 if unicodedata.category(character) == "So" else 1.02
    if character in "MWmw@%…ЖШЩЮМФЫжшщюмфыÆŒæœ—":
        return 1
    if character in " .,:;'!|/\\()[]-fijlrtI":
        return 0.34
    return 0.78 if character.isupper() else 0.59 if character.isascii() else 0.66


def estimate_width(text: str) -> float:
    """Return the width of `text` in pixels at `FONT_SIZE`. The viewer's fonts are unknown."""
    return FONT_SIZE * sum(map(_estimate_character_width, text))


def get_max_width(labels: Iterable[str]) -> int:
    return math.ceil(max(map(estimate_width, labels), default=0))


def format_tooltip(term: str) -> str:
    return escape_control_characters(truncate_text(term, MAX_TOOLTIP_LENGTH))


def format_label(term: str, max_width: float) -> str:
    """Fit `term` into `max_width` pixels. The middle is elided, since long terms often share a prefix."""
    label = escape_control_characters(
        term[:MAX_TOOLTIP_LENGTH] + term[MAX_TOOLTIP_LENGTH:][-MAX_TOOLTIP_LENGTH:]
    )
    candidate, length = label, min(len(label), int(max_width) // 3)
    while estimate_width(candidate) > max_width and length > 1:
        length -= 1
        tail_length = length // 3
        candidate = f"{label[: length - tail_length].rstrip()}…{label[len(label) - tail_length :].lstrip()}"
    return candidate


def format_count(count: float) -> str:
    """Abbreviate to three significant digits: 950, 1.25k, 40M."""
    rounded = float(f"{count:.3g}")
    for factor, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rounded >= factor:
            return f"{rounded / factor:g}{suffix}"
    return f"{rounded:g}"


def format_share(share: float) -> str:
    return f"{share * 100:.10f}".rstrip("0").rstrip(".") + "%"


def compute_ticks(maximum: float, max_interval_count: int, min_step: float = 0) -> list[float]:
    """Return evenly spaced round values from 0 to at least `maximum`."""
    maximum = maximum or min_step or 0.01
    unit = 10.0 ** math.floor(math.log10(maximum / max_interval_count))
    step = next(
        unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * max_interval_count >= maximum
    )
    step = max(step, min_step)
    return [step * index for index in range(math.ceil(maximum / step - 1e-9) + 1)]


def label_ticks(ticks: Iterable[float], format_value: Callable[[float], str]) -> list[dict[str, Any]]:
    """Return the ticks in the form of pygal's `x_labels` and `y_labels`."""
    return [{"value": tick, "label": format_value(tick)} for tick in ticks]
