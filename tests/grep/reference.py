"""The reference programs, and the job run in this process."""

import contextlib
import math
import os
import shutil
import subprocess
from collections import Counter

import pytest

from crawler.grep import mapper, matcher, prefilter
from crawler.grep.config import Job
from crawler.grep.job import iterate_pages
from crawler.grep.output import create_formatter
from crawler.grep.regex import pattern
from crawler.grep.regex.engines import encode_text
from crawler.grep.splits import BLOCK_BYTES

FLAGS = {
    "i": "ignore_case",
    "v": "invert",
    "w": "whole_words",
    "o": "only_matching",
    "F": "fixed",
    "P": "perl",
}
UTF8 = {**os.environ, "LC_ALL": "C.UTF-8"}

_POLARS = [(mapper, "_MIN_POLARS_BYTES", 0), (mapper, "_MAX_PYTHON_SECONDS", -1)]
_PREFILTER = [(mapper, "_MIN_PREFILTER_BYTES", 0), (prefilter, "_FREE_HITS", math.inf)]
_LITERAL_LISTS = [(pattern, "_MIN_LITERAL_LIST_LENGTH", 1)]
# The settings that force each method of matching on small inputs.
METHODS = {
    "default": [],
    "re2": [(matcher, "_MAX_BACKTRACKING_SIZE", 0)],
    "polars": _POLARS,
    "prefilter": _PREFILTER,
    "literal lists": _LITERAL_LISTS + _PREFILTER,
    "literal lists in polars": _LITERAL_LISTS + _POLARS,
}


def force_method(monkeypatch, name):
    for setting in METHODS[name]:
        monkeypatch.setattr(*setting)


def _has_gnu_grep():
    if not shutil.which("grep"):
        return False
    version = subprocess.run(["grep", "--version"], capture_output=True).stdout
    count = subprocess.run(["grep", "-c", "^.$"], input="é".encode(), capture_output=True, env=UTF8).stdout
    return version.startswith(b"grep (GNU grep)") and count == b"1\n"


needs_gnu_grep = pytest.mark.skipif(not _has_gnu_grep(), reason="needs GNU grep and the C.UTF-8 locale")
needs_ripgrep = pytest.mark.skipif(not shutil.which("rg"), reason="needs ripgrep")
needs_awk = pytest.mark.skipif(not shutil.which("awk"), reason="needs awk")


def format_counts(keys):
    """The output of `sort | uniq -c | sort -nr` for these lines."""
    counts = Counter(encode_text(key) if isinstance(key, str) else key for key in keys)
    return b"".join(
        b"%7d %s\n" % row for row in sorted(zip(counts.values(), counts, strict=True), reverse=True)
    )


def run_reference(patterns, flags, paths):
    """The pipeline's output with GNU grep, or with ripgrep under -P. None if it rejects the patterns."""
    if "P" in flags:
        command = ["rg", "--no-config", "--encoding=none", f"-aIN{flags.replace('P', '')}"]
    else:
        command = ["grep", f"-ah{flags}" + ("" if "F" in flags else "E")]
    options = [b"--regexp=" + encode_text(text) if text else b"--regexp=" for text in patterns]
    process = subprocess.run([*command, *options, *paths], capture_output=True, env=UTF8, timeout=30)
    lines = process.stdout.split(b"\n")[:-1]
    # ripgrep prints empty matches, which are never counted.
    return (
        format_counts(filter(None, lines) if "o" in flags else lines)
        if process.returncode in (0, 1)
        else None
    )


async def run_grep(patterns, flags, paths, *, block_bytes=BLOCK_BYTES, **options):
    job = Job(patterns, paths, **{FLAGS[flag]: True for flag in flags}, **options)
    _, format_page = create_formatter("uniq")
    async with contextlib.aclosing(iterate_pages(job, block_bytes=block_bytes)) as pages:
        return b"".join([format_page(page) async for page in pages])


def write_files(directory, contents):
    paths = [directory / str(index) for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths
