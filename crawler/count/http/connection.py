"""One HTTP/1.1 connection, with at most one request outstanding. httptools parses the responses.

A response is delivered only after all the bytes that arrived with it are parsed, so that a second response
is never mistaken for that of the next request.
"""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, cast

import httptools

from crawler.count.http import failures
from crawler.count.http.transport import (
    MAX_HEADER_BYTES,
    Endpoint,
    connection_ids,
    decode_headers,
    decompress_body,
)
from crawler.count.models import Failure, HttpResponse

_UNMETERED_BYTES = 32 << 10
"""The size up to which a response does not count against the `ReadBudget`."""
_MAX_BUFFERED_BYTES = 32 << 20
_MAX_WIRE_BYTES = failures.MAX_RESPONSE_BYTES + (2 << 20)
"""The limit on the body, with room for headers and chunk sizes."""
_MAX_CACHED_HEADS = 128
_CLOSING_STATUSES = (408, 502, 504)
"""After 502 or 504, a gateway may still forward the late response of its upstream."""


class ReadBudget:
    """Bounds the bytes of large responses between the sockets and the caller.

    Over the limit, only the oldest incomplete response is read, so one can always finish and free its bytes.
    Under backpressure from the caller, none is read.
    """

    def __init__(self) -> None:
        self._has_backpressure = False
        self._buffered_bytes = 0
        self._delivered_bytes = 0
        """Of responses whose callers have not run yet, and so could not apply backpressure."""
        self._sizes: dict[Connection, int] = {}
        self.is_blocked = False
        self.paused: dict[Connection, Callable[[], None]] = {}
        """The function that resumes each paused connection."""

    def record_size(self, connection: "Connection", byte_count: int) -> bool:
        """Record that `connection` holds `byte_count` bytes. Return whether it may read more."""
        self._buffered_bytes += byte_count - self._sizes.get(connection, 0)
        self._sizes[connection] = byte_count
        return self._may_read(connection)

    def pause(self, connection: "Connection", resume: Callable[[], None]) -> None:
        self.paused[connection] = resume

    def release(self, connection: "Connection", delivered_bytes: int = 0) -> None:
        self._buffered_bytes -= self._sizes.pop(connection, 0)
        self.paused.pop(connection, None)
        self._delivered_bytes += delivered_bytes
        self.is_blocked = self._has_backpressure or self._delivered_bytes > _MAX_BUFFERED_BYTES // 4
        asyncio.get_running_loop().call_soon(self._resume_connections, delivered_bytes)

    def set_backpressure(self, is_active: bool) -> None:
        if is_active != self._has_backpressure:
            self._has_backpressure = is_active
            self._resume_connections(0)

    def _may_read(self, connection: "Connection") -> bool:
        if self.is_blocked:
            return False
        if self._buffered_bytes <= _MAX_BUFFERED_BYTES or connection not in self._sizes:
            return True
        return connection is next(iter(self._sizes))

    def _resume_connections(self, consumed_bytes: int) -> None:
        self._delivered_bytes -= consumed_bytes
        self.is_blocked = self._has_backpressure or self._delivered_bytes > _MAX_BUFFERED_BYTES // 4
        for connection in [*self.paused]:
            if self.is_blocked:
                break
            if self._may_read(connection):
                self.paused.pop(connection)()


class ConnectionOwner(Protocol):
    budget: ReadBudget
    read_buffer: memoryview
    parsed_heads: dict[bytes, tuple[int, Mapping[str, str]]]
    """By its exact bytes, the body length and headers of each recent head of a plain keep-alive 200."""

    def describe_error(self, error: BaseException, endpoint: Endpoint) -> Failure: ...

    def remove_connection(self, connection: "Connection", is_desynchronized: bool) -> None: ...


class _Head(NamedTuple):
    headers: Mapping[str, str]
    content_coding: str
    is_close_delimited: bool
    is_too_large: bool


