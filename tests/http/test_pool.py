"""What only the pooled transport does: reuse, detection of extra responses, and the bound on memory."""

import asyncio
import gzip
import tracemalloc

import pytest

from crawler.count.config import Search
from crawler.count.http import connection, failures, pool
from crawler.count.http.client import HttpClient
from tests.http.clients import create_builder
from tests.http.servers import build_response, wait_until


def echo_target(request):
    return build_response(request.target.encode())


async def test_connections_are_reused_until_closed_or_idle_for_too_long(start_server, monkeypatch):
    server = await start_server(echo_target)
    builder = create_builder(server.url)
    async with HttpClient(Search()) as client:
        for _ in range(3):
            responses = await asyncio.gather(*[client.send(builder.build(term)) for term in "abcd"])
            assert bytes(response.body[-1] for response in responses) == b"abcd"
        assert server.connection_count == 4
        client.close_idle_connections()
        await wait_until(lambda: not server.open_connections)
        await client.send(builder.build("a"))
        monkeypatch.setattr(pool, "_KEEP_ALIVE_SECONDS", 0.1)
        await wait_until(lambda: not server.open_connections)


@pytest.mark.parametrize(
    ("data", "is_desynchronized"),
    [(build_response(b"late"), True), (b"x", True), (build_response(b"", 408), False)],
    ids=["response", "byte", "408"],
)
async def test_bytes_on_an_idle_connection_close_it(start_server, data, is_desynchronized):
    server, reported_ids = await start_server(echo_target), []
    builder = create_builder(server.url)
    async with HttpClient(Search(), on_desync=reported_ids.append) as client:
        first = await client.send(builder.build("a"))
        server.requests[0].writer.write(data)
        await wait_until(lambda: not server.open_connections)
        assert reported_ids == [first.connection_id] * is_desynchronized
        assert (await client.send(builder.build("b"))).body == b"/search?q=b"


@pytest.mark.parametrize("extra", [build_response(b"second"), b"HT", b"junk"])
async def test_a_response_that_arrives_with_extra_bytes_is_not_delivered(start_server, extra):
    server, reported_ids = await start_server(build_response(b"first") + extra), []
    async with HttpClient(Search(), on_desync=reported_ids.append) as client:
        assert await client.send(create_builder(server.url).build("a")) == failures.UNSOLICITED_DATA
    assert len(reported_ids) == 1


async def test_a_known_head_still_requires_exactly_its_body(start_server):
    async def handler(request):
        if request.target.endswith("fragments"):
            request.writer.write(build_response(b"1234")[:-2])
            await asyncio.sleep(0.01)
            return b"56"
        return build_response(request.target[10:14].encode()) + request.target[14:].encode()

    builder = create_builder((await start_server(handler)).url)
    async with HttpClient(Search()) as client:
        results = [await client.send(builder.build(term)) for term in ("abcd", "efgh", "fragments", "ijklm")]
    assert [result.body for result in results[:3]] == [b"abcd", b"efgh", b"1256"]
    assert results[3] == failures.UNSOLICITED_DATA


async def test_a_line_break_after_the_body_is_ignored(start_server):
    server, reported_ids = await start_server(build_response() + b"\r\n"), []
    async with HttpClient(Search(), on_desync=reported_ids.append) as client:
        for _ in range(2):
            assert (await client.send(create_builder(server.url).build("a"))).body == b"ok"
    assert (server.connection_count, reported_ids) == (1, [])


async def test_a_late_response_after_504_reaches_no_other_request(start_server):
    def handler(request):
        if request.target.endswith("slow"):
            return build_response(b"", 504)
        return build_response(b"late") if request.index else echo_target(request)

    builder = create_builder((await start_server(handler)).url)
    async with HttpClient(Search()) as client:
        assert (await client.send(builder.build("slow"))).status == 504
        assert (await client.send(builder.build("b"))).body == b"/search?q=b"


async def test_the_repeat_after_a_stale_connection_is_paced(start_server):
    async def record_request():
        request_counts.append(len(server.requests))

    server, request_counts = (
        await start_server(lambda request: None if request.index else build_response()),
        [],
    )
    async with HttpClient(Search(), before_extra_request=record_request) as client:
        for _ in range(2):
            await client.send(create_builder(server.url).build("a"))
    assert (request_counts, len(server.requests)) == ([2], 3)


@pytest.mark.parametrize("framing", ["length", "EOF", "gzip"])
async def test_memory_is_bounded_when_large_responses_outpace_the_parser(start_server, monkeypatch, framing):
    """Unbounded, the 32 responses would hold 128 MB."""
    monkeypatch.setattr(connection, "_MAX_BUFFERED_BYTES", 2 << 20)
    block, block_count = bytes(64 << 10), 64
    compressed = build_response(gzip.compress(block * block_count), 200, "Content-Encoding: gzip")

    async def handler(request):
        await wait_until(lambda: len(server.requests) == 32)
        if framing == "gzip":
            return compressed
        length = b"Content-Length: %d\r\n" % (len(block) * block_count) if framing == "length" else b""
        request.writer.write(b"HTTP/1.1 200 OK\r\n" + length + b"\r\n")
        for _ in range(block_count):
            request.writer.write(block)
            await request.writer.drain()
        return None

    async def fetch_body():
        queue.put_nowait((await client.send(create_builder(server.url).build("a"))).body)
        client.set_backpressure(True)

    server, queue = await start_server(handler), asyncio.Queue()
    tracemalloc.start()
    try:
        async with HttpClient(Search()) as client, asyncio.TaskGroup() as tasks:
            for _ in range(32):
                tasks.create_task(fetch_body())
            for _ in range(32):
                assert len(await queue.get()) == len(block) * block_count
                await asyncio.sleep(0.005)
                client.set_backpressure(not queue.empty())
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


async def test_backpressure_suspends_the_timeout_and_spares_small_responses(start_server):
    large = build_response(bytes(1 << 20))
    server = await start_server(
        lambda request: large if request.target.endswith("large") else build_response()
    )
    builder = create_builder(server.url)
    async with HttpClient(Search(timeout=3)) as client:
        client.set_backpressure(True)
        task = asyncio.create_task(client.send(builder.build("large")))
        assert (await client.send(builder.build("small"))).body == b"ok"
        await asyncio.sleep(3.5)
        assert not task.done()
        client.set_backpressure(False)
        assert len((await task).body) == 1 << 20
