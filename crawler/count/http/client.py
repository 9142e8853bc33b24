"""One attempt at a request, above a `Transport`: credentials, redirects, cookies and stale connections.

aiohttp's own redirects are not used, since they forward API keys to other origins and bypass the rate limit.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Self

import aiohttp
from yarl import URL

from crawler.count.config import Search
from crawler.count.http.failures import STALE_CONNECTION
from crawler.count.http.header_command import HeaderCommand
from crawler.count.http.pool import PooledTransport
from crawler.count.http.redirects import (
    MAX_REDIRECTS,
    REDIRECT_STATUSES,
    TOO_MANY_REDIRECTS,
    resolve_redirect,
)
from crawler.count.http.request import HttpRequest, RequestBuilder, merge_headers
from crawler.count.http.session import SessionTransport
from crawler.count.http.transport import ALL_CONNECTIONS, Endpoint, Transport
from crawler.count.models import Failure, HttpResponse
from crawler.count.throttle.headers import parse_retry_after

MAX_REDIRECT_DELAY_SECONDS = 10
"""A redirect with a longer `Retry-After` is returned as a response, so that the whole job pauses."""
_MAX_REFRESHES = 3
_MAX_CACHED_ENDPOINTS = 64
_COOKIE_SEPARATOR = re.compile(r",\s*(?=[^\s,;=]+=)")
"""The comma between two `Set-Cookie` values, and not the one in a date."""


class HttpClient:
    """Sends the requests of any number of builders. Use it as an async context manager.

    `before_extra_request` is awaited before each request of an attempt but the first. `on_desync` gets the
    id of a connection that received bytes with no request outstanding. `one_off` selects `SessionTransport`.
    """

    def __init__(
        self,
        search: Search,
        *,
        before_extra_request: Callable[[], Awaitable[None]] | None = None,
        on_desync: Callable[[int], None] | None = None,
        one_off: bool = False,
    ) -> None:
        self._search = search
        self._before_extra_request = before_extra_request
        self._on_desync = on_desync
        self._one_off = one_off
        self._command = (
            HeaderCommand(search.header_command, search.timeout) if search.header_command else None
        )
        self._endpoints: dict[tuple[URL, tuple[tuple[str, str], ...]], Endpoint] = {}
        self._default_endpoints: dict[RequestBuilder, Endpoint] = {}

    async def __aenter__(self) -> Self:
        if self._command:
            await self._command.run()
        self._transport: Transport = (
            SessionTransport(self._search)
            if self._one_off
            else PooledTransport(self._search, self._on_desync)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()
        if self._command:
            await self._command.close()

    def set_backpressure(self, is_active: bool) -> None:
        """Activate it while too many bytes wait to be parsed. Large responses then wait in their sockets."""
        self._transport.set_backpressure(is_active)

    def close_idle_connections(self) -> None:
        self._transport.close_idle_connections()

    async def send(
        self, request: HttpRequest, no_cache: bool = False, avoid_connection: int = 0
    ) -> HttpResponse | Failure:
        """Make one attempt, on any connection but `avoid_connection`."""
        if no_cache or self._command:
            return await self._run_attempt(request, no_cache, avoid_connection, None)
        builder = request.builder
        endpoint = self._default_endpoints.get(builder)
        if endpoint is None:
            endpoint = self._get_endpoint(builder.url, builder.get_headers(builder.url))
            self._default_endpoints[builder] = endpoint
        result = await self._transport.send(endpoint, request.target, request.body, avoid_connection)
        if isinstance(result, HttpResponse) and result.status == 200:
            return result
        return await self._run_attempt(request, no_cache, avoid_connection, result)

    async def _run_attempt(
        self,
        request: HttpRequest,
        no_cache: bool,
        avoid_connection: int,
        result: HttpResponse | Failure | None,
    ) -> HttpResponse | Failure:
        """The general case of `send`. `result` is that of the first request, if it has been sent."""
        builder, url, target = request.builder, request.builder.url, request.target
        redirect_count = refresh_count = 0
        avoided = avoid_connection
        cookies: aiohttp.CookieJar | None = None
        while True:
            command = self._command if self._command and builder.is_named_origin(url) else None
            command_headers = command.headers if command else {}
            if result is None:
                headers = merge_headers(builder.get_headers(url), command_headers)
                if no_cache:
                    headers = merge_headers(headers, {"Cache-Control": "no-cache"})
                if cookies:
                    headers = _add_cookies(headers, cookies, url)
                result = await self._transport.send(
                    self._get_endpoint(url, headers), target, request.body, avoided
                )

            avoided = avoid_connection
            if isinstance(result, Failure):
                if result is not STALE_CONNECTION:
                    return result
                avoided = ALL_CONNECTIONS  # the rest of the pool may be as stale
            elif command and result.status == 401:
                refresh_count += 1
                is_refreshed = refresh_count <= _MAX_REFRESHES and await command.refresh(command_headers)
                if is_refreshed is not True:
                    return is_refreshed or result
            else:
                if command:
                    command.record_accepted(command_headers)
                if result.status not in REDIRECT_STATUSES or "location" not in result.headers:
                    return result
                redirect_count += 1
                url = URL(str(url.origin()) + target, encoded=True)
                location = resolve_redirect(request, url, result.status, result.headers["location"])
                if redirect_count > MAX_REDIRECTS:
                    location = TOO_MANY_REDIRECTS
                delay = parse_retry_after(result.headers, time.time())
                if delay and (delay > MAX_REDIRECT_DELAY_SECONDS or isinstance(location, Failure)):
                    return result
                if isinstance(location, Failure):
                    return location
                if "set-cookie" in result.headers:
                    cookies = cookies or aiohttp.CookieJar(unsafe=True, quote_cookie=False)
                    cookies.update_cookies_from_headers(
                        _COOKIE_SEPARATOR.split(result.headers["set-cookie"]), url
                    )
                url, target = location, location.raw_path_qs
                if delay:
                    await asyncio.sleep(delay)
            result = None
            if self._before_extra_request:
                await self._before_extra_request()

    def _get_endpoint(self, url: URL, headers: dict[str, str]) -> Endpoint:
        key = url.origin(), tuple(headers.items())
        if key not in self._endpoints:
            if len(self._endpoints) >= _MAX_CACHED_ENDPOINTS:
                self._endpoints.clear()
            self._endpoints[key] = Endpoint(url, headers)
        return self._endpoints[key]


def _add_cookies(headers: dict[str, str], cookies: aiohttp.CookieJar, url: URL) -> dict[str, str]:
    """A cookie that a redirect set replaces the user's own of the same name."""
    declared = next((value for name, value in headers.items() if name.lower() == "cookie"), "")
    pairs = [pair.strip() for pair in declared.split(";")]
    pairs += [f"{cookie.key}={cookie.coded_value}" for cookie in cookies.filter_cookies(url).values()]
    pairs_by_name = {pair.partition("=")[0]: pair for pair in pairs if pair and pair.isprintable()}
    return merge_headers(headers, {"Cookie": "; ".join(pairs_by_name.values())}) if pairs_by_name else headers
