"""The public presets' queries, evaluated by a mock, against counts that are computed from its documents."""

import pytest

from tests.services.engines import CORPUS_YEARS, YEARS, CountChecker, add_punctuation, normalize_words
from tests.services.public_mock import PublicMock
from tests.support.corpus import Corpus

CORPUS = Corpus(
    400, special_words=["NOT", "AND", "OR", "ANDNOT", "naïve", "protein", "electron"], years=CORPUS_YEARS
)
TERMS = add_punctuation(CORPUS.create_terms(30))
BOTH_FIELDS = ("title", "text")


@pytest.fixture
def check_preset(serve, tmp_path):
    def check_counts(name, *options, **expectations):
        mock = PublicMock(CORPUS)
        url = serve(mock.handle_request).base
        checker = CountChecker(CORPUS, tmp_path, TERMS, normalize=normalize_words)
        checker.check_counts("--service", name, "--url", url, "--rate", "100000/s", *options, **expectations)
        return mock.request_count

    return check_counts


@pytest.mark.parametrize(
    ("name", "field"), [("pubmed", "ti"), ("europepmc", "title"), ("arxiv", "ti"), ("openalex", "title")]
)
def test_boolean_options_combine(check_preset, name, field):
    check_preset(name, "--match", "all", "--synonyms", "--exclude", "--years", fields=BOTH_FIELDS)
    check_preset(name, "--field", field, "--match", "any", "--exclude", "--cross", fields=("title",))


def test_openalex_answers_all_years_in_one_search(check_preset):
    assert check_preset("openalex", "--years", fields=BOTH_FIELDS) < len(TERMS) * len(YEARS) / 2


def test_mediawiki(check_preset):
    check_preset("mediawiki", "--match", "any", "--synonyms", fields=BOTH_FIELDS)
    check_preset("mediawiki", "--match", "all", "--exclude", "--cross", "--years", fields=BOTH_FIELDS)
