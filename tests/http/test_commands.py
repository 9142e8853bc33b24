"""Access and secrets, through `crawler run`, `crawler probe` and the Python API."""

import base64
import html
import re
from urllib.parse import quote

import pytest
from aiohttp import web

from crawler import Search, count_terms
from crawler.count.http.request import MAX_VALUE_LENGTH
from tests.support.command import run_crawler
from tests.support.service import get_hit_count

TERMS = [f"w{index}" for index in range(300)]
EXPECTED_ROWS = "".join(f"{term}|{get_hit_count(term)}\n" for term in TERMS)
SPECIAL_TERMS = [
    "C++",
    "AT&T",
    "100%",
    "TCP/IP",
    "#tag",
    '"a b"',
    "${term}",
    "{env:HOME}",
    "東京",
    "a\\b",
    "%41",
]


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("/search?x=a b&q={searchTerms}", None),
        ("/find/{term}", None),
        ("/search", "x=1&q=${term}"),
        ("/search", '{"q": {term}, "x": {"term": 1}}'),
    ],
)
def test_a_term_reaches_the_service_exactly(service, path, data):
    results = count_terms(SPECIAL_TERMS, Search(url=service.base + path, data=data))
    assert [(result.term, result.count) for result in results] == [
        (term, get_hit_count(term)) for term in SPECIAL_TERMS
    ]


def test_terms_that_cannot_be_sent_fail_alone(service):
    results = count_terms(
        [".", "..", "x" * (MAX_VALUE_LENGTH + 9), "\ud800", "..."], service.base + "/find/${term}"
    )
    assert [result.status for result in results] == ["bad-term"] * 4 + ["ok"]


@pytest.mark.parametrize("data", [None, "q=${term}"])
def test_a_stale_keep_alive_connection_costs_no_retry(serve, data):
    def close_when_reused(term, request):
        if request.transport in used_transports:
            request.transport.close()
        used_transports.add(request.transport)

    used_transports = set()
    results = count_terms(TERMS[:60], Search(url=serve(close_when_reused).url, data=data, retries=0))
    assert [result.count for result in results] == [*map(get_hit_count, TERMS[:60])]


@pytest.mark.parametrize("worker_count", [0, pytest.param(2, marks=pytest.mark.external)])
def test_run_through_mutual_tls_with_expiring_tokens(
    serve, start_tls_proxy, certificates, tmp_path, worker_count
):
    def check_token(term, request):
        if request.headers["Authorization"] != f"Bearer {token_file.read_text()}":
            return web.Response(status=401)
        if term in expiring_terms:
            expiring_terms.remove(term)
            token_file.write_text(f"token-{term}")
        return None

    token_file, run_log, expiring_terms = tmp_path / "token", tmp_path / "runs", {"w100"}
    token_file.write_text("token-first")
    process = run_crawler(
        *(
            "run",
            "-",
            "--url",
            start_tls_proxy(serve(check_token).port) + "/search?q=${term}",
            "--retries",
            0,
        ),
        *("--cacert", certificates.cacert, "--cert", certificates.cert, "--key", certificates.key),
        *(
            "--header-command",
            f"cat >> {run_log}; echo >> {run_log}; echo Authorization: Bearer $(cat {token_file})",
        ),
        *("--concurrency", 8, *(("--workers", worker_count) if worker_count else ())),
        input="\n".join(TERMS),
    )
    assert (process.returncode, process.stdout) == (0, EXPECTED_ROWS), process.stderr
    assert run_log.read_text() in ("\n" * count for count in range(2, 2 * max(worker_count, 1) + 1))


@pytest.mark.parametrize("command", [("probe", "a"), ("run", "-")], ids=["probe", "run"])
def test_a_missing_client_certificate_exits_2(service, start_tls_proxy, certificates, command):
    options = "--url", start_tls_proxy(service.port) + "/search?q=${term}", "--cacert", certificates.cacert
    process = run_crawler(*command, *options, input="\n".join(TERMS))
    assert process.returncode == 2 and "give --cert and --key" in process.stdout + process.stderr


def test_probe_through_mutual_tls(service, start_tls_proxy, certificates):
    url = start_tls_proxy(service.port) + "/search?q=${term}"
    process = run_crawler(
        "probe", "a", "--url", url, "--insecure", env={"CRAWLER_CERT": certificates.combined}
    )
    assert process.returncode == 0 and str(get_hit_count("a")) in process.stdout.replace(",", "")


def test_echoed_secrets_reach_no_message_and_no_file(serve, tmp_path):
    def echo_request(term, request):
        if not term.isdigit():
            return None
        values = [request.raw_path, *request.headers.values(), *request.cookies.values()]
        lower_percent = re.sub("%..", lambda escape: escape[0].lower(), quote(" ".join(values), safe=" "))
        echo = (" ".join(values), lower_percent, html.escape(" ".join(values)).replace("/", "&#47;"))[
            int(term) % 3
        ]
        # Dropping words moves each secret across the length at which a detail is truncated.
        return web.json_response({"error": {"message": " ".join(echo.split()[int(term) % 11 :])}}, status=400)

    url = serve(echo_request).base.replace("//", '//me:SECRET"1@') + "/{env:KEY}?q=${term}&api_key=SECRET%2F2"
    options = (
        *("--url", url, "-H", "X-Custom: SECRET3", "-H", "Cookie: a=b; session=SECRET4"),
        *("--header-command", "echo X-Token: Bearer SECRET/5"),
    )
    environ = {"KEY": "SECRET/6+="}
    terms = "\n".join(f"w{index}\n{index}" for index in range(33))
    outputs = tmp_path / "out.csv", "--report", tmp_path / "report.html", "--provenance"
    run = run_crawler("run", "-", *outputs, *options, input=terms, env=environ)
    probe = run_crawler("probe", "0", *options, env=environ)
    assert run.returncode == 1 and "***" in (tmp_path / "out.csv").read_text(), run.stderr
    written = (run.stderr + probe.stdout + probe.stderr).encode()
    written += b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"SECRET" not in written and base64.b64encode(b'me:SECRET"1') not in written
