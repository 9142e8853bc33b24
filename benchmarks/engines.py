"""The presets on real OpenSearch and Solr: speed beside bare scripts, --query, --years and a restart.

Every contender sends the same query with the server's request cache off, or later runs would only read it.
The server shares the cores with the client.
"""

import collections
import compileall
import csv
import json
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.compare import Comparison, Contender, Rows, read_lines
from benchmarks.measure import CRAWLER, get_environment, measure_command
from benchmarks.peers import read_sorted_lines
from tests.support.corpus import Corpus
from tests.support.engine import Engine
from tests.support.opensearch import OpenSearch
from tests.support.solr import FIELDS, Solr

PEER_DIRECTORY = Path(__file__).with_name("peers")
RELEASE, RELEASE_COMMIT = "crawler 0.1.0", "a6bbe12"
LOOP, BATCH_SCRIPT, CLIENT, USER_QUERY = (
    "bare aiohttp loop",
    "bare script with batches of 100",
    "loop over opensearch-py",
    "crawler --query",
)
YEARS = range(2000, 2026)
WARM_UP_COUNT = 2
"""The JVM's time for a search falls for about this many runs of the largest job."""


@dataclass
class Index:
    """A corpus on a running server, and the contenders that count its terms."""

    bench: Bench
    engine: str
    server: Engine
    url: str
    corpus: Corpus
    field_names: dict[str, str]

    def write_terms(self, terms: list[str]) -> Path:
        path = self.bench.directory / f"terms-{len(terms)}.txt"
        path.write_text("".join(f"{term}\n" for term in terms), encoding="utf-8")
        return path

    def get_rows(self, terms: list[str]) -> list[bytes]:
        return [row.encode() for row in self.corpus.get_expected_rows(terms)]

    def create_crawler(self, terms: list[str], *options: str, name: str = "crawler") -> Contender:
        output = self.bench.directory / ("counts.csv" if "--years" in options else "counts.txt")

        def remove_sidecars() -> None:
            for path in output.parent.glob(f"*{output.name}*"):
                path.unlink()

        field = [] if "--query" in options else ["--field", self.field_names["text"]]
        arguments = [
            self.write_terms(terms),
            output,
            "--service",
            self.engine,
            "--url",
            self.url,
            *field,
            *options,
        ]
        command = [*CRAWLER, "run", *arguments]
        return Contender(
            name, command, output, expected=self.get_rows(terms), units=len(terms), before=remove_sidecars
        )

    def create_script(self, name: str, terms: list[str], *options: object) -> Contender:
        script = [sys.executable, PEER_DIRECTORY / "engine_loop.py"]
        command = [*script, self.write_terms(terms), self.url, self.engine, *options]
        return Contender(
            name, command, read=read_sorted_lines, expected=sorted(self.get_rows(terms)), units=len(terms)
        )

    def compare(self, title: str, contenders: list[Contender]) -> Comparison:
        for _ in range(WARM_UP_COUNT):
            contenders[0].prepare_run()
            measure_command(contenders[0].command)
        return self.bench.compare(title, [self._add_server_cpu(item) for item in contenders], unit="terms")

    def _add_server_cpu(self, contender: Contender) -> Contender:
        start_times: list[float] = []

        def get_cpu_seconds() -> float:
            process = psutil.Process(self.server.pid)
            return sum(sum(child.cpu_times()[:2]) for child in [process, *process.children(recursive=True)])

        def record_start() -> None:
            contender.prepare_run()
            start_times.append(get_cpu_seconds())

        return replace(
            contender,
            before=record_start,
            after=lambda _: {"server CPU s": get_cpu_seconds() - start_times[-1]},
        )


def run_suite(bench: Bench) -> None:
    corpus = Corpus(bench.scale_size(100_000), years=YEARS)
    terms = corpus.create_terms(bench.scale_size(100_000))
    if any(bench.is_selected(f"OpenSearch: {case}") for case in ("terms", "years", "restart")):
        with OpenSearch() as server:
            url = server.create_index("corpus", corpus.records)
            index = Index(bench, "opensearch", server, url, corpus, {name: name for name in FIELDS})
            if bench.is_selected(title := "OpenSearch: terms"):
                compare_opensearch(index, title, terms)
            if bench.is_selected(title := "OpenSearch: years"):
                compare_years(index, title, terms[: bench.scale_size(2_000)])
            if bench.is_selected("OpenSearch: restart"):
                check_restart(index, server, terms[: bench.scale_size(40_000)])
    if any(bench.is_selected(f"Solr: {case}") for case in ("terms", "years")):
        with Solr() as server:
            index = Index(
                bench, "solr", server, server.create_index("corpus", corpus.records), corpus, FIELDS
            )
            if bench.is_selected(title := "Solr: terms"):
                compare_solr(index, title, terms[: bench.scale_size(40_000)])
            if bench.is_selected(title := "Solr: years"):
                compare_years(index, title, terms[: bench.scale_size(2_000)])


