"""What the tests on search engines share: every query option, compared with counts from the documents."""

import collections
import contextlib
import csv
import io
import itertools
import random

import pytest

from tests.support.command import run_crawler
from tests.support.corpus import LANGUAGES
from tests.support.engine import NotInstalledError

YEARS = range(2001, 2005)
CORPUS_YEARS = range(2000, 2006)


@contextlib.contextmanager
def start_or_skip(create_server, *arguments):
    try:
        with create_server(*arguments) as server:
            yield server
    except NotInstalledError as error:
        pytest.skip(str(error))


def count_lines(terms, *options, env=None):
    return run_crawler("run", "-", *options, input="\n".join(terms), env=env).stdout.splitlines()


def get_usage_error(*options, env=None):
    process = run_crawler("run", "-", *options, input="a", env=env)
    assert (process.returncode, process.stdout) == (2, ""), process.stderr
    return process.stderr


class CountChecker:
    """Runs `crawler run` on a table of terms, and compares each row with set arithmetic on the corpus."""

    def __init__(self, corpus, directory, terms, *, normalize=str, languages=LANGUAGES, env=None):
        """`normalize` does to a term what the engine's analyser does."""
        self._corpus, self._directory, self._normalize, self._env = corpus, directory, normalize, env
        rng = random.Random(1)
        self._rows = [
            {
                "term": term,
                "aliases": ";".join([*rng.sample(terms, rng.randint(0, 2)), ""]),
                "unrelated": "; ".join([*rng.sample(corpus.ranked_words[:40], rng.randint(0, 2)), ""]),
                "language": rng.choice(languages),
            }
            for term in terms
        ]

    def check_counts(self, *options, fields=("text",), by_language=False, has_totals=True, row_count=None):
        """`fields` and `by_language` say what `options` search in. Return the finished process."""
        rows = self._rows[: row_count or (8 if "--cross" in options else None)]
        others = self._rows[5:12]
        input_path, other_path = self._write_table("terms.csv", rows), self._write_table("others.csv", others)
        expanded = {"--synonyms": ["aliases"], "--exclude": ["unrelated"], "--cross": [other_path]}
        expanded["--years"] = [f"{YEARS[0]}-{YEARS[-1]}"]
        arguments = [word for option in options for word in (option, *expanded.get(option, ()))]
        process = run_crawler(
            "run", input_path, "--column", "term", "--format", "csv", *arguments, env=self._env
        )
        assert process.returncode == 0, (options, process.stderr)
        actual = list(csv.DictReader(io.StringIO(process.stdout)))

        def find_row(row):
            return self._find_row(row, options, fields, by_language)

        if "--cross" in options:
            pairs = [(find_row(row), find_row(other)) for row, other in itertools.product(rows, others)]
            expected = [{"count": a & b, "term_count": a, "other_count": b} for a, b in pairs]
        else:
            expected = [{"count": find_row(row)} for row in rows]
        if "--years" in options:
            by_year = collections.defaultdict(set)
            for index, record in enumerate(self._corpus.records):
                by_year[record["year"]].add(index)
            expected = [
                {name: indexes & by_year[year] for name, indexes in row.items()}
                | ({"total": by_year[year]} if has_totals and "--cross" not in options else {})
                for row in expected
                for year in YEARS
            ]
        assert any(row["count"] for row in expected)
        for actual_row, expected_row in zip(actual, expected, strict=True):
            counts = {name: str(len(indexes)) for name, indexes in expected_row.items()}
            assert counts.items() <= actual_row.items(), (counts, actual_row, options)
        return process

    def _find_row(self, row, options, fields, by_language):
        def find_phrase(text):
            return self._corpus.find_records(self._normalize(text), fields)

        def find_term(text):
            if "--match" not in options:
                return find_phrase(text)
            combine = set.intersection if "all" in options else set.union
            return combine(*map(find_phrase, text.split()))

        def split_cell(option, name):
            return [text.strip() for text in row[name].split(";")[:-1]] if option in options else []

        indexes = set().union(*map(find_term, [row["term"], *split_cell("--synonyms", "aliases")]))
        indexes = indexes.difference(*map(find_phrase, split_cell("--exclude", "unrelated")))
        records = self._corpus.records
        return {
            index for index in indexes if not by_language or records[index]["language"] == row["language"]
        }

    def _write_table(self, name, rows):
        with (self._directory / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return self._directory / name


def normalize_words(text):
    """Drop the punctuation of `add_punctuation`."""
    return " ".join(word.strip('"*(-') for word in text.split())


def add_punctuation(terms):
    """Add query syntax that an engine whose analyser drops punctuation must ignore."""
    patterns = itertools.cycle(["{}", '"{}', "{}*", "({}", "-{}", "{}"])
    return [pattern.format(term) for pattern, term in zip(patterns, terms, strict=False)]
