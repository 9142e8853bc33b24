"""The join, the order and the thresholds, through the Python API."""

import random
import tempfile
from collections import Counter
from fractions import Fraction

import pytest

from crawler import UsageError
from crawler.diff import parsers, spill
from crawler.diff.api import diff_files
from tests.diff.reference import compare_counts, compute_regression_share, get_rows, write_result

HEADER = "term,count,status,detail,line\n"
WEIGHTED_HEADER = "term,searches,count,status,detail\n"


def test_every_kind_of_change_in_order_of_importance(diff_contents):
    old = {
        "same": 7,
        "up": 10,
        "down": 90,
        "lost": 1,
        "found": 0,
        "removed": 4,
        "failed": 3,
        "was failed": None,
    }
    new = {
        "added": 2,
        "failed": None,
        "was failed": 9,
        "found": 5,
        "lost": 0,
        "down": 30,
        "up": 110,
        "same": 7,
    }
    result = diff_contents(old, new)
    assert result.rows.columns == ["term", "old", "new", "delta", "ratio", "change"]
    assert result.rows.rows() == [
        ("lost", 1, 0, -1, 0, "lost"),
        ("up", 10, 110, 100, 11, "up"),
        ("down", 90, 30, -60, 0.333333, "down"),
        ("found", 0, 5, 5, None, "found"),
        ("was failed", None, 9, None, None, "failed"),
        ("failed", 3, None, None, None, "failed"),
        ("removed", 4, None, None, None, "removed"),
        ("added", None, 2, None, None, "added"),
    ]
    assert result.counts == dict.fromkeys(result.counts, 1) | {"failed": 2} and len(result.counts) == 8
    assert (result.passed, result.verdict) == (False, "changed: 8 of 9 terms (88.9%) differ")


def generate_counts(rng):
    prefixes = ["", "=", "-", "a|", '"', "a,b ", "東京", "'t", "x" * 50, "NA", "#"]
    terms = [f"{prefixes[index % len(prefixes)]}{index}" for index in rng.sample(range(700), 600)]
    return {term: rng.choice([0, 0, None, 9, 10, 10, 11, rng.randrange(10**12)]) for term in terms}


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize(
    ("old_name", "new_name", "is_weighted", "top"),
    [("a.txt", "b.jsonl", False, None), ("a.csv", "b.txt", True, None), ("a.jsonl", "b.csv", True, 50)],
)
def test_random_files_equal_the_reference(
    tmp_path, monkeypatch, spills, old_name, new_name, is_weighted, top
):
    if spills:
        monkeypatch.setattr(parsers, "BLOCK_BYTES", 2000)
        monkeypatch.setattr(spill, "MAX_BUFFER_BYTES", 10_000)
        monkeypatch.setattr(spill, "PARTITION_COUNT", 5)
        monkeypatch.setattr(spill, "RUN_CHUNK_BYTES", 3000)
    rng = random.Random(old_name)
    old, new = generate_counts(rng), generate_counts(rng)
    weights = {term: rng.randrange(50) for term in old} if is_weighted else None
    result = diff_files(
        write_result(tmp_path / old_name, old, weights),
        write_result(tmp_path / new_name, [*new.items(), *list(new.items())[::7]]),
        weight="searches" if is_weighted else None,
        max_loss="10%",
        all=True,
        top=top,
    )
    weights = weights and Counter(weights)
    expected = compare_counts(old, new, weights)
    assert get_rows(result) == expected[:top]
    assert result.counts == Counter(row[-1] for row in expected)
    assert result.regression_share == float(compute_regression_share(old, new, Fraction(1, 10), weights))


