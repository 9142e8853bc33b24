import gc
import logging
import signal

import pytest

from crawler.cli.main import run_command


@pytest.fixture
def invoke_cli(tmp_path, monkeypatch, capfd):
    """Run a command line in this process, and return its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    root_logger, logger = logging.getLogger(), logging.getLogger("crawler")
    monkeypatch.setattr(root_logger, "handlers", [])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    level = logger.level

    def invoke_cli(*arguments, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            root_logger.handlers.clear()
            return run_command(list(map(str, arguments))), *capfd.readouterr()

    yield invoke_cli
    logger.setLevel(level)
    logging.captureWarnings(False)
