"""The contract of both transports, on real sockets."""

import asyncio
import base64
import functools
import gzip
import socket
import zlib

import pytest

from crawler.count.config import Search
from crawler.count.http import failures
from crawler.count.http.client import HttpClient
from crawler.count.http.transport import zstd
from crawler.count.models import Failure
from tests.http.clients import create_builder, send_once
from tests.http.servers import build_response, open_tunnel, wait_until, write_and_close

BODY = b"<total>12345</total>"
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n7\r\n<total>\r\nd;x=y\r\n12345</total>\r\n0\r\n"


def build_encoded(coding, body):
    return build_response(body, 200, f"Content-Encoding: {coding}")


DELIMITED = {
    "length": build_response(BODY),
    "chunked": CHUNKED + b"\r\n",
    "trailer": CHUNKED + b"Expires: 0\r\n\r\n",
    "gzip": build_encoded("GZIP", gzip.compress(BODY)),
    "gzip members": build_encoded("gzip", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
    "deflate": build_encoded("deflate", zlib.compress(BODY)),
    "raw deflate": build_encoded("deflate", zlib.compress(BODY, wbits=-15)),
    "zstd": build_encoded("zstd", zstd.compress(BODY)),
    "zstd frames": build_encoded("zstd", zstd.compress(BODY[:9]) + zstd.compress(BODY[9:])),
    "unknown coding": build_encoded("utf-8", BODY),
    "1xx": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n" + build_response(BODY),
    "bare LF": b"HTTP/1.1 200 OK\nContent-Length: 20\n\n" + BODY,
    "no reason": b"HTTP/1.1 200\r\nContent-Length: 20\r\n\r\n" + BODY,
    "folded header": build_response(BODY, 200, "X-A: b", " c"),
    "control character": build_response(BODY, 200, "X-A: b\x01c"),
    "long header": build_response(BODY, 200, "X-A: " + "b" * 100_000),
}


@pytest.fixture(params=[False, True], ids=["pool", "session"])
def one_off(request):
    return request.param


@pytest.fixture
def send(one_off):
    return functools.partial(send_once, one_off=one_off)


@pytest.fixture
async def client(one_off):
    async with HttpClient(Search(), one_off=one_off) as client:
        yield client


async def write_bytewise(request, data):
    for index in range(len(data)):
        if request.writer.is_closing():
            return None
        request.writer.write(data[index : index + 1])
        await asyncio.sleep(0)
    return b""


async def test_every_framing_and_coding_gives_the_body(start_server, client):
    for name, data in DELIMITED.items():
        request = create_builder((await start_server(data)).url).build("a")
        for _ in range(2):
            response = await client.send(request)
            assert not isinstance(response, Failure), (name, response)
            assert (response.status, response.body, "link" in response.headers) == (200, BODY, False), name


@pytest.mark.parametrize("name", ["length", "trailer", "gzip", "1xx"])
async def test_a_response_may_arrive_one_byte_at_a_time(start_server, send, name):
    server = await start_server(lambda request: write_bytewise(request, DELIMITED[name]))
    assert (await send(server.url)).body == BODY


@pytest.mark.parametrize("head", [OK, b"HTTP/1.0 200 OK\r\n"])
async def test_a_body_may_end_at_eof(start_server, send, head):
    assert (await send((await start_server(write_and_close(head + b"\r\n" + BODY))).url)).body == BODY


@pytest.mark.parametrize("head", [b"204 X\r\n", b"304 X\r\nContent-Length: 9\r\nContent-Encoding: gzip\r\n"])
async def test_204_and_304_have_no_body(start_server, send, head):
    response = await send((await start_server(b"HTTP/1.1 " + head + b"\r\n")).url)
    assert (response.status, response.body) == (int(head[:3]), b"")


async def test_header_names_are_lower_case_and_repeated_values_are_joined(start_server, send):
    server = await start_server(build_response(b"", 429, "RateLimit: a ", "X-Empty:", "ratelimit: é"))
    assert (await send(server.url)).headers == {"content-length": "0", "ratelimit": "a, é", "x-empty": ""}


async def test_the_request_is_sent_as_built(start_server, send):
    server = await start_server(build_response())
    headers = {"host": "other", "Content-Length": "1", "Accept-Encoding": "gzip, br", "X-A": "é"}
    await send(server.base + "/a%2fb/../${term}?x=%7e+", "é\r\nX: y", headers=headers, data="q=${term}")
    await send(server.url)
    post, get = server.requests
    assert (post.method, post.target) == ("POST", "/a%2fb/../%C3%A9%0D%0AX%3A%20y?x=%7e+")
    assert post.body == b"q=%C3%A9%0D%0AX%3A%20y"
    assert [post.headers[name] for name in ("host", "accept-encoding", "x-a")] == ["other", "gzip", "é"]
    assert (get.method, get.headers["host"]) == ("GET", f"127.0.0.1:{server.port}")
    assert get.headers.keys() - {"connection"} == {"host", "accept", "accept-encoding", "user-agent"}


@pytest.mark.parametrize(
    "data",
    [DELIMITED["length"], DELIMITED["chunked"], OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(BODY)],
    ids=["length", "chunked", "gzip to EOF"],
)
async def test_truncation_at_any_byte_is_a_retryable_failure(start_server, client, data):
    server = await start_server(lambda request: request.writer.write(data[: int(request.target[10:])]))
    builder = create_builder(server.url)
    for size in range(len(data)):
        result = await client.send(builder.build(str(size)))
        if data[:size].endswith(b"gzip\r\n\r\n"):
            assert result.body == b""  # a complete response
        else:
            assert isinstance(result, Failure) and result.is_retryable, size
    assert len(server.requests) == len(data)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"SSH-2.0-OpenSSH\r\n\r\n", failures.INVALID_HTTP),
        (build_response(BODY, 200, "Content-Length: 2"), failures.INVALID_HTTP),
        (build_response(BODY, 200, "X-A: " + "b" * 600_000), failures.INVALID_HTTP),
        (build_encoded("gzip", BODY), failures.TRUNCATED),
        (build_encoded("gzip", gzip.compress(BODY)[:-8] + bytes(8)), failures.TRUNCATED),
        (build_encoded("zstd", zstd.compress(BODY)[:-1]), failures.TRUNCATED),
    ],
    ids=["not HTTP", "two lengths", "header limit", "not gzip", "checksum", "short zstd"],
)
async def test_an_invalid_response_fails(start_server, send, data, expected):
    assert await send((await start_server(data)).url) == expected


