"""Evaluate the part of OpenSearch's query DSL that the `opensearch` preset generates."""

import functools
import operator
from typing import Any

from crawler.demo.archive import Archive
from crawler.demo.index import split_tokens

TEXT_FIELD, DATE_FIELD = "text", "year"


def search_archive(archive: Archive, body: dict[str, Any]) -> dict[str, Any]:
    """Return the response to a `_search` body. Raise ValueError for a query that is not supported."""
    documents = _evaluate_query(archive, body["query"])
    response: dict[str, Any] = {
        "timed_out": False,
        "_shards": {"total": 1, "successful": 1, "failed": 0},
        "hits": {"total": {"value": documents.bit_count(), "relation": "eq"}},
    }
    buckets = [
        {"key": year, "doc_count": count}
        for year, year_documents in archive.documents_by_year.items()
        if "aggs" in body and (count := (documents & year_documents).bit_count())
    ]
    return response | ({"aggregations": {"years": {"buckets": buckets}}} if "aggs" in body else {})


def _evaluate_query(archive: Archive, query: dict[str, Any]) -> int:
    def intersect_sets(sets: list[int]) -> int:
        return functools.reduce(operator.and_, sets, archive.all_documents)

    def unite_sets(sets: list[int]) -> int:
        return functools.reduce(operator.or_, sets, 0)

    match query:
        case {"match_all": _}:
            return archive.all_documents
        case {"exists": {"field": field}}:
            return archive.all_documents if field in (TEXT_FIELD, DATE_FIELD) else 0
        case {"match_phrase": {"text": str(phrase)}}:
            return archive.find_documents(phrase)
        case {"match": {"text": {"query": str(text), "operator": "and"}}}:
            return intersect_sets([archive.find_documents(token) for token in split_tokens(text)] or [0])
        case {"range": {"year": {"gte": first, "lt": end}}}:
            years = range(int(first), int(end))
            return unite_sets(
                [documents for year, documents in archive.documents_by_year.items() if year in years]
            )
        case {"bool": dict(clauses)} if clauses.keys() <= {
            "filter",
            "should",
            "must_not",
            "minimum_should_match",
        }:
            required, optional, excluded = (
                [_evaluate_query(archive, clause) for clause in clauses.get(name, ())]
                for name in ("filter", "should", "must_not")
            )
            return intersect_sets([*required, unite_sets(optional)] if optional else required) & ~unite_sets(
                excluded
            )
    raise ValueError(f"the demo service does not support this {next(iter(query), 'empty')} query")
