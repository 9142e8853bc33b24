"""The workloads, and the command of each contender."""

import shlex
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.compare import Contender
from benchmarks.grep import data
from benchmarks.measure import CRAWLER

MB = 1_000_000
URL = 'https?://[^ "]+'
COUNT_AND_SORT = "LC_ALL=C sort -S 1G | LC_ALL=C uniq -c | LC_ALL=C sort -S 1G -nr"
PEER = [sys.executable, "-P", Path(__file__).with_name("peer.py")]


def read_checksum(path: Path) -> list[object]:
    content = path.read_bytes()
    return [(content.count(b"\n"), zlib.crc32(content))]


@dataclass(frozen=True)
class Workload:
    description: str
    kind: str
    megabytes: int
    patterns: Sequence[str]
    flags: str = ""
    layout: str = "file"
    """Or "gzip", or "small files"."""
    locale: str = "C"
    """For GNU grep, which is far faster in the C locale where the text allows it."""
    options: Sequence[str] = ()
    """Further options of crawler."""
    awk_program: str = ""
    """What the peers need to give the same keys as `options`."""
    ripgrep_options: Sequence[str] = ()
    """What ripgrep uses instead of `awk_program`."""

    @property
    def title(self) -> str:
        return f"{self.megabytes} MB {self.description}"

    def get_path(self, bench: Bench) -> Path:
        path = data.get_file(self.kind, bench.scale_size(self.megabytes * MB))
        if self.layout == "small files":
            path = data.get_small_files(path, bench.scale_size(10_000))
        elif self.layout == "gzip":
            path = data.get_gzip_file(path)
        for file in path.iterdir() if path.is_dir() else [path]:
            with file.open("rb") as stream:  # or the first contender alone would wait for the disk
                while stream.read(MB):
                    pass
        return path

    def get_pattern_file(self) -> Path:
        text = "".join(f"{pattern}\n" for pattern in self.patterns).encode()
        return data.get_cached(f"patterns-{zlib.crc32(text):08x}", lambda path: path.write_bytes(text))

    def get_arguments(self) -> list[str]:
        patterns = ["-f", str(self.get_pattern_file())] if len(self.patterns) > 1 else ["-e", *self.patterns]
        return [*(f"-{flag}" for flag in self.flags), *patterns]

    def create_crawler(
        self, paths: Sequence[Path], *options: object, name: str = "crawler", **more: object
    ) -> Contender:
        command = [*CRAWLER, "grep", *self.get_arguments(), *paths, *self.options, *options]
        return Contender(name, command, read=read_checksum, statuses=(0, 1), **more)

    def create_gnu_grep(self, path: Path) -> Contender:
        syntax = "" if set(self.flags) & set("FP") else "-E"
        grep, quoted = (
            f"LC_ALL={self.locale} grep -ah {syntax} {shlex.join(self.get_arguments())}",
            shlex.quote(str(path)),
        )
        return self._create_pipeline(
            "GNU grep", f"gzip -dc {quoted} | {grep}" if self.layout == "gzip" else f"{grep} -r {quoted}"
        )

    def create_ripgrep(self, path: Path) -> Contender:
        arguments = [argument for argument in self.get_arguments() if argument != "-P"] + ["-z"] * (
            self.layout == "gzip"
        )
        return self._create_pipeline(
            "ripgrep", f"rg --no-config -aIN {shlex.join([*arguments, *self.ripgrep_options, str(path)])}"
        )

    def _create_pipeline(self, name: str, command: str) -> Contender:
        needs_awk = bool(self.awk_program) and not (name == "ripgrep" and self.ripgrep_options)
        awk = [f"LC_ALL=C awk {shlex.quote(self.awk_program)}"] * needs_awk
        return Contender(name, " | ".join([command, *awk, COUNT_AND_SORT]), read=read_checksum)

    def create_script(self, name: str, path: Path, **more: object) -> Contender:
        command = [*PEER, name.lower().replace(" ", "_"), self.flags, self.get_pattern_file(), path]
        return Contender(name, command, read=read_checksum, **more)