@functools.lru_cache(_MAX_CACHED_HEADS)
def _decode_head(fields: tuple[tuple[bytes, bytes], ...]) -> _Head:
    """Most responses of a service have the same header fields within a second, so they share one mapping."""
    headers = decode_headers(fields)
    length = headers.get("content-length", "").lstrip("0")
    return _Head(
        headers,
        headers.get("content-encoding", "").lower(),
        "content-length" not in headers
        and not headers.get("transfer-encoding", "").lower().endswith("chunked"),
        length.isdecimal() and int(length) > failures.MAX_RESPONSE_BYTES,
    )


class Connection(asyncio.BaseProtocol):
    """It is in `idle_connections` exactly while it can take a request."""

    def __init__(
        self, owner: ConnectionOwner, endpoint: Endpoint, idle_connections: deque["Connection"]
    ) -> None:
        self.id = next(connection_ids)
        self.waiter: asyncio.Future[HttpResponse | Failure] | None = None
        """Gets the result of the outstanding request."""
        self.tick_count = 0
        """The timer ticks since the last request was sent."""
        self._owner = owner
        self._budget = owner.budget
        self._parsed_heads = owner.parsed_heads
        self._endpoint = endpoint
        self._idle_connections = idle_connections
        self._is_reused = self._is_closed = False
        self._fields: list[tuple[bytes, bytes]] = []
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._head: _Head | None = None
        self._partial_head = b""
        self._partial_bytes = 0
        """The bytes of the incomplete response, as received."""
        self._status = 0
        """It is set once the response is complete."""
        self._is_keep_alive = self._has_extra_data = False
        self._parser = self._create_parser()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        waiter = self.waiter
        if waiter is None:
            # Some servers end a body with an uncounted line break, or send 408 before closing when idle.
            if data.strip():
                self.close(is_desynchronized=data[9:12] != b"408")
            return
        if self._partial_bytes or self._status or len(data) > _UNMETERED_BYTES:
            self._parse_data(data)
            return
        # The parser's result for a head is memoized: a service repeats the same one many times a second.
        body_start = data.find(b"\r\n\r\n") + 4
        head_bytes, body = data[:body_start], data[body_start:]
        parsed = self._parsed_heads.get(head_bytes)
        if parsed and parsed[0] == len(body) and not waiter.done():
            waiter.set_result(HttpResponse(200, body, parsed[1], self.id))
            self.waiter, self._is_reused = None, True
            self._idle_connections.append(self)
            return
        self._parse_data(data)
        if self.waiter is None and not (self._is_closed or waiter.cancelled()):
            self._memoize_head(head_bytes, body, cast(HttpResponse, waiter.result()))

    def eof_received(self) -> None:
        """The transport then closes."""

    def connection_lost(self, error: Exception | None) -> None:
        if self._is_closed:
            return
        if self._head and not self._status and self._head.is_close_delimited and error is None:
            self._status, self._is_keep_alive = self._parser.get_status_code(), False
            self._deliver_response()
        elif self._status:
            self._is_keep_alive = False  # the response is complete, and waits for the budget
        elif self._partial_bytes:
            self.close(failures.TRUNCATED)
        elif self._is_reused:
            self.close(failures.STALE_CONNECTION)
        else:
            self.close(self._owner.describe_error(error, self._endpoint) if error else failures.DISCONNECTED)

    def on_message_begin(self) -> None:
        if self._status:
            raise httptools.HttpParserError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        self._head = _decode_head(tuple(self._fields))

    def on_message_complete(self) -> None:
        self._fields.clear()
        status = self._parser.get_status_code()
        if status >= 200:
            self._status = status
            self._is_keep_alive = status not in _CLOSING_STATUSES and self._parser.should_keep_alive()
        else:
            self._head = None

    def handle_timeout(self) -> None:
        self.close(failures.READ_TIMEOUT if self._head else failures.RESPONSE_TIMEOUT)

    def close(self, failure: Failure = failures.DISCONNECTED, *, is_desynchronized: bool = False) -> None:
        """Close at once. An outstanding request ends with `failure`."""
        if self._is_closed:
            return
        self._is_closed = True
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(failure)
        self.waiter = None
        self._chunks.clear()
        del self._parser  # it holds a reference cycle
        self._budget.release(self)
        if self in self._idle_connections:
            self._idle_connections.remove(self)
        self.transport.abort()
        self._owner.remove_connection(self, is_desynchronized)

    def _create_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # These occur in real responses, and aiohttp's client accepts them too.
        parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        return parser

    def _memoize_head(self, head_bytes: bytes, body: bytes, response: HttpResponse) -> None:
        headers = response.headers
        is_plain = "content-length" in headers and "content-encoding" not in headers
        if is_plain and response.status == 200 and response.body == body:
            if len(self._parsed_heads) >= _MAX_CACHED_HEADS:
                self._parsed_heads.clear()
            self._parsed_heads[head_bytes] = len(body), headers

    def _parse_data(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if self._status:
                self._has_extra_data = True
            elif self._head is None and "Duplicate Content-Length" in str(error):
                self._remove_repeated_fields(data)
                return
            else:
                self.close(failures.TRUNCATED if self._head else failures.INVALID_HTTP)
                return
        if self._status:
            self._deliver_response()
        else:
            self._record_partial_response(data)

    def _remove_repeated_fields(self, data: bytes) -> None:
        """RFC 9110 lets a recipient merge identical Content-Length fields, which the parser rejects."""
        head, separator, rest = (self._partial_head + data).partition(b"\r\n\r\n")
        if not separator:
            self._record_partial_response(data)
            return
        lines = head.split(b"\r\n")
        distinct_lines = {line.lower().replace(b" ", b""): line for line in lines}
        if len(distinct_lines) == len(lines):
            self.close(failures.INVALID_HTTP)
            return
        self._parser, self._partial_head = self._create_parser(), b""
        self._fields.clear()
        self._parse_data(b"\r\n".join(distinct_lines.values()) + separator + rest)

    def _record_partial_response(self, data: bytes) -> None:
        self._partial_bytes += len(data)
        if self._head is None:
            self._partial_head += data
            if self._partial_bytes > MAX_HEADER_BYTES:
                self.close(failures.INVALID_HTTP)
        elif self._head.is_too_large or self._partial_bytes > _MAX_WIRE_BYTES:
            self.close(failures.TOO_LARGE)
        elif self._partial_bytes > _UNMETERED_BYTES and not self._budget.record_size(
            self, self._partial_bytes
        ):
            self.transport.pause_reading()
            self._budget.pause(self, self._resume_reading)

    def _resume_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def _deliver_response(self) -> None:
        waiter, head, status = self.waiter, self._head, self._status
        assert waiter is not None and head is not None
        if self._has_extra_data and self._is_keep_alive:
            self.close(failures.UNSOLICITED_DATA, is_desynchronized=True)
            return
        if status == 408 and self._is_reused:
            self.close(failures.STALE_CONNECTION)
            return
        if head.content_coding and self._budget.is_blocked:
            # Decompression can multiply the size by a thousand.
            self._budget.pause(self, self._deliver_response)
            return
        body = b"".join(self._chunks)
        self._chunks.clear()
        if head.content_coding or self._partial_bytes:
            decoded = decompress_body(body, head.content_coding)
            if isinstance(decoded, Failure):
                self.close(decoded)
                return
            body = decoded
        if not waiter.done():  # else it was cancelled
            waiter.set_result(HttpResponse(status, body, head.headers, self.id))
        if self._partial_bytes or len(body) > _UNMETERED_BYTES:
            self._budget.release(self, len(body))
            self._partial_bytes, self._partial_head = 0, b""
        self.waiter = self._head = None
        self._status = 0
        if self._is_keep_alive:
            self._is_reused = True
            self._idle_connections.append(self)
        else:
            self.close()


class TlsConnection(Connection, asyncio.BufferedProtocol):
    """For a protocol without its own buffer, the TLS layer allocates 256 KB for each record that it reads."""

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._owner.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(self._owner.read_buffer[:nbytes].tobytes())
