"""The transport for a job's requests: prebuilt request bytes on a pool of keep-alive connections.

It costs a small fraction of the CPU time that `ClientSession` spends on each request. One periodic timer
serves every timeout. It counts ticks, so time that the process spends suspended expires no request.
"""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping

from crawler.count.config import Search
from crawler.count.http.connection import Connection, ReadBudget, TlsConnection
from crawler.count.http.connector import NETWORK_ERRORS, Connector
from crawler.count.http.failures import RESPONSE_TIMEOUT
from crawler.count.http.transport import ALL_CONNECTIONS, Endpoint
from crawler.count.models import Failure, HttpResponse

_MAX_TICK_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 15
"""A firewall may drop an idle connection silently, and the next request on it would time out."""


class PooledTransport:
    def __init__(self, search: Search, on_desync: Callable[[int], None] | None = None) -> None:
        self._on_desync = on_desync
        self._loop = asyncio.get_running_loop()
        self._connector = Connector(search)
        self.describe_error = self._connector.describe_error
        self.budget = ReadBudget()
        self.read_buffer = memoryview(bytearray(256 << 10))
        self.parsed_heads: dict[bytes, tuple[int, Mapping[str, str]]] = {}
        self.set_backpressure = self.budget.set_backpressure
        self._connections: dict[Connection, Callable[[], None]] = {}
        """The function that releases each connection from the connector."""
        self._idle_connections: defaultdict[str, deque[Connection]] = defaultdict(deque)
        self._timeout = search.timeout
        self._tick_seconds = min(_MAX_TICK_SECONDS, search.timeout / 8)
        self._timer = self._loop.call_later(self._tick_seconds, self._expire_connections)

    def send(
        self, endpoint: Endpoint, target: str, body: bytes | None, avoid_connection: int = 0
    ) -> Awaitable[HttpResponse | Failure]:
        """On an idle connection this returns a plain future, which is cheaper than a coroutine."""
        if body is None:
            request = f"GET {endpoint.target_prefix}{target} HTTP/1.1\r\n{endpoint.header_lines}\r\n".encode()
        else:
            request = (
                f"POST {endpoint.target_prefix}{target} HTTP/1.1\r\n"
                f"{endpoint.header_lines}Content-Length: {len(body)}\r\n\r\n"
            ).encode() + body
        idle_connections = self._idle_connections[endpoint.origin_text]
        if avoid_connection and idle_connections:
            if idle_connections[0].id == avoid_connection:
                idle_connections.rotate(-1)
            if avoid_connection in (idle_connections[0].id, ALL_CONNECTIONS):
                idle_connections[0].close()  # the new connection replaces it
                return self._connect_and_send(endpoint, request)
        while idle_connections:
            connection = idle_connections.popleft()
            if not connection.transport.is_closing():
                connection.tick_count = 0
                connection.waiter = waiter = self._loop.create_future()
                connection.transport.write(request)
                return waiter
        return self._connect_and_send(endpoint, request)

    def close_idle_connections(self) -> None:
        for idle_connections in self._idle_connections.values():
            while idle_connections:
                idle_connections[0].close()

    async def close(self) -> None:
        self._timer.cancel()
        for connection in [*self._connections]:
            connection.close()
        await self._connector.tcp_connector.close()
        await asyncio.sleep(0)  # the loop closes the sockets

    def remove_connection(self, connection: Connection, is_desynchronized: bool) -> None:
        self._connections.pop(connection)()
        if is_desynchronized and self._on_desync:
            self._on_desync(connection.id)

    async def _connect_and_send(self, endpoint: Endpoint, request: bytes) -> HttpResponse | Failure:
        connection_type = TlsConnection if endpoint.origin.scheme == "https" else Connection
        connection = connection_type(self, endpoint, self._idle_connections[endpoint.origin_text])
        started = self._loop.time()
        try:
            async with asyncio.timeout(self._timeout):
                self._connections[connection] = await self._connector.connect(endpoint, connection)
        except TimeoutError:
            return RESPONSE_TIMEOUT
        except NETWORK_ERRORS as error:
            return self.describe_error(error, endpoint)
        connection.tick_count = math.floor((self._loop.time() - started) / self._tick_seconds)
        waiter: asyncio.Future[HttpResponse | Failure] = self._loop.create_future()
        connection.waiter = waiter
        connection.transport.write(request)
        return await waiter

    def _expire_connections(self) -> None:
        """Close the connections of cancelled and timed-out requests, and those that are idle for too long."""
        self._timer = self._loop.call_later(self._tick_seconds, self._expire_connections)
        for connection in [*self._connections]:
            # The first tick may come at once, and the wait for the budget is not the service's delay.
            elapsed_seconds = connection.tick_count * self._tick_seconds
            connection.tick_count += connection not in self.budget.paused
            if connection.waiter is None:
                if elapsed_seconds >= _KEEP_ALIVE_SECONDS:
                    connection.close()
            elif elapsed_seconds >= self._timeout or connection.waiter.cancelled():
                connection.handle_timeout()
