"""Unrestricted fuzzing of the parsers and the translation: python -m tests.grep.fuzz SECONDS [SEED]

Patterns are random sequences of syntax tokens, so many are invalid. Each difference from GNU grep, or from
ripgrep under -P, is minimized and printed. docs/grep.md lists the differences that are intended.
"""

import asyncio
import logging
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from crawler.grep.regex.engines import encode_text
from crawler.pipeline.errors import UsageError
from tests.grep import generate
from tests.grep.reference import METHODS, force_method, run_grep, run_reference

CHARACTERS = [*"aaabbA1_ .-]:,", "é", "ſ", "—", "\u0301", "\r", "\udce9", "\udc80"]
TOKENS = [*CHARACTERS[:-3], *"(())||*+?^$.[[]{}\\", "[^", "{2}", "{1,2}", "{,2}", r"\b", r"\B", r"\<", r"\>"]
TOKENS += generate.WORD_SETS + generate.OTHER_SETS[:10]
PERL_TOKENS = [
    *generate.PERL_SETS,
    "(?:",
    "(?i)",
    "(?U)",
    "(?x)",
    "(?P<n>",
    "*?",
    "+?",
    "&&",
    "--",
    r"\A",
    r"\z",
]
REJECTED_BY_DESIGN = ("add -P", "back-reference", "look-around")


async def compare_outputs(tokens, lines, flags, path):
    """Return both outputs if they differ. None stands for a rejected pattern."""
    path.write_bytes(encode_text("".join("".join(line) + "\n" for line in lines)))
    try:
        expected = run_reference(["".join(tokens)], flags, [path])
        actual = await run_grep("".join(tokens), flags, path)
    except subprocess.TimeoutExpired:
        return None
    except UsageError as error:
        actual = expected if any(cause in str(error) for cause in REJECTED_BY_DESIGN) else None
    return (actual, expected) if actual != expected else None


async def minimize_case(tokens, lines, flags, path):
    """Remove each item in place whose removal preserves a difference."""
    for items in (lines, tokens, lines, None, tokens):
        for sequence in lines if items is None else [items]:
            for index in reversed(range(len(sequence))):
                item = sequence.pop(index)
                if not await compare_outputs(tokens, lines, flags, path):
                    sequence.insert(index, item)


async def run_fuzzer(seconds, seed, path):
    rng, deadline, case_count, difference_count = random.Random(seed), time.monotonic() + seconds, 0, 0
    while time.monotonic() < deadline:
        flags = "".join(
            flag
            for flag, probability in zip("Poiw", (0.5, 0.5, 0.2, 0.25), strict=True)
            if rng.random() < probability
        )
        tokens = rng.choices(TOKENS + PERL_TOKENS * ("P" in flags), k=rng.randint(1, 6))
        alphabet = rng.sample(CHARACTERS, 6)
        lines = [rng.choices(alphabet, k=rng.randint(0, 8)) for _ in range(12)]
        with pytest.MonkeyPatch.context() as monkeypatch:
            force_method(monkeypatch, method := rng.choice(list(METHODS)))
            case_count += 1
            if await compare_outputs(tokens, lines, flags, path):
                difference_count += 1
                await minimize_case(tokens, lines, flags, path)
                outputs = await compare_outputs(tokens, lines, flags, path)
                print(
                    f"-{flags} {''.join(tokens)!r} {list(map(''.join, lines))} {outputs} ({method})",
                    flush=True,
                )
    print(f"{difference_count} differences in {case_count} cases")


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(run_fuzzer(float(sys.argv[1]), " ".join(sys.argv[2:]), Path(directory, "text")))
