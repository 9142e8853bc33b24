"""A very cheap search service in a process of its own, whose behaviour is a small `Handler`.

class Busy(Handler):
    def handle_request(self, request: Request) -> None:
        if request.in_flight > 32:
            request.send_error(503)
        else:
            request.send_count_after(0.05)

with run_server(Busy()) as server:
    ...  # request server.url; server.restart() between runs
    rejected_count = server.get_statistics().statuses[503]
"""

import asyncio
import gc
import multiprocessing
import socket
import struct
import time
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import cast

import uvloop

from benchmarks.machine import SERVER_CORE
from benchmarks.measure import pin_to_cores
from benchmarks.servers.responses import COUNT, RESPONSES

DROPPED = 0
"""The status that is recorded for a reset or a truncated body."""
HEAD = b"HTTP/1.1 %d -\r\nContent-Type: application/rss+xml\r\nContent-Length: %d\r\n%b\r\n"


@dataclass
class Statistics:
    """Columns with an entry for each request that has ended."""

    arrival: "array[float]" = field(default_factory=lambda: array("d"))
    """Seconds since the first request."""
    latency: "array[float]" = field(default_factory=lambda: array("d"))
    status: "array[int]" = field(default_factory=lambda: array("H"))
    in_flight: "array[int]" = field(default_factory=lambda: array("I"))
    """On its arrival, itself included."""
    events: Counter[str] = field(default_factory=Counter)
    """Whatever the handler chose to count."""

    @property
    def statuses(self) -> Counter[int]:
        return Counter(self.status)


class Handler:
    """Responds at once. A subclass is sent to the server by pickle, and is reset at each restart."""

    size = 4096
    """Of a response, in bytes."""

    def handle_request(self, request: "Request") -> None:
        """Must end the request exactly once, now or from a timer of the running loop."""
        request.send_count()


@dataclass
class Delay(Handler):
    seconds: float

    def handle_request(self, request: "Request") -> None:
        request.send_count_after(self.seconds)


class Service:
    """The state that all connections share, from one restart to the next."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.statistics = Statistics()
        self.in_flight = 0
        self.start = 0.0
        self.body_prefix, self.body_suffix = (
            RESPONSES["rss"].render_body(handler.size).encode().split(COUNT.encode())
        )
        self.call_later = asyncio.get_running_loop().call_later

    @property
    def now(self) -> float:
        """Seconds since the first request."""
        return time.monotonic() - self.start


class Request:
    __slots__ = ("arrival", "in_flight", "service", "term", "transport")

    def __init__(self, service: Service, transport: asyncio.Transport, term: bytes) -> None:
        now = time.monotonic()
        service.start = service.start or now
        service.in_flight += 1
        self.service, self.transport = service, transport
        self.term = term
        """Still percent-encoded."""
        self.arrival = now - service.start
        """Seconds since the first request."""
        self.in_flight = service.in_flight
        """On its arrival, itself included."""

    def send_count(self, headers: Mapping[str, object] | None = None, *, zero: bool = False) -> None:
        self._finish_request(200, self._render_response(200, headers, self._render_feed(zero)))

    def send_count_after(self, seconds: float) -> None:
        self.service.call_later(seconds, self.send_count)

    def send_error(self, status: int, headers: Mapping[str, object] | None = None) -> None:
        self._finish_request(status, self._render_response(status, headers, b""))

    def reset_connection(self) -> None:
        if not self.transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.transport.abort()
        self._finish_request(DROPPED, b"")

    def send_truncated(self, share: float, *, is_length_adjusted: bool) -> None:
        """Send `share` of a feed with count 0, and close. `Content-Length` is adjusted on request."""
        feed = self._render_feed(zero=True)
        part = feed[: int(len(feed) * share)]
        self._finish_request(
            DROPPED, HEAD % (200, len(part if is_length_adjusted else feed), b"Connection: close\r\n") + part
        )
        self.transport.close()

    def record_event(self, event: str, count: int = 1) -> None:
        self.service.statistics.events[event] += count

    def _render_feed(self, zero: bool) -> bytes:
        count = self.term.rpartition(b"n")[2]
        if zero or not count.isdigit():
            count = b"0"
        return b"".join((self.service.body_prefix, count, self.service.body_suffix))

    @staticmethod
    def _render_response(status: int, headers: Mapping[str, object] | None, body: bytes) -> bytes:
        header_lines = (
            "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() if headers else b""
        )
        return HEAD % (status, len(body), header_lines) + body

    def _finish_request(self, status: int, message: bytes) -> None:
        service, statistics = self.service, self.service.statistics
        service.in_flight -= 1
        statistics.arrival.append(self.arrival)
        statistics.latency.append(time.monotonic() - service.start - self.arrival)
        statistics.status.append(status)
        statistics.in_flight.append(self.in_flight)
        if not self.transport.is_closing():
            self.transport.write(message)


class HttpProtocol(asyncio.Protocol):
    """Just enough HTTP/1.1 for `GET /?q=TERM` and a POST of `q=TERM`, one request at a time."""

    service: Service

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.buffer = b""

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, separator, body = self.buffer.partition(b"\r\n\r\n")
        if not separator:
            return
        if head.startswith(b"POST") and len(body) < int(head.lower().split(b"content-length:")[1].split()[0]):
            return
        self.buffer = b""
        term = (body or head.split(b" ", 2)[1]).partition(b"q=")[2]
        self.service.handler.handle_request(Request(self.service, self.transport, term))


async def serve_requests(pipe: Connection) -> None:
    """Serve until the pipe closes, and do what `Server` requests through it."""
    loop = asyncio.get_running_loop()
    HttpProtocol.service = Service(pipe.recv())
    server = await loop.create_server(HttpProtocol, "127.0.0.1", 0, backlog=4096)
    pipe.send(server.sockets[0].getsockname()[1])
    while True:
        try:
            command = await asyncio.to_thread(pipe.recv)
        except EOFError:
            return
        if isinstance(command, Handler):
            HttpProtocol.service = Service(command)
        statistics = HttpProtocol.service.statistics
        pipe.send(statistics if command == "statistics" else statistics.events)


def main(pipe: Connection) -> None:
    gc.freeze()
    uvloop.run(serve_requests(pipe))


class Server:
    """Controls a running service through its pipe."""

    def __init__(self, pipe: Connection, handler: Handler) -> None:
        self.pipe, self.handler = pipe, handler
        pipe.send(handler)
        self.address = f"http://127.0.0.1:{pipe.recv()}/search"
        self.url = self.address + "?q=${term}"

    def restart(self, handler: Handler | None = None) -> None:
        """Clear the statistics and the clock, and reset `handler`, or else the current one."""
        self.handler = handler or self.handler
        self.pipe.send(self.handler)
        self.pipe.recv()

    def get_statistics(self) -> Statistics:
        self.pipe.send("statistics")
        return cast(Statistics, self.pipe.recv())

    def get_events(self) -> Counter[str]:
        """Only that part of the statistics, which is cheap enough to request during a run."""
        self.pipe.send("events")
        return cast(Counter[str], self.pipe.recv())


@contextmanager
def run_server(handler: Handler, cores: Sequence[int] | None = SERVER_CORE) -> Iterator[Server]:
    parent_pipe, child_pipe = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=main, args=[child_pipe], daemon=True)
    with pin_to_cores(cores), child_pipe:
        process.start()
    try:
        yield Server(parent_pipe, handler)
    finally:
        parent_pipe.close()
        process.join()
