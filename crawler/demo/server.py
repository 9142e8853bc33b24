"""Serve the notes as OpenSearch RSS with a description document, and the archive as an OpenSearch index."""

import contextlib
import functools
import json
from collections.abc import AsyncIterator
from html import escape

from aiohttp import web

from crawler.demo.archive import Archive
from crawler.demo.corpus import NOTES
from crawler.demo.index import PhraseIndex
from crawler.demo.query_dsl import DATE_FIELD, TEXT_FIELD, search_archive
from crawler.pipeline.text import escape_control_characters

_NAMESPACE = "http://a9.com/-/spec/opensearch/1.1/"
_INDEX = PhraseIndex(NOTES)
_get_archive = functools.cache(Archive)


@contextlib.asynccontextmanager
async def run_service() -> AsyncIterator[str]:
    """Yield the base URL of `/search?q=`, `/opensearch.xml` and `/archive`, on a free loopback port."""
    app = web.Application(client_max_size=64 << 20)
    app.add_routes(
        [
            web.get("/search", _handle_feed),
            web.get("/opensearch.xml", _handle_description),
            web.get("/archive/_field_caps", _handle_field_capabilities),
            web.post("/archive/{endpoint:_m?search}", _handle_search),
        ]
    )
    runner = web.AppRunner(app, access_log=None, max_line_size=65536)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _handle_feed(request: web.Request) -> web.Response:
    try:
        phrase, size = request.query["q"], max(0, int(request.query.get("count") or 10))
    except (KeyError, ValueError):
        raise web.HTTPBadRequest(text="q is required, and count must be an integer") from None
    hits = _INDEX.find_texts(phrase)
    items = "".join(f"    <item><title>{escape(hit)}</title></item>\n" for hit in hits[:size])
    feed = f"""<?xml version="1.0" encoding="UTF-8"?>
<rss version="2.0" xmlns:opensearch="{_NAMESPACE}">
  <channel>
    <title>Notes about {escape(escape_control_characters(phrase))}</title>
    <link>http://{escape(request.host)}/opensearch.xml</link>
    <description>Results from the demo service</description>
    <opensearch:totalResults>{len(hits)}</opensearch:totalResults>
    <opensearch:startIndex>1</opensearch:startIndex>
    <opensearch:itemsPerPage>{size}</opensearch:itemsPerPage>
{items}  </channel>
</rss>
"""
    return web.Response(text=feed, content_type="application/rss+xml")


async def _handle_description(request: web.Request) -> web.Response:
    template = f"http://{request.host}/search?q={{searchTerms}}&count={{count?}}"
    description = f"""<?xml version="1.0" encoding="UTF-8"?>
<OpenSearchDescription xmlns="{_NAMESPACE}">
  <ShortName>crawler demo</ShortName>
  <Description>Searches a few notes about searching.</Description>
  <Url type="application/rss+xml" template="{escape(template)}"/>
</OpenSearchDescription>
"""
    return web.Response(text=description, content_type="application/opensearchdescription+xml")


async def _handle_field_capabilities(_: web.Request) -> web.Response:
    return web.json_response({"fields": {TEXT_FIELD: {"text": {}}, DATE_FIELD: {"integer": {}}}})


async def _handle_search(request: web.Request) -> web.Response:
    body = await request.read()
    try:
        if request.match_info["endpoint"] == "_search":
            return web.json_response(search_archive(_get_archive(), json.loads(body)))
        # In `_msearch`, a header line precedes each search.
        responses = [search_archive(_get_archive(), json.loads(line)) for line in body.splitlines()[1::2]]
        return web.json_response({"responses": responses})
    except (ValueError, KeyError, TypeError) as error:
        return web.json_response({"error": {"type": "parsing_exception", "reason": str(error)}}, status=400)