def test_a_spill_that_cannot_be_written_names_the_directory(diff_contents, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MAX_BUFFER_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(UsageError, match=r"temporary file in .*missing \(set TMPDIR\)"):
        diff_contents({"a": 1}, {"a": 1})


@pytest.mark.parametrize(
    ("new_counts", "options", "expected"),
    [
        ([90, 90], {"max_loss": "10%"}, True),
        ([89], {"max_loss": "10%"}, False),
        ([71], {"max_loss": 0.29}, True),
        ([89], {"max_loss": "10%", "max_share": "1%"}, True),
        ([89, 0], {"max_loss": "10%", "max_share": "1%"}, False),
        ([89, None], {"max_loss": "10%", "max_share": "1.9%"}, False),
        ([0] * 29, {"max_share": "29%"}, True),
        ([99], {"max_share": "0%"}, False),
        ([5000], {"max_loss": "0"}, True),
        ([5000], {}, False),
        ([], {}, True),
    ],
)
def test_thresholds_are_exact_and_inclusive(diff_contents, new_counts, options, expected):
    old = {f"t{index}": 100 for index in range(100)}
    assert diff_contents(old, old | dict(zip(old, new_counts, strict=False)), **options).passed is expected


@pytest.mark.parametrize("new_row", ["", "b,,timeout,,2\n", "b,0,unchecked,,2\n"])
def test_a_term_without_a_verified_new_count_fails_the_gate(diff_contents, new_row):
    result = diff_contents({"a": 5, "b": 0}, f"{HEADER}a,5,ok,,1\n{new_row}", max_loss="10%", max_share="49%")
    assert not result.passed and result.regression_share == 0.5


def test_added_terms_and_failures_in_the_baseline_do_not_dilute_the_gate(diff_contents):
    result = diff_contents({"a": 5, "b": None}, {"a": 0, "b": 5, "c": 5}, max_share="50%")
    assert not result.passed and result.regression_share == 1


def test_an_accepted_inexact_count_is_compared(diff_contents):
    assert get_rows(diff_contents({"a": 5}, f"{HEADER}a,4,inexact,,1\n")) == [("a", 5, 4, "down")]


@pytest.mark.parametrize("old", ["", HEADER, {"a": 0}, {"a": None}, f"{HEADER}a,0,unchecked,,1\n"])
def test_a_baseline_without_hits_is_an_error(diff_contents, old):
    with pytest.raises(UsageError, match=r"baseline .*old\.csv has no count above 0"):
        diff_contents(old, {"a": 0}, max_loss="10%")


@pytest.mark.parametrize("new", ["", HEADER])
def test_an_empty_new_file_removes_every_term(diff_contents, new):
    assert get_rows(diff_contents({"a": 1}, new)) == [("a", 1, None, "removed")]


def test_repeated_terms_count_once_in_any_order(diff_contents, caplog):
    rows = [("a", 5), ("a", None), ("b", 3), ("a", 5), ("b", 4)]
    result = diff_contents(rows, rows[::-1], all=True)
    assert get_rows(result) == [("a", 5, 5, "same"), ("b", 4, 4, "same")]
    assert "different counts for 'b' (3 and 4)" in caplog.text


def test_more_columns_identify_a_row_whose_query_used_them(diff_contents):
    old = "q,change,count,status,detail\nhat,red,5,ok,\nhat,blue,7,ok,\n"
    with pytest.raises(UsageError, match=r"different counts for 'hat' \(5 and 7\): repeat --column"):
        diff_contents(old, old, column="q")
    result = diff_contents(old, old.replace("5", "0"), column=["q", "change"])
    assert result.rows.drop("delta", "ratio").to_dicts() == [
        {"term": "hat", "change_2": "red", "old": 5, "new": 0, "change": "lost"}
    ]


def test_weights_decide_the_order_and_the_gate_and_add_up_over_repeats(diff_contents):
    old = f"{WEIGHTED_HEADER}rare,1,50,ok,\ncommon,60,5,ok,\ncommon,30,5,ok,\nkept,9,1,ok,\nblank,,1,ok,\n"
    result = diff_contents(
        old, {"rare": 0, "common": 0, "kept": 1, "blank": 1}, weight="Searches", max_share="90%"
    )
    assert result.rows.select("term", "weight").rows() == [("common", 90), ("rare", 1)]
    assert not result.passed and "(91% of the weight)" in result.verdict


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ({"a": 1}, {"a": 1}, "neither file has an input column 'searches'"),
        (f"{WEIGHTED_HEADER}a,-2,1,ok,\n", {"a": 1}, "the weight of 'a' must be a number .* got '-2'"),
        (f"{WEIGHTED_HEADER}a,nan,1,ok,\n", {"a": 1}, "got 'nan'"),
        (f'{WEIGHTED_HEADER}a,"1,200",1,ok,\n', {"a": 1}, "got '1,200'"),
        (f"{WEIGHTED_HEADER}a,0,1,ok,\nb,5,0,ok,\n", {"a": 1}, "every term that has hits .* weight 0"),
        ({"a": 1, "b": 1}, f"{WEIGHTED_HEADER}a,2,1,ok,\n", "the weight of 'b' is unknown"),
    ],
)
def test_unusable_weights(diff_contents, old, new, message):
    with pytest.raises(UsageError, match=message):
        diff_contents(old, new, weight="searches", max_loss="10%")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_loss": "10"}, "--max-loss must be a percentage .* got '10'"),
        ({"max_share": "0.5"}, "--max-share must be a percentage"),
        ({"max_loss": "100%"}, "below 100%"),
        ({"max_loss": 10}, "--max-loss must be at least 0 and below 1"),
        ({"max_loss": float("nan")}, "got nan"),
        ({"top": -1}, "--top must be an integer of at least 0, got -1"),
        ({"column": [3.5]}, "column must be a string, got 3.5"),
        ({"report": 7}, "report must be a file name, got 7"),
        ({"plot": "a.png"}, r"must end in \.svg"),
    ],
)
def test_invalid_options(diff_contents, options, message):
    with pytest.raises(UsageError, match=message):
        diff_contents({"a": 1}, {"a": 1}, **options)


def test_the_report_cannot_replace_an_input(diff_contents, tmp_path):
    with pytest.raises(UsageError, match="would overwrite"):
        diff_contents({"a": 1}, {"a": 1}, report=tmp_path / "old.csv")


def test_a_weight_named_count_is_never_the_hit_count(diff_contents):
    new = "key,count,count_2,status,detail\na,30,0,ok,\nb,10,900,ok,\n"
    assert diff_contents({"a": 1, "b": 900}, new, weight="count", max_loss="10%").regression_share == 0.75
