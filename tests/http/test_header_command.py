"""`--header-command`, against a server that accepts only the newest token."""

import asyncio
import re

import psutil
import pytest

from crawler.count.config import Search
from crawler.count.http import header_command
from crawler.count.http.client import HttpClient
from crawler.pipeline.errors import UsageError
from tests.http.clients import create_builder, send_once
from tests.http.servers import build_response, wait_until


class TokenIssuer:
    """Run N of `command` prints the token `issued-N`. The server accepts those from `oldest_valid` on."""

    def __init__(self, directory):
        self.log, self.failure_flag = directory / "runs", directory / "fail"
        self.command = (
            f"echo >> {self.log}; test ! -e {self.failure_flag} && "
            f"echo Authorization: Bearer issued-$(($(wc -l < {self.log})))"
        )
        self.oldest_valid = 1

    @property
    def run_count(self):
        return len(self.log.read_text())

    def handle_request(self, request):
        is_valid = int(request.headers["authorization"].split("-")[1]) >= self.oldest_valid
        return build_response(b"", 200 if is_valid else 401)


@pytest.fixture
def issuer(tmp_path):
    return TokenIssuer(tmp_path)


@pytest.fixture
async def send_burst(start_server, issuer):
    async def send():
        results = await asyncio.gather(*[client.send(builder.build("a")) for _ in range(20)])
        return {getattr(result, "status", result) for result in results}

    builder = create_builder(
        (await start_server(issuer.handle_request)).url, headers={"authorization": "old"}
    )
    async with HttpClient(Search(header_command=issuer.command)) as client:
        yield send


async def test_a_burst_of_401s_runs_the_command_once_and_fails_no_attempt(issuer, send_burst):
    for issuer.oldest_valid in (1, 1, 2, 2, 3, 4):
        assert await send_burst() == {200}
        assert issuer.run_count == issuer.oldest_valid


async def test_tokens_that_are_never_accepted_do_not_run_the_command_in_a_loop(
    issuer, send_burst, monkeypatch
):
    monkeypatch.setattr(header_command, "_MIN_INTERVAL_SECONDS", 1000)
    issuer.oldest_valid = 1000
    for _ in range(3):
        assert await send_burst() == {401}
    assert issuer.run_count == 2


async def test_a_failed_refresh_is_retryable_and_a_later_one_recovers(issuer, send_burst, monkeypatch):
    monkeypatch.setattr(header_command, "_MIN_INTERVAL_SECONDS", 1000)
    assert await send_burst() == {200}
    issuer.oldest_valid = 2
    issuer.failure_flag.touch()
    for _ in range(2):
        (failure,) = await send_burst()
        assert failure[:3] == ("header-command", "--header-command failed with exit status 1", True)
    assert issuer.run_count == 2
    issuer.failure_flag.unlink()
    monkeypatch.setattr(header_command, "_MIN_INTERVAL_SECONDS", 0)
    assert await send_burst() == {200}


async def test_every_token_is_a_secret(issuer, send_burst):
    issuer.oldest_valid = 2
    await send_burst()
    assert create_builder("http://h/").redactor.redact("issued-1 issued%2d2") == "*** ***"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo SECRET; exit 7", "exit status 7"),
        ("echo SECRET", "not 'Name: value'"),
        ("echo 'Authorization: Bearer '$(true) >&2", "printed nothing"),
        ("echo '{\"SECRET\": 1}'", "invalid header"),
        ("printf 'X: SECRET\\001'", "invalid header"),
        ("yes 'X: SECRET'", "more than 64 KB"),
    ],
)
async def test_a_bad_command_is_refused_without_quoting_it(start_server, command, message):
    server = await start_server(build_response())
    with pytest.raises(UsageError, match=re.escape(message)) as error:
        await send_once(server.url, header_command=command)
    assert "SECRET" not in str(error.value) and not server.requests


async def test_a_command_that_times_out_is_killed_with_its_children(start_server, tmp_path):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    server, pid_file = await start_server(build_response()), tmp_path / "pid"
    command = f"sleep 600 & echo $! > {pid_file}; wait"
    for timeout in (0.5, 5, 50):  # on a loaded machine, the shell may be killed before it starts its child
        with pytest.raises(UsageError, match="did not end within --timeout"):
            await send_once(server.url, header_command=command, timeout=timeout)
        if pid_file.exists() and pid_file.read_text():
            break
    await wait_until(lambda: not is_running(int(pid_file.read_text())))
