"""`run` beside its peers: the cost of a term, a slow service, a few slow terms, and start-up."""

from dataclasses import replace
from functools import partial

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.compare import Contender
from benchmarks.machine import CLIENT_CORE
from benchmarks.measure import CRAWLER
from benchmarks.servers.nginx import run_nginx
from benchmarks.servers.scripted import Delay, Handler, Request, run_server
from benchmarks.terms import Terms, generate_distinct_terms, get_term_number

BARE = "bare aiohttp loop"
UNTUNED = "Scrapy with its defaults"


class Stragglers(Handler):
    def handle_request(self, request: Request) -> None:
        request.send_count_after(5 if get_term_number(request.term) % 1000 == 500 else 0.02)


def run_suite(bench: Bench) -> None:
    cases = {
        "nginx, a 4 KB feed, one core": compare_on_nginx,
        "every response takes 128 ms, 512 in flight": compare_on_slow_service,
        "one term in 1,000 takes 5 s, the rest 20 ms, 64 in flight": compare_with_stragglers,
        "start-up: --help": measure_startup,
    }
    for title, case in cases.items():
        if bench.is_selected(title):
            case(bench, title)


def pin_to_client_core(*contenders: Contender) -> list[Contender]:
    return [replace(contender, cores=CLIENT_CORE) for contender in contenders]


def compare_on_nginx(bench: Bench, title: str) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(200_000)))
    with run_nginx(bench.directory) as server:
        url = server.get_url()
        contenders = pin_to_client_core(
            peers.create_crawler(terms, url),
            peers.create_bare_loop(terms, url),
            peers.limit_to_prefix(partial(peers.create_scrapy, url=url), terms, bench.scale_size(3000)),
            peers.limit_to_prefix(
                partial(peers.create_scrapy, url=url, settings={}, name=UNTUNED),
                terms,
                bench.scale_size(2000),
            ),
            peers.limit_to_prefix(
                partial(peers.create_aiohttp_feedparser, url=url), terms, bench.scale_size(400)
            ),
            peers.limit_to_prefix(
                partial(peers.create_feedparser_loop, url=url), terms, bench.scale_size(300)
            ),
            peers.limit_to_prefix(
                partial(peers.create_feedparser_loop, url=url, copies=10), terms, bench.scale_size(300)
            ),
            peers.create_curl(terms, url),
        )
        results = bench.compare(title, contenders, unit="terms")
    for peer, goal in {BARE: 3, "curl --parallel": 1}.items():
        bench.report_target(f"RSS, times {peer}", results.get_ratio("crawler", peer), at_least=goal)


def compare_on_slow_service(bench: Bench, title: str) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(100_000)))
    with run_server(Delay(0.128)) as server:
        url = server.url
        settings = peers.SCRAPY_TUNED | {"CONCURRENT_REQUESTS": 512, "CONCURRENT_REQUESTS_PER_DOMAIN": 512}
        contenders = pin_to_client_core(
            peers.create_crawler(terms, url, "--concurrency", 512),
            peers.limit_to_prefix(
                lambda prefix: peers.create_bare_loop(prefix, url, "--concurrency", 512),
                terms,
                bench.scale_size(20_480),
            ),
            peers.limit_to_prefix(
                partial(peers.create_scrapy, url=url, settings=settings), terms, bench.scale_size(5120)
            ),
            peers.limit_to_prefix(
                partial(peers.create_feedparser_loop, url=url), terms, bench.scale_size(10)
            ),
            peers.limit_to_prefix(
                partial(peers.create_feedparser_loop, url=url, copies=10), terms, bench.scale_size(200)
            ),
        )
        results = bench.compare(title, contenders, unit="terms", runs=bench.reduced_run_count)
    bench.report_target("share of the ideal 4,000 terms/s", results["crawler"].rate / 4000, at_least=0.9)


def compare_with_stragglers(bench: Bench, title: str) -> None:
    terms = Terms(bench.directory / "terms.txt", generate_distinct_terms(bench.scale_size(50_000)))
    with run_server(Stragglers()) as server:
        ordered = peers.create_crawler(terms, server.url, "--concurrency", 64)
        contenders = pin_to_client_core(ordered, peers.create_bare_loop(terms, server.url))
        results = bench.compare(title, contenders, unit="terms", runs=bench.reduced_run_count)
    bench.report_target("times an unordered client", results.get_ratio("crawler", BARE), at_least=0.8)


def measure_startup(bench: Bench, title: str) -> None:
    lines = ["--help", "run --help", "probe --help", "grep --help"]
    results = bench.compare(title, [Contender(line, [*CRAWLER, *line.split()], read=None) for line in lines])
    bench.report_target(
        "seconds for the slowest --help", max(result.wall for result in results.values()), at_most=0.3
    )
