"""Serve the console from the job's own event loop. No request can change the job."""

import asyncio
import contextlib
import ipaddress
import json
import logging
import os
import tempfile
import time
from collections.abc import AsyncIterator
from typing import IO

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from crawler.console import page
from crawler.console.metrics import create_registry
from crawler.console.monitor import Monitor
from crawler.console.status import get_status
from crawler.pipeline.errors import UsageError

_UPDATE_INTERVAL_SECONDS = 1.0
_MAX_CHART_CPU_SHARE = 0.01
_CHUNK_BYTES = 1 << 16
_SHUTDOWN_TIMEOUT_SECONDS = 0.15
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

log = logging.getLogger("crawler")
# A malformed request gets HTTP 400, and does not belong in the job's log.
_server_log = logging.getLogger("crawler.console")
_server_log.addFilter(lambda record: not isinstance((record.exc_info or [0, 0])[1], HttpProcessingError))


@contextlib.asynccontextmanager
async def serve_console(monitor: Monitor, host: str, port: int) -> AsyncIterator[str]:
    """Serve the console at the yielded address. When the block ends, open pages get the final state."""
    failure_file = tempfile.TemporaryFile()  # noqa: SIM115
    console = _Console(monitor, host, failure_file)
    monitor.progress.on_failure = console.append_failure
    runner = web.AppRunner(
        console.create_application(),
        access_log=None,
        logger=_server_log,
        shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            error_number = getattr(error, "errno", None) or 0
            cause = os.strerror(error_number).lower() if error_number > 0 else "no such host"
            raise UsageError(
                f"cannot serve the console on {host}:{port}: {cause}; change --console"
            ) from error
        console.is_loopback = all(_is_loopback(address[0]) for address in runner.addresses)
        url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
        log.info("the console is at %s", url, extra={"event": "console", "fields": {"url": url}})
        yield url
    finally:
        console.closing.set()
        await runner.cleanup()
        monitor.progress.on_failure = None
        with contextlib.suppress(OSError):
            failure_file.close()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Console:
    def __init__(self, monitor: Monitor, host: str, failure_file: IO[bytes]) -> None:
        self.is_loopback = True
        self.closing = asyncio.Event()
        self._monitor = monitor
        self._host = host.lower()
        self._failure_file = failure_file
        self._registry = create_registry(monitor)
        self._charts = page.Charts([], None)
        self._content = self._rendered_state = ""
        self._charts_expire_at = self._content_expires_at = 0.0

    def create_application(self) -> web.Application:
        application = web.Application(middlewares=[self._reject_foreign_host])
        application.on_response_prepare.append(self._add_headers)
        application.router.add_get("/", self._handle_page)
        application.router.add_get("/live.js", self._handle_script)
        application.router.add_get("/events", self._handle_events, allow_head=False)
        application.router.add_get("/failures", self._handle_failures, allow_head=False)
        application.router.add_get("/status", self._handle_status)
        application.router.add_get("/metrics", self._handle_metrics)
        application.router.add_get("/healthz", self._handle_health)
        return application

    def append_failure(self, term: str, reason: str, detail: str) -> None:
        """Failures are spooled to disk, since every term of a large job may fail."""
        line = json.dumps({"term": term, "status": reason, "detail": detail}, ensure_ascii=False) + "\n"
        with contextlib.suppress(OSError):  # a full temporary directory must not stop the job
            self._failure_file.write(line.encode(errors="backslashreplace"))

    @web.middleware
    async def _reject_foreign_host(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Prevent DNS rebinding, by which any web site could read a console on 127.0.0.1."""
        try:
            host = request.url.host or ""
        except ValueError:
            host = ""
        if self.is_loopback and host != self._host and not _is_loopback(host):
            raise web.HTTPForbidden(text="This console answers only to localhost.\n")
        return await handler(request)

    async def _add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    def _get_content(self) -> str:
        """All open pages share one rendering. Its charts are cached in proportion to their CPU cost."""
        now, state = time.monotonic(), self._monitor.progress.state
        is_state_changed, self._rendered_state = state != self._rendered_state, state
        if now >= self._content_expires_at or is_state_changed:
            if now >= self._charts_expire_at or self._monitor.has_ended:
                start_time = time.thread_time()
                self._charts = page.draw_charts(self._monitor)
                self._charts_expire_at = now + (time.thread_time() - start_time) / _MAX_CHART_CPU_SHARE
            self._content = page.render_content(self._monitor, self._charts, is_live=True)
            self._content_expires_at = now + _UPDATE_INTERVAL_SECONDS
        return self._content

    async def _handle_page(self, _: web.Request) -> web.Response:
        return web.Response(
            text=page.render_page(self._get_content(), is_live=True), content_type="text/html"
        )

    async def _handle_script(self, _: web.Request) -> web.Response:
        return web.Response(text=page.SCRIPT, content_type="text/javascript")

    async def _handle_events(self, request: web.Request) -> web.StreamResponse:
        """Server-sent events, so that the final state arrives before the port closes."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while True:
                is_last_event = self.closing.is_set()
                await response.write(f"data: {json.dumps(self._get_content())}\n\n".encode())
                if is_last_event:
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._content_expires_at - time.monotonic() + 0.01):
                        await self.closing.wait()
        return response

    async def _handle_failures(self, request: web.Request) -> web.StreamResponse:
        """Every failure so far, as JSON Lines. As plain text, a browser displays it."""
        file = self._failure_file
        response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
        response.content_length = size = file.seek(0, os.SEEK_END)
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            for offset in range(0, size, _CHUNK_BYTES):
                file.seek(offset)
                chunk = file.read(min(_CHUNK_BYTES, size - offset))
                file.seek(0, os.SEEK_END)  # the job appends while the chunk is sent
                await response.write(chunk)
        return response

    async def _handle_status(self, _: web.Request) -> web.Response:
        return web.json_response(get_status(self._monitor))

    async def _handle_metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})

    async def _handle_health(self, _: web.Request) -> web.Response:
        """A response shows that the event loop runs. A restart would not end the service's outage."""
        return web.Response(text="ok\n")
