"""Chooses a job's expansion, and reads the other terms of `--cross`."""

import dataclasses
from collections.abc import Sequence
from typing import cast

from crawler.count.config import Search, parse_years
from crawler.count.expansion.cross import CrossExpansion, Operand
from crawler.count.expansion.years import YearExpansion, get_values
from crawler.count.plan import Plan
from crawler.count.query.template import is_valid_unicode
from crawler.count.records import InputOptions, MissingColumnError, RecordSource, create_batch
from crawler.pipeline.errors import UsageError
from crawler.pipeline.progress import Progress
from crawler.pipeline.source import find_files, is_same_file, iterate_in_thread
from crawler.pipeline.tables.formats import get_input_format

MAX_OTHER_TERMS = 100_000


async def create_expansion(
    plan: Plan, input: str | None, options: InputOptions, progress: Progress
) -> YearExpansion | None:
    """`input` and `options` are those of the job's records."""
    search = plan.search
    years = parse_years(search.years) if search.years else None
    if search.cross is None:
        return YearExpansion(plan, years, progress) if years else None
    # A daemon thread, since the file may be a pipe that never ends.
    (others,) = [
        others async for others in iterate_in_thread(map(_read_others, [search], [input], [options]))
    ]
    if not others:
        raise UsageError("--cross has no terms")
    if len(others) > MAX_OTHER_TERMS:
        raise UsageError(f"--cross takes at most {MAX_OTHER_TERMS:,} terms: give the longer list as INPUT")
    if not is_valid_unicode("".join(other.term for other in others)):
        raise UsageError("cross has a term that is not valid Unicode")
    return CrossExpansion(plan, years or [None], others, progress)


def _read_others(search: Search, input: str | None, options: InputOptions) -> list[Operand]:
    if not isinstance(search.cross, str):
        return [Operand(term) for term in create_batch(cast(Sequence[str], search.cross)).terms]
    files = find_files([search.cross])
    if not (input and is_same_file(input, search.cross)):
        is_table = get_input_format(search.cross) not in (None, "text")
        options = InputOptions(column=options.column if is_table else None, encoding=options.encoding)
    options = dataclasses.replace(options, keep_columns=False, limit=MAX_OTHER_TERMS + 1)
    columns = {field: name for field in ("synonyms", "exclude") if (name := getattr(search, field))}
    while options.column:  # each of the input's columns applies only if this file has it too
        try:
            names = list(columns.values())
            return _read_operands(RecordSource(files, options, names, names), list(columns))
        except MissingColumnError as error:
            if error.column in columns.values():
                columns = {field: name for field, name in columns.items() if name != error.column}
                continue
            try:
                return _read_operands(RecordSource(files, dataclasses.replace(options, column=None)), [])
            except UsageError:
                raise UsageError(f"--cross takes a list, or a table with INPUT's --column: {error}") from None
    return _read_operands(RecordSource(files, options), [])


def _read_operands(source: RecordSource, fields: Sequence[str]) -> list[Operand]:
    others = []
    for batch in source:
        for index, result in batch.known_results.items():
            raise UsageError(f"--cross, row {batch.line_numbers[index]}: {result.detail}")
        others += [
            Operand(**dict(zip(["term", *fields], get_values(key), strict=True))) for key in batch.keys
        ]
    return others