@pytest.mark.parametrize("is_fragmented", [False, True])
async def test_a_repeated_identical_content_length_is_merged_or_rejected(
    start_server, send, one_off, is_fragmented
):
    """RFC 9110 allows both. aiohttp's parser has no option to merge."""
    data = build_response(BODY, 200, "X-A: b", "content-length:20")
    server = await start_server((lambda request: write_bytewise(request, data)) if is_fragmented else data)
    result = await send(server.url)
    assert result == failures.INVALID_HTTP if one_off else result.body == BODY


@pytest.mark.parametrize("framing", ["length", "EOF", "gzip", "zstd"])
async def test_the_size_limit_is_exact(start_server, send, framing):
    async def send_size(size):
        body = bytes(size)
        if framing == "EOF":
            return await send((await start_server(write_and_close(OK + b"\r\n" + body))).url)
        compress = {"length": bytes, "gzip": lambda data: gzip.compress(data, 1), "zstd": zstd.compress}
        return await send((await start_server(build_encoded(framing, compress[framing](body)))).url)

    assert len((await send_size(failures.MAX_RESPONSE_BYTES)).body) == failures.MAX_RESPONSE_BYTES
    assert await send_size(failures.MAX_RESPONSE_BYTES + 1) == failures.TOO_LARGE


async def test_a_silent_server_times_out(start_server, send):
    server = await start_server(b"")
    started = asyncio.get_running_loop().time()
    assert await send(server.url, timeout=0.1) == failures.RESPONSE_TIMEOUT
    assert asyncio.get_running_loop().time() - started >= 0.09
    https_url = server.url.replace("http:", "https:")
    assert await send(https_url, timeout=0.05, insecure=True) == failures.RESPONSE_TIMEOUT


async def test_a_slow_body_times_out(start_server, send):
    async def write_body_slowly(request):
        request.writer.write(OK + b"\r\n")
        while not request.writer.is_closing():
            request.writer.write(b" ")
            await asyncio.sleep(0.01)

    assert (await send((await start_server(write_body_slowly)).url, timeout=0.2)).reason == "timeout"


@pytest.mark.parametrize("data", [b"", build_response(BODY)[:-3]], ids=["waiting", "reading"])
async def test_cancellation_closes_the_connection(start_server, client, data):
    server = await start_server(data)
    task = asyncio.create_task(client.send(create_builder(server.url).build("a")))
    await wait_until(lambda: server.requests)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await wait_until(lambda: not server.open_connections)


