"""`probe`, batches and preflight, through the command and real sockets."""

import asyncio
import collections
import json
import shlex

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from crawler.count.services.registry import get_preset_names
from tests.services.samples import create_pubmed_json, create_search_response, create_solr_json
from tests.support.command import run_crawler
from tests.support.service import format_rows, generate_words, get_hit_count


def test_probe_shows_the_exchange_without_secrets(serve):
    service = serve(lambda term, request: web.json_response(create_search_response()))
    url = service.url + "&api_key=s3cr3t-one"
    process = run_crawler("probe", "a b", "--url", url, "-H", "X-Token: s3cr3t-two")
    assert process.returncode == 0
    for text in ("GET", "q=a%20b", "X-Token: ***", "200", " ms", "Elasticsearch", "42, at hits.total.value"):
        assert text in process.stdout
    assert "s3cr3t" not in process.stdout + process.stderr


def test_probe_lists_paths_that_can_be_pasted(serve):
    service = serve(lambda term, request: web.json_response({"a": {"it's\x1b[2J": 42}, "page": [1]}))
    process = run_crawler("probe", "x", "--url", service.url)
    assert process.returncode == 1
    [line] = [line for line in process.stdout.splitlines() if "42  --count-path" in line]
    process = run_crawler("probe", "x", "--url", service.url, *shlex.split(line)[-2:])
    assert process.returncode == 0
    assert "count    42" in process.stdout


def test_probe_escapes_control_characters_and_redacts_echoed_secrets(serve):
    service = serve(lambda term, request: web.Response(status=401, text=f"\x1b]0;x\x07\x9b {request.query}"))
    process = run_crawler("probe", "x", "--url", service.url + "&token=s3cr3t-one")
    assert process.returncode == 2
    assert all(line.isprintable() for line in process.stdout.split("\n"))
    assert "s3cr3t" not in process.stdout


def test_probe_combines_the_query_options(serve, tmp_path):
    body = {"meta": {"count": 7, "db_response_time_ms": 1}, "group_by": [{"key": "2021", "count": 7}]}
    service = serve(lambda term, request: web.json_response(body))
    (tmp_path / "others.txt").write_text("lung\nliver\n")
    options = "--synonyms", "p53;LFS1", "--years", "2020-2021", "--cross", tmp_path / "others.txt"
    process = run_crawler("probe", "TP53", "--service", "openalex", "--url", service.base, *options)
    [request] = service.requests
    assert request.query["search.exact"] == '("TP53" OR "p53" OR "LFS1") AND "lung"'
    assert any("2021" in line and " 7" in line for line in process.stdout.splitlines()[-2:])


def test_help_lists_the_presets():
    text = run_crawler("run", "--help").stdout
    assert all(name in text for name in get_preset_names())


async def run_against(handler, *arguments, terms):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    async with TestServer(app) as server:
        url = server.make_url("/index")
        return await asyncio.to_thread(
            run_crawler, "run", "-", "--url", url, *arguments, input="\n".join(terms)
        )


async def test_an_item_of_a_batch_fails_or_is_retried_alone_and_a_forbidden_preflight_is_a_notice():
    attempts, batch_sizes = collections.Counter(), []

    def search(term):
        attempts[term] += 1
        if term == "bad" or (term == "w7" and attempts[term] == 1):
            return {"error": {"type": "some_exception"}, "status": 400 if term == "bad" else 500}
        return create_search_response(get_hit_count(term))

    async def handle_request(request):
        if request.path != "/index/_msearch":
            raise web.HTTPForbidden
        searches = [json.loads(line) for line in (await request.text()).splitlines()[1::2]]
        batch_sizes.append(len(searches))
        return web.json_response(
            {"responses": [search(body["query"]["match_phrase"]["f"]) for body in searches]}
        )

    terms = generate_words(300)
    process = await run_against(
        handle_request, "--service", "opensearch", "--field", "f", terms=[*terms, "bad"]
    )
    assert (process.returncode, process.stdout) == (1, format_rows(terms) + "bad|-1\n")
    assert "cannot check the index" in process.stderr
    assert max(batch_sizes) == 100
    assert attempts["w7"] >= 2
    assert attempts.total() < 340


async def test_preflight_survives_a_transient_error_and_names_the_nearest_field():
    statuses = [503]

    async def handle_request(request):
        if statuses:
            return web.Response(status=statuses.pop())
        if request.path == "/index/_field_caps":
            return web.json_response({"fields": {"title": {"text": {}}, "body": {"text": {}}}})
        assert request.path == "/index/_search"
        return web.json_response(create_search_response(0 if "bdy" in await request.text() else 9))

    process = await run_against(
        handle_request, "--service", "opensearch", "--field", "title,bdy", terms=["a"]
    )
    assert (process.returncode, process.stdout) == (2, "")
    assert "no field bdy; the nearest is body" in process.stderr


@pytest.mark.parametrize("is_echoed", [False, True])
async def test_solr_gets_single_searches_unless_a_batch_is_known_to_work(is_echoed):
    async def handle_request(request):
        if request.method == "POST":
            raise web.HTTPMethodNotAllowed("POST", ["GET"])
        header = {"params": dict(request.query)} if is_echoed else {}
        return web.json_response(
            create_solr_json(header, numFound=get_hit_count(request.query["q"].strip('"')))
        )

    process = await run_against(handle_request, "--service", "solr", terms=generate_words(5))
    assert (process.returncode, process.stdout) == (0, format_rows(generate_words(5)))


async def test_a_public_presets_control_verifies_a_list_of_zeros():
    async def handle_request(request):
        return web.json_response(create_pubmed_json(9 if request.query["term"] == '"protein"' else 0))

    process = await run_against(handle_request, "--service", "pubmed", "--format", "jsonl", terms=["qzx"])
    row = json.loads(process.stdout)
    assert (row["count"], row["status"]) == (0, "ok")


def test_a_description_is_fetched_and_used(serve):
    def handle_request(term, request):
        url = f'<Url type="application/rss+xml" template="{service.base}/search?q={{searchTerms}}"/>'
        return (
            web.Response(text=f"<OpenSearchDescription>{url}</OpenSearchDescription>")
            if term == "d.xml"
            else None
        )

    service = serve(handle_request)
    assert run_crawler(
        "run", "-", "--description", f"{service.base}/d.xml", input="a b"
    ).stdout == format_rows(["a b"])
