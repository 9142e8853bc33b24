"""A bare aiohttp worker loop: uvloop, a default session, and rows in the order that they arrive."""

import argparse
import asyncio
import io
import re
import sys
from collections.abc import Iterator
from urllib.parse import quote

import aiohttp
import uvloop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("terms", type=argparse.FileType(encoding="utf-8"))
parser.add_argument("url")
parser.add_argument("--concurrency", type=int, default=64)
parser.add_argument("--data", help="a form to POST")
parser.add_argument("--pattern", default=r"totalResults>(\d+)", help="where the count is")
parser.add_argument(
    "--feedparser", action="store_true", help="read responses with feedparser, in an executor"
)
options = parser.parse_args()
pattern = re.compile(options.pattern.encode())
FORM = {"Content-Type": "application/x-www-form-urlencoded"}

if options.feedparser:
    import feedparser


async def fetch_counts(session: aiohttp.ClientSession, lines: Iterator[str]) -> None:
    for line in lines:
        term = line.rstrip("\n")
        query = quote(term, safe="")
        if options.data:
            request = session.post(options.url, data=options.data.replace("${term}", query), headers=FORM)
        else:
            request = session.get(options.url.replace("${term}", query))
        async with request as response:
            body = await response.read()
        if options.feedparser:
            parsed = await asyncio.to_thread(feedparser.parse, io.BytesIO(body))
            count = int(parsed.feed.get("opensearch_totalresults", -1))
        else:
            count = int(match[1]) if (match := pattern.search(body)) else -1
        sys.stdout.write(f"{term}|{count}\n")


async def main() -> None:
    # The default connector would hold the loop to 100 connections.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=options.concurrency)) as session:
        await asyncio.gather(*(fetch_counts(session, options.terms) for _ in range(options.concurrency)))


uvloop.run(main())