async def test_cancellation_at_any_step_leaks_no_connection(start_server, one_off):
    server = await start_server(lambda request: build_response(request.target.encode()))
    builder = create_builder(server.url)
    async with HttpClient(Search(), one_off=one_off) as client:
        for step_count in range(20):
            client.close_idle_connections()
            task = asyncio.create_task(client.send(builder.build("cancelled")))
            for _ in range(step_count):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert (await client.send(builder.build("next"))).body == b"/search?q=next"
    await wait_until(lambda: not server.open_connections)


@pytest.mark.parametrize(
    "data",
    [build_response(b"", 200, "Connection: close"), build_response(b"", 502), build_response(b"", 504)],
    ids=["close", "502", "504"],
)
async def test_the_client_closes_a_connection_that_must_not_be_reused(start_server, client, data):
    server = await start_server(data)
    for _ in range(2):
        assert (await client.send(create_builder(server.url).build("a"))).status == int(data[9:12])
    assert server.connection_count == 2
    await wait_until(lambda: not server.open_connections)


@pytest.mark.parametrize("data", [None, "q=${term}"])
@pytest.mark.parametrize("second_response", [None, build_response(b"", 408)], ids=["EOF", "408"])
async def test_a_stale_keep_alive_connection_does_not_fail_the_attempt(
    start_server, client, data, second_response
):
    server = await start_server(lambda request: second_response if request.index else build_response())
    request = create_builder(server.url, data=data).build("a")
    for _ in range(3):
        responses = await asyncio.gather(*[client.send(request) for _ in range(4)])
        assert [response.body for response in responses] == [b"ok"] * 4


async def test_avoid_connection_selects_or_opens_another(start_server, client):
    request = create_builder((await start_server(build_response())).url).build("a")
    for pool_size in (1, 3):
        responses = await asyncio.gather(*[client.send(request) for _ in range(pool_size)])
        for avoided in [response.connection_id for response in responses] * 2:
            assert (await client.send(request, avoid_connection=avoided)).connection_id not in (0, avoided)


async def test_a_refused_connection_names_the_cause(send):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        failure = await send(f"http://127.0.0.1:{unused.getsockname()[1]}/")
    assert failure == Failure("unreachable", "cannot connect to the service: connection refused", True)


async def test_tls(start_server, send, certificates):
    body = BODY * 50_000
    for handler in (build_response(body), write_and_close(OK + b"\r\n" + body)):
        server = await start_server(handler, certificates.create_server_context())
        assert (await send(server.url, cacert=certificates.cacert)).body == body
    assert "untrusted" in (await send(server.url)).detail


@pytest.mark.parametrize("is_https", [False, True])
async def test_an_http_url_goes_to_the_proxy_in_absolute_form(
    start_server, send, certificates, monkeypatch, is_https
):
    proxy = await start_server(build_response(), certificates.create_server_context() if is_https else None)
    server = await start_server(None)
    monkeypatch.setenv("http_proxy", proxy.base.replace("//", "//me:p%40ss@"))
    assert (await send(server.url, cacert=certificates.cacert)).body == b"ok"
    (request,) = proxy.requests
    assert request.target == f"{server.base}/search?q=a"
    assert request.headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


@pytest.mark.parametrize("is_https", [False, True])
async def test_an_https_url_goes_through_a_connect_tunnel(
    start_server, send, certificates, monkeypatch, is_https
):
    server = await start_server(build_response(), certificates.create_server_context())
    proxy = await start_server(open_tunnel, certificates.create_server_context() if is_https else None)
    monkeypatch.setenv("https_proxy", proxy.base.replace("//", "//me:pass@"))
    assert (await send(server.url, headers={"X-Key": "k"}, cacert=certificates.cacert)).body == b"ok"
    (connect,), (request,) = proxy.requests, server.requests
    assert (connect.method, request.target) == ("CONNECT", "/search?q=a")
    assert {"proxy-authorization", "x-key"} & connect.headers.keys() == {"proxy-authorization"}
    assert {"proxy-authorization", "x-key"} & request.headers.keys() == {"x-key"}

    proxy.handler = lambda _: build_response(b"", 407)
    assert await send(server.url, cacert=certificates.cacert) == Failure(
        "http-407", "the proxy returned HTTP 407"
    )
