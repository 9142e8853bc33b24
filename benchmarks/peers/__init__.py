"""The product's `run` and its peers, as contenders. Each takes `Terms` and a URL with `${term}` in it.

Peers that finish out of order have their rows sorted, untimed, before they are compared.
Use `dataclasses.replace` to pin a contender to cores, or to give it hooks.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from benchmarks.compare import Contender, read_lines
from benchmarks.measure import CRAWLER, measure_command
from benchmarks.terms import Terms

SCRAPY_TUNED = {
    "CONCURRENT_REQUESTS": 64,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 64,
    "COOKIES_ENABLED": False,
    "DOWNLOAD_DELAY": 0,
    "TWISTED_REACTOR": "twisted.internet.asyncioreactor.AsyncioSelectorReactor",
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
}


def create_crawler(
    terms: Terms, url: str, *options: object, name: str = "crawler", suffix: str = ".out"
) -> Contender:
    """The command, writing a file, so that its journal is on. Each run starts with no trace of the last."""
    output = terms.path.with_name(f"counts{suffix}")

    def remove_output() -> None:
        for path in output.parent.glob(f"*{output.name}*"):
            path.unlink()

    command = [*CRAWLER, "run", terms.path, output, "--url", url, *options]
    return Contender(name, command, output, expected=terms.rows, units=len(terms), before=remove_output)


def read_sorted_lines(path: Path) -> list[object]:
    return sorted(read_lines(path))  # type: ignore[type-var]


def create_script(name: str, file: str, terms: Terms, *arguments: object) -> Contender:
    command = [sys.executable, Path(__file__).with_name(file), terms.path, *arguments]
    return Contender(name, command, read=read_sorted_lines, expected=sorted(terms.rows), units=len(terms))


def create_api_script(terms: Terms, url: str, *options: str) -> Contender:
    """`crawler.count_terms` in a script. Options are `NAME=VALUE`."""
    return replace(
        create_script("API", "api_script.py", terms, url, *options), read=read_lines, expected=terms.rows
    )


def create_bare_loop(terms: Terms, url: str, *options: object, name: str = "bare aiohttp loop") -> Contender:
    """Options are those of aiohttp_loop.py, such as `--concurrency` (64)."""
    return create_script(name, "aiohttp_loop.py", terms, url, *options)


def create_aiohttp_feedparser(terms: Terms, url: str, *options: object) -> Contender:
    return create_bare_loop(terms, url, "--feedparser", *options, name="aiohttp with feedparser")


def create_feedparser_loop(terms: Terms, url: str, copies: int = 1) -> Contender:
    return create_script(f"feedparser loop × {copies}", "feedparser_loop.py", terms, url, copies)


def create_scrapy(
    terms: Terms, url: str, settings: Mapping[str, object] = SCRAPY_TUNED, name: str = "Scrapy"
) -> Contender:
    """Empty `settings` give Scrapy's own defaults."""
    return create_script(
        name, "scrapy_spider.py", terms, url, *(f"{key}={value}" for key, value in settings.items())
    )


def create_curl(terms: Terms, url: str, *options: object, name: str = "curl --parallel") -> Contender:
    """It only downloads, so its rows are `URL|status`."""
    urls = [url.replace("${term}", quote(term, safe="")) for term in terms.terms]
    config_path = terms.path.with_suffix(".curl")
    config_path.write_text("".join(f"url={address}\noutput=/dev/null\n" for address in urls))
    command = [
        "curl",
        "-q",
        "--parallel",
        "--no-progress-meter",
        "-K",
        config_path,
        "-w",
        r"%{url}|%{http_code}\n",
    ]
    expected = sorted(f"{address}|200".encode() for address in urls)
    return Contender(name, [*command, *options], read=read_sorted_lines, expected=expected, units=len(terms))


def limit_to_prefix(peer: Callable[[Terms], Contender], terms: Terms, count: int) -> Contender:
    """A slow peer on the first terms only. Its time for no terms at all is left out of its rate."""
    empty_job = peer(terms.take_first(0))
    startup = min(measure_command(empty_job.command, cores=empty_job.cores).wall for _ in range(2))
    return replace(peer(terms.take_first(count)), startup=startup)
