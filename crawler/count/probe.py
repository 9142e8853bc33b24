"""`probe`: one attempt for one term, with no retry and no verification, and all that it shows."""

import asyncio
import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from crawler.count.config import Search, parse_years, resolve_search
from crawler.count.http.client import HttpClient
from crawler.count.models import Failure, HttpResponse, QueryKey
from crawler.count.plan import create_plan, run_preflight
from crawler.count.query.builder import OTHER, YEAR
from crawler.count.query.template import TERM
from crawler.count.records import InputOptions, RecordSource
from crawler.count.response.count_path import list_numeric_fields
from crawler.count.services.base import Service
from crawler.pipeline.errors import UsageError

MAX_NUMERIC_FIELDS = 40
MAX_EXCERPT_LENGTH = 400


class ProbeReport(NamedTuple):
    """Secrets are redacted from all of it. Control characters are not escaped."""

    method: str
    url: str
    headers: dict[str, str]
    body: str | None
    elapsed_seconds: float
    result: int | Failure
    """Under `--years`, that of the first year."""
    year_counts: Sequence[tuple[int, int | Failure]] = ()
    """The years that the one request answers."""
    status: int | None = None
    """None if there was no response."""
    content_type: str = ""
    body_size: int = 0
    format_name: str | None = None
    count_path: str | None = None
    numeric_fields: Sequence[tuple[str, int]] = ()
    """If no count was found: up to `MAX_NUMERIC_FIELDS` + 1 paths, with their numbers."""
    excerpt: str = ""
    """The start of a body that has neither a count nor `numeric_fields`."""


async def probe_term(search: Search | str, term: str) -> ProbeReport:
    """There is no input row, so `--synonyms` and `--exclude` are the cells themselves."""
    search = resolve_search(search)
    plan = await create_plan(search)
    service = plan.service
    keys = await asyncio.to_thread(_create_keys, service, term.strip())
    await run_preflight(plan)
    keys = keys[: service.keys_per_search]
    for failure in service.validate_keys(keys).values():
        raise UsageError(failure.detail)
    is_batched = service.batch_size * service.keys_per_search > 1
    request = service.build_request(keys, is_batched)
    async with HttpClient(search) as client:
        sent_at = time.monotonic()
        response = await client.send(request)
        elapsed_seconds = time.monotonic() - sent_at
    description = service.builder.describe(request)
    if isinstance(response, Failure):
        return ProbeReport(*description, elapsed_seconds, response)
    results = service.parse_response(response, keys, is_batched)
    years = parse_years(search.years) if search.years else ()
    report = ProbeReport(*description, elapsed_seconds, results[0], list(zip(years, results, strict=False)))
    return _explain_response(report, service, response, is_batched)


def _create_keys(service: Service, term: str) -> list[QueryKey]:
    search = service.search
    if not term:
        raise UsageError("the term is blank")
    if service.create_key(term) is None:
        raise UsageError(
            f"probe has no input row for ${{{service.columns[0]}}}: write a value ($${{ is a literal ${{)"
        )
    if len(service.variables) == 1:
        return [term]
    cells = {TERM: term, **{name: name for name in service.columns}}
    if search.cross is not None:
        cells[OTHER] = _read_first_term(search)
    years = map(str, parse_years(search.years)) if search.years else [""]
    rows = (cells | {YEAR: year} if year else cells for year in years)
    return [tuple(row.get(name, "") for name in service.variables) for row in rows]


def _read_first_term(search: Search) -> str:
    if isinstance(search.cross, str | os.PathLike):
        batches = RecordSource([os.fspath(search.cross)], InputOptions(limit=1))
        terms = [term for batch in batches for term in batch.terms]
    else:
        terms = [str(term).strip() for term in search.cross or ()]
    if not any(terms):
        raise UsageError("--cross has no term")
    return next(filter(None, terms))


def _explain_response(
    report: ProbeReport, service: Service, response: HttpResponse, is_batched: bool
) -> ProbeReport:
    redactor = service.builder.redactor
    _, format_name, extracted = service.explain_response(response, is_batched)
    report = report._replace(
        status=response.status,
        content_type=redactor.redact(response.headers.get("content-type", "")),
        body_size=len(response.body),
        format_name=format_name,
        count_path=redactor.redact(extracted.path) or None,
    )
    if not isinstance(report.result, Failure):
        return report
    # The body is redacted before it is truncated, so that no part of a secret is left at the end.
    body = redactor.redact_bytes(response.body)
    if report.result.reason == "no-count":
        document = service.explain_response(replace(response, body=body), is_batched).document
        fields = itertools.islice(list_numeric_fields(document), MAX_NUMERIC_FIELDS + 1)
        if numeric_fields := [(redactor.redact(path), value) for path, value in fields]:
            return report._replace(numeric_fields=numeric_fields)
    text = body[: MAX_EXCERPT_LENGTH * 4].decode(errors="replace")
    return report._replace(excerpt=" ".join(text.split())[:MAX_EXCERPT_LENGTH])
