"""The local network configuration: proxies, name resolution and the limit on open sockets."""

import asyncio
import contextlib
import ipaddress
import socket
import sys
from pathlib import Path

from yarl import URL

from crawler.pipeline.errors import UsageError

_RESERVED_DESCRIPTORS = 24
"""For the journal, the output, the input, the console and late imports."""


def get_proxy(url: URL) -> URL | None:
    """Return the proxy that `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` select for `url`."""
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if any(_is_in_subnet(url.host or "", entry) for entry in proxies.get("no", "").split(",")):
        return None
    with contextlib.suppress(ValueError):
        address = URL(proxy if "://" in proxy else f"http://{proxy}")
        if address.scheme in ("http", "https") and address.host:
            return address
    raise UsageError(
        f"the proxy for {url.scheme} must be an http(s) URL: check {url.scheme}_proxy and all_proxy"
    )


def _is_in_subnet(host: str, subnet: str) -> bool:
    """As in curl, a subnet matches an IP address in the URL, and a host name is not resolved."""
    try:
        network = ipaddress.ip_network(subnet.strip().replace("[", "").replace("]", ""), strict=False)
        return ipaddress.ip_address(host) in network
    except ValueError:
        return False


async def resolve_addresses(url: URL) -> list[str]:
    """Return the IP addresses of the host of `url`, or none if the lookup fails or takes over 2 seconds."""
    with contextlib.suppress(OSError, UnicodeError):
        async with asyncio.timeout(2):
            records = await asyncio.get_running_loop().getaddrinfo(
                url.raw_host, url.port, type=socket.SOCK_STREAM
            )
            return [str(address[0]) for *_, address in records]
    return []


def get_socket_limit(requested: int) -> int:
    """Return how many of `requested` sockets this process can open, after raising its soft limit."""
    if sys.platform == "win32":
        return min(requested, 480)  # select() accepts 512
    import resource

    try:
        used = sum(1 for _ in Path("/dev/fd").iterdir()) + _RESERVED_DESCRIPTORS
    except OSError:
        used = 2 * _RESERVED_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    required = 2 * requested + used  # a redirect to another origin keeps a second connection
    if 0 <= soft < required:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (required if hard < 0 else min(required, hard), hard))
        return max(1, min(requested, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - used))
    return requested
