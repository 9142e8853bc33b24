"""Run each fenced `sh` or `python` example of the docs that needs only loopback, and compare its output.

The expected standard output is the `text` block that comes next, in which `...` matches anything. With no
such block, the example must print nothing. Attributes follow the language of a block: `exit=N` is the
expected exit status, `skip` excludes an example, and `file=NAME` writes the block to that file for every
example of the page. Each example runs in its own copy of tests/fixtures/docs.
"""

import doctest
import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.command import get_environment

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_NEEDS_SERVER = r"""--(service|scheduler)|(service|scheduler)(=|["']:)|://(?!localhost:8000)"""


class Block(NamedTuple):
    language: str
    attributes: dict[str, str]
    text: str
    line_number: int


def parse_blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in re.finditer(r"^```(\w*)([^\n]*)\n(.*?)^```", text, re.M | re.S):
        attributes = dict(word.partition("=")[::2] for word in match[2].split())
        yield Block(match[1], attributes, match[3], text.count("\n", 0, match.start()) + 1)


def find_examples(page):
    blocks = list(parse_blocks(page))
    files = {block.attributes["file"]: block.text for block in blocks if "file" in block.attributes}
    for block, next_block in itertools.pairwise([*blocks, Block("", {}, "", 0)]):
        if block.language not in ("sh", "python") or block.attributes.keys() & {"skip", "file"}:
            continue
        if re.search(_NEEDS_SERVER, block.text, re.I):
            continue
        has_output = next_block.language == "text" and "file" not in next_block.attributes
        marks = [pytest.mark.external] if "workers" in block.text else []
        expected = next_block.text if has_output else ""
        yield pytest.param(block, files, expected, id=f"{page.stem}-{block.line_number}", marks=marks)


def normalize_output(text):
    return "\n".join(line.rstrip() for line in text.rstrip().splitlines())


@pytest.mark.parametrize(
    ("example", "files", "expected"), [item for page in PAGES for item in find_examples(page)]
)
def test_an_example_prints_what_the_docs_show(service, tmp_path, example, files, expected):
    directory = shutil.copytree(ROOT / "tests/fixtures/docs", tmp_path / "example")
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    code = example.text.replace("http://localhost:8000", service.base)
    if example.language == "sh":
        prelude = (
            f'python() {{ {shlex.quote(sys.executable)} "$@"; }}; crawler() {{ python -m crawler "$@"; }}\n'
        )
        arguments = ["bash", "-eo", "pipefail", "-c", prelude + code]
    else:
        arguments = [sys.executable, "-c", code]
    process = subprocess.run(
        arguments, cwd=directory, env=get_environment(), input="", capture_output=True, encoding="utf-8"
    )
    assert process.returncode == int(example.attributes.get("exit", 0)), process.stderr
    actual = normalize_output(process.stdout.replace(service.base, "http://localhost:8000"))
    if not doctest.OutputChecker().check_output(normalize_output(expected), actual, doctest.ELLIPSIS):
        assert actual == normalize_output(expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors
