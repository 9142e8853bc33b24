"""`crawler run`: a hit count for each input row."""

import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from crawler.cli.monitoring import MONITORING_OPTIONS, configure_logging, monitor_job
from crawler.cli.options import CLUSTER_OPTIONS, Command, Conflicts, Option, Options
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
from crawler.count.config import ACCEPTABLE_STATUSES, Search
from crawler.pipeline.errors import Stopped, UsageError
from crawler.pipeline.progress import Progress
from crawler.pipeline.tables.formats import INPUT_FORMATS, OUTPUT_FORMATS

_SERVICE_OPTIONS = ("url", "service", "description")

log = logging.getLogger("crawler")

# The options of these three groups are keywords of `count_file`.
_INPUT_OPTIONS = [
    Option("--column", metavar="NAME", help="the column or JSON key of the terms, by name or number"),
    Option("--input-format", choices=INPUT_FORMATS, help="for standard input or an unusual file name"),
    Option("--delimiter", metavar="C", help="the delimiter of a table, where it is ambiguous"),
    Option("--sheet", metavar="NAME", help="the sheet of a workbook"),
    Option("--encoding", metavar="NAME", default="utf-8", help="the input's encoding"),
    Option("--limit", type=int, metavar="N", help="only the first N rows"),
]
_OUTPUT_OPTIONS = [
    Option("--format", choices=OUTPUT_FORMATS, help="by default, the format of OUTPUT's extension"),
    Option("--keep-columns", help="write each input row's columns, then count, status and detail"),
    Option("--provenance", help="add the columns query and retrieved_at"),
    Option("--plot", metavar="FILE.svg", help="draw trends by year, a heat map of pairs, or the top terms"),
    Option("--dry-run", help="print the queries and the estimated cost, and send nothing"),
]
_JOURNAL_OPTIONS = [
    Option("--fresh", has_variable=False, help="discard an unfinished job"),
    Option("--retry-failed", help="request only the failed terms of a finished job"),
    Option("--update", help="keep the journal's counts, and request only new and failed terms"),
    Option("--max-age", metavar="AGE", help="also request counts that are older than this, such as 30d"),
]


def execute_command(options: Options) -> int:
    configure_logging(options)
    if options.hadoop:
        options.input = options.input or "-"
        if options.output != "-" or options.format not in (None, "pipe", "jsonl"):
            raise UsageError("--hadoop writes rows to standard output: omit OUTPUT, and use pipe or jsonl")
    if options.demo and options.given.intersection(_SERVICE_OPTIONS):
        raise UsageError("--demo has its own service: omit --url, --service and --description")
    if options.input is None and not options.demo:
        raise UsageError("INPUT is missing: name a file of terms, or - for standard input, or try --demo")

    resume_hint = "the counts so far are kept: run the same command again"
    resume_hint += ", without --fresh, to resume" if options.fresh else " to resume"
    if not options.dry_run:
        import_http_library()
    try:
        status = run_job(_count_terms(options))
    except Stopped as error:
        if not _has_journal(options):
            raise
        raise Stopped(f"{error}; {resume_hint}") from error
    if status >= 128 and _has_journal(options):
        log.warning("interrupted; %s", resume_hint)
    return status


async def _count_terms(options: Options) -> int:
    from crawler.count.api.files import count_file

    progress = Progress()
    keywords = {
        str(option.name): getattr(options, str(option.name))
        for option in (*_INPUT_OPTIONS, *_OUTPUT_OPTIONS, *_JOURNAL_OPTIONS)
    }
    if options.years or options.cross:  # the page shows the plot, even without --plot
        keywords["plot"] = options.plot or bool(options.report or options.console)
    async with contextlib.AsyncExitStack() as stack:
        input_path, search = options.input, create_search(options)
        if options.demo:
            input_path, search = await stack.enter_async_context(_serve_demo(input_path, search))
            keywords["_identity"] = "demo"  # its port changes from run to run
        if not options.dry_run:
            await stack.enter_async_context(
                monitor_job(
                    options,
                    progress,
                    inputs=[options.input or "the demo's terms"],
                    outputs=[options.output],
                    other_paths=_get_other_paths(options),
                )
            )
        await count_file(input_path, options.output, search, progress=progress, **keywords)
    if progress.failures and _has_journal(options):
        log.warning(
            "the reasons are in %s.failed.jsonl; --retry-failed requests those terms again", options.output
        )
    return 1 if progress.failures and not options.hadoop else 0


