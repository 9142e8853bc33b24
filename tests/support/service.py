"""A search service on a real loopback socket, whose handler a test can replace."""

import asyncio
import inspect
import threading
import zlib
from collections import Counter

from aiohttp import web


def get_hit_count(term):
    """The true count: 0 for a term that starts with `zero`, else a number that differs by term."""
    return 0 if term.startswith("zero") else zlib.crc32(term.encode()) % 99_999 + 1


def format_feed(count):
    return (
        '<?xml version="1.0"?><rss version="2.0" xmlns:os="http://a9.com/-/spec/opensearch/1.1/">'
        f"<channel><title>t</title><os:totalResults>{count}</os:totalResults></channel></rss>"
    )


def create_feed_response(count):
    return web.Response(text=format_feed(count), content_type="application/rss+xml")


def format_rows(terms):
    return "".join(f"{term}|{get_hit_count(term)}\n" for term in terms)


def generate_words(n, prefix="w"):
    return [f"{prefix}{i}" for i in range(n)]


class Service:
    """`handler(term, request)` may return a response, or None for the true count. It may be async."""

    def __init__(self, handler=None, *, ssl=None):
        self.handler = handler
        self.received_terms = []
        self.requests = []
        self.port = 0
        self._ssl = ssl
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.start()
        self.base = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}"
        self.url = self.base + "/search?q=${term}"

    @property
    def term_counts(self):
        return Counter(self.received_terms)

    def start(self):
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, max_line_size=1 << 17)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._ssl, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        if request.method == "POST":
            is_json = "json" in request.content_type
            term = (await request.json() if is_json else await request.post())["q"]
        else:
            term = request.query.get("q", request.url.parts[-1])
        self.received_terms.append(term)
        self.requests.append(request)
        response = self.handler(term, request) if self.handler else None
        if inspect.isawaitable(response):
            response = await response
        return create_feed_response(get_hit_count(term)) if response is None else response
