"""Loopback servers that write exact bytes, and proxies."""

import asyncio
import contextlib
import inspect
import select
import socket
import socketserver
import ssl
import threading
from dataclasses import dataclass
from urllib.parse import urlsplit


def build_response(body=b"ok", status=200, *header_lines):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *header_lines, "", ""]
    return "\r\n".join(lines).encode() + body


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


@dataclass
class ReceivedRequest:
    method: str
    target: str
    headers: dict
    body: bytes
    index: int
    """Among the requests of its connection."""
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class RawServer:
    """`handler(request)` returns bytes to write, or None to close the connection. It may be async."""

    def __init__(self, handler):
        self.handler = handler if callable(handler) else lambda _: handler
        self.requests = []
        self.connection_count = 0
        self.open_connections = {}

    async def start(self, tls_context=None):
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", 0, ssl=tls_context, limit=1 << 20, backlog=1024
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.base = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.port}"
        self.url = self.base + "/search?q=${term}"

    async def stop(self):
        self._server.close()
        tasks = [*self.open_connections.values()]
        for writer, task in self.open_connections.items():
            writer.transport.abort()
            task.cancel()
        await asyncio.gather(*tasks)

    async def _serve(self, reader, writer):
        self.connection_count += 1
        self.open_connections[writer] = asyncio.current_task()
        with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            for index in range(1 << 30):
                line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, _, value in (f.partition(": ") for f in fields)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.requests.append(ReceivedRequest(*line.split()[:2], headers, body, index, reader, writer))
                response = self.handler(self.requests[-1])
                response = await response if inspect.isawaitable(response) else response
                if response is None:
                    break
                writer.write(response)
        writer.close()
        del self.open_connections[writer]


def write_and_close(data):
    return lambda request: request.writer.write(data)


async def open_tunnel(request):
    """The handler of a CONNECT proxy."""

    async def copy_stream(source, destination):
        with contextlib.suppress(OSError), contextlib.closing(destination):
            while data := await source.read(1 << 16):
                destination.write(data)

    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(f"//{request.target}").port)
    request.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    await asyncio.gather(copy_stream(request.reader, writer), copy_stream(reader, request.writer))


class TlsProxy(socketserver.ThreadingTCPServer):
    """Terminates TLS in front of a loopback port. Unlike asyncio's server, it sends TLS alerts."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, tls_context, upstream_port):
        super().__init__(("127.0.0.1", 0), None)
        self._tls_context, self._upstream_port = tls_context, upstream_port
        self.base = f"https://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            try:
                client = self._tls_context.wrap_socket(request.dup(), server_side=True)
            except ssl.SSLError:
                while request.recv(1 << 16):  # closing with unread data would reset the connection
                    pass
                return
            with client, socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
                while True:
                    source = select.select([client, upstream], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (upstream if source is client else client).sendall(data)
