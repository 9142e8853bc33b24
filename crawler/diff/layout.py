"""Find the term, the count and the other columns of interest in the header of a result file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from crawler.pipeline.errors import UsageError

KEY_COLUMNS = "^key:(?s:.*)$"
"""Selects the key columns of a frame."""
_DIMENSION_MARKERS = {"other": "jaccard", "year": "share"}
"""For each further key, a column that `run` writes only with it. An input may have its own `year`."""
_OUTPUT_NAMES = ("old", "new", "delta", "ratio", "change", "weight")


@dataclass(frozen=True)
class Layout:
    """Column indexes."""

    keys: dict[str, int]
    """The columns that identify a row, by their name in the output. The first is `term`."""
    count: int
    status: int | None
    weight: int | None
    has_years: bool
    has_input_columns: bool
    """Whether columns that are not in `keys` could tell repeated terms apart."""

    def get_indexes(self) -> dict[str, int]:
        optional = {"status": self.status, "weight": self.weight}
        indexes = {get_key_column(name): index for name, index in self.keys.items()} | {"count": self.count}
        return indexes | {name: index for name, index in optional.items() if index is not None}


def get_key_column(name: str) -> str:
    """Return the internal name of a key column, which cannot collide with a computed column."""
    return f"key:{name}"


def resolve_layout(
    names: Sequence[str], columns: Sequence[str], weight: str | None, file_name: str
) -> Layout:
    """`run` writes its columns after those of its input, and adds a suffix to a name that is taken."""
    folded_names = [name.strip().casefold() for name in names]
    base_names = [re.sub(r"(_\d+)+$", "", name) for name in folded_names]
    last_indexes = {name: index for index, name in enumerate(base_names)}
    if (count := last_indexes.get("count")) is None:
        raise UsageError(f"{file_name} is not a result of `crawler run`: it has no count column")
    # If the columns were reordered, such as by sorting JSON keys, only their names tell them apart.
    is_reordered = last_indexes.get("term", 0) > count and "term" not in folded_names[:count]
    results = {name: index for name, index in last_indexes.items() if is_reordered or index > count}
    dimensions = {
        name: last_indexes[name]
        for name, marker in _DIMENSION_MARKERS.items()
        if name in last_indexes and marker in results
    }
    input_indexes = [last_indexes["term"]] if is_reordered else range(count)
    input_names = {index: folded_names[index] for index in input_indexes if index not in dimensions.values()}

    def find_column(name: str, candidates: Mapping[int, str]) -> int | None:
        matches = (index for index, other in candidates.items() if other == name.strip().casefold())
        numbered = (index for index in candidates if str(index + 1) == name)
        return next(matches, next(numbered, None))

    choices = ", ".join(names[index] for index in input_names) or "none"
    other_names = {index: name for index, name in enumerate(folded_names) if index != count}
    weight_index = None if weight is None else find_column(weight, other_names)
    term_indexes = [index for index in input_names if index != weight_index]
    term = term_indexes[0] if len(term_indexes) == 1 else find_column("term", input_names)
    # In a plain result, a single --column names the column of the other file.
    if term is not None and (not columns or (len(columns) == 1 and list(input_names.values()) == ["term"])):
        keys = {"term": term}
    elif columns:
        keys = {}
        for column in columns:
            if (index := find_column(column, input_names)) is None:
                raise UsageError(f"{file_name} has no column {column!r}; its input columns are: {choices}")
            if index not in keys.values():
                name = names[index] if keys else "term"
                keys[f"{name}_2" if name in (*keys, *dimensions, *_OUTPUT_NAMES) else name] = index
    else:
        raise UsageError(
            f"{file_name} has no column `term`: name it with --column; its input columns are: {choices}"
        )
    return Layout(
        keys=keys | dimensions,
        count=count,
        status=results.get("status"),
        weight=weight_index,
        has_years="year" in dimensions,
        has_input_columns=len(input_names) > len(keys),
    )
