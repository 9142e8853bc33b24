"""`--years` and `--cross`, against a service that evaluates Europe PMC's queries on generated documents."""

import csv
import json
import math
import random
import re
from collections import Counter

import pandas
import polars
import pytest
from aiohttp import web

from crawler import Search, Stopped, UsageError, count_frame, count_terms
from crawler.count.counter import window
from crawler.count.expansion import years
from crawler.count.expansion.rows import compute_scores

YEARS = [2019, 2020, 2021]
WORDS = [f"w{index}" for index in range(12)]


class Corpus:
    """A document is a set of words, its year and its language."""

    def __init__(self):
        rng = random.Random(1)
        self.documents = [
            {rng.choice(YEARS), rng.choice(["de", "en"]), *rng.choices(WORDS, range(1, 13), k=4)}
            for _ in range(613)
        ]
        self.queries = []
        self.rejected_pattern = "bad"

    def count(self, *groups):
        """Count the documents that have a value of each group. A group is a value or a set."""
        groups = [group if isinstance(group, set) else {group} for group in groups]
        return sum(all(group & document for group in groups) for document in self.documents)

    def handle_request(self, _, request):
        self.queries.append(query := request.query["query"])
        if re.search(self.rejected_pattern, query):
            return web.Response(status=400)
        tokens = re.findall(r'"[^"]*"|PUB_YEAR:\[.*?\]|[()]|[^\s()]+', query)
        return web.json_response({"version": "6.9", "hitCount": len(self._evaluate(iter(tokens)))})

    def _evaluate(self, tokens):
        matches, combine = set(range(len(self.documents))), set.intersection
        for token in tokens:
            if token == ")":
                break
            if token in ("AND", "OR", "NOT"):
                combine = {"AND": set.intersection, "OR": set.union, "NOT": set.difference}[token]
            elif token == "(":
                matches = combine(matches, self._evaluate(tokens))
            elif " TO " not in token:  # a range stands for all documents
                value = int(token[9:]) if token.startswith("PUB_YEAR:") else token.strip('"')
                matches = combine(
                    matches, {i for i, document in enumerate(self.documents) if value in document}
                )
        return matches


@pytest.fixture
def corpus(serve):
    corpus = Corpus()
    corpus.url = serve(corpus.handle_request).base + "/search"
    corpus.options = {"service": "europepmc", "rate": 100_000, "concurrency": 8, "control": "w11"}
    corpus.create_search = lambda **fields: Search(url=corpus.url, **corpus.options, **fields)
    return corpus


def read_rows(job):
    return list(csv.DictReader(job.text.splitlines()))


def get_pair_counts(corpus):
    """Return how often each unordered pair was requested."""
    pairs = (frozenset(re.findall(r'"(\w+)"', query)) for query in corpus.queries)
    return Counter(pair for pair in pairs if len(pair) == 2)


def test_years_gives_counts_totals_and_shares(corpus, job):
    job.write(["w1", "absent", "bad"])
    job.count(corpus.url, years="2020-2022", **corpus.options)
    count, total = corpus.count("w1", 2020), corpus.count(2020)
    assert job.text.startswith(
        f"term,year,count,total,share,status,detail\nw1,2020,{count},{total},{count / total},ok,\n"
    )
    assert "w1,2022,0,0,,ok,\n" in job.text and f"absent,2020,0,{total},0,ok,\n" in job.text
    assert f"bad,2020,,{total},,http-400," in job.text and len(read_rows(job)) == 9
    assert json.loads(job.failed.read_text().splitlines()[1])["detail"].startswith("in 2021: ")


def test_a_failed_total_leaves_the_share_empty_and_is_a_failure(corpus, job):
    job.write(["w1"])
    corpus.rejected_pattern = '^[^"]*2020'
    progress = job.count(corpus.url, years="2019-2020", **corpus.options)
    assert job.text.endswith(f"w1,2020,{corpus.count('w1', 2020)},,,ok,\n")
    assert progress.failures == {"http-400": 1} and "all documents in 2020" in job.failed.read_text()
    assert progress.done == progress.total


