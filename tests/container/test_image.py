"""Builds the image and uses it. Run with -s to see its size."""

import json
import time

import pytest

from tests.container.engines import find_engine
from tests.support.command import wait_until
from tests.support.service import format_rows

pytestmark = [pytest.mark.external, pytest.mark.timeout(1200)]


def test_the_image(tmp_path, blocking_service):
    """One test, so that parallel runs build the image once."""
    engine = find_engine()
    engine.build_image(tmp_path)
    data, temporary_directory = tmp_path / "data", tmp_path / "tmp"
    for directory in (data, temporary_directory):
        directory.mkdir()
        directory.chmod(0o777)

    processes = []

    def start_container(*arguments, env=None, entrypoint=None):
        processes.append(engine.start_container(data, temporary_directory, arguments, env or {}, entrypoint))
        return processes[-1]

    try:
        print(f"\nthe image holds {engine.get_size() / 1e6:.0f} MB")
        check_contents(start_container)
        check_demo(start_container)
        check_stop_and_resume(start_container, engine.stop_container, data, blocking_service)
        check_grep(start_container, data)
    finally:
        for process in processes:
            if process.poll() is None:
                engine.stop_container(process)
        engine.close()


def get_output(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout, stderr


def check_contents(start_container):
    script = "echo $$; id -u; command -v cc gcc; cat /etc/pip.conf /run/secrets/*; touch /var/tmp/x; true"
    stdout, stderr = get_output(start_container("-c", script, entrypoint="sh"))
    assert stdout.split() == ["1", "10001"] and "Read-only file system" in stderr


def check_demo(start_container):
    stdout, stderr = get_output(start_container("run", "--demo"))
    assert f"done: {len(stdout.splitlines())} terms" in stderr


def check_stop_and_resume(start_container, stop_container, data, service):
    terms = [f"term {number}" for number in range(200)] + ["blocked"]
    (data / "terms.txt").write_text("\n".join(terms))
    settings = {"INPUT": "terms.txt", "OUTPUT": "counts.txt", "URL": service.url}
    settings |= {"CONSOLE": "0", "REPORT": "report.html", "LOG_FORMAT": "json"}
    env = {f"CRAWLER_{name}": value for name, value in settings.items()}
    first = start_container(env=env)
    wait_until(lambda: "blocked" in service.received_terms or first.poll() is not None)
    started_at = time.monotonic()
    stop_container(first)
    log = first.communicate(timeout=60)[1]
    print(f"a stop took {time.monotonic() - started_at:.2f} s")
    assert first.returncode == 143 and not (data / "counts.txt").exists(), log
    service.release()
    log += get_output(start_container(env=env))[1]
    assert (data / "counts.txt").read_text() == format_rows(terms)
    stopped, done = (event for event in map(json.loads, log.splitlines()) if event["event"] == "summary")
    assert (stopped["state"], done["state"]) == ("stopped", "done") and done["kept"] >= stopped["done"] > 0
    assert "The job has ended" in (data / "report.html").read_text()


def check_grep(start_container, data):
    (data / "log").write_text("C\nB\nB\nC\nC\nA\n")
    assert get_output(start_container("grep", "A|C", "log")) == ("      3 C\n      1 A\n", "")
