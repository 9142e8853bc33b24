"""Real Xapian Omega, against counts that are computed from the documents."""

import pytest

from tests.services.engines import (
    CORPUS_YEARS,
    CountChecker,
    add_punctuation,
    count_lines,
    get_usage_error,
    normalize_words,
    start_or_skip,
)
from tests.support.corpus import Corpus
from tests.support.omega import serve_omega

pytestmark = [pytest.mark.external, pytest.mark.timeout(900)]

BOTH_FIELDS = ("title", "text")


def test_omega(tmp_path):
    corpus = Corpus(400, special_words=["C++", "AT&T", "NOT", "AND", "naïve"], years=CORPUS_YEARS)
    terms = add_punctuation(corpus.create_terms(40))
    checker = CountChecker(corpus, tmp_path, terms, normalize=normalize_words)
    with start_or_skip(serve_omega, corpus.records, tmp_path) as url:
        preset = "--service", "omega", "--url", url
        checker.check_counts(*preset, fields=BOTH_FIELDS)
        checker.check_counts(*preset, "--field", "title", "--match", "all", fields=("title",))
        checker.check_counts(*preset, "--match", "any", "--synonyms", "--exclude", fields=BOTH_FIELDS)
        checker.check_counts(*preset, "--years", fields=BOTH_FIELDS, row_count=10)
        process = checker.check_counts(*preset, "--cross", "--synonyms", fields=BOTH_FIELDS)
        assert any(row.split(",")[-3] for row in process.stdout.splitlines()[1:]), "NPMI needs the total"
        checker.check_counts(*preset, "--query", "title:${term}", "--exclude", fields=("title",))

        first, second = corpus.ranked_words[:2]
        count = len(corpus.find_records(first, BOTH_FIELDS))
        template = url + '?P="${term}"&FMT=opensearch'
        assert count_lines([first, "!"], "--url", template + "&B=Ttext/html") == [f"{first}|{count}", "!|-1"]
        either = f'"{first}" OR "{second}"'
        count = len(corpus.find_records(first, BOTH_FIELDS) | corpus.find_records(second, BOTH_FIELDS))
        filtered = "--service", "omega", "--url", url + "?B=Ttext/html"
        assert count_lines([either, "NOT AND", "!"], *filtered, "--raw") == [
            f"{either}|{count}",
            "NOT AND|-1",
            "!|-1",
        ]
        assert count_lines([first, "!"], *filtered)[1] == "!|-1"
        assert "no documents" in get_usage_error("--service", "omega", "--url", url + "?DB=absent")
