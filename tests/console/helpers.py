"""Jobs for the displays to show."""

import contextlib

import aiohttp

from crawler.cli.monitoring import MONITORING_OPTIONS
from crawler.cli.options import Command, Options
from crawler.console.monitor import Monitor
from crawler.console.server import serve_console
from crawler.pipeline.progress import Progress

SCRIPT = "<script>window.injected=1</script>"


def simulate_job(seconds, rate, command="run", **fields):
    """Return the monitor of a job that has run at a constant rate, on a virtual clock."""
    monitor = Monitor(Progress(started=0, unit="terms" if command == "run" else "bytes", **fields), command)
    advance_job(monitor, seconds, rate)
    return monitor


def advance_job(monitor, seconds, rate, display=None):
    progress, start_time, completed_count = monitor.progress, monitor.elapsed, 0
    for tick in range(1, int(seconds * 4) + 1):
        increment = int(tick / 4 * rate + 1e-9) - completed_count
        completed_count += increment
        progress.done += increment
        progress.counters["requests"] += increment
        monitor.sample(start_time + tick / 4)
        if display:
            display.update(monitor)


def pause_job(monitor, seconds, state):
    progress = monitor.progress
    progress.state, progress.paused_since = state, monitor.elapsed
    advance_job(monitor, seconds, 0)
    progress.state, progress.paused_since = "running", None


def parse_options(*arguments, command="run"):
    parser = Command(command, None, usage="", arguments={}, groups=MONITORING_OPTIONS)
    return Options(command=command, **parser.make_context(command, list(map(str, arguments))).params)


@contextlib.asynccontextmanager
async def open_console_client(monitor):
    async with serve_console(monitor, "127.0.0.1", 0) as url, aiohttp.ClientSession(url) as session:
        yield session


def read_console_url(process):
    return next(line.split()[-1] for line in process.stderr if "the console is at" in line)
