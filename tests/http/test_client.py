"""Redirects, cookies, proxy selection, and the errors that only a mock can cause."""

import asyncio
import errno
import socket
from unittest.mock import Mock

import aiohttp
import pytest
from aioresponses import aioresponses
from yarl import URL

from crawler.count.config import Search
from crawler.count.http import failures
from crawler.count.http.client import HttpClient
from crawler.count.http.network import get_proxy
from crawler.pipeline.errors import UsageError
from tests.http.clients import create_builder, send_once
from tests.http.servers import build_response

MOCKED_URL = "http://127.0.0.1:9/search?q=a"


class MockResponse(aiohttp.ClientResponse):
    """aioresponses does not pass the `stream_writer` that aiohttp requires."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, stream_writer=Mock(output_size=0), **options)


@pytest.fixture
def mock_responses():
    with aioresponses() as mock:
        yield mock


def redirect_to(location, status=302, *header_lines):
    def handler(request):
        if not request.target.startswith("/search?"):
            return build_response()
        return build_response(b"", status, f"Location: {location}", *header_lines)

    return handler


@pytest.mark.parametrize(
    ("error", "reason", "detail"),
    [
        (aiohttp.ClientConnectorDNSError(Mock(), socket.gaierror(-2, "x")), "unreachable", "unknown"),
        (aiohttp.ClientConnectorError(Mock(), OSError(errno.EHOSTUNREACH, "x")), "unreachable", "no route"),
        (aiohttp.ClientConnectorError(Mock(), OSError(errno.EMFILE, "x")), *failures.TOO_MANY_OPEN_FILES[:2]),
        (aiohttp.ClientHttpProxyError(Mock(), (), status=407), "http-407", "proxy"),
        (aiohttp.ClientResponseError(Mock(), (), message="SECRET"), *failures.INVALID_HTTP[:2]),
        (aiohttp.ServerDisconnectedError(), *failures.DISCONNECTED[:2]),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_aiohttp_errors_become_failures(mock_responses, error, reason, detail):
    mock_responses.get(MOCKED_URL, exception=error)
    failure = await send_once(MOCKED_URL, one_off=True)
    assert failure.reason == reason and detail in failure.detail


@pytest.mark.parametrize(
    ("location", "detail"),
    [
        ("/login", "drop the term"),
        ("file:///a", "not an http"),
        ("http://[", "not an http"),
        ("//[::1]u:p@", "not an http"),
        (MOCKED_URL, "more than 5"),
    ],
)
async def test_redirects_that_are_not_followed(mock_responses, location, detail):
    mock_responses.get(
        MOCKED_URL, status=302, headers={"Location": location}, response_class=MockResponse, repeat=True
    )
    failure = await send_once(MOCKED_URL, one_off=True)
    assert (failure.reason, failure.is_retryable) == ("redirect", False) and detail in failure.detail


async def test_a_term_that_the_new_path_holds_by_chance_is_still_dropped(start_server):
    server = await start_server(redirect_to("/search/"))
    assert "drop the term" in (await send_once(server.url, "search")).detail


async def test_a_redirect_must_keep_every_variable(start_server):
    server = await start_server(redirect_to("/moved?q=a"))
    failure = await send_once(server.url + "&lang=${language}", ("a", "de"))
    assert "drop the term" in failure.detail


async def test_a_location_keeps_its_escapes_and_gains_missing_ones(start_server):
    redirect = build_response(b"", 302, "Location: rss é")
    server = await start_server(lambda request: redirect if "feed" in request.target else build_response())
    await send_once(server.base + "/${term}/feed", "a/bé")
    assert server.requests[1].target == "/a%2Fb%C3%A9/rss%20%C3%A9"


async def test_a_post_follows_307_but_not_302(start_server):
    server = await start_server(redirect_to("/moved", 307))
    assert (await send_once(server.base + "/search?x", data="q=${term}")).body == b"ok"
    assert server.requests[1].body == b"q=a"
    server.handler = redirect_to("/moved")
    assert "POST into a GET" in (await send_once(server.base + "/search?x", data="q=${term}")).detail


async def test_credentials_are_sent_only_to_the_named_origin(start_server):
    other = await start_server(build_response())
    same = await start_server(redirect_to("/moved/a"))
    other_origin_server = await start_server(
        redirect_to(other.base + "/moved?q=a", 307, "Set-Cookie: s=1; Domain=example.org")
    )
    for server in (same, other_origin_server):
        url = server.url.replace("//", "//me:pw@")
        response = await send_once(url, headers={"X-Api-Key": "k"}, header_command="echo 'X-Token: abcd'")
        assert response.status == 200
    assert {"x-api-key", "authorization", "x-token"} <= same.requests[1].headers.keys()
    assert not {"x-api-key", "authorization", "x-token", "cookie"} & other.requests[0].headers.keys()
    assert "secret" in (await send_once(other_origin_server.url, data="q=${term}&token=abcd")).detail
    assert len(other.requests) == 1


async def test_a_failed_redirect_does_not_quote_a_secret(start_server):
    server = await start_server(redirect_to("/login/s%2fecret"))
    assert "/login/*** " in (await send_once(server.url + "&key=s/ecret")).detail


async def test_cookies_last_for_one_attempt(start_server):
    def handler(request):
        if "session=1" in request.headers["cookie"]:
            return build_response()
        cookies = "session=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "b=x/y=; HttpOnly", "c=3; Path=/other"
        return build_response(b"", 302, "Location: ?q=a", *(f"Set-Cookie: {cookie}" for cookie in cookies))

    server = await start_server(handler)
    request = create_builder(server.url, headers={"cookie": "own=0; b=old"}).build("a")
    async with HttpClient(Search()) as client:
        for _ in range(2):
            assert (await client.send(request)).status == 200
    cookies = [request.headers["cookie"] for request in server.requests]
    assert cookies == ["own=0; b=old", "own=0; b=x/y=; session=1"] * 2


async def test_no_cache_applies_to_every_request_of_its_attempt_only(start_server):
    server = await start_server(redirect_to("/moved?q=a"))
    async with HttpClient(Search()) as client:
        for no_cache in (True, False):
            await client.send(create_builder(server.url).build("a"), no_cache)
    assert [request.headers.get("cache-control") for request in server.requests] == ["no-cache"] * 2 + [
        None
    ] * 2


async def test_a_redirect_waits_for_a_short_retry_after_and_is_then_paced(start_server, monkeypatch):
    async def record_event(delay="pacing"):
        events.append((delay, len(server.requests)))

    server, events = await start_server(redirect_to("/moved?q=a", 302, "Retry-After: 10")), []
    async with HttpClient(Search(), before_extra_request=record_event) as client:
        with monkeypatch.context() as patch:
            patch.setattr(asyncio, "sleep", record_event)
            assert (await client.send(create_builder(server.url).build("a"))).status == 200
    assert events == [(10, 1), ("pacing", 1)]


@pytest.mark.parametrize(("location", "delay"), [("/moved?q=a", "11"), ("/busy", "1")])
async def test_any_other_redirect_with_retry_after_is_returned(start_server, location, delay):
    server = await start_server(redirect_to(location, 302, f"Retry-After: {delay}"))
    response = await send_once(server.url)
    assert (response.status, response.headers["retry-after"], len(server.requests)) == (302, delay, 1)


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("example.org, 10.0.0.0/8", "10.1.2.3", True),
        ("10.1.2.9/24", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("10.0.0.0/8,fd00::/8", "[fd00::1]", True),
        ("::1", "[::1]", True),
        ("10.0.0.0/8,10.0.0.0/99", "example.org", False),
        (".example.org", "a.example.org", True),
        ("*", "example.org", True),
    ],
)
def test_no_proxy_matches_names_and_subnets(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("http_proxy", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert get_proxy(URL(f"http://{host}:9200/")) == (None if is_direct else URL("http://proxy.example:3128"))


def test_a_socks_proxy_is_refused(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks5://proxy.example")
    with pytest.raises(UsageError, match="all_proxy"):
        get_proxy(URL("https://example.org/"))
