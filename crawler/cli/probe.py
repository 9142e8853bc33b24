"""`crawler probe`: one request for one term, and an explanation of its response."""

import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from crawler.cli.monitoring import configure_logging
from crawler.cli.options import Command, Option, Options
from crawler.cli.search import (
    ACCESS_OPTIONS,
    EXPANSION_OPTIONS,
    QUERY_OPTIONS,
    REQUEST_OPTIONS,
    create_search,
    find_search_conflicts,
    import_http_library,
)
from crawler.cli.signals import run_job
from crawler.count.models import Failure
from crawler.pipeline.text import escape_control_characters

if TYPE_CHECKING:
    from crawler.count.probe import ProbeReport


def execute_command(options: Options) -> int:
    configure_logging(Options(log_format="text", quiet=False))
    import_http_library()
    return run_job(_probe_term(options))


async def _probe_term(options: Options) -> int:
    from crawler.count.probe import MAX_NUMERIC_FIELDS, probe_term
    from crawler.count.scheduler.startup import REJECTIONS

    report = await probe_term(create_search(options), options.term)
    for label, lines in _format_report(report, MAX_NUMERIC_FIELDS):
        for index, line in enumerate(lines):
            text = f"{'' if index else label:9}{escape_control_characters(line)}\n"
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()
    results = [report.result, *(result for _, result in report.year_counts)]
    reason = next((result.reason for result in results if isinstance(result, Failure)), None)
    if reason is None:
        return 0
    return 2 if reason in REJECTIONS else 3 if reason in ("unreachable", "timeout") else 1


def _format_report(report: "ProbeReport", max_field_count: int) -> Iterator[tuple[str, list[str]]]:
    """Yield each section's label and lines."""
    headers = [f"{name}: {value}" for name, value in report.headers.items()]
    body_lines = filter(None, (report.body or "").split("\n"))
    yield "request", [f"{report.method} {report.url}", *headers, *body_lines]
    if report.status is not None:
        yield (
            "status",
            [f"{report.status}, {report.content_type or 'no content type'}, {report.body_size:,} bytes"],
        )
    yield "time", [f"{report.elapsed_seconds * 1000:,.1f} ms"]
    if report.status is not None and 200 <= report.status < 300:
        yield "shape", [report.format_name or "not recognised"]
    if report.year_counts:
        yield "count", [f"{year}: {_format_result(result)}" for year, result in report.year_counts]
    else:
        yield "count", [_format_result(report.result, report.count_path)]
    fields = report.numeric_fields[:max_field_count]
    width = max((len(str(value)) for _, value in fields), default=0)
    lines = [f"{value:>{width}}  --count-path {shlex.quote(path)}" for path, value in fields]
    if len(report.numeric_fields) > len(fields):
        lines.append("and more, deeper in the response")
    yield "numbers", lines
    if report.excerpt:
        yield "reply", [report.excerpt]


def _format_result(result: int | Failure, count_path: str | None = None) -> str:
    if isinstance(result, Failure):
        return f"-1 ({result.reason}): {result.detail}"
    return f"{result}, at {count_path}" if count_path else str(result)


command = Command(
    "probe",
    execute_command,
    usage="TERM --url TEMPLATE [OPTIONS]",
    arguments={click.Argument(["term"]): "the term to search for"},
    groups={
        "Request": REQUEST_OPTIONS,
        "Query (with --service)": [
            *QUERY_OPTIONS,
            # For `run`, these options and their variables name columns.
            Option("--synonyms", metavar="'A;B'", has_variable=False, help="also match these phrases"),
            Option(
                "--exclude", metavar="'A;B'", has_variable=False, help="omit documents with these phrases"
            ),
        ],
        "Years and pairs (only the first request is sent)": EXPANSION_OPTIONS,
        "Authentication and TLS": ACCESS_OPTIONS,
    },
    find_conflicts=find_search_conflicts,
    epilog="Exit status: 0 a count, 1 no count, 2 bad options or a rejected request, 3 no response.",
)
