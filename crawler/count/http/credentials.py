"""Find the credentials in a URL, a body or a header.

Masking guesses from a name, since a wrong guess only hides a value. The fingerprint omits only well-known
names, since a wrong guess there would mix the counts of two queries.
"""

import base64
import contextlib
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

from crawler.count.http.redaction import MASK
from crawler.count.query.template import Syntax

VARIABLE_MARKER = "xq7variable7qx"
"""Replaces a placeholder while a template is inspected as text. No escaping changes it."""
SECRET_MARKER = "xq7secret7qx"
"""Likewise replaces the value of an environment variable."""

_LIKELY_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|pwd|signature|credentials?|authorization|cookie|(app|client)[-_]?id"
    r"|(^|[-_.])(auth|sig|pass|session|jwt))$",
    re.IGNORECASE,
)
_WELL_KNOWN_NAMES = frozenset(
    {
        *("key", "apikey", "appkey", "accesskey", "secretkey", "subscriptionkey", "wskey"),
        *("token", "apitoken", "accesstoken", "authtoken", "oauthtoken", "privatetoken", "jwt"),
        *("password", "passwd", "secret", "apisecret", "clientsecret"),
        *("authorization", "proxyauthorization", "cookie", "xapikey", "xapitoken", "xauthtoken"),
        *("xgoogapikey", "xelsapikey", "xelsinsttoken", "xalgoliaapikey", "xtypesenseapikey"),
        *("xrapidapikey", "xsubscriptiontoken", "xamzsecuritytoken", "ocpapimsubscriptionkey"),
        *("crossrefplusapitoken", "ncbiapikey", "openalexapikey", "elasticapikey", "githubtoken"),
    }
)
"""In lower case, without hyphens and underscores."""
_PUBLIC_HEADERS = ("accept", "accept-encoding", "content-type")

_USERINFO = re.compile(r'\A(\s*\w+://)([^/?#]*)@|(://)([^/?#"\s]*)@')
_PARAMETER = re.compile(r"(?P<prefix>(?:^|[?&])(?P<name>[^?&=/]+)=)(?P<value>[^&]*)")
_JSON_MEMBER = re.compile(
    r'(?P<prefix>"(?P<name>[^"\\]+)"\s*:\s*)(?P<value>"(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*)'
)
_XML_FIELD = re.compile(
    r"""(?P<prefix>[<\s](?P<name>[\w:.-]+)(?:>|\s*=\s*["']))(?P<value>(?<=>)[^<]*|(?<=")[^"]*|(?<=')[^']*)"""
)
_FIELDS = {"json": _JSON_MEMBER, "xml": _XML_FIELD}


def is_well_known_credential(name: str) -> bool:
    return re.sub("[-_]", "", name.lower()) in _WELL_KNOWN_NAMES


def is_public_header(name: str) -> bool:
    return name.lower() in _PUBLIC_HEADERS


def find_header_secrets(name: str, value: str) -> list[str]:
    """Any header that the user adds may be secret. A server may echo a token or one cookie alone."""
    if is_public_header(name):
        return []
    if not _LIKELY_NAME.search(name):
        return [value]
    parameters = [part.partition("=")[2].strip(' "') for part in re.split("[;,]", value)]
    scheme, _, token = value.partition(" ")
    secrets = [value, token.strip(), *parameters, *map(unquote, parameters)]
    if scheme.lower() in ("basic", "apikey"):
        with contextlib.suppress(ValueError):
            secrets += _find_userinfo_secrets(base64.b64decode(token).decode())
    return secrets


def find_secrets(text: str, syntax: Syntax) -> Iterator[str]:
    """Yield the credentials in a URL or a body, both as written and decoded."""
    for field in _FIELDS.get(syntax, _PARAMETER).finditer(text):
        if _is_likely_credential(field):
            value = field["value"]
            if syntax == "json" and value[0] == '"':
                value = json.loads(value, strict=False)
            yield value
            yield html.unescape(value) if syntax == "xml" else unquote(value)
    for userinfo in _USERINFO.finditer(text):
        yield from map(unquote, _find_userinfo_secrets(userinfo[2] or userinfo[4] or ""))


def _find_userinfo_secrets(userinfo: str) -> list[str]:
    """Some services take the key as the user name. A short one beside a password is an account's name."""
    user, _, password = userinfo.partition(":")
    return [user, password] if len(user) >= 12 or len(password) < 4 else [password]


def mask_credentials(text: str, syntax: Syntax) -> str:
    """Replace each user name, password, likely credential and `SECRET_MARKER` in a URL or a body."""
    mask = f'"{MASK}"' if syntax == "json" else MASK
    text = _FIELDS.get(syntax, _PARAMETER).sub(
        lambda field: field["prefix"] + mask if _is_likely_credential(field) else field[0], text
    )
    return _USERINFO.sub(rf"\1\3{MASK}@", text).replace(SECRET_MARKER, MASK)


def omit_credentials(fields: list[tuple[str, object]]) -> list[tuple[str, object]]:
    """Remove the parameters, headers or top-level JSON members that only identify the caller."""
    return [
        (name, value)
        for name, value in fields
        if VARIABLE_MARKER in str(value)
        or isinstance(value, dict | list)
        or not (value == SECRET_MARKER or is_well_known_credential(unquote(name)))
    ]


def _is_likely_credential(field: re.Match[str]) -> bool:
    return bool(_LIKELY_NAME.search(unquote(field["name"]))) and VARIABLE_MARKER not in field["value"]
