"""The options that select how a job is displayed, and the context that displays it."""

import asyncio
import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence

from crawler.cli.options import Option, Options
from crawler.console.displays import Display, HadoopReporter, ProgressBar, ProgressLog, log_summary
from crawler.console.monitor import SAMPLE_INTERVAL_SECONDS, Monitor
from crawler.console.stderr import StderrHandler
from crawler.pipeline.errors import describe_error
from crawler.pipeline.progress import Progress

_MAX_LISTED_PATHS = 5


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536) or "/" in host:
        raise ValueError(f"{text!r} is not PORT or HOST:PORT, such as 8080 or 0.0.0.0:8080")
    return host.strip("[]") or "127.0.0.1", int(port)


MONITORING_OPTIONS = {
    "Monitoring": [
        Option(
            "--console",
            metavar="[HOST:]PORT",
            type=_parse_address,
            help="serve a live page, /status, /metrics and /healthz (HOST is 127.0.0.1 unless given)",
        ),
        Option("--report", metavar="FILE", help="save the console's final page as one HTML file"),
        Option("--quiet", help="write only errors to standard error"),
        Option("--log-format", choices=("text", "json"), default="text", help="json is one event a line"),
    ]
}


def configure_logging(options: Options) -> StderrHandler:
    """Send every log record and warning to standard error, in the format of `--log-format`."""
    handler = StderrHandler(as_json=options.log_format == "json")
    handler.setLevel(logging.ERROR if options.quiet else logging.INFO)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("crawler").setLevel(handler.level)
    return handler


@contextlib.asynccontextmanager
async def monitor_job(
    options: Options,
    progress: Progress,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    other_paths: Sequence[str] = (),
) -> AsyncIterator[Callable[[], None]]:
    """Display `progress` while the block runs, then report how it ended.

    The page names `inputs` and `outputs`. `--report` must overwrite neither them nor `other_paths`.
    The yielded function removes the progress bar: call it before printing results to a terminal.
    """
    is_expanded = getattr(options, "years", None) or getattr(options, "cross", None)
    monitor = Monitor(progress, options.command, item_name="query" if is_expanded else "term")
    displays = _create_displays(options, configure_logging(options))
    if inputs:
        progress.metadata["input"] = _format_paths(inputs, "standard input")
    progress.metadata["output"] = _format_paths(outputs or ["-"], "standard output")
    if options.report:
        from crawler.console.report import save_report, validate_report_path

        # grep skips the report in the directories that it reads.
        directories = outputs if options.command == "grep" else [*inputs, *outputs]
        await validate_report_path(options.report, [*inputs, *outputs, *other_paths], directories)

    def update_displays() -> None:
        monitor.sample(time.monotonic())
        for display in displays:
            display.update(monitor)

    async def update_periodically() -> None:
        while True:
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)
            update_displays()

    async with contextlib.AsyncExitStack() as stack:
        if options.console:
            from crawler.console.server import serve_console

            await stack.enter_async_context(serve_console(monitor, *options.console))
        sampler = asyncio.create_task(update_periodically())
        has_summary = True
        try:
            yield next((bar.remove for bar in displays if isinstance(bar, ProgressBar)), lambda: None)
            progress.state, progress.cause = "done", ""
        except BaseException as error:
            progress.state, progress.cause = "stopped", describe_error(error)
            has_work = progress.done or progress.failures or not isinstance(error, Exception)
            has_summary = bool(has_work) and not isinstance(error, BrokenPipeError)
            raise
        finally:
            sampler.cancel()
            for worker in progress.workers.values():
                if worker.state != "stopped":
                    worker.state = progress.state
            update_displays()
            if has_summary and (options.command == "run" or options.log_format == "json"):
                log_summary(monitor, as_json=options.log_format == "json")
            if has_summary and options.report:
                await save_report(options.report, monitor)


def _create_displays(options: Options, handler: StderrHandler) -> list[Display]:
    if getattr(options, "hadoop", False):
        return [HadoopReporter(handler)]
    if options.quiet:
        return []
    if options.log_format == "json":
        return [ProgressLog()]
    # A bar cannot share a terminal with rows that are printed, or terms that are typed, while the job runs.
    is_terminal_shared = options.command == "run" and any(
        getattr(options, name, None) == "-" and os.isatty(descriptor)
        for descriptor, name in enumerate(("input", "output"))
    )
    if sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not is_terminal_shared:
        return [ProgressBar(handler)]
    return [ProgressLog()] if options.command == "run" else []


def _format_paths(paths: Sequence[str], stream_name: str) -> str:
    """A URL is shown without its credentials and its query, which may hold a signature."""
    names = [
        stream_name if path == "-" else re.sub(r"(?<=://).*@|[?#].*", "", path) if "://" in path else path
        for path in paths[:_MAX_LISTED_PATHS]
    ]
    omitted_count = len(paths) - len(names)
    return ", ".join(names) + (f" and {omitted_count:,} more" if omitted_count else "")
