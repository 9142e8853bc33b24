"""The options of a job, and every check of them that needs no service."""

import dataclasses
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from crawler.count.models import INEXACT, QUERY_CHANGED
from crawler.pipeline.errors import UsageError

MAX_CONCURRENCY = 10_000
MAX_YEAR_COUNT = 1_000
MATCH_MODES = ("phrase", "all", "any")
ACCEPTABLE_STATUSES = (INEXACT, QUERY_CHANGED)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

if TYPE_CHECKING:
    _Given = TypeVar("_Given")

    class _Text(Generic[_Given]):
        """For type checkers: a field that accepts `_Given` too, and is converted to a string."""

        def __get__(self, instance: object, owner: object) -> str | None: ...

        def __set__(self, instance: object, value: _Given | str | None) -> None: ...


_UNSET: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Search:
    """The request and its limits. Each field is the `run` option of the same name; times are in seconds."""

    url: str | None = None
    service: str | None = None
    description: str | None = None
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    data: "_Text[Mapping[str, Any]]" = _UNSET
    count_path: str | None = None

    field: "_Text[Sequence[str]]" = _UNSET
    raw: bool = False
    query: "_Text[Mapping[str, Any]]" = _UNSET
    match: Literal["phrase", "all", "any"] = "phrase"
    synonyms: str | None = None
    exclude: str | None = None
    years: "_Text[int | range]" = _UNSET
    date_field: str | None = None
    cross: str | os.PathLike[str] | Iterable[str | int] | None = None
    """A file, or the terms themselves."""

    control: str | None = None
    accept: Sequence[str] = ()

    cacert: "_Text[os.PathLike[str]]" = _UNSET
    cert: "_Text[os.PathLike[str]]" = _UNSET
    key: "_Text[os.PathLike[str]]" = _UNSET
    insecure: bool = False
    header_command: str | None = None

    concurrency: int | None = None
    rate: "_Text[float]" = _UNSET
    timeout: float = 30
    retries: int = 5
    max_outage: float = 600
    max_requests: int | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        """Convert each value to the type that the command line gives, or raise `UsageError`."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                convert = _CONVERTERS.get(field.name, require_text)
                object.__setattr__(self, field.name, convert(field.name, value))


def resolve_search(search: Search | str) -> Search:
    """Validate `search` and read its `@FILE` values. Call it once a job. A string is a URL template."""
    if isinstance(search, str):
        search = Search(url=search)
    if not isinstance(search, Search):
        raise create_type_error("search", "a Search or a URL template", search)
    _validate_ranges(search)
    _validate_combinations(search)
    return dataclasses.replace(
        search, data=_read_template("--data", search.data), query=_read_template("--query", search.query)
    )


def parse_years(text: str) -> range:
    """Parse `2000-2025`, which includes both years, or `2020`."""
    match = re.fullmatch(r"\s*([1-9][0-9]{3})\s*(?:[-–]\s*([1-9][0-9]{3})\s*)?", text)
    if not match:
        raise UsageError(f"--years must be a four-digit year or a range such as 2000-2025, got {text!r}")
    years = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not years:
        raise UsageError(f"--years must start with the earlier year, got {text!r}")
    if len(years) > MAX_YEAR_COUNT:
        raise UsageError(f"--years must cover at most {MAX_YEAR_COUNT:,} years, got {len(years):,}")
    return years


def parse_max_age(value: str | float | timedelta) -> float:
    """Return the seconds of a duration such as `30d`. A number is seconds."""
    if isinstance(value, str):
        match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])|0", value.strip())
        if not match:
            raise UsageError(f"--max-age must be a number and s, m, h, d or w, such as 30d, got {value!r}")
        return float(match[1]) * _UNIT_SECONDS[match[2]] if match[1] else 0
    seconds = value.total_seconds() if isinstance(value, timedelta) else _require_number("max_age", value)
    if not seconds >= 0:
        raise UsageError(f"max_age must be at least 0 seconds, got {seconds:g}")
    return seconds


def _validate_ranges(search: Search) -> None:
    if search.concurrency is not None and not 1 <= search.concurrency <= MAX_CONCURRENCY:
        raise UsageError(f"--concurrency must be from 1 to {MAX_CONCURRENCY:,}, got {search.concurrency}")
    if not 0 < search.timeout < math.inf:
        raise UsageError(f"--timeout must be finite and greater than 0 seconds, got {search.timeout:g}")
    for option, value, minimum in (
        ("--max-outage", search.max_outage, 0),
        ("--retries", search.retries, 0),
        ("--max-requests", search.max_requests, 1),
        ("--workers", search.workers, 1),
    ):
        if value is not None and not value >= minimum:
            raise UsageError(f"{option} must be at least {minimum}, got {value:g}")
    for option, values, choices in (
        ("--match", [search.match], MATCH_MODES),
        ("--accept", search.accept, ACCEPTABLE_STATUSES),
    ):
        if unknown := [value for value in values if value not in choices]:
            raise UsageError(f"{option} must be one of {', '.join(choices)}, got {unknown[0]!r}")
    for name in ("query", "synonyms", "exclude", "date_field", "cross", "control"):
        text = getattr(search, name)
        if isinstance(text, str) and not text.strip():
            raise UsageError(f"--{name.replace('_', '-')} must not be empty")
    if search.years is not None:
        parse_years(search.years)


def _validate_combinations(search: Search) -> None:
    if search.description and (search.url or search.service or search.data):
        raise UsageError("--description supplies the request: omit --url, --service and --data")
    if search.date_field and not search.years:
        raise UsageError("--date-field requires --years")
    if search.key and not search.cert:
        raise UsageError("--key requires --cert")


def _read_template(option: str, value: str | None) -> str | None:
    if not (value and value.startswith("@")):
        return value
    path = value[1:]
    try:
        # A final line break belongs to the editor. In a form body it would join the last value.
        text = Path(path).read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise UsageError(f"{option}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"{option}: {path} is not valid UTF-8 text") from None
    if not text.strip():
        raise UsageError(f"{option}: {path} is empty")
    return text


def create_type_error(parameter: str, expected: str, value: object) -> UsageError:
    """The value is not quoted, since it may be a secret."""
    return UsageError(f"{parameter} must be {expected}, got {type(value).__name__}")


def require_text(parameter: str, value: object) -> str:
    if not isinstance(value, str):
        raise create_type_error(parameter, "a str", value)
    return value


def require_path(parameter: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise create_type_error(parameter, "a str or a path", value)
    if not value:
        raise UsageError(f"{parameter} must not be an empty path")
    return os.fsdecode(value)


def require_integer(parameter: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise create_type_error(parameter, "an int", value)
    return int(value)


def require_flag(parameter: str, value: object) -> bool:
    if not isinstance(value, int):
        raise create_type_error(parameter, "a bool", value)
    return bool(value)


def require_iterable(parameter: str, value: object) -> Iterable[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise create_type_error(parameter, "a list or another iterable", value)
    if hasattr(value, "columns") and hasattr(value, "shape"):  # pandas would yield the column names
        raise UsageError(f"{parameter} is a data frame: pass one of its columns, or use count_frame")
    return value


def convert_terms(parameter: str, values: Iterable[object], start: int = 0) -> list[str]:
    """Return `values` as strings. `start` is the position of the first, for the error message."""
    return [
        value if type(value) is str else _convert_term(f"{parameter}[{index}]", value)
        for index, value in enumerate(values, start)
    ]


def _convert_term(parameter: str, value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # the text of a subclass, such as NumPy's or an enum
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise create_type_error(parameter, "a str or an int", value)
    return str(int(value))


def _require_number(parameter: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise create_type_error(parameter, "a number", value)
    return float(value)


def _convert_names(parameter: str, value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else require_iterable(parameter, value)
    return tuple(require_text(f"{parameter}[{index}]", item) for index, item in enumerate(values))


def _convert_headers(parameter: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping | None):
        raise create_type_error(parameter, "a mapping of names to values", value)
    return {
        require_text(f"each name in {parameter}", name): require_text(f"{parameter}[{name!r}]", text)
        for name, text in (value or {}).items()
    }


def _convert_json(parameter: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, Mapping):
        raise create_type_error(parameter, "a str or a dict", value)
    try:
        return json.dumps(dict(value), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{parameter} cannot be written as JSON: {error}") from None


def _convert_rate(parameter: str, value: object) -> str:
    if isinstance(value, str):
        return value
    per_second = _require_number(parameter, value)
    if not 0 < per_second < math.inf:
        raise UsageError(f"{parameter} must be finite and greater than 0, got {per_second:g}")
    return f"{per_second:.0f}/s" if per_second.is_integer() else f"1/{1 / per_second:.9f}s"


def _convert_years(parameter: str, value: object) -> str:
    if isinstance(value, range) and value and value.step == 1:
        return f"{value[0]}-{value[-1]}"
    if not isinstance(value, str | numbers.Integral):
        raise create_type_error(parameter, 'a str such as "2000-2025", an int or a range with step 1', value)
    return str(value)


def _convert_cross(parameter: str, value: object) -> str | tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        return require_path(parameter, value)
    return tuple(convert_terms(parameter, require_iterable(parameter, value)))


_CONVERTERS: dict[str, Callable[[str, object], object]] = {
    "headers": _convert_headers,
    "field": lambda parameter, value: ",".join(_convert_names(parameter, value)),
    "accept": _convert_names,
    "rate": _convert_rate,
    "years": _convert_years,
    "cross": _convert_cross,
    **dict.fromkeys(("data", "query"), _convert_json),
    **dict.fromkeys(("raw", "insecure"), require_flag),
    **dict.fromkeys(("cacert", "cert", "key"), require_path),
    **dict.fromkeys(("timeout", "max_outage"), _require_number),
    **dict.fromkeys(("concurrency", "retries", "max_requests", "workers"), require_integer),
}
