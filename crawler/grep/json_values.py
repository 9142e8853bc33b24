"""The keys of `--json`. Each step handles a batch of lines, so that most loops run in C."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import orjson

_BATCH_ROWS = 256  # the documents of a batch stay in the processor's cache


def extract_json_values(rows: Iterable[tuple[bytes, int]], paths: list[str]) -> tuple[Counter[bytes], int]:
    """Return the counts of the values at `paths` in the lines of `rows`, and of the lines without JSON."""
    counts: Counter[bytes] = Counter()
    not_json_count, rows = 0, iter(rows)
    while batch := list(islice(rows, _BATCH_ROWS)):
        try:
            keys = _extract_keys([line for line, _ in batch], paths)
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            keys = [_extract_key(line, paths) for line, _ in batch]
        for key, (line, count) in zip(keys, batch, strict=True):
            if key is not None:
                counts[key] = counts.get(key, 0) + count
            elif line.strip():
                not_json_count += count
    for key in [key for key in counts if b"\n" in key or b"\r" in key]:
        count = counts.pop(key)
        counts[key.replace(b"\n", b"\\n").replace(b"\r", b"\\r")] += count
    return counts, not_json_count


def _extract_key(line: bytes, paths: list[str]) -> bytes | None:
    try:
        return _extract_keys([line.removeprefix(b"\xef\xbb\xbf")], paths)[0]
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None


def _extract_keys(lines: list[bytes], paths: list[str]) -> Sequence[bytes | None]:
    documents, columns = list(map(orjson.loads, lines)), []
    for path in paths:
        values = _get_values(documents, path)
        if (types := set(map(type, values))) == {str}:
            columns.append(list(map(str.encode, values)))
        elif types <= {int, bool, type(None)}:
            columns.append(list(map(orjson.dumps, values)))
        else:
            columns.append([_format_value(*each, path) for each in zip(values, lines, strict=True)])
    return list(map(b" ".join, zip(*columns, strict=True)))


def _format_value(value: Any, line: bytes, path: str) -> bytes:
    if type(value) is str:
        return value.encode()
    if type(value) is float and abs(value) >= 2**63:  # orjson rounds an integer that exceeds 64 bits
        return str(_get_values([json.loads(line)], path)[0]).encode()
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _get_values(parents: list[Any], path: str) -> list[Any]:
    """Follow a dotted path of names and array indexes. The last name may itself contain dots."""
    name, _, rest = path.partition(".")
    index = int(name) if name.isdecimal() else None
    values = [
        each.get(name)
        if type(each) is dict
        else (each[index] if type(each) is list and index is not None and index < len(each) else None)
        for each in parents
    ]
    if name == path:
        return values
    pairs = zip(parents, _get_values(values, rest) if rest else values, strict=True)
    return [each[path] if type(each) is dict and path in each else value for each, value in pairs]
