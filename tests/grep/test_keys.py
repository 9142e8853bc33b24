"""Keys from fields, JSON values and query parameters, and conditions on the line."""

import json

import pytest

from crawler.pipeline.progress import Progress
from tests.grep.reference import format_counts


def create_log(*requests):
    return "".join(
        f'10.0.0.1 - - [03/Mar/2026:10:00:01 +0000] "{request}" {status} 5 "{referer}" "Mozilla/5.0"\n'
        for request, status, referer in requests
    )


async def test_paths_by_status_for_server_errors(search):
    log = create_log(
        *((f"GET /{path} HTTP/1.1", status, "-") for path, status in ["a5", "a5", "b5", "c5", "a2"])
    )
    expected = format_counts(["5 /a", "5 /a", "5 /b"])
    assert await search('" 5 ', "", log, field="9,7", where_not=["/c", "/d"]) == expected
    assert await search('GET (/.).*" (.) 5', "", log, group="2,1", where=['" 5', "/[ab]"]) == expected


async def test_the_query_parameter_is_that_of_the_request(search):
    log = create_log(
        ("GET /s?q=Rain+Coat HTTP/1.1", 200, "-"),
        ("POST /s?page=2&q=%20rain%09%20coat+&q=second HTTP/2.0", 200, "-"),
        ("GET /s?q=%C3%89T%C3%89#q=fragment", 200, "-"),
        ("GET /s?q=caf\udce9%0Ax HTTP/1.1", 200, "-"),
        ("GET /item?seq=2 HTTP/1.1", 200, "https://shop.example/s?q=referer"),
        ("GET /s?q=+ HTTP/1.1", 200, "-"),
        ("-", 408, "GET /s?q=referer"),
    )
    actual = await search("", "", log, query_param="q", normalize=True)
    assert actual == format_counts(["rain coat", "rain coat", "été", "caf\udce9%0ax"])
    assert await search("item", "", log, field=11, query_param="q") == format_counts(["referer"])


async def test_a_query_parameter_of_a_group_or_json_value(search):
    text = '{"url": "/s?a=1\\u0026tag%5B%5D=x%2By"}\n{"url": "/s?tag[]=z"}'
    assert await search("", "", text, json="url", query_param="tag[]") == format_counts(["x+y", "z"])
    assert await search('"(/[^"]*)', "", text, group=1, query_param="tag[]") == format_counts(["z"])


async def test_json_is_parsed(search, caplog):
    lines = [
        '\ufeff{"a": {"b": "é"}, "c": 500}',
        '{"c":500,"a":{"b":"\\u00e9"}}\r',
        '{"a": 1}',
        "Traceback",
        "",
        '{"a":',
    ]
    progress = Progress(unit="bytes")
    actual = await search("", "", "\n".join(lines), json="a.b,c", progress=progress)
    assert actual == format_counts(["é 500", "é 500", "null null"])
    assert progress.counters["not_json"] == 2 and "not JSON: 2" in caplog.text


@pytest.mark.parametrize(
    ("document", "path", "key"),
    [
        ({"log.level": "warn"}, "log.level", "warn"),
        ({"a": [1, {"b": True}]}, "a.1.b", "true"),
        ({"a": {"z": 1.5, "b": [None]}}, "a", '{"b":[null],"z":1.5}'),
        ({"a": "one\ntwo"}, "a", r"one\ntwo"),
        ({"id": 2**70 + 1}, "id", str(2**70 + 1)),
    ],
)
async def test_json_values(search, document, path, key):
    assert await search("{", "F", json.dumps(document), json=path) == format_counts([key])


async def test_crlf_ends_a_line(search):
    assert await search("a$", "", "a\r\na\na\r\r\n", crlf=True) == format_counts(["a", "a"])


async def test_a_pattern_file_saved_on_windows(search, tmp_path):
    for encoding in ("utf-8-sig", "utf-16"):
        (path := tmp_path / "patterns").write_bytes("é\r\nb\r\n".encode(encoding))
        assert await search(None, "", "é\nb\nc", pattern_file=path) == format_counts(["é", "b"])


async def test_an_empty_pattern_file_matches_nothing(search, tmp_path):
    (path := tmp_path / "patterns").touch()
    assert await search(None, "", "a\n\n", pattern_file=path) == b""
    assert await search(None, "v", "a\n\n", pattern_file=path) == format_counts(["a", ""])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("é=([a-zé]*)", ["aé", "b"]),
        ("([a-zé]+);.", ["aé"]),
        ("(x|é)=([a-zé]*);;?", ["aé", "b"]),
        ("=(.).;", ["a"]),
    ],
)
async def test_a_group_between_other_parts_of_the_match(pattern, expected, search):
    actual = await search(pattern, "", "é=aé;; é=; é=b;\udcff;é\n", group=pattern.count("("))
    assert actual == format_counts(expected)
