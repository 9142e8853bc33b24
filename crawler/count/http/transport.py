"""The interface between the HTTP client and its transports, and the decoding that they share."""

import itertools
import sys
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Protocol

from isal import isal_zlib
from yarl import URL

from crawler.count.http.failures import MAX_RESPONSE_BYTES, TOO_LARGE, TRUNCATED
from crawler.count.http.network import get_proxy
from crawler.count.http.request import encode_basic_auth, merge_headers
from crawler.count.models import Failure, HttpResponse

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ALL_CONNECTIONS = -1
"""As `avoid_connection`, it requires a new connection."""
MAX_HEADER_BYTES = 256 << 10
"""A redirect repeats the percent-encoded term."""
CONTENT_CODINGS = ("gzip", "x-gzip", "deflate", "zstd")

connection_ids = itertools.count(1)


class Endpoint:
    """An origin, its proxy, and the headers of every request that is sent through this object."""

    def __init__(self, url: URL, headers: Mapping[str, str]) -> None:
        self.origin = url.origin()
        self.origin_text = str(self.origin)
        self.proxy = get_proxy(url)
        defaults = {"Host": url.host_port_subcomponent or "", "Accept": "*/*"}
        self.headers: dict[str, str] = {}
        accepted = "gzip, deflate, zstd"
        for name, value in merge_headers(defaults, headers).items():
            if name.lower() == "accept-encoding":
                # A header copied from a browser offers codings that cannot be decoded here.
                codings = [coding.strip() for coding in value.lower().split(",")]
                accepted = ", ".join(coding for coding in codings if coding.startswith(CONTENT_CODINGS))
            elif name.lower() not in ("content-length", "transfer-encoding"):
                self.headers[name] = value
        self.headers["Accept-Encoding"] = accepted or "identity"

        # A tunnel is transparent. Without one, the proxy gets the absolute URL and its own credentials.
        self.target_prefix, wire_headers = "", self.headers
        if self.proxy and url.scheme == "http":
            self.target_prefix = self.origin_text
            if self.proxy.user or self.proxy.password:
                wire_headers = merge_headers(
                    wire_headers, {"Proxy-Authorization": encode_basic_auth(self.proxy)}
                )
        self.header_lines = "".join(f"{name}: {value}\r\n" for name, value in wire_headers.items())


class Transport(Protocol):
    """Exchanges one request for one response, within the timeout. It never redirects or repeats."""

    def send(
        self, endpoint: Endpoint, target: str, body: bytes | None, avoid_connection: int = 0
    ) -> Awaitable[HttpResponse | Failure]:
        """Send GET if `body` is None, and POST otherwise. `target` is the percent-encoded path and query."""

    def set_backpressure(self, is_active: bool) -> None:
        """While it is active, large responses wait in their sockets."""

    def close_idle_connections(self) -> None: ...

    async def close(self) -> None: ...


def decode_headers(fields: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.strip().decode(errors="surrogateescape")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def decompress_body(body: bytes, content_coding: str) -> bytes | Failure:
    """Decompress every member of `body`, up to the size limit. An unknown `content_coding` is ignored."""
    if content_coding in CONTENT_CODINGS:
        members, size = [], 0
        while body and size <= MAX_RESPONSE_BYTES:
            decompressor = _create_decompressor(content_coding, body)
            try:
                members.append(decompressor.decompress(body, MAX_RESPONSE_BYTES + 1 - size))
            except (isal_zlib.error, zstd.ZstdError):  # type: ignore[misc]  # the stub declares an instance
                return TRUNCATED
            size += len(members[-1])
            if size <= MAX_RESPONSE_BYTES and not decompressor.eof:
                return TRUNCATED
            if len(members) > 1024:  # each member copies the rest of the body
                return TOO_LARGE
            body = decompressor.unused_data
        body = b"".join(members)
    return body if len(body) <= MAX_RESPONSE_BYTES else TOO_LARGE


def _create_decompressor(content_coding: str, body: bytes) -> Any:
    if content_coding == "zstd":
        return zstd.ZstdDecompressor()
    if content_coding == "deflate":
        # RFC 9110 specifies the zlib format, and notes that some servers omit its header.
        return isal_zlib.decompressobj(15 if body[0] & 0x0F == 8 else -15)
    return isal_zlib.decompressobj(31)