def test_a_template_gets_the_year_and_has_no_total(corpus):
    url = corpus.url + '?query="${term}" AND PUB_YEAR:${year}'
    results = count_terms(["w3"], Search(url=url, years="2019-2021"))
    assert [(result.year, result.count, result.total, result.share) for result in results] == [
        (year, corpus.count("w3", year), None, None) for year in YEARS
    ]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((10, 20, 40, 1000), (0.2, math.log2(0.01 / (0.02 * 0.04)) / -math.log2(0.01))),
        ((10, 100, 100, 1000), (10 / 190, 0)),
        ((5, 5, 5, 100), (1, 1)),
        ((0, 5, 7, 100), (0, -1)),
        ((0, 0, 7, 100), (0, None)),
        ((0, 0, 0, 100), (None, None)),
        ((9, 9, 9, 9), (1, None)),
        ((2, 4, 6, None), (0.25, None)),
        ((2, None, 6, 100), (None, None)),
        ((8, 4, 6, 100), (None, None)),
    ],
)
def test_scores(counts, expected):
    assert compute_scores(*counts) == pytest.approx(expected)


def test_cross_skips_pairs_with_a_zero_and_has_no_score_for_a_failure(corpus):
    corpus.rejected_pattern = '^\\(?"w2"\\)?$'
    terms, others = ["w1", "absent", "w2"], ["w5", "missing", "w9"]
    results = count_terms(terms, corpus.create_search(cross=others))
    assert [(result.term, result.other) for result in results] == [(a, b) for a in terms for b in others]
    for result in results:
        term_count = None if result.term == "w2" else corpus.count(result.term)
        counts = (corpus.count(result.term, result.other), term_count, corpus.count(result.other))
        assert (result.count, result.term_count, result.other_count, result.status) == (*counts, "ok")
        assert (result.jaccard, result.npmi) == compute_scores(*counts, len(corpus.documents))
    assert set(get_pair_counts(corpus)) == {frozenset([a, b]) for a in ("w1", "w2") for b in ("w5", "w9")}


@pytest.mark.parametrize("is_window_small", [False, True])
def test_a_symmetric_pair_is_requested_once(corpus, monkeypatch, is_window_small):
    if is_window_small:
        for name in ("MAX_WINDOW_ROWS", "REMEMBERED_KEYS", "_EVICTION_STEP"):
            monkeypatch.setattr(window, name, 8)
        monkeypatch.setattr(years, "MAX_BATCH_ROWS", 3)
    terms = [*WORDS[3:], WORDS[5]]
    results = count_terms(terms, corpus.create_search(cross=WORDS[:2:-1]))
    assert [result.count for result in results] == [corpus.count(a, b) for a in terms for b in WORDS[:2:-1]]
    repeated = {pair for pair, count in get_pair_counts(corpus).items() if count > 1}
    assert len(get_pair_counts(corpus)) == 36 and all(WORDS[5] in pair for pair in repeated)


def test_every_option_combines_with_the_columns_of_both_files(corpus, job, tmp_path):
    job.input, others = tmp_path / "genes.csv", tmp_path / "diseases.csv"
    job.input.write_text('id;name;also;lang\n007;w1;"w2;w3";de\n008;;;de\n009;w4;;en\n')
    others.write_text("also,name\nw8,w7\n,w9\n")
    query = {"query": '${term} AND "${lang}"', "synonyms": "also", "years": "2020-2021", "cross": others}
    options = {name: value for name, value in corpus.options.items() if name != "control"}
    job.count(corpus.url, column="name", keep_columns=True, provenance=True, **query, **options)
    rows = list(csv.DictReader(job.text.splitlines(), delimiter=";"))
    assert ",".join(rows[0]) == (
        "id,name,also,lang,other,year,count,total,share,term_count,other_count,jaccard,npmi,"
        "status,detail,query,retrieved_at"
    )
    assert [row["id"] for row in rows] == ["007"] * 4 + ["008"] * 4 + ["009"] * 4
    assert {row["count"] + row["status"] + row["query"] for row in rows[4:8]} == {""}
    groups = {"w1": {"w1", "w2", "w3"}, "w4": "w4", "w7": {"w7", "w8"}, "w9": "w9"}
    for row in rows[:4] + rows[8:]:
        term, other, filters = groups[row["name"]], groups[row["other"]], (row["lang"], int(row["year"]))
        assert [int(row[name]) for name in ("count", "term_count", "other_count")] == [
            corpus.count(term, other, *filters),
            corpus.count(term, *filters),
            corpus.count(other, *filters),
        ]


