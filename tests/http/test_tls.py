"""`--cacert`, `--cert`, `--key` and `--insecure`."""

import datetime
import socket
import ssl
import threading
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from crawler.count.config import Search
from crawler.count.http.tls import create_tls_context
from crawler.pipeline.errors import UsageError
from tests.http.clients import send_once
from tests.http.servers import build_response

PAST, FUTURE = datetime.datetime(2020, 1, 1), datetime.datetime(2090, 1, 1)


@pytest.mark.parametrize("one_off", [False, True])
@pytest.mark.parametrize(
    ("options", "detail"),
    [
        ({"host": "other.example"}, "is for another name"),
        ({"not_after": PAST}, "has expired"),
        ({"not_before": FUTURE}, "is not valid yet"),
    ],
)
async def test_a_certificate_error_names_its_cause(start_server, certificates, one_off, options, detail):
    server = await start_server(build_response(), certificates.create_server_context(**options))
    failure = await send_once(server.url, one_off=one_off, cacert=certificates.cacert)
    assert (failure.reason, failure.is_retryable) == ("certificate", False)
    assert detail in failure.detail and "--cacert" not in failure.detail
    assert (await send_once(server.url, one_off=one_off, insecure=True)).body == b"ok"


async def test_cacert_replaces_the_default_trust(start_server, certificates, other_certificates, monkeypatch):
    server = await start_server(build_response(), certificates.create_server_context())
    assert "with --cacert FILE" in (await send_once(server.url)).detail
    monkeypatch.setenv("SSL_CERT_FILE", certificates.cacert)
    assert (await send_once(server.url)).body == b"ok"
    assert "no CA in --cacert" in (await send_once(server.url, cacert=other_certificates.cacert)).detail
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(UsageError, match="cannot read SSL_CERT_FILE missing"):
        await send_once(server.url)


async def test_a_ca_without_key_usage_is_accepted(start_server, certificates, tmp_path):
    """Elasticsearch 8 generates such a CA, and the default context of Python 3.13 rejects it."""
    original = x509.load_pem_x509_certificate(certificates.authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(certificates.authority.private_key_pem.bytes(), None)
    builder = x509.CertificateBuilder(original.issuer, original.subject, key.public_key(), 1, PAST, FUTURE)
    for extension in original.extensions:
        if not isinstance(extension.value, x509.KeyUsage):
            builder = builder.add_extension(extension.value, extension.critical)
    cacert = tmp_path / "ca.pem"
    cacert.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    server = await start_server(build_response(), certificates.create_server_context())
    assert (await send_once(server.url, cacert=str(cacert))).body == b"ok"
    assert not create_tls_context(Search(cacert=str(cacert))).verify_flags & ssl.VERIFY_X509_STRICT


async def test_https_on_a_plain_port_names_the_cause():
    def respond():
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(build_response(b"", 400))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=respond, daemon=True).start()
        failure = await send_once(f"https://127.0.0.1:{listener.getsockname()[1]}/", insecure=True)
    assert failure.reason == "tls" and "serves https" in failure.detail


@pytest.mark.parametrize("one_off", [False, True])
async def test_client_certificates(start_tls_proxy, start_server, certificates, other_certificates, one_off):
    async def send(**options):
        return await send_once(url, one_off=one_off, cacert=certificates.cacert, **options)

    url = start_tls_proxy((await start_server(build_response())).port) + "/search?q=${term}"
    assert (await send(cert=certificates.cert, key=certificates.key)).body == b"ok"
    assert (await send(cert=certificates.combined)).body == b"ok"
    for _ in range(10):  # the alert races with the request
        assert "requires a client certificate" in (await send()).detail
        assert "rejected the client certificate" in (await send(cert=other_certificates.combined)).detail


def test_invalid_files_are_refused_by_option(certificates, other_certificates, tmp_path):
    key = serialization.load_pem_private_key(Path(certificates.key).read_bytes(), None)
    encrypted = str(tmp_path / "encrypted.pem")
    trustme.Blob(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"x"),
        )
    ).write_to_path(encrypted)
    for options, message in [
        ({"cacert": "missing.pem"}, "cannot read --cacert missing.pem: no such file"),
        ({"cacert": certificates.key}, "holds no certificate"),
        ({"cert": str(tmp_path)}, "cannot read --cert .*: is a directory"),
        ({"cert": certificates.cert, "key": "missing.pem"}, "cannot read --key"),
        ({"key": certificates.key}, "--key requires --cert"),
        ({"cert": certificates.cert}, "unless --key"),
        ({"cert": certificates.key, "key": certificates.cert}, "must be a PEM certificate and its key"),
        ({"cert": certificates.cert, "key": other_certificates.key}, "does not match"),
        ({"cert": certificates.cert, "key": encrypted}, "is encrypted"),
    ]:
        with pytest.raises(UsageError, match=message):
            create_tls_context(Search(**options))
