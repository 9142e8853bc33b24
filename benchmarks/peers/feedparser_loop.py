"""`feedparser_loop.py TERMS URL COPIES`: one blocking `feedparser.parse(url)` at a time in each copy."""

import multiprocessing
import sys
from pathlib import Path
from urllib.parse import quote

import feedparser

terms, url, copies = sys.argv[1:]


def fetch_row(term: str) -> str:
    feed = feedparser.parse(url.replace("${term}", quote(term, safe=""))).feed
    return f"{term}|{feed.get('opensearch_totalresults', -1)}\n"


with multiprocessing.get_context("fork").Pool(int(copies)) as pool:
    sys.stdout.writelines(pool.map(fetch_row, Path(terms).read_text("utf-8").splitlines(), chunksize=5))