def test_a_plain_list_for_cross_is_not_read_as_the_input_table(corpus, job, tmp_path):
    job.input, others = tmp_path / "genes.csv", tmp_path / "others.txt"
    job.input.write_text("name,also\nw1,w2\n")
    others.write_text("w5\nname\n")
    job.count(corpus.url, column="name", synonyms="also", cross=others, **corpus.options)
    assert [(row["other"], int(row["count"])) for row in read_rows(job)] == [
        ("w5", corpus.count({"w1", "w2"}, "w5")),
        ("name", 0),
    ]
    (table := tmp_path / "others.csv").write_text("id,disease\n1,w5\n")
    with pytest.raises(UsageError, match=r"--cross takes a list.*no column named name"):
        job.count(corpus.url, column="name", cross=table, **corpus.options)
    others.write_text("\n")
    with pytest.raises(UsageError, match="--cross has no terms"):
        job.count(corpus.url, column="name", cross=others, **corpus.options)


def test_a_stopped_job_resumes_and_an_update_extends_it(corpus, job):
    job.write(WORDS[6:])
    options = {"cross": WORDS[8:], "years": "2019-2020", **corpus.options}
    with pytest.raises(Stopped):
        job.count(corpus.url, max_requests=30, **options)
    assert job.count(corpus.url, **options).counters["kept"] >= 20
    corpus.queries.clear()
    job.count(corpus.url, update=True, **options | {"years": "2019-2021"})
    assert all("2021" in query for query in corpus.queries)
    assert [int(row["count"]) for row in read_rows(job)] == [
        corpus.count(term, other, year) for term in WORDS[6:] for other in WORDS[8:] for year in YEARS
    ]


def test_a_dry_run_lists_the_totals_the_singles_and_each_pair_once(corpus, job, capfd):
    job.write(WORDS[:3])
    job.count(corpus.url, cross=job.input, years="2020-2021", dry_run=True, **corpus.options)
    queries, _, estimate = capfd.readouterr().out.partition("\n\n")
    assert len(set(queries.splitlines())) == len(queries.splitlines()) == 2 * (1 + 3 + 3)
    assert "rows: 18\ndistinct queries: 14\n" in estimate and corpus.queries == []


@pytest.mark.parametrize("library", [pandas, polars])
def test_count_frame_takes_a_list_of_synonyms(corpus, library):
    frame = library.DataFrame({"name": ["w1", "w4"], "also": [["w2", "w3"], None]})
    actual = count_frame(frame, "name", corpus.create_search(synonyms="also"))
    assert list(actual["count"]) == [corpus.count({"w1", "w2", "w3"}), corpus.count("w4")]


@pytest.mark.parametrize("library", [pandas, polars])
def test_count_frame_repeats_each_row(corpus, library):
    frame = library.DataFrame({"name": ["w1", None, "w4"], "not": ["w2", None, None]})
    actual = count_frame(frame, "name", corpus.create_search(years="2020-2021", exclude="not"))
    assert list(actual.columns) == ["name", "not", "year", "count", "total", "share", "status", "detail"]
    assert [None if pandas.isna(count) else count for count in actual["count"]] == [
        *(corpus.count("w1", year) - corpus.count("w1", "w2", year) for year in (2020, 2021)),
        *(None, None),
        *(corpus.count("w4", year) for year in (2020, 2021)),
    ]


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"years": "2019-2021"}, "2020"),
        ({"cross": ["w9"]}, "w9"),
        ({"years": 2020, "cross": ["w9"]}, "w1 + w9"),
    ],
)
def test_the_plot_follows_the_rows(corpus, job, fields, label):
    job.write(["w1", "w2"])
    (figure,) = job.count(corpus.url, plot=True, **fields, **corpus.options).figures
    assert "w2" in figure and label in figure


@pytest.mark.external
def test_years_and_cross_run_on_workers(corpus):
    results = count_terms(WORDS[:6], corpus.create_search(cross=WORDS[4:], years="2019-2021", workers=2))
    assert [result.count for result in results] == [
        corpus.count(term, other, year) for term in WORDS[:6] for other in WORDS[4:] for year in YEARS
    ]
