"""Classify the errors that a service reports in the HTTP status or in the body."""

import re
from http import HTTPStatus

from crawler.count.models import Failure
from crawler.count.response.documents import (
    Element,
    JsonObject,
    find_elements,
    get_local_name,
    get_text,
    is_element,
)
from crawler.count.response.extraction import shorten_message

THROTTLED = "http-429"

_THROTTLING = re.compile(r"ratelimited|maxlag|(?:api )?rate (?:limit )?exceeded|too many requests", re.I)
_TRANSIENT = re.compile(
    r"timeout|timed out|busy|unavailable|temporar|try again|backend|internal|overload|readonly", re.I
)
_SUCCESS_VALUES = {"ok", "none", "false", "0", "success"}
_MESSAGE_KEYS = ("msg", "reason", "info", "message", "text", "detail", "title", "*")
_ERROR_ROOTS = {"error", "errors", "service-error", "exceptionreport", "diagnostics"}
_ERROR_PATHS = (("error",), ("channel", "error"))


def is_retryable_status(status: int) -> bool:
    return status in (408, 425, 429) or (500 <= status <= 599 and status != 501)


def is_throttling_message(message: str) -> bool:
    return bool(_THROTTLING.match(message))


def report_http_error(status: int, message: str) -> Failure:
    try:
        detail = f"HTTP {status} {HTTPStatus(status).phrase}"
    except ValueError:
        detail = f"HTTP {status}"
    if message := shorten_message(message):
        detail = detail if message in detail else f"{detail}: {message}"
    if status in (403, 406) and ("rate limit" in message.lower() or is_throttling_message(message)):
        status = 429
    return Failure(f"http-{status}", detail, is_retryable_status(status))


def report_service_error(message: str, *, code: str = "", status: object = None) -> Failure:
    """An error that the structure of the body declares. Its text only decides whether to retry."""
    if status == 429 or is_throttling_message(code or message):
        return Failure(THROTTLED, shorten_message(code or message) or "too many requests", is_retryable=True)
    if isinstance(status, int) and 400 <= status <= 599:
        is_retryable = is_retryable_status(status)
    else:
        is_retryable = bool(_TRANSIENT.search(code or message))
    # The message of a transient error has queue lengths and request IDs, which vary between attempts.
    text = code if code and is_retryable else ": ".join(filter(None, (code, message)))
    return Failure("service-error", shorten_message(text) or "the response reports an error", is_retryable)


def find_error(document: object) -> Failure | None:
    """Return the error at the top level of `document`, where most services report theirs."""
    if isinstance(document, dict):
        return _find_json_error(document)
    return _find_xml_error(document) if is_element(document) else None


def get_error_message(error: JsonObject) -> str:
    """Return the message of an object that is known to be an error."""
    inner = _get_first_item(error.get("message"))
    return _get_first_string(inner if isinstance(inner, dict) else error, _MESSAGE_KEYS)


def _find_json_error(document: JsonObject) -> Failure | None:
    error = document.get("error") or document.get("errors")
    if not error or (isinstance(error, str) and error.lower() in _SUCCESS_VALUES):
        if document.get("success") is False or document.get("status") in ("error", "fail", "failed"):
            return report_service_error(get_error_message(document))
        return None
    error = _get_first_item(error)
    if not isinstance(error, dict):
        message = ": ".join(part for part in (error, document.get("message")) if isinstance(part, str))
        return report_service_error(message, status=document.get("status"))
    cause = _get_first_item(error.get("root_cause"))
    cause = cause if isinstance(cause, dict) else error
    return report_service_error(
        get_error_message(cause),
        code=_get_first_string(cause, ("type", "code")),
        status=document.get("status") or error.get("code"),
    )


def _find_xml_error(root: Element) -> Failure | None:
    if get_local_name(root).lower() in _ERROR_ROOTS:
        errors = [root]
    else:
        errors = [error for path in _ERROR_PATHS for error in find_elements(root, *path) if not error.prefix]
    for error in errors:
        message = get_text(error) or error.get("info") or error.get("description", "")
        code = error.get("code", "")
        if error is root or ((code or message) and (code or message).lower() not in _SUCCESS_VALUES):
            if re.fullmatch("[0-9]{1,9}", code):
                return report_service_error(message, status=int(code))
            return report_service_error(message, code=code)
    return None


def _get_first_item(value: object) -> object:
    return value[0] if isinstance(value, list) and value else value


def _get_first_string(document: JsonObject, keys: tuple[str, ...]) -> str:
    return next((text for key in keys if isinstance(text := document.get(key), str)), "")
