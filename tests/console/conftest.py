import contextlib
import functools
import logging

import pytest

from tests.console.helpers import SCRIPT
from tests.support import command


@pytest.fixture(autouse=True)
def _restore_logging():
    """`configure_logging` changes the whole process."""
    root_logger, logger = logging.getLogger(), logging.getLogger("crawler")
    handlers, level = root_logger.handlers[:], logger.level
    yield
    root_logger.handlers[:] = handlers
    logger.setLevel(level)
    logging.captureWarnings(False)


@pytest.fixture
def start_command(tmp_path):
    """Start the command in a temporary directory, and kill it after the test."""
    with contextlib.ExitStack() as stack:

        def start_process(*arguments, **streams):
            process = stack.enter_context(command.start_crawler(*arguments, cwd=tmp_path, **streams))
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def start_run(start_command, blocking_service, tmp_path):
    """Start a job of four terms: the second blocks the output, two get counts, and the last fails."""
    (tmp_path / "terms").write_text(f"plain\nblocked\n{SCRIPT}\nbad{SCRIPT}\n")
    request = ["--url", blocking_service.url + "&api_key=hunter2", "-H", "X-Token: hunter2"]
    return functools.partial(start_command, "run", "terms", "counts", *request)