TINY = Workload("access log, -o for URLs", "access", 1, [URL], "o")
ADDRESSES = Workload(
    "access log, -F -f with 50,000 addresses", "access", 100, data.create_addresses(50_000), "F"
)
LONG_LINES = Workload("of accented text, .{1000}", "accented", 50, [".{1000}"], locale="C.UTF-8")
WORKLOADS = [
    Workload("of short, repeated lines", "short", 480, ["[aeiou].*[st]"]),
    Workload("access log, a rare literal", "access", 900, ['" 503 ']),
    Workload("access log, -o for URLs", "access", 900, [URL], "o"),
    Workload("access log, 700,000 distinct lines", "access", 900, ['" 404 [0-9]+ ']),
    Workload("access log as gzip, -o for URLs", "access", 450, [URL], "o", "gzip"),
    Workload("access log, -oi", "access", 300, ["firefox/[0-9]+|CURL/[0-9]+"], "io"),
    Workload("access log, -v", "access", 300, ['" 200 '], "v"),
    Workload(
        "of prose, -w with 1,000 words",
        "prose",
        300,
        data.create_vocabulary(50_000)[5000:6000].to_list(),
        "wF",
    ),
    Workload("in 10,000 files, -o for URLs", "access", 100, [URL], "o", "small files"),
    Workload("of Cyrillic text, -oi for words", "cyrillic", 100, [r"\bп\w+"], "io", locale="C.UTF-8"),
    Workload("access log, a rare literal", "access", 100, ['" 503 ']),
    Workload(
        "application log, -o for level and logger",
        "application",
        400,
        [r"[A-Z]+ \[worker-[0-9]+\] [a-z.]+"],
        "o",
    ),
    Workload("application log, a literal in 2% of the lines", "application", 400, ["ERROR"]),
    Workload("application log, 3 million distinct matches", "application", 400, ["request=[0-9]+"], "o"),
    Workload("of JSON Lines, -o for paths", "json", 400, ['"path":"[^"]*"'], "o"),
    Workload("access log, -o for URLs", "access", 20, [URL], "o"),
    TINY,
    ADDRESSES,
    LONG_LINES,
    Workload(
        "access log, --field 9,7 for errors",
        "access",
        300,
        ['" [45][0-9]{2} '],
        options=["--field", "9,7"],
        awk_program="{ print $9, $7 }",
    ),
    Workload(
        "application log, --group for users",
        "application",
        400,
        ["user=([a-z]+)"],
        "o",
        options=["--group", "1"],
        awk_program="{ print substr($0, 6) }",
        ripgrep_options=["-r", "$1"],
    ),
    Workload("access log, -Po for networks", "access", 300, [r"^\d+\.\d+\."], "Po"),
    Workload(
        "application log, -i for slow failures", "application", 400, ["(error|warn).*took [0-9]{4} ms"], "i"
    ),
    Workload("of prose, -o for every word", "prose", 50, [r"\w+"], "o"),
    Workload(
        "of JSON Lines, --json for level and status",
        "json",
        400,
        [""],
        options=["--json", "level,http.status"],
        awk_program=r'{ split($0, parts, "\""); print parts[8], substr(parts[17], 2, 3) }',
    ),
    Workload(
        "access log, --field 7 of every line",
        "access",
        300,
        [""],
        options=["--field", "7"],
        awk_program="{ print $7 }",
    ),
    Workload("of JSON Lines, -o for addresses", "json", 100, [r"([0-9]{1,3}\.){3}[0-9]{1,3}"], "o"),
    Workload("application log, -iw for three words", "application", 400, ["error|fatal|panic"], "iw"),
    Workload("of accented text, -o for word endings", "accented", 50, [r"\w\wé\b"], "o", locale="C.UTF-8"),
]
