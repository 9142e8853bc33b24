"""What each feature of `run` costs, through the command and the Python API, beside the bare loop."""

import csv
import json
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.compare import Contender, Rows
from benchmarks.machine import CLIENT_CORE
from benchmarks.measure import CRAWLER
from benchmarks.servers.nginx import Nginx, find_free_port, run_nginx
from benchmarks.servers.responses import RESPONSES
from benchmarks.servers.scripted import Handler, run_server
from benchmarks.terms import Terms, create_term, generate_distinct_terms


def run_suite(bench: Bench) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(100_000)))
    with run_nginx(bench.directory) as server:
        prefix = terms.take_first(len(terms) // 4)
        formats = [peers.create_crawler(prefix, server.get_url(name), name=name) for name in RESPONSES]
        compare_on_one_core(
            bench, "response formats, 4 KB each", [peers.create_bare_loop(prefix, server.get_url()), *formats]
        )
        compare_transports(bench, terms, server)
        compare_inputs(bench, terms, server.get_url())
        compare_file_formats(bench, terms, server.get_url())
        compare_console(bench, terms, server.get_url())


def compare_on_one_core(
    bench: Bench,
    title: str,
    contenders: Sequence[Contender],
    env: Mapping[str, str] | None = None,
    target: float = 0,
) -> None:
    """With a `target`, each contender must be that many times as fast as the first."""
    if bench.is_selected(title):
        pinned = [replace(contender, cores=CLIENT_CORE, env=env) for contender in contenders]
        results = bench.compare(title, pinned, unit="terms", runs=bench.reduced_run_count)
        for contender in contenders[1:] if target else ():
            ratio = results.get_ratio(contender.name, contenders[0].name)
            bench.report_target(
                f"{title}: {contender.name}, times the {contenders[0].name}", ratio, at_least=target
            )


def create_interfaces(
    terms: Terms, url: str, *, response: str = "rss", data: str | None = None
) -> list[Contender]:
    post = ["--data", data] if data else []
    return [
        peers.create_bare_loop(terms, url, "--pattern", RESPONSES[response].pattern, *post),
        peers.create_crawler(terms, url, *post, name="command"),
        peers.create_api_script(terms, url, *([f"data={data}"] if data else [])),
    ]


def compare_transports(bench: Bench, terms: Terms, server: Nginx) -> None:
    compare_on_one_core(bench, "transport: plain", create_interfaces(terms, server.get_url()), target=2)
    json_url, environment = server.get_url("elasticsearch"), {"SSL_CERT_FILE": str(server.ca_path)}
    compare_on_one_core(
        bench, "transport: JSON", create_interfaces(terms, json_url, response="elasticsearch"), target=2
    )
    compare_on_one_core(
        bench, "transport: gzip", create_interfaces(terms, server.get_url(size="gzip")), target=2
    )
    compare_on_one_core(
        bench, "transport: TLS", create_interfaces(terms, server.get_url(tls=True)), environment, target=2
    )
    with run_server(Handler()) as form_server:
        compare_on_one_core(
            bench,
            "transport: POST",
            create_interfaces(terms, form_server.address, data="q=${term}"),
            target=2,
        )
    prefix = terms.take_first(len(terms) // 5)
    for response, size in (("rss", "200k"), ("elasticsearch", "200k"), ("pubmed-xml", "4k")):
        contenders = create_interfaces(prefix, server.get_url(response, size=size), response=response)[:2]
        compare_on_one_core(bench, f"transport: {size} of {response}", contenders, target=1)


def compare_inputs(bench: Bench, terms: Terms, url: str) -> None:
    size, rng = len(terms), random.Random(1)
    lists = {
        "many duplicates: each term 20 times": (
            create_term(number * 31 % (size // 20 + 1)) for number in range(size)
        ),
        "mostly zeros: nine in ten": (create_term(number, zero=rng.random() < 0.9) for number in range(size)),
        "a small input: 100 terms": generate_distinct_terms(100),
    }
    for title, term_list in lists.items():
        compare_on_one_core(
            bench, title, create_interfaces(Terms(bench.directory / "other.txt", term_list), url)
        )


def read_csv_rows(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [f"{row['term']}|{row['count']}".encode() for row in csv.DictReader(file)]


def read_jsonl_rows(path: Path) -> Rows:
    return [
        f"{row['term']}|{row['count']}".encode() for row in map(json.loads, path.read_bytes().splitlines())
    ]


def compare_file_formats(bench: Bench, terms: Terms, url: str) -> None:
    table = bench.directory / "table.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = ([number, name, "seen once, perhaps twice"] for number, name in enumerate(terms.terms))
        csv.writer(file).writerows([["id", "name", "note"], *rows])
    plain = peers.create_crawler(terms, url, name="lines in, pipe format out")
    run = [*CRAWLER, "run", "--url", url]
    contenders = [
        plain,
        replace(plain, name="CSV input", command=[*run, table, plain.output, "--column", "name"]),
        replace(peers.create_crawler(terms, url, name="csv output", suffix=".csv"), read=read_csv_rows),
        replace(peers.create_crawler(terms, url, name="jsonl output", suffix=".jsonl"), read=read_jsonl_rows),
        replace(plain, name="standard output", command=[*run, terms.path], output=None),
    ]
    compare_on_one_core(bench, "input and output formats", contenders)


@contextmanager
def open_page(port: int) -> Iterator[list[bytes]]:
    """Follow the console's event stream as its page does, and collect the events."""
    events: list[bytes] = []
    done = threading.Event()

    def read_events() -> None:
        while not done.wait(0.1):
            with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/events")
                events.extend(line for line in connection.getresponse() if line.startswith(b"data:"))

    thread = threading.Thread(target=read_events)
    thread.start()
    try:
        yield events
    finally:
        done.set()
        thread.join()


def compare_console(bench: Bench, terms: Terms, url: str) -> None:
    if not bench.is_selected(title := "the console, with a page open"):
        return
    port = find_free_port()
    with_console = peers.create_crawler(terms, url, "--console", port, name="--console")
    with open_page(port) as events:
        compare_on_one_core(bench, title, [peers.create_crawler(terms, url, name="no console"), with_console])
    bench.report_check(f"the page received {len(events)} events", bool(events))
