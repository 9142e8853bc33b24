"""Open connections with aiohttp's connector, and translate aiohttp's errors.

Only this module uses undocumented aiohttp names: the arguments of `TCPConnector.connect`, the constructor
of `ClientRequest`, and `Connection.protocol`.
"""

import asyncio
import errno
import os
import ssl
from collections.abc import Callable

import aiohttp

from crawler.count.config import Search
from crawler.count.http.failures import DISCONNECTED, INVALID_HTTP, TOO_MANY_OPEN_FILES
from crawler.count.http.tls import create_tls_context, describe_tls_error
from crawler.count.http.transport import Endpoint
from crawler.count.models import Failure

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, UnicodeError)


class Connector:
    """aiohttp resolves names, negotiates TLS and opens proxy tunnels. It keeps no connection for reuse."""

    def __init__(self, search: Search) -> None:
        self._search = search
        has_files = search.cacert or search.cert or search.key
        self._tls_context = create_tls_context(search) if has_files else None
        self.tcp_connector = aiohttp.TCPConnector(
            limit=0, force_close=True, resolver=aiohttp.ThreadedResolver()
        )

    def get_tls_context(self, endpoint: Endpoint) -> ssl.SSLContext | bool:
        """Loading the system's CAs takes tens of milliseconds, so it waits for the first https URL."""
        if not any(url and url.scheme == "https" for url in (endpoint.origin, endpoint.proxy)):
            return True
        self._tls_context = self._tls_context or create_tls_context(self._search)
        return self._tls_context

    async def connect(self, endpoint: Endpoint, protocol: asyncio.BaseProtocol) -> Callable[[], None]:
        """Attach `protocol` to a new connection. Return a function to call once the connection is closed."""
        request = aiohttp.ClientRequest(
            "GET",
            endpoint.origin,
            loop=asyncio.get_running_loop(),
            proxy=endpoint.proxy,
            ssl=self.get_tls_context(endpoint),
        )
        connection = await self.tcp_connector.connect(request, [], aiohttp.ClientTimeout())
        transport, handler = connection.transport, connection.protocol
        if transport is None or transport.is_closing():
            try:
                # Under TLS 1.3, the rejection of a client certificate arrives just after the handshake.
                await asyncio.sleep(0)
                raise (
                    handler.exception() if handler is not None else None
                ) or aiohttp.ServerDisconnectedError()
            finally:
                connection.close()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        return connection.close

    def describe_error(self, error: BaseException, endpoint: Endpoint) -> Failure:
        """aiohttp's own messages are not used, since they hold the URL with its secrets."""
        peer = "the proxy" if endpoint.proxy else "the service"
        cause: BaseException | None = error
        while cause:
            # aiohttp's exceptions inherit from those of `ssl`, without their attributes.
            if type(cause) in (ssl.SSLError, ssl.SSLCertVerificationError):
                assert isinstance(cause, ssl.SSLError)
                return describe_tls_error(cause, self._search)
            cause = cause.__cause__
        if isinstance(error, aiohttp.ClientConnectorError):
            if error.errno in (errno.EMFILE, errno.ENFILE):
                return TOO_MANY_OPEN_FILES
            if isinstance(error, aiohttp.ClientConnectorDNSError):
                return Failure("unreachable", f"the host name of {peer} is unknown", is_retryable=True)
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no address responded"
            return Failure("unreachable", f"cannot connect to {peer}: {reason.lower()}", is_retryable=True)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Failure(
                f"http-{error.status}", f"the proxy returned HTTP {error.status}", error.status >= 500
            )
        if isinstance(error, aiohttp.ClientResponseError):
            return INVALID_HTTP
        if isinstance(error, (UnicodeError, aiohttp.InvalidURL)):
            return Failure("unreachable", f"the host name of {peer} is not valid")
        return DISCONNECTED
