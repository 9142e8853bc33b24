"""`crawler diff` on counts from OpenSearch and Solr, and each example of docs/recipes.md as it is written."""

import csv
import gzip
import io
import re
import shlex
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest

from tests.diff.reference import compare_counts, compute_regression_share
from tests.services.engines import start_or_skip
from tests.services.public_mock import PublicMock
from tests.support.command import get_environment, run_crawler
from tests.support.corpus import Corpus
from tests.support.opensearch import OpenSearch
from tests.support.solr import Solr

pytestmark = [pytest.mark.external, pytest.mark.timeout(900)]

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"
SPECIAL_WORDS = [
    "C++",
    "C#",
    "C",
    "AT&T",
    "Apple",
    "apple",
    "TCP/IP",
    "=1",
    "++",
    "naïve",
    "a|b",
    "p53",
    "TP53",
    "HER2",
]


def tokenize_as_standard_analyser(text):
    """This equals OpenSearch's standard analyser for the words of the corpus."""
    return re.findall(r"[^\W_]+", text.lower())


def count_phrases(records, terms, tokenize):
    texts = [f" {' '.join(tokenize(record['text']))} " for record in records]
    return {term: sum(f" {' '.join(tokenize(term))} " in text for text in texts) for term in terms}


@pytest.fixture(scope="module")
def migration():
    """`products` is the same on both servers. `reindexed` has another analyser and lacks some documents."""
    corpus = Corpus(1500, special_words=SPECIAL_WORDS)
    records = [*corpus.records, {"text": "rain coat boots"}]
    remaining_records = [record for index, record in enumerate(records) if index % 12]
    terms = corpus.create_terms(600)
    with start_or_skip(OpenSearch) as opensearch, start_or_skip(Solr, ["products"]) as solr:
        properties = {"text": {"type": "text", "analyzer": "standard"}}
        yield SimpleNamespace(
            terms=terms,
            old_counts=count_phrases(records, terms, str.split),
            new_counts=count_phrases(remaining_records, terms, tokenize_as_standard_analyser),
            solr_url=solr.create_index("products", records),
            old_url=opensearch.create_index("products", records),
            new_url=opensearch.create_index("reindexed", remaining_records, properties=properties),
        )


@pytest.fixture
def directory(tmp_path, migration):
    (tmp_path / "terms.txt").write_text("\n".join(migration.terms), encoding="utf-8")
    return tmp_path


def parse_changes(text):
    return [
        (row["term"].removeprefix("'"), int(row["old"]), int(row["new"]), row["change"])
        for row in csv.DictReader(io.StringIO(text))
    ]


def run_recipe(heading, directory, replacements, index=0):
    """Run a code block of the section `heading`, and compare its output with the text block after it."""
    section = RECIPES.read_text(encoding="utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    blocks = [*re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", section, re.M | re.S), ("", "")]
    (language, code), (next_language, expected) = blocks[index : index + 2]
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    prelude = f'crawler() {{ {shlex.quote(sys.executable)} -m crawler "$@"; }}\n'
    arguments = ["sh", "-ec", prelude + code] if language == "sh" else [sys.executable, "-c", code]
    process = subprocess.run(
        arguments, cwd=directory, env=get_environment(), capture_output=True, encoding="utf-8"
    )
    if next_language == "text":
        assert (process.returncode, process.stdout) == (0, expected), process.stderr
    return process


def test_the_diff_of_two_analysers_equals_the_one_from_the_documents(directory, migration):
    for name, url in (("old.txt", migration.old_url), ("new.xlsx", migration.new_url)):
        options = "--service", "opensearch", "--url", url, "--field", "text"
        assert run_crawler("run", "terms.txt", name, *options, cwd=directory).returncode == 0
    process = run_crawler("diff", "old.txt", "new.xlsx", "--all", cwd=directory)
    expected = compare_counts(migration.old_counts, migration.new_counts)
    assert {"lost", "down", "up", "same"} <= {change for *_, change in expected}
    assert (process.returncode, parse_changes(process.stdout)) == (1, expected)


