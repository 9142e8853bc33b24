"""`crawler grep`: count matching lines, most frequent first."""

import contextlib
import dataclasses
import os
import re
import shlex

import click

from crawler.cli.monitoring import MONITORING_OPTIONS, configure_logging, monitor_job
from crawler.cli.options import CLUSTER_OPTIONS, Command, Option, Options
from crawler.cli.signals import run_job
from crawler.grep.config import Job
from crawler.grep.inputs import redact_path
from crawler.grep.job import iterate_pages
from crawler.grep.output import FORMATS, create_formatter, prepare_output_directory
from crawler.pipeline.errors import UsageError
from crawler.pipeline.ordered import map_ordered
from crawler.pipeline.progress import Progress
from crawler.pipeline.runner import ThreadPoolRunner
from crawler.pipeline.sink import open_sink
from crawler.pipeline.source import STDIO

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])I?)?B?", re.IGNORECASE)


def _parse_size(text: str) -> int:
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a size, such as 500M or 2G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index((match[2] or " ").upper())))


def _decode_argument(text: str) -> str:
    """Read an argument as UTF-8, whatever the locale."""
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def execute(options: Options) -> int:
    configure_logging(options)
    arguments = list(options.arguments)
    if not (options.pattern or options.pattern_file):
        if not arguments:
            raise UsageError("no pattern was given (see `crawler grep --help`)")
        options.pattern = [_decode_argument(arguments.pop(0))]
    options.paths = arguments or ["." if options.recursive or options.follow_links else STDIO]
    if STDIO in options.pattern_file and STDIO in options.paths:
        raise UsageError("-f - reads the patterns from standard input, so a PATH is required")
    options.progress = Progress(title=_format_title(options), unit="bytes")
    job = Job(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Job)})
    return run_job(_write_result(options, job))


def _format_title(options: Options) -> str:
    """The patterns, and the options that decide what is counted."""
    words = []
    for option in (*_MATCHING_OPTIONS, *_KEY_OPTIONS):
        value, flag = getattr(options, str(option.name)), option.opts[0]
        if option.is_flag:
            words += [flag] * value
        elif value is not None:
            for item in value if option.is_repeatable else [value]:
                is_positional = option.name == "pattern" and "pattern" not in options.given
                words += [item] if is_positional else [flag, redact_path(item) if flag == "-f" else item]
    return shlex.join(words).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


async def _write_result(options: Options, job: Job) -> int:
    header, format_page = create_formatter(options.format)
    paths = {"inputs": options.paths, "other_paths": options.pattern_file}
    outputs = [options.out] if options.out else []
    async with contextlib.AsyncExitStack() as stack:
        remove_bar = await stack.enter_async_context(
            monitor_job(options, options.progress, outputs=outputs, **paths)
        )
        path = STDIO if options.out is None else stack.enter_context(prepare_output_directory(options.out))
        sink = await stack.enter_async_context(open_sink(path))
        excluded = [each for each in (options.out, options.out and path, options.report) if each]
        pages = await stack.enter_async_context(contextlib.aclosing(iterate_pages(job, excluded)))
        runner = stack.enter_context(ThreadPoolRunner())
        texts = map_ordered(lambda page: runner.submit(format_page, page), pages, window=runner.size)
        async for batch in await stack.enter_async_context(contextlib.aclosing(texts)):
            remove_bar()
            for text in batch:
                await sink.write(header + text)
                header = b""
    return 0 if options.progress.counters["matches"] else 1


_MATCHING_OPTIONS = [
    Option("-F", "--fixed-strings", "fixed", help="patterns are plain text"),
    Option("-P", "--perl-regexp", "perl", help="patterns have Perl syntax, as in ripgrep"),
    Option("-i", "--ignore-case", help="ignore the case of letters"),
    Option("-w", "--word-regexp", "whole_words", help="match only whole words"),
    Option("-v", "--invert-match", "invert", help="count the lines that do not match"),
    Option(
        "-e",
        "--regexp",
        "pattern",
        metavar="PATTERN",
        type=_decode_argument,
        repeatable=True,
        help="a pattern; may be repeated",
    ),
    Option("-f", "--file", "pattern_file", metavar="FILE", repeatable=True, help="a pattern on each line"),
    Option(
        "--where",
        metavar="PATTERN",
        type=_decode_argument,
        repeatable=True,
        help="only the lines that also match PATTERN; may be repeated",
    ),
    Option(
        "--where-not",
        metavar="PATTERN",
        type=_decode_argument,
        repeatable=True,
        help="only the lines that do not match PATTERN; may be repeated",
    ),
    Option("--crlf", help="CRLF ends a line, so the CR is not part of it"),
]
_KEY_OPTIONS = [
    Option("-o", "--only-matching", help="count each match, not its line"),
    Option("--group", metavar="N,...", help="count these groups of each match"),
    Option("--field", metavar="N,...", help="count these whitespace-separated fields of each line"),
    Option(
        "--json", metavar="PATH,...", type=_decode_argument, help="count these JSON values, such as a.b,c"
    ),
    Option(
        "--query-param",
        metavar="NAME",
        type=_decode_argument,
        help="count this decoded parameter of the key's URL, or of the request in an access log",
    ),
    Option("--url-decode", help="decode %XX and + in each key"),
    Option("--normalize", help="lower-case each key and collapse its whitespace"),
]

command = Command(
    "grep",
    execute,
    usage="[OPTIONS] PATTERN [PATH...]",
    arguments={
        click.Argument(["arguments"], nargs=-1, metavar="PATTERN [PATH...]"): (
            "a POSIX extended pattern, as for grep -E; then files, archives, directories or URLs (default: -)"
        )
    },
    groups={
        "Matching": [
            *_MATCHING_OPTIONS,
            Option("-E", "-a", "-h", "implied", help="accepted as in grep; no effect"),
        ],
        "Keys": _KEY_OPTIONS,
        "Files": [
            Option("-r", "--recursive", help="always on; with no PATH, search the current directory"),
            Option(
                "-R", "--dereference-recursive", "follow_links", help="like -r, and follow symbolic links"
            ),
            Option("--include", metavar="GLOB", repeatable=True, help="read only the files that match GLOB"),
            Option("--exclude", metavar="GLOB", repeatable=True, help="skip the files that match GLOB"),
            Option(
                "--exclude-dir", metavar="GLOB", repeatable=True, help="skip the directories that match GLOB"
            ),
        ],
        "Output": [
            Option("--sort", choices=("count", "key"), default="count", help="the order of the rows"),
            Option("--top", type=int, metavar="N", help="only the first N rows"),
            Option("--format", choices=FORMATS, default="uniq", help="keys has no counts"),
            Option("--out", metavar="DIR", help="write DIR/part-00000 and DIR/_SUCCESS, not standard output"),
            Option(
                "--memory",
                type=_parse_size,
                metavar="SIZE",
                help="for the keys, before they spill (default: 1G)",
            ),
        ],
        **CLUSTER_OPTIONS,
        **MONITORING_OPTIONS,
    },
    context_settings={"help_option_names": ["--help"]},  # in a pasted grep command, -h means "no file names"
)
