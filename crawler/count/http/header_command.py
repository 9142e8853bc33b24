"""Run `--header-command` at the start, and once for each burst of HTTP 401."""

import asyncio
import contextlib
import math
import os
import signal
import sys
from subprocess import DEVNULL, PIPE

from crawler.count.http.credentials import find_header_secrets
from crawler.count.http.redaction import register_secrets
from crawler.count.http.request import validate_header
from crawler.count.models import Failure
from crawler.pipeline.errors import UsageError

_MAX_OUTPUT_BYTES = 64 << 10
_MIN_INTERVAL_SECONDS = 2
"""Between runs that fail, or whose headers the service never accepts."""


class HeaderCommand:
    def __init__(self, command: str, timeout: float) -> None:
        self.headers: dict[str, str] = {}
        """Each successful run replaces the object, so its identity tells which run a request used."""
        self._accepted_headers: dict[str, str] | None = None
        self._command = command
        self._timeout = timeout
        self._refresh_task: asyncio.Task[Failure | None] | None = None
        self._refreshed_at = -math.inf

    def record_accepted(self, headers: dict[str, str]) -> None:
        """A request with `headers` got a status other than 401."""
        if headers is self.headers:
            self._accepted_headers = headers

    async def refresh(self, rejected_headers: dict[str, str]) -> bool | Failure:
        """Return whether there are newer headers than `rejected_headers`, after a run if one is due."""
        if rejected_headers is self.headers:
            now = asyncio.get_running_loop().time()
            is_due = (
                self._accepted_headers is self.headers or now - self._refreshed_at >= _MIN_INTERVAL_SECONDS
            )
            if self._refresh_task is None or (self._refresh_task.done() and is_due):
                self._refresh_task = asyncio.create_task(self._run_again())
            if failure := await asyncio.shield(self._refresh_task):
                return failure
        return rejected_headers is not self.headers

    async def close(self) -> None:
        if self._refresh_task and self._refresh_task.cancel():
            await asyncio.wait([self._refresh_task])

    async def run(self) -> None:
        """Replace `headers`, or raise `UsageError`. No message quotes the command or its output."""
        headers = {}
        for line in filter(str.strip, (await self._read_output()).splitlines()):
            name, separator, value = line.partition(":")
            if not separator or not value.strip():
                raise UsageError("--header-command printed a line that is not 'Name: value'")
            try:
                validate_header(name, value)
            except UsageError:
                raise UsageError("--header-command printed an invalid header name or value") from None
            headers[name] = value.strip()
            register_secrets([*find_header_secrets(name, headers[name]), value.split()[-1]])
        if not headers:
            raise UsageError("--header-command printed nothing: it must print 'Name: value' lines")
        self.headers = headers

    async def _run_again(self) -> Failure | None:
        try:
            await self.run()
        except UsageError as error:
            self._accepted_headers = None
            return Failure("header-command", str(error), is_retryable=True)
        finally:
            self._refreshed_at = asyncio.get_running_loop().time()
        return None

    async def _read_output(self) -> str:
        """Standard input may hold the terms, so the command does not inherit it."""
        try:
            process = await asyncio.create_subprocess_shell(
                self._command, stdin=DEVNULL, stdout=PIPE, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot start --header-command: {getattr(error, 'strerror', error)}") from None
        assert process.stdout
        output, status = b"", None
        try:
            async with asyncio.timeout(self._timeout):
                while chunk := await process.stdout.read(_MAX_OUTPUT_BYTES):
                    output += chunk
                    if len(output) > _MAX_OUTPUT_BYTES:
                        raise UsageError(f"--header-command printed more than {_MAX_OUTPUT_BYTES >> 10} KB")
                status = await process.wait()
        except TimeoutError:
            raise UsageError(f"--header-command did not end within --timeout ({self._timeout:g} s)") from None
        finally:
            if status is None:
                await _kill_process_group(process)
        if status:
            raise UsageError(f"--header-command failed with exit status {status}")
        return output.decode(errors="surrogateescape")


async def _kill_process_group(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(TimeoutError):  # a descendant in another group may hold the pipe
        await asyncio.wait_for(process.communicate(), 1)
