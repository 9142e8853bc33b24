"""`scrapy_spider.py TERMS URL [SETTING=VALUE...]`: a Scrapy spider. A term that fails gets -1."""

import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import scrapy
from scrapy.crawler import CrawlerProcess

terms, url, *settings = sys.argv[1:]
TOTAL = "//*[local-name()='totalResults']/text()"


class CountSpider(scrapy.Spider):
    name = "counts"

    async def start(self) -> AsyncIterator[scrapy.Request]:
        for term in Path(terms).read_text("utf-8").splitlines():
            address = url.replace("${term}", quote(term, safe=""))
            yield scrapy.Request(
                address,
                self.print_count,
                errback=self.print_failure,
                cb_kwargs={"term": term},
                dont_filter=True,
            )

    # Rows are printed here, which is quicker than passing items to a feed exporter.
    def print_count(self, response: Any, term: str) -> None:
        print(f"{term}|{response.xpath(TOTAL).get(-1)}")

    def print_failure(self, failure: Any) -> None:
        print(f"{failure.request.cb_kwargs['term']}|-1")


BASE_SETTINGS = {"LOG_LEVEL": "ERROR", "TELNETCONSOLE_ENABLED": "False", "REMOTE_CONTROL_ENABLED": "False"}
process = CrawlerProcess(BASE_SETTINGS | dict(setting.split("=", 1) for setting in settings))
process.crawl(CountSpider)
process.start()