def test_the_migration_gate(directory, migration):
    def run_gate(url):
        urls = {
            "http://localhost:8983/solr/products": migration.solr_url,
            "http://localhost:9200/products": url,
        }
        return run_recipe("A gate for a migration", directory, urls)

    process = run_gate(migration.old_url)
    assert process.returncode == 0 and "passed: 0 of 600 terms" in process.stderr, process.stderr

    process = run_gate(migration.new_url)
    share = compute_regression_share(migration.old_counts, migration.new_counts, Fraction(1, 10))
    assert process.returncode == 1 and f"failed: {share * 600} of 600 terms" in process.stderr
    expected = [
        row for row in compare_counts(migration.old_counts, migration.new_counts) if row[-1] != "same"
    ]
    assert parse_changes((directory / "changes.csv").read_text(encoding="utf-8")) == expected
    assert "Failed" in (directory / "migration.html").read_text(encoding="utf-8")


def test_the_nightly_comparison_keeps_its_baseline_after_a_regression(directory, migration):
    statuses = []
    for day, url in enumerate([migration.old_url, migration.new_url, migration.new_url, migration.old_url]):
        replacements = {"http://localhost:9200/products": url, "$(date +%F)": f"day-{day}"}
        statuses.append(run_recipe("A nightly comparison", directory, replacements).returncode)
    assert statuses == [0, 1, 1, 0] and (directory / "day-1.html").exists()


def test_zero_result_searches_from_rotated_logs(directory, migration):
    searches = Counter({"wellies": 20, "Wellies+": 10, "rain%20cote": 10, "coat+rain": 45, "boots": 15})
    lines = [
        f'192.0.2.1 - - [01/Jan/2025:00:00:00 +0000] "GET /search?q={search}&page=1 HTTP/1.1" 200 5 "-" "-"\n'
        for search in searches.elements()
    ]
    (logs := directory / "logs").mkdir()
    (logs / "access.log").write_text("".join(lines[::2]))
    (logs / "access.log.1.gz").write_bytes(gzip.compress("".join(lines[1::2]).encode()))
    (logs / "error.log").write_text(lines[0])
    heading = "Zero-result searches, by frequency"
    run_recipe(heading, directory, {"http://localhost:9200/products": migration.old_url})

    hits = (directory / "hits.csv").read_text()
    (directory / "new-hits.csv").write_text(hits.replace("boots,15,1,", "boots,15,0,"))
    process = run_recipe(heading, directory, {}, index=2)
    assert process.returncode == 1 and "1 of 4 terms (15% of the weight)" in process.stderr, process.stderr


def test_a_data_frame(tmp_path, migration):
    for _ in range(2):
        urls = {"http://localhost:9200/products": migration.old_url}
        assert "wellies" in run_recipe("A data frame in a notebook", tmp_path, urls).stdout


def test_a_workbook_of_genes(tmp_path, serve):
    corpus = Corpus(1500, special_words=SPECIAL_WORDS)
    genes = {"TP53": ["p53", "LFS1"], "ERBB2": ["HER2", "HER-2"]}
    workbook = openpyxl.Workbook()
    for row in [("symbol", "aliases"), *((symbol, "; ".join(aliases)) for symbol, aliases in genes.items())]:
        workbook.active.append(row)
    workbook.save(tmp_path / "genes.xlsx")
    url = serve(PublicMock(corpus).handle_request).base
    mock_options = f"--service europepmc --url {url} --control p53 --rate 500/s"
    process = run_recipe("Genes and their synonyms, by year", tmp_path, {"--service europepmc": mock_options})
    assert process.returncode == 0, process.stderr

    totals, expected = Counter(record["year"] for record in corpus.records), []
    for symbol, aliases in genes.items():
        indexes = set().union(*(corpus.find_records(name, ("title", "text")) for name in (symbol, *aliases)))
        counts = Counter(corpus.records[index]["year"] for index in indexes)
        expected += [(symbol, year, counts[year], totals[year]) for year in range(2015, 2025)]
    assert [row[:4] for row in openpyxl.load_workbook(tmp_path / "trends.xlsx").active.values][1:] == expected
    assert ">ERBB2<" in (tmp_path / "trends.svg").read_text(encoding="utf-8")
