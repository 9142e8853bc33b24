"""A bare aiohttp worker loop over OpenSearch or Solr: uvloop, a regex, and rows in order of arrival.

It sends one search for each term or each pair of a term and a year, or else batches of terms.
"""

import argparse
import asyncio
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import uvloop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("terms", type=Path)
parser.add_argument("url")
parser.add_argument("engine", choices=["opensearch", "solr"])
parser.add_argument("--batch-size", type=int, default=1, help="above 1, use _msearch or facet.query")
parser.add_argument("--years", type=int, nargs=2, metavar=("FIRST", "LAST"))
options = parser.parse_args()

TOTAL = re.compile(rb'"(?:value|numFound)":(\d+)')
SOLR_PARAMETERS = {"df": "text_ws", "rows": "0", "echoParams": "none", "expandMacros": "false"}


def create_body(term: str, year: int | None = None) -> str:
    query: object = {"match_phrase": {"text": term}}
    if year:
        query = {"bool": {"filter": [query, {"term": {"year": year}}]}}
    return json.dumps({"size": 0, "track_total_hits": True, "query": query})


def quote_phrase(term: str) -> str:
    return '"' + term.replace("\\", "\\\\").replace('"', '\\"') + '"'


async def send_searches(session: aiohttp.ClientSession, searches: Iterator[tuple[str, int | None]]) -> None:
    for term, year in searches:
        if options.engine == "solr":
            parameters = {
                **SOLR_PARAMETERS,
                "q": quote_phrase(term),
                **({"fq": f"year_i:{year}"} if year else {}),
            }
            request = session.get(f"{options.url}/select", params=parameters)
        else:
            url, headers = f"{options.url}/_search?request_cache=false", {"Content-Type": "application/json"}
            request = session.post(url, data=create_body(term, year), headers=headers)
        async with request as response:
            total = TOTAL.search(await response.read())
        sys.stdout.write(f"{term}|{f'{year}|' if year else ''}{int(total[1]) if total else -1}\n")


async def send_batches(session: aiohttp.ClientSession, searches: Iterator[tuple[str, int | None]]) -> None:
    while terms := [term for term, _ in itertools.islice(searches, options.batch_size)]:
        if options.engine == "solr":
            facets = [
                ("facet.query", f"{{!key={n} cache=false}}{quote_phrase(term)}")
                for n, term in enumerate(terms)
            ]
            form = [*SOLR_PARAMETERS.items(), ("q", "*:*"), ("facet", "true"), *facets]
            async with session.post(f"{options.url}/select", data=form) as response:
                counts = list((await response.json())["facet_counts"]["facet_queries"].values())
        else:
            url = f"{options.url}/_msearch?filter_path=responses.hits.total"
            body = "".join(f'{{"request_cache":false}}\n{create_body(term)}\n' for term in terms)
            async with session.post(
                url, data=body, headers={"Content-Type": "application/x-ndjson"}
            ) as response:
                counts = [int(total) for total in TOTAL.findall(await response.read())]
        sys.stdout.write("".join(f"{term}|{count}\n" for term, count in zip(terms, counts, strict=True)))


async def main() -> None:
    years = range(options.years[0], options.years[1] + 1) if options.years else [None]
    searches = itertools.product(options.terms.read_text(encoding="utf-8").splitlines(), years)
    send_requests, worker_count = (send_batches, 4) if options.batch_size > 1 else (send_searches, 64)
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send_requests(session, searches) for _ in range(worker_count)))


uvloop.run(main())
