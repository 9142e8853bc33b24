"""The transport for one-off requests: aiohttp's `ClientSession`, with a new connection for each request."""

import asyncio

import aiohttp
from yarl import URL

from crawler.count.config import Search
from crawler.count.http import failures
from crawler.count.http.connector import NETWORK_ERRORS, Connector
from crawler.count.http.transport import (
    MAX_HEADER_BYTES,
    Endpoint,
    connection_ids,
    decode_headers,
    decompress_body,
)
from crawler.count.models import Failure, HttpResponse


class _SendError(Exception):
    """Wraps the errors after which `ClientSession` would repeat a GET, unseen by the rate limit."""


class SessionTransport:
    def __init__(self, search: Search) -> None:
        self._timeout = search.timeout
        self._connector = Connector(search)
        self._session = aiohttp.ClientSession(
            connector=self._connector.tcp_connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            middlewares=(_prevent_repeat,),
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
        )

    async def send(
        self, endpoint: Endpoint, target: str, body: bytes | None, avoid_connection: int = 0
    ) -> HttpResponse | Failure:
        response, content = None, bytearray()
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._session.request(
                    "GET" if body is None else "POST",
                    URL(endpoint.origin_text + target, encoded=True),
                    data=body,
                    headers=endpoint.headers,
                    proxy=endpoint.proxy,
                    ssl=self._connector.get_tls_context(endpoint),
                    allow_redirects=False,
                ) as response,
            ):
                while chunk := await response.content.readany():
                    content += chunk
                    if len(content) > failures.MAX_RESPONSE_BYTES:
                        return failures.TOO_LARGE
        except TimeoutError:
            return failures.RESPONSE_TIMEOUT if response is None else failures.READ_TIMEOUT
        except (_SendError, *NETWORK_ERRORS) as error:
            if response is not None:
                return failures.TRUNCATED
            cause = error.__cause__ if isinstance(error, _SendError) else None
            return self._connector.describe_error(cause or error, endpoint)
        headers = decode_headers(response.raw_headers)
        decoded = decompress_body(bytes(content), headers.get("content-encoding", "").lower())
        if isinstance(decoded, Failure):
            return decoded
        return HttpResponse(response.status, decoded, headers, next(connection_ids))

    def set_backpressure(self, is_active: bool) -> None:
        """One-off requests are too few to need it."""

    def close_idle_connections(self) -> None:
        """No connection is kept."""

    async def close(self) -> None:
        await self._session.close()


async def _prevent_repeat(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _SendError from error
