"""Files of every kind, and files that change while they are read."""

import asyncio
import bz2
import gzip
import lzma
import os
from pathlib import Path

import pytest

from crawler.grep import splits
from crawler.grep.mapper import Mapper
from crawler.pipeline.archives import compress
from crawler.pipeline.errors import UsageError
from crawler.pipeline.progress import Progress
from tests.grep.reference import format_counts, run_grep

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: compress(data, "zstd"),
}
LINES = [b"line %d" % (number * number % 97) for number in range(3000)]
TEXT = b"\n".join(LINES) + b"\n"
FIXTURES = Path(__file__).parent.parent / "fixtures/inputs"


@pytest.mark.parametrize(
    "name",
    ["padded-streams.xz", "trailing-newline.gz", "long-window.zst", "logs.zip", "logs.tar.gz", "utf16.log"],
)
async def test_archives_and_encodings(name):
    assert await run_grep("^GET", "", FIXTURES / name) == b"      2 GET /a\n      1 GET /c\n      1 GET /b\n"


@pytest.mark.parametrize(
    ("name", "cause"), [("damaged-second-member.bz2", "damaged"), ("access.lz4", "lz4 format")]
)
async def test_unreadable_archives(name, cause):
    with pytest.raises(UsageError, match=f"{name}: .*{cause}"):
        await run_grep("^GET", "", FIXTURES / name)


async def test_the_searches_in_an_access_log():
    actual = await run_grep("", "", FIXTURES / "searches.log", query_param="q", normalize=True)
    assert actual == b"      2 rain coat\n      1 boots\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
async def test_a_bom_selects_the_encoding(encoding, encode, tmp_path):
    (tmp_path / "text").write_bytes(encode(("\ufeff" + "😀\u0a0a\n" * 500 + "end").encode(encoding)))
    assert await run_grep("", "", tmp_path, block_bytes=101) == format_counts(["😀\u0a0a"] * 500 + ["end"])


async def test_invalid_utf16_is_an_error(tmp_path):
    (tmp_path / "text").write_bytes("line".encode("utf-16")[:-1])
    with pytest.raises(UsageError, match="text: it has a BOM, but is not valid utf-16"):
        await run_grep("", "", tmp_path)


@pytest.mark.parametrize("suffix", COMPRESSORS)
async def test_progress_covers_every_archive(suffix, tmp_path):
    for name in (f"a.{suffix}", f"b.{suffix}", "no-suffix"):
        (tmp_path / name).write_bytes(COMPRESSORS[suffix](TEXT[:1001]) + COMPRESSORS[suffix](TEXT[1001:-1]))
    progress = Progress(unit="bytes")
    assert await run_grep("line", "", tmp_path, block_bytes=900, progress=progress) == format_counts(
        LINES * 3
    )
    assert progress.done == progress.total == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert (progress.counters["files"], progress.gauges["files_total"], progress.counters["matches"]) == (
        3,
        3,
        9000,
    )
    assert progress.top[0] == (186, "line 96")


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("missing_bytes", [1, 30])
async def test_a_truncated_archive_is_an_error(suffix, missing_bytes, tmp_path):
    (tmp_path / "archive").write_bytes(COMPRESSORS[suffix](TEXT)[:-missing_bytes])
    with pytest.raises(UsageError, match=r"archive: .* is damaged"):
        await run_grep("line", "", tmp_path)


