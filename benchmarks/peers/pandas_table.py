"""What a researcher writes: read a table with pandas, count with an aiohttp loop, and write it back.

`pandas_table.py INPUT OUTPUT URL [count_frame]`. The last argument replaces the loop with the product.
"""

import asyncio
import re
import sys
from collections.abc import Iterator
from urllib.parse import quote

import aiohttp
import pandas as pd
import uvloop

input_path, output_path, url, *use_count_frame = sys.argv[1:]
counts: dict[str, int] = {}


async def fetch_counts(session: aiohttp.ClientSession, terms: Iterator[str]) -> None:
    for term in terms:
        async with session.get(url.replace("${term}", quote(term, safe=""))) as response:
            counts[term] = int(re.findall(rb"totalResults>(\d+)", await response.read())[0])


async def main(terms: Iterator[str]) -> None:
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(fetch_counts(session, terms) for _ in range(64)))


if input_path.endswith(".xlsx"):
    frame = pd.read_excel(input_path, engine="calamine", dtype=object)
else:
    frame = pd.read_csv(input_path, dtype=str, keep_default_na=False)
if use_count_frame:
    import crawler

    frame = crawler.count_frame(frame, "term", url)
else:
    uvloop.run(main(iter(frame["term"].unique())))
    frame = frame.assign(count=frame["term"].map(counts), status="ok", detail="")
if output_path.endswith(".xlsx"):
    frame.to_excel(output_path, index=False, engine="xlsxwriter")
else:
    frame.to_csv(output_path, index=False)
