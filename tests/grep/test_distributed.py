"""The job on a real scheduler and real workers gives the bytes that one process gives."""

import functools
import gzip
import http.server
import itertools
import random
import shutil
import threading
from pathlib import Path

import psutil
import pytest
import trustme

import crawler as package
from crawler.grep import distributed
from crawler.pipeline.errors import Stopped, UsageError
from crawler.pipeline.progress import Progress
from tests.grep.reference import run_grep
from tests.support.cluster import Cluster
from tests.support.command import run_crawler, start_crawler, wait_until

pytestmark = pytest.mark.external
pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A large file, an archive and small files. Some keys are frequent, and most are rare."""
    directory, rng = tmp_path_factory.mktemp("logs"), random.Random(1)
    lines = [b"q=%d&from=%s\n" % (1e9 ** rng.random(), b"\xe9" * rng.randint(0, 40)) for _ in range(150_000)]
    (directory / "large").write_bytes(b"".join(lines).rstrip())
    (directory / "archive").write_bytes(gzip.compress(b"".join(lines[:50_000]), 1))
    for number in range(20):
        (directory / f"small-{number}").write_bytes(b"".join(lines[:number]))
    return directory


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as private_cluster:
        yield private_cluster


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("q", {}),
        ("q", {"memory": 1_000_000, "top": 70_000}),
        ("q=([0-9]{2})", {"group": 1}),
        ("none", {}),
        ("", {"query_param": "from", "normalize": True, "sort": "key"}),
        (r"=\d+?0", {"perl": True, "field": 1, "where_not": "=1"}),
        ("", {"json": "a"}),
    ],
)
async def test_output_equals_a_local_run(pattern, options, logs, shared_cluster):
    progress = Progress(unit="bytes")
    actual = await run_grep(
        [pattern],
        "",
        [logs],
        scheduler=shared_cluster.address,
        block_bytes=9999,
        progress=progress,
        **options,
    )
    assert actual == await run_grep([pattern], "", [logs], **options)
    assert progress.done == progress.total == sum(worker.done for worker in progress.workers.values())
    assert progress.counters["files"] == 22


def test_relative_paths_and_standard_input(logs, shared_cluster):
    arguments = ["grep", "-o", "q=..", "large", "-"]
    local = run_crawler(*arguments, input="q=in\n", cwd=logs)
    remote = run_crawler(*arguments, "--scheduler", shared_cluster.address, input="q=in\n", cwd=logs)
    assert "q=in" in local.stdout
    assert (remote.returncode, remote.stdout, remote.stderr) == (0, local.stdout, "")


async def test_urls(logs, shared_cluster):
    expected = await run_grep(["q=.."], "o", [logs])
    assert await run_grep(["q=.."], "o", [logs.as_uri()]) == expected
    assert (
        await run_grep(["q=.."], "o", [logs.as_uri()], scheduler=shared_cluster.address, block_bytes=9999)
        == expected
    )


async def test_signed_http_urls(logs, shared_cluster):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=logs)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{name}?key=secret" for name in ("large", "archive")]
        expected = await run_grep(["q=.."], "o", [logs / "large", logs / "archive"])
        assert await run_grep(["q=.."], "o", urls, block_bytes=9999) == expected
        assert (
            await run_grep(["q=.."], "o", urls, scheduler=shared_cluster.address, block_bytes=9999)
            == expected
        )
        with pytest.raises(UsageError, match="/missing: no such file"):
            await run_grep(["q"], "", [urls[0].replace("large", "missing")])
        server.shutdown()


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs by process")
@pytest.mark.parametrize("name", ["large", "small-3"])
async def test_a_path_that_a_worker_cannot_see(name, logs, shared_cluster, monkeypatch):
    monkeypatch.chdir(logs)
    with pytest.raises(UsageError, match=f"{name}: No such file.* worker at tcp://127.0.0.1"):
        await run_grep(
            ["q"], "", [f"/proc/self/cwd/{name}"], scheduler=shared_cluster.address, block_bytes=9999
        )


def call_before(monkeypatch, owner, name, call_number, action):
    """Run `action` before the given call of the function `name` of `owner`."""
    function, call_numbers = getattr(owner, name), itertools.count(1)

    def wrapper(*args, **kwargs):
        if next(call_numbers) == call_number:
            action()
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize("hook", [(distributed, "create_task", 6), (distributed.SpillFile, "write_frame", 2)])
async def test_workers_die_and_another_joins(hook, logs, cluster, monkeypatch):
    expected = await run_grep(["q"], "", [logs])
    call_before(monkeypatch, *hook, lambda: ([each.kill() for each in cluster.workers], cluster.add_worker()))
    block_bytes = 9999 if hook[0] is distributed else 999_999
    actual = await run_grep(
        ["q"], "", [logs], scheduler=cluster.address, block_bytes=block_bytes, memory=3_000_000
    )
    assert len(cluster.workers) == 3 and actual == expected


async def test_a_lost_scheduler(logs, cluster, monkeypatch):
    call_before(monkeypatch, distributed, "create_task", 2, cluster.scheduler.kill)
    with pytest.raises(Stopped, match=r"scheduler at .* was lost"):
        await run_grep(["q"], "", [logs], scheduler=cluster.address, block_bytes=9999)


def test_a_worker_with_another_version(logs, cluster, tmp_path):
    other = shutil.copytree(Path(package.__file__).parent, tmp_path / "other/crawler")
    (other / "version.py").write_text('__version__ = "0.0.1"')
    cluster.add_worker(env={"PYTHONPATH": str(other.parent)})
    process = run_crawler("grep", "q", logs, "--scheduler", cluster.address)
    assert (process.returncode, process.stdout) == (2, "")
    assert "has crawler 0.0.1" in process.stderr


def test_tls_from_dasks_configuration(logs, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    env = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    env["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(tmp_path / "ca.pem")
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(tmp_path / "node.pem")
    with Cluster(tmp_path / "cluster", 1, env=env, options=["--protocol", "tls"]) as cluster:
        arguments = ["grep", "-o", "q=", logs / "small-3", "--scheduler", cluster.address]
        assert run_crawler(*arguments, env=env).stdout == "      3 q=\n"
        assert "TLS files" in run_crawler(*arguments).stderr


def test_local_workers(logs):
    process = run_crawler("grep", "-o", "q=", logs / "small-3", "--workers", 2)
    assert (process.returncode, process.stdout, process.stderr) == (0, "      3 q=\n", "")


def test_local_workers_stay_on_loopback_and_end_with_the_command():
    with start_crawler("grep", "q", "--workers", 2) as command:
        command.stdin.write("q\n" * 100_000)  # more than a pipe holds, so the cluster is up
        command.stdin.flush()
        processes = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
        hosts = {connection.laddr.ip for process in processes for connection in process.net_connections()}
        command.kill()
    assert len(processes) == 3 and hosts == {"127.0.0.1"}
    wait_until(lambda: not any(map(is_alive, processes)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
