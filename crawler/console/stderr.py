"""The only writer of standard error: whole lines, above a status line that a terminal redraws."""

import logging
import os
import sys
from datetime import UTC, datetime

from crawler.pipeline.text import escape_control_characters

_ERASE_LINE = "\r\x1b[K"


class StderrHandler(logging.Handler):
    """Writes log records as text or as JSON. Any thread may call it."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self.setFormatter(_JsonFormatter() if as_json else _TextFormatter("crawler: %(message)s"))
        self._status_line = ""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.write_line(self.format(record))
        except Exception:
            self.handleError(record)

    def write_line(self, text: str) -> None:
        self._write_output(text + "\n", None)

    def set_status_line(self, text: str) -> None:
        """Replace the text below all lines. It must fit the terminal's width."""
        self._write_output("", text)

    def _write_output(self, lines: str, status_line: str | None) -> None:
        self.acquire()
        try:
            erase = _ERASE_LINE if self._status_line else ""
            if status_line is not None:
                self._status_line = status_line
            if sys.stderr:
                sys.stderr.write(erase + lines + self._status_line)
                sys.stderr.flush()
        except OSError:
            # The pipe is closed. Python would fail its own last flush too, and exit with 120.
            sys.stderr = open(os.devnull, "w")  # noqa: SIM115, PTH123
        finally:
            self.release()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        import json

        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", "error" if record.levelno >= logging.ERROR else "notice"),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event, default=str)