@pytest.mark.parametrize(
    ("path", "options", "names"),
    [
        (".", {}, ["a.log", ".hidden", "sub/.deep/b.log"]),
        ("link", {}, ["a.log"]),
        (".", {"follow_links": True}, ["a.log", "a.log", ".hidden", "sub/.deep/b.log"]),
        (".", {"include": "*.log"}, ["a.log", "sub/.deep/b.log"]),
        (".", {"include": "*.log", "exclude": ["a*"]}, ["sub/.deep/b.log"]),
        (".", {"exclude_dir": ".*/"}, ["a.log", ".hidden"]),
        ("sub/.deep/b.log", {"exclude": "b.*"}, []),
    ],
)
async def test_files_are_selected_as_in_gnu_grep(path, options, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub/.deep").mkdir(parents=True)
    for name in ("a.log", ".hidden", "sub/.deep/b.log"):
        (tmp_path / name).write_text(name)
    (tmp_path / "link").symlink_to("a.log")
    (tmp_path / "sub/cycle").symlink_to(tmp_path)
    assert await run_grep("", "", path, **options) == format_counts(names)


async def test_skipped_links_are_counted(tmp_path, caplog):
    for name in "ab":
        (tmp_path / name).symlink_to(__file__)
    assert await run_grep("", "", tmp_path) == b""
    assert "symbolic links skipped: 2" in caplog.text and "-R" in caplog.text


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
async def test_a_line_far_longer_than_a_block(encode, tmp_path):
    lines = [b"first", b"x" * 1_000_000 + b" literal", b"literal"]
    (tmp_path / "text").write_bytes(encode(b"\n".join(lines)))
    assert await run_grep("literal", "w", tmp_path, block_bytes=30_000) == format_counts(lines[1:])


async def test_a_slow_pipe_is_processed_as_it_arrives(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    progress = Progress(unit="bytes")
    job = asyncio.create_task(run_grep("a", "", path, progress=progress))
    with await asyncio.to_thread(path.open, "wb", 0) as pipe:
        pipe.write(b"a\nb\nan unfinished")
        while not progress.top:
            await asyncio.sleep(0.01)
        assert (progress.done, progress.counters["matches"], progress.top) == (17, 1, [(1, "a")])
        pipe.write(b" line")
    assert await job == format_counts(["a", "an unfinished line"])


@pytest.fixture
def after_first_block(monkeypatch):
    """Run an action once, when the job has mapped its first block."""

    def set_action(action):
        map_split, actions = Mapper.map_split, [action]

        def wrapper(self, split):
            output = map_split(self, split)
            while actions:
                actions.pop()()
            return output

        monkeypatch.setattr(Mapper, "map_split", wrapper)

    return set_action


async def test_a_rotated_log_is_read_to_its_end(tmp_path, after_first_block):
    (log := tmp_path / "log").write_bytes(TEXT)
    after_first_block(
        lambda: (log.rename(tmp_path / "log.1"), log.write_bytes(b"line of a new log\n" * 5000))
    )
    assert await run_grep("line", "", log, block_bytes=200) == format_counts(LINES)


async def test_a_growing_log_is_read_to_the_end_of_its_last_line(tmp_path, after_first_block):
    (log := tmp_path / "log").write_bytes(TEXT + b"line in")
    with log.open("ab", buffering=0) as writer:
        after_first_block(lambda: writer.write(b" two parts\nline later\n"))
        assert await run_grep("line", "", log, block_bytes=200) == format_counts(
            [*LINES, b"line in two parts"]
        )


@pytest.mark.parametrize(
    ("before", "after"),
    [(TEXT, b""), (TEXT, TEXT[:-3]), (TEXT, b"new line\n" * 9000), (TEXT.decode().encode("utf-16"), b"")],
    ids=["empty", "shorter", "grown again", "read in order"],
)
async def test_a_log_that_is_truncated_is_an_error(before, after, tmp_path, after_first_block):
    (log := tmp_path / "log").write_bytes(before)
    after_first_block(lambda: log.write_bytes(after))
    with pytest.raises(UsageError, match=r"log: .*truncated"):
        await run_grep("line", "", log, block_bytes=200)


async def test_a_log_that_is_removed_before_it_is_read_gives_a_warning(tmp_path, after_first_block, caplog):
    for name in "ab":
        (tmp_path / name).write_bytes(TEXT)
    after_first_block((tmp_path / "b").unlink)
    assert await run_grep("line", "", tmp_path, block_bytes=200) == format_counts(LINES)
    assert "b was removed" in caplog.text


async def test_a_system_without_pread(tmp_path, monkeypatch):
    monkeypatch.delattr(splits.os, "pread")
    (tmp_path / "text").write_bytes(TEXT)
    assert await run_grep("line", "", tmp_path, block_bytes=500) == format_counts(LINES)
