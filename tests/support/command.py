"""Runs the command as a user does: in a process of its own."""

import os
import subprocess
import sys
import time

CRAWLER = [sys.executable, "-m", "crawler"]


def get_environment(**extra):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CRAWLER_") and not name.lower().endswith("_proxy")
    }
    return {**environment, **extra}


def run_crawler(*arguments, input=b"", env=None, timeout=90, **options):
    """The finished process, with its output as text. It never ends in a traceback."""
    completed = subprocess.run(
        [*CRAWLER, *map(str, arguments)],
        input=input.encode() if isinstance(input, str) else input,
        capture_output=True,
        env=get_environment(**(env or {})),
        timeout=timeout,
        **options,
    )
    completed.stdout, completed.stderr = completed.stdout.decode(), completed.stderr.decode()
    assert "Traceback" not in completed.stderr, completed.stderr
    return completed


def start_crawler(*arguments, env=None, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen(
        [*CRAWLER, *map(str, arguments)], env=get_environment(**(env or {})), text=True, **pipes
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {seconds} s"
        time.sleep(0.01)
