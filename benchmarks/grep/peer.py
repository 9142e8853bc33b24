"""The same work as a plain Polars script or a Dask Bag, with the output of `uniq -c`.

python benchmarks/grep/peer.py polars|dask_bag FLAGS PATTERN_FILE PATH
"""

import os
import re
import sys
from pathlib import Path


def run_polars(flags: str, patterns: list[str], path: str) -> None:
    import polars as pl

    pattern = "|".join(map(pl.escape_regex, patterns) if "F" in flags else patterns)
    pattern = "(?i)" * ("i" in flags) + (rf"\b(?:{pattern})\b" if "w" in flags else pattern)
    lines, key = pl.scan_lines(path, name="key"), pl.col("key")
    if "o" in flags:
        keys = lines.select(key.str.extract_all(pattern)).explode("key", empty_as_null=False)
    else:
        keys = lines.filter(key.str.contains(pattern) != ("v" in flags))
    ranked = keys.group_by(key).len().sort("len", "key", descending=True)
    rows = ranked.select(pl.col("len").cast(pl.String).str.pad_start(7) + " " + key)
    rows.collect(engine="streaming").write_csv(sys.stdout.buffer, include_header=False, quote_style="never")


def run_dask_bag(flags: str, patterns: list[str], path: str) -> None:
    import dask.bag
    from distributed import Client

    regex, lines = re.compile("|".join(patterns)), dask.bag.read_text(path, blocksize="64MiB")
    keys = lines.map(regex.findall).flatten() if "o" in flags else lines.filter(regex.search)
    with Client(os.environ["SCHEDULER"]):
        counts = keys.frequencies().compute()
    rows = sorted(((count, key.rstrip("\n")) for key, count in counts), reverse=True)
    sys.stdout.writelines(f"{count:7} {key}\n" for count, key in rows)


if __name__ == "__main__":
    engine, flags, pattern_file, path = sys.argv[1:]
    {"polars": run_polars, "dask_bag": run_dask_bag}[engine](
        flags, Path(pattern_file).read_text().splitlines(), path
    )