def _has_journal(options: Options) -> bool:
    return options.output != "-" and not options.dry_run and Path(f"{options.output}.journal").exists()


def _get_other_paths(options: Options) -> list[str]:
    """Return the files that the job reads or writes, apart from INPUT and OUTPUT."""
    from crawler.count.output import SidecarPaths

    paths = [options.plot, options.cross, options.cacert, options.cert, options.key]
    paths += [text[1:] for text in (options.data, options.query) if text and text.startswith("@")]
    sidecars = SidecarPaths.from_output(options.output)
    return [*filter(None, paths), *(sidecars.get_all() if sidecars else ())]


@contextlib.asynccontextmanager
async def _serve_demo(input_path: str | None, search: Search) -> AsyncIterator[tuple[str, Search]]:
    """Yield the input path and the search for the bundled service."""
    import tempfile

    from crawler import demo

    async with demo.run_service() as address:
        job = demo.configure_job(address, vars(search))
        search_options: dict[str, Any] = {"service": None, "description": None, **job.search_options}
        with tempfile.TemporaryDirectory() as directory:
            terms_path = Path(directory, "terms.txt")
            terms_path.write_text("\n".join(job.terms), encoding="utf-8")
            yield input_path or str(terms_path), dataclasses.replace(search, **search_options)


def find_conflicts(options: Options) -> Conflicts:
    return {
        **find_search_conflicts(options),
        "demo": _SERVICE_OPTIONS,
        "workers": ("scheduler",),
        "hadoop": ("output",),
        "fresh": ("retry_failed", "update", "max_age"),
    }


command = Command(
    "run",
    execute_command,
    usage="INPUT [OUTPUT] --url TEMPLATE [OPTIONS]",
    arguments={
        click.Argument(["input"], required=False, default=None, envvar="CRAWLER_INPUT"): (
            "a file of terms, a table, a workbook, a directory, or - for standard input"
        ),
        click.Argument(["output"], default="-", envvar="CRAWLER_OUTPUT"): (
            "a file, which lets the job resume (default: -, standard output)"
        ),
    },
    groups={
        "Request": [
            *REQUEST_OPTIONS,
            Option("--demo", help="use a bundled service, and bundled terms unless INPUT is given"),
        ],
        "Query (with --service)": [
            *QUERY_OPTIONS,
            Option("--synonyms", metavar="COLUMN", help="also match this cell's phrases, separated by ;"),
            Option("--exclude", metavar="COLUMN", help="omit documents that have this cell's phrases"),
        ],
        "Years and pairs": EXPANSION_OPTIONS,
        "Input": _INPUT_OPTIONS,
        "Output": _OUTPUT_OPTIONS,
        "Resuming and updating": _JOURNAL_OPTIONS,
        "Verification": [
            Option("--control", metavar="TERM", help="a term that is known to have hits"),
            Option(
                "--accept",
                choices=ACCEPTABLE_STATUSES,
                repeatable=True,
                help="write the service's number in rows with this status; may be repeated",
            ),
        ],
        "Authentication and TLS": ACCESS_OPTIONS,
        "Limits": [
            Option("--rate", metavar="RATE", help="such as 10/s or 1/3s (default: a known host's limit)"),
            Option(
                "--concurrency",
                type=int,
                metavar="N",
                help="the most requests in flight (default: 512 on private addresses, else 16)",
            ),
            Option("--max-requests", type=int, metavar="N", help="stop with exit status 3 after N requests"),
            Option("--retries", type=int, default=Search.retries, metavar="N", help="retries for a term"),
            Option(
                "--max-outage",
                type=float,
                default=Search.max_outage,
                metavar="S",
                help="seconds to wait for a service that is down",
            ),
        ],
        **CLUSTER_OPTIONS,
        "Hadoop": [Option("--hadoop", help="act as a Hadoop Streaming mapper")],
        **MONITORING_OPTIONS,
    },
    find_conflicts=find_conflicts,
    epilog=(
        "\b\nExample:\n  crawler run terms.txt counts.txt --url 'http://host/search?q=${term}'\n\n"
        "Each option but --fresh can also be set as CRAWLER_<OPTION> in the environment.\n\n"
        "Exit status: 0 every term has a count, 1 some terms failed, 2 bad options or input, 3 stopped early."
    ),
)
