"""The TLS context for `--cacert`, `--cert`, `--key` and `--insecure`, and the causes of TLS errors."""

import os
import ssl
from pathlib import Path
from typing import NoReturn

from crawler.count.config import Search
from crawler.count.models import Failure
from crawler.pipeline.errors import UsageError

# OpenSSL's X509_V_ERR_* codes.
_NOT_YET_VALID, _EXPIRED = 9, 10
_UNTRUSTED = (2, 7, 18, 19, 20, 21, 27)
_NAME_MISMATCH = (62, 64)


def create_tls_context(search: Search) -> ssl.SSLContext:
    """Raise `UsageError` for a file that is missing or invalid."""
    if search.key and not search.cert:
        raise UsageError("--key requires --cert")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    # As in curl, and unlike Python 3.13's default context, VERIFY_X509_STRICT is off: it rejects a CA with
    # no key-usage extension, such as Elasticsearch 8 generates. A trusted certificate need not be a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if search.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif search.cacert:
        try:
            context.load_verify_locations(_validate_file("--cacert", search.cacert))
        except ssl.SSLError:
            raise UsageError(f"--cacert {search.cacert} holds no certificate in PEM format") from None
    else:
        if path := os.environ.get("SSL_CERT_FILE"):
            _validate_file("SSL_CERT_FILE", path)
        context.load_default_certs()
    if search.cert:
        _load_client_certificate(context, search.cert, search.key)
    return context


def _load_client_certificate(context: ssl.SSLContext, cert: str, key: str | None) -> None:
    def reject_passphrase() -> NoReturn:
        raise UsageError(f"the private key in {key or cert} is encrypted: decrypt it with openssl pkey")

    try:
        context.load_cert_chain(
            _validate_file("--cert", cert), _validate_file("--key", key) if key else None, reject_passphrase
        )
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise UsageError(f"the private key in {key or cert} does not match --cert {cert}") from None
        if key:
            raise UsageError(f"--cert {cert} and --key {key} must be a PEM certificate and its key") from None
        raise UsageError(
            f"--cert {cert} must hold a PEM certificate, and its key unless --key is given"
        ) from None


def _validate_file(option: str, path: str) -> Path:
    file = Path(path).expanduser()
    try:
        file.open("rb").close()
    except OSError as error:
        raise UsageError(f"cannot read {option} {path}: {str(error.strerror).lower()}") from None
    return file


def describe_tls_error(error: ssl.SSLError, search: Search) -> Failure:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Failure("certificate", f"the server's certificate {_describe_verification(error, search)}")
    reason = getattr(error, "reason", None) or type(error).__name__
    if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        if search.cert:
            return Failure("certificate", f"the server rejected the client certificate in --cert ({reason})")
        return Failure("certificate", "the server requires a client certificate: give --cert and --key")
    if "HANDSHAKE_FAILURE" in reason and not search.cert:
        return Failure("tls", f"TLS failed ({reason}): the server may require --cert", is_retryable=True)
    return Failure("tls", f"TLS failed ({reason}): check that the port serves https", is_retryable=True)


def _describe_verification(error: ssl.SSLCertVerificationError, search: Search) -> str:
    code, message = error.verify_code, error.verify_message.rstrip(".")
    if code == _EXPIRED:
        return "has expired: it must be renewed, unless this machine's clock is wrong"
    if code == _NOT_YET_VALID:
        return "is not valid yet: check this machine's clock"
    if code in _NAME_MISMATCH:
        return f"is for another name ({message}): use a host name that it lists"
    if code not in _UNTRUSTED:
        return f"is invalid ({message})"
    if search.cacert:
        return f"is untrusted ({message}): no CA in --cacert {search.cacert} issued it"
    return f"is untrusted ({message}): give its CA's certificate with --cacert FILE"
