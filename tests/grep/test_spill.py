"""Keys that exceed --memory."""

import random
import tempfile
from collections import Counter

import pytest

from crawler.grep import spill
from crawler.pipeline.errors import Stopped
from tests.grep.reference import force_method, format_counts, run_grep


@pytest.fixture(params=[b"\xff", "é".encode()])
def keys(request, tmp_path, monkeypatch):
    rng = random.Random(1)
    pieces = [b"\0", b"\t", b'"', b"\r", "日".encode(), request.param, b"a long common part"]
    keys = [b"".join(rng.choices(pieces, k=rng.randint(0, 7))) for _ in range(30_000)]
    (tmp_path / "text").write_bytes(b"\n".join(keys) + b"\n")
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    force_method(monkeypatch, "polars" if request.param == b"\xff" else "default")
    return keys


@pytest.mark.parametrize(("sort", "top"), [("count", None), ("count", 5000), ("key", None), ("key", 5000)])
@pytest.mark.parametrize("memory", [None, 400_000])
async def test_spilling_does_not_change_the_result(memory, sort, top, keys, tmp_path, monkeypatch):
    spilled_frames, write_frame = [], spill.SpillFile.write_frame
    monkeypatch.setattr(
        spill.SpillFile, "write_frame", lambda *args: spilled_frames.append(1) or write_frame(*args)
    )
    actual = await run_grep("", "", tmp_path / "text", memory=memory, sort=sort, top=top, block_bytes=50_000)
    expected = format_counts(keys).split(b"\n")[:-1]
    if sort == "key":
        expected = [b"%7d %s" % (count, key) for key, count in sorted(Counter(keys).items())]
    assert actual.split(b"\n")[:-1] == expected[:top]
    assert bool(spilled_frames) == bool(memory)


async def test_a_missing_temporary_directory(keys, tmp_path):
    (tmp_path / "spill").rmdir()
    with pytest.raises(Stopped, match="TMPDIR"):
        await run_grep("", "", tmp_path / "text", memory=1000)


@pytest.mark.parametrize("min_length", [0, 7, 8, 15, 16, 30])
async def test_keys_are_sorted_by_every_byte_after_a_common_prefix(min_length, tmp_path, monkeypatch):
    force_method(monkeypatch, "polars")
    monkeypatch.setattr(spill, "_ROW_BYTES", 50_000)  # many pages, most of them with a single count
    rng = random.Random(min_length)
    keys = [
        "id=" + "".join(rng.choices("\0aé", [1, 30, 1], k=min_length + rng.randint(0, 4)))
        for _ in range(3000)
    ]
    (tmp_path / "text").write_text("\n".join(keys), "utf-8")
    assert await run_grep("", "", tmp_path / "text") == format_counts(keys)
