"""Seeded random patterns, flags and files, through each method of matching, against the reference programs.

GREP_CASES=2000 runs a longer search.
"""

import os
import random
import subprocess

import pytest

from crawler.pipeline.errors import UsageError
from tests.grep.generate import create_case
from tests.grep.reference import (
    METHODS,
    force_method,
    format_counts,
    needs_awk,
    needs_gnu_grep,
    needs_ripgrep,
    run_grep,
    run_reference,
    write_files,
)

CASE_COUNT = int(os.environ.get("GREP_CASES", "20"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "syntax", [pytest.param("posix", marks=needs_gnu_grep), pytest.param("perl", marks=needs_ripgrep)]
)
async def test_output_equals_gnu_grep_and_ripgrep(syntax, method, tmp_path, monkeypatch):
    force_method(monkeypatch, method)
    match_count = 0
    for index in range(CASE_COUNT):
        rng = random.Random(f"{syntax} {method} {index}")
        patterns, flags, contents = create_case(rng, is_perl=syntax == "perl")
        paths = write_files(tmp_path, contents)
        if (expected := run_reference(patterns, flags, paths)) is not None:
            actual = await run_grep(patterns, flags, paths, block_bytes=rng.choice([60, 300, 10_000]))
            assert actual == expected, f"case {index}: -{flags} {patterns}"
            match_count += bool(actual)
    assert match_count > CASE_COUNT // 5


@pytest.mark.parametrize("is_perl", [False, True])
async def test_engines_agree_on_groups(is_perl, tmp_path, monkeypatch):
    match_count = 0
    for index in range(CASE_COUNT):
        rng = random.Random(f"groups {is_perl} {index}")
        patterns, flags, contents = create_case(rng, is_perl)
        patterns, groups = [f"({pattern})(.?)" for pattern in patterns], rng.choice(["1", "2", "2,1", "0,2"])
        outputs = set()
        for method in ("default", "re2", "polars") if "F" not in flags else ():
            with monkeypatch.context() as context:
                force_method(context, method)
                try:
                    outputs.add(
                        await run_grep(patterns, flags, write_files(tmp_path, contents), group=groups)
                    )
                except UsageError as error:
                    outputs.add(str(error))
        assert len(outputs) <= 1, f"case {index}: -{flags} --group {groups} {patterns}"
        match_count += any(outputs)
    assert match_count > CASE_COUNT // 5


@needs_awk
@pytest.mark.parametrize("method", ["default", "polars"])
async def test_fields_equal_awk(method, tmp_path, monkeypatch):
    force_method(monkeypatch, method)
    pieces = [
        b"a",
        b"b",
        b"x",
        b" ",
        b" ",
        b"  ",
        b"\t",
        b"\r",
        b"\v",
        b"\xff",
        b"\xc2\xa0",
        b"\xc3\xa9",
        b"\n",
    ]
    for index in range(CASE_COUNT):
        rng = random.Random(index)
        paths = write_files(tmp_path, [b"".join(rng.choices([*rng.sample(pieces, 6), b"\n"], k=300))])
        fields, pattern = rng.choices(range(6), k=rng.randint(1, 3)), rng.choice(["", "a"])
        program = f"/{pattern}/ {{ print {', '.join(f'${field}' for field in fields)} }}"
        process = subprocess.run(
            ["awk", program, *paths], capture_output=True, env=os.environ | {"LC_ALL": "C"}
        )
        actual = await run_grep(pattern, "", paths, field=fields, block_bytes=rng.choice([50, 1000]))
        assert actual == format_counts(process.stdout.split(b"\n")[:-1]), f"case {index}: {program}"
