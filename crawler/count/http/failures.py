"""The failures of an HTTP exchange that have a fixed text, so that callers can compare with them."""

from crawler.count.models import Failure

MAX_RESPONSE_BYTES = 16 << 20

RESPONSE_TIMEOUT = Failure("timeout", "no response within --timeout", is_retryable=True)
READ_TIMEOUT = Failure("timeout", "the response did not end within --timeout", is_retryable=True)
TOO_MANY_OPEN_FILES = Failure("connection", "too many open files", is_retryable=True)
DISCONNECTED = Failure(
    "connection", "the service closed the connection without a response", is_retryable=True
)
TRUNCATED = Failure("cut-off", "the response is truncated, or its encoding is corrupt", is_retryable=True)
INVALID_HTTP = Failure("bad-reply", "the response is not valid HTTP", is_retryable=True)
TOO_LARGE = Failure(
    "too-large", f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB: request fewer items"
)
STALE_CONNECTION = Failure("connection", "the service closed a keep-alive connection", is_retryable=True)
UNSOLICITED_DATA = Failure("bad-reply", "the service sent more than one response", is_retryable=True)
