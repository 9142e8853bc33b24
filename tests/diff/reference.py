"""A comparison of two dictionaries of counts in plain Python, and writers for result files."""

import csv
import json
from fractions import Fraction

RANKS = {"lost": 0, "down": 1, "up": 1, "found": 1, "failed": 2, "removed": 3, "added": 4, "same": 5}


def classify_change(term, old, new):
    if term not in new:
        return "removed"
    if new[term] is None or old.get(term, 0) is None:
        return "failed"
    if term not in old:
        return "added"
    if old[term] == new[term]:
        return "same"
    if 0 in (old[term], new[term]):
        return "found" if new[term] else "lost"
    return "up" if new[term] > old[term] else "down"


def compare_counts(old, new, weights=None):
    """Return (term, old, new, change) for every term, in the order of the output."""

    def get_sort_key(row):
        term, before, after, change = row
        hits = abs(after - before) if RANKS[change] < 2 else before if before is not None else after or 0
        return RANKS[change], -hits * (weights[term] if weights else 1), term

    return sorted(
        ((term, old.get(term), new.get(term), classify_change(term, old, new)) for term in old | new),
        key=get_sort_key,
    )


def compute_regression_share(old, new, max_loss, weights=None):
    regressions = {
        term
        for term in old | new
        if new.get(term) is None or new[term] < (old.get(term) or 0) * (1 - max_loss)
    }
    baseline = regressions | {term for term, count in old.items() if count is not None}
    return Fraction(
        *(sum(weights[term] if weights else 1 for term in terms) for terms in (regressions, baseline))
    )


def write_result(path, counts, weights=None):
    """Write `counts` as `run` 0.1.0 did. With `weights`, write them as the kept column `searches`."""
    rows = [
        {"term": term}
        | ({"searches": weights[term]} if weights else {})
        | {"count": count, "status": "timeout" if count is None else "ok", "detail": ""}
        | ({} if weights else {"line": line})
        for line, (term, count) in enumerate(counts.items() if isinstance(counts, dict) else counts, 1)
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        elif path.suffix == ".csv":
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(rows[0])
            for term, *cells in map(dict.values, rows):
                writer.writerow(["'" * term.startswith(("=", "+", "-", "@")) + term, *cells])
        else:
            file.writelines(f"{row['term']}|{-1 if row['count'] is None else row['count']}\n" for row in rows)
    return path


def get_rows(result):
    return result.rows.select("term", "old", "new", "change").rows()
