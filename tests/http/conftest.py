import asyncio
import os
import ssl

import pytest
import trustme

from crawler.pipeline.loop import new_event_loop
from tests.http.servers import RawServer, TlsProxy


def pytest_asyncio_loop_factories(config, item):
    """A local job runs on uvloop, and a Dask worker or a caller of the async API may use asyncio's loop."""
    factories = {"uvloop": new_event_loop, "asyncio": asyncio.SelectorEventLoop}
    return factories if item.path.name == "test_transport.py" else {"uvloop": new_event_loop}


@pytest.fixture(autouse=True)
def _remove_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
async def start_server():
    servers = []

    async def start(handler, tls_context=None):
        servers.append(RawServer(handler))
        await servers[-1].start(tls_context)
        return servers[-1]

    yield start
    for server in servers:
        await server.stop()


class Certificates:
    """A CA, and a client certificate that it issued, in PEM files."""

    def __init__(self, directory):
        self.authority = trustme.CA()
        self.cacert, self.cert, self.key, self.combined = (
            str(directory / f"{name}.pem") for name in ("ca", "cert", "key", "combined")
        )
        client = self.authority.issue_cert("client.example")
        self.authority.cert_pem.write_to_path(self.cacert)
        client.cert_chain_pems[0].write_to_path(self.cert)
        client.private_key_pem.write_to_path(self.key)
        client.private_key_and_cert_chain_pem.write_to_path(self.combined)

    def create_server_context(self, host="127.0.0.1", *, requires_client=False, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert(host, **options).configure_cert(context)
        if requires_client:
            context.verify_mode = ssl.CERT_REQUIRED
            self.authority.configure_trust(context)
        return context


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def other_certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def start_tls_proxy(certificates):
    """Start a proxy that requires a client certificate in front of a port, and return its base URL."""
    proxies = []

    def start(port):
        proxies.append(TlsProxy(certificates.create_server_context(requires_client=True), port))
        return proxies[-1].base

    yield start
    for proxy in proxies:
        proxy.shutdown()
        proxy.server_close()
