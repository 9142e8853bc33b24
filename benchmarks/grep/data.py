"""Seeded inputs, cached between runs. Words, pages and sites follow Zipf's law, as in real text and logs."""

import gzip
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

# Raise the number after a change to a generator, so that old data is not reused.
CACHE_DIRECTORY = Path(tempfile.gettempdir(), "crawler-grep-data-1")
LATIN = "abcdefghijklmnopqrstuvwxyz"
CYRILLIC = "абвгдежзиклмнопрстуфхцчшщыьэюя"
ACCENTED = LATIN + "àçèéêô"
USER_AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_2 like Mac OS X) Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:121.0) Gecko/20100101 Firefox/121.0",
    "curl/8.5.0",
]
STATUSES = {"200": 0.8499, "404": 0.15, "503": 0.0001}
LEVELS = {"INFO": 0.7, "DEBUG": 0.2, "WARN": 0.08, "ERROR": 0.02}
BATCH_ROWS = 200_000


def create_vocabulary(size: int, letters: str = LATIN) -> pl.Series:
    rng = np.random.default_rng(0)
    rows = rng.choice(list(letters), (size, 9)).tolist()
    return pl.Series(["".join(row[:n]) for row, n in zip(rows, rng.integers(3, 10, size), strict=True)])


def create_addresses(count: int) -> list[str]:
    return [".".join(map(str, row)) for row in np.random.default_rng(2).integers(1, 255, (count, 4)).tolist()]


class LineGenerator:
    """Each `generate_` method returns the next `BATCH_ROWS` lines of one kind."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(1)
        self.words = create_vocabulary(50_000)
        self.cyrillic_words = create_vocabulary(50_000, CYRILLIC)
        self.accented_words = create_vocabulary(50_000, ACCENTED)

    def sample_zipf(self, values: pl.Series) -> pl.Series:
        return values.gather((len(values) ** self.rng.random(BATCH_ROWS)).astype(int) - 1)

    def sample_words(self, vocabulary_size: int) -> pl.Series:
        return self.sample_zipf(self.words[:vocabulary_size])

    def sample_numbers(self, low: int, high: int) -> pl.Series:
        return pl.Series(self.rng.integers(low, high, BATCH_ROWS))

    def sample_weighted(self, weights: dict[str, float]) -> pl.Series:
        return pl.Series(list(weights)).gather(
            self.rng.choice(len(weights), BATCH_ROWS, p=list(weights.values()))
        )

    def sample_times(self) -> pl.Expr:
        return pl.format("{}:{}:{}", *(self.sample_numbers(10, high) for high in (24, 60, 60)))

    def sample_addresses(self) -> pl.Expr:
        return pl.format("{}.{}.{}.{}", *(self.sample_numbers(1, 255) for _ in range(4)))

    def generate_short(self) -> pl.Expr:
        return pl.lit(self.sample_zipf(self.words[:5000] + " " + self.words[5000:10_000]))

    def generate_access(self) -> pl.Expr:
        return pl.format(
            '{} - - [04/Jan/2027:{} +0000] "GET /{}/{}.html HTTP/1.1" {} {} "https://{}.example/" "{}"',
            self.sample_addresses(),
            self.sample_times(),
            self.sample_words(300),
            self.sample_words(50),
            self.sample_weighted(STATUSES),
            self.sample_numbers(100, 100_000),
            self.sample_words(20_000),
            pl.Series(USER_AGENTS).gather(self.sample_numbers(0, len(USER_AGENTS))),
        )

    def generate_application(self) -> pl.Expr:
        return pl.format(
            "2027-01-04 {},{} {} [worker-{}] com.example.{}.{} - {} {} {} request={} user={} took {} ms",
            self.sample_times(),
            self.sample_numbers(100, 1000),
            self.sample_weighted(LEVELS),
            self.sample_numbers(1, 33),
            self.sample_words(20),
            self.sample_words(200).str.to_titlecase(),
            *(self.sample_words(2000) for _ in range(3)),
            self.sample_numbers(10**11, 10**12),
            self.sample_words(50_000),
            self.sample_numbers(1, 3000),
        )

    def generate_json(self) -> pl.Expr:
        document = pl.struct(
            time=pl.format("2027-01-04T{}Z", self.sample_times()),
            level=self.sample_weighted(LEVELS),
            http=pl.struct(
                path=pl.format("/api/{}/{}", self.sample_words(100), self.sample_words(30)),
                status=self.sample_weighted(STATUSES).cast(pl.Int64),
                client=self.sample_addresses(),
            ),
            message=pl.format("{} {} {} {}", *(self.sample_words(2000) for _ in range(4))),
            duration_ms=self.sample_numbers(1, 3000),
        )
        return document.struct.json_encode()

    def generate_prose(self) -> pl.Expr:
        return pl.format("{} {} {}, {} {} {} {}.", *(self.sample_words(50_000) for _ in range(7)))

    def generate_cyrillic(self) -> pl.Expr:
        first, *others = (self.sample_zipf(self.cyrillic_words) for _ in range(7))
        return pl.format("{} {} {} — {} {} {} {}.", first.str.to_titlecase(), *others)

    def generate_accented(self) -> pl.Expr:
        """The lines are short: under `.{1000}`, GNU grep takes over a second for a megabyte of long ones."""
        return pl.format(" ".join(["{}"] * 10), *(self.sample_zipf(self.accented_words) for _ in range(10)))


def get_cached(name: str, write: Callable[[Path], object]) -> Path:
    path = CACHE_DIRECTORY / name
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        write(temporary_path := path.with_name(f"{name}.partial"))
        temporary_path.rename(path)
    return path


def get_file(kind: str, size: int) -> Path:
    """A file with about `size` bytes of whole lines of this kind."""

    def write(path: Path) -> None:
        generate = getattr(LineGenerator(), f"generate_{kind}")
        with path.open("wb") as file:
            while (remaining := size - file.tell()) > 0:
                text = pl.select(generate().str.join("\n")).item().encode() + b"\n"
                file.write(text[: text.find(b"\n", remaining) + 1 or None])

    return get_cached(f"{kind}-{size}", write)


def get_gzip_file(source: Path) -> Path:
    def write(path: Path) -> None:
        with source.open("rb") as file, gzip.open(path, "wb", compresslevel=3) as target:
            shutil.copyfileobj(file, target)

    return get_cached(f"{source.name}.gz", write)


def get_small_files(source: Path, file_count: int) -> Path:
    """A directory with the lines of `source` in `file_count` files."""

    def write(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        lines = source.read_bytes().splitlines(keepends=True)
        for index in range(file_count):
            (directory / f"{index:05}.log").write_bytes(b"".join(lines[index::file_count]))

    return get_cached(f"{source.name}-in-{file_count}", write)