def compare_opensearch(index: Index, title: str, terms: list[str]) -> None:
    """The slow peers get a prefix of the terms."""
    prefix = terms[: len(terms) // 10]
    client = [sys.executable, PEER_DIRECTORY / "opensearch_client.py", index.write_terms(prefix), index.url]
    contenders = [
        index.create_crawler(terms),
        index.create_crawler(
            terms, "--query", json.dumps({"match_phrase": {"text": "${term}"}}), name=USER_QUERY
        ),
        index.create_script(BATCH_SCRIPT, terms, "--batch-size", 100),
        index.create_script(LOOP, terms[: len(terms) // 5]),
        Contender(CLIENT, client, expected=index.get_rows(prefix), units=len(prefix)),
    ]
    results = index.compare(title, contenders)
    for peer, goal in {BATCH_SCRIPT: 0.9, LOOP: 3, CLIENT: 10}.items():
        index.bench.report_target(f"times the {peer}", results.get_ratio("crawler", peer), at_least=goal)
    index.bench.report_target(
        "--query, times the plain preset", results.get_ratio(USER_QUERY, "crawler"), at_least=0.9
    )


def compare_solr(index: Index, title: str, terms: list[str]) -> None:
    contenders = [
        index.create_crawler(terms),
        index.create_crawler(terms, "--query", f"{FIELDS['text']}:${{term}}", name=USER_QUERY),
        index.create_script(BATCH_SCRIPT, terms, "--batch-size", 100),
        index.create_script(LOOP, terms),
    ]
    if release_directory := extract_release(index.bench.directory / "release"):
        release = index.create_crawler(terms, name=RELEASE)
        # -P keeps the working directory, which has the current package, off the import path.
        command = [sys.executable, "-P", *release.command[1:]]
        contenders.append(replace(release, command=command, env={"PYTHONPATH": str(release_directory)}))
    results = index.compare(title, contenders)
    for peer in (BATCH_SCRIPT, LOOP):
        index.bench.report_figure(f"times the {peer}", results.get_ratio("crawler", peer))
    if release_directory:
        index.bench.report_target(f"times {RELEASE}", results.get_ratio("crawler", RELEASE), at_least=4)
    index.bench.report_target(
        "--query, times the plain preset", results.get_ratio(USER_QUERY, "crawler"), at_least=0.9
    )


def extract_release(directory: Path) -> Path | None:
    """Return a directory with the package of the first release, or None without the Git history."""
    command = ["git", "-C", Path(__file__).parent.parent, "archive", RELEASE_COMMIT, "crawler"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        return None
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    compileall.compile_dir(directory, quiet=2)
    return directory


def compare_years(index: Index, title: str, terms: list[str]) -> None:
    rows = []
    for term in terms:
        counts = collections.Counter(
            index.corpus.records[number]["year"] for number in index.corpus.find_records(term)
        )
        rows += [f"{term}|{year}|{counts[year]}".encode() for year in YEARS]

    def read_years(path: Path) -> Rows:
        with path.open(encoding="utf-8", newline="") as file:
            # A term that resembles a formula is written after an apostrophe.
            return [f"{row[0].removeprefix(chr(39))}|{row[1]}|{row[2]}".encode() for row in csv.reader(file)][
                1:
            ]

    crawler = index.create_crawler(
        terms, "--years", f"{YEARS[0]}-{YEARS[-1]}", "--date-field", index.field_names["year"]
    )
    loop = index.create_script(LOOP, terms, "--years", YEARS[0], YEARS[-1])
    results = index.compare(
        title, [replace(crawler, read=read_years, expected=rows), replace(loop, expected=sorted(rows))]
    )
    index.bench.report_target(
        f"times the {LOOP} over the pairs", results.get_ratio("crawler", LOOP), at_least=10
    )


def check_restart(index: Index, server: OpenSearch, terms: list[str]) -> None:
    """Kill the server once it has answered a tenth of the terms, and start it again."""
    crawler = index.create_crawler(terms)
    assert crawler.output
    crawler.prepare_run()
    search_count = server.count_searches() + len(terms) // 10
    with subprocess.Popen([*map(str, crawler.command), "--quiet"], env=get_environment(None)) as job:
        while job.poll() is None and server.count_searches() < search_count:
            time.sleep(0.01)
        server.stop()
        index.bench.report_check("the server was killed in mid-job", job.poll() is None)
        server.start()
    is_same = job.returncode == 0 and read_lines(crawler.output) == crawler.expected
    index.bench.report_check("the output is the same after the restart", is_same)
