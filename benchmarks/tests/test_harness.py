"""The benchmark harness must itself be correct: its figures, and its comparison of outputs."""

import signal
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the harness runs on Linux", allow_module_level=True)

from benchmarks import peers
from benchmarks.__main__ import find_suites
from benchmarks.bench import Bench
from benchmarks.compare import Comparison, Contender, Result
from benchmarks.measure import Sample, measure_command
from benchmarks.servers.scripted import Handler, run_server
from benchmarks.soak import count_faulty_rows
from benchmarks.terms import Terms, generate_distinct_terms


def create_result(*walls, **options):
    samples = [Sample(0, wall, wall / 2, 0, 10 * wall, "") for wall in walls]
    return Result(Contender("any", "true", **options), samples)


def test_figures_come_from_all_runs():
    runs = create_result(4, 1, 2, units=100)
    assert (runs.wall, runs.spread, runs.cpu, runs.peak_mb, runs.rate) == (2, 1.5, 1, 40, 50)


def test_a_peer_with_less_work_is_compared_by_rate_without_its_start_up():
    actual = Comparison(crawler=create_result(2, units=1000), peer=create_result(3, units=100, startup=1))
    assert actual.get_ratio("crawler", "peer") == 10


def test_targets_are_met_or_missed_without_failing_the_run(tmp_path, capsys):
    bench = Bench(tmp_path)
    bench.report_target("ratio", 0.9, at_least=0.9)
    bench.report_target("ratio", 0.89, at_least=0.9)
    bench.report_target("memory", 151, at_most=150)
    assert [record["met"] for record in bench.records] == [True, False, False]
    assert "MISSED: memory: 151 (at most 150)" in capsys.readouterr().out
    assert bench.is_correct


@pytest.mark.parametrize(("other", "fault"), [("seq 3", None), ("seq 2", "row 3"), ("seq 3 | tac", "row 1")])
def test_outputs_that_differ_are_reported(tmp_path, capsys, other, fault):
    bench = Bench(tmp_path, runs=1)
    bench.compare("case", [Contender("crawler", "seq 3"), Contender("peer", other)])
    assert bench.is_correct == (fault is None)
    assert (f"WRONG: the output of peer: {fault}" in capsys.readouterr().out) == (fault is not None)


def test_contenders_alternate_and_every_run_is_checked(tmp_path):
    log = tmp_path / "log"
    contenders = [
        Contender("a", f"echo a >> {log}; wc -l < {log}"),
        Contender("b", f"echo b >> {log}; echo 1"),
    ]
    actual = Bench(tmp_path, runs=2).compare("case", contenders, expected=[b"1"])
    assert log.read_text().split() == ["a", "b", "a", "b"]
    assert actual["a"].mismatch
    assert not actual["b"].mismatch


def test_a_contender_that_fails_gets_no_figure(tmp_path):
    with pytest.raises(RuntimeError, match="status 7: broken"):
        Bench(tmp_path).compare("case", [Contender("peer", "echo broken >&2; exit 7")])


def test_peak_memory_is_the_commands_own_even_when_brief():
    allocation = b"x" * 100_000_000
    assert measure_command(["true"]).peak_mb < len(allocation) / 2e6
    assert 60 < measure_command([sys.executable, "-S", "-c", "b'x' * 60_000_000"]).peak_mb < 100


def test_a_pipeline_is_measured_as_a_whole_and_can_be_stopped(tmp_path):
    script = tmp_path / "allocate.py"
    script.write_text(
        "import sys, time\nbuffer = b'x' * 40_000_000\nwhile time.process_time() < 0.1: pass\n"
        "open(sys.argv[1], 'w')\ntime.sleep(100)"
    )
    marker_paths, samples = [tmp_path / "a", tmp_path / "b"], []

    def has_been_sampled(_):
        samples.append(all(path.exists() for path in marker_paths))
        return samples.count(True) == 2

    run = measure_command(
        " | ".join(f"{sys.executable} -S {script} {path}" for path in marker_paths), stop=has_been_sampled
    )
    assert run.status == -signal.SIGKILL
    assert run.peak_mb > 80
    assert run.cpu > 0.15 > run.own_cpu


def test_suites_are_found_without_being_imported(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("flat.py", "deep/__init__.py"):
        (tmp_path / name).write_text('"""Purpose.\n\nMore."""\nimport absent\ndef run_suite(bench): ...')
    (tmp_path / "helper.py").write_text("def other(): ...")
    assert find_suites(tmp_path) == {"deep": "Purpose.", "flat": "Purpose."}


@pytest.mark.parametrize(
    ("actual", "faults"),
    [
        ("abc", {}),
        ("axc", {"wrong": 1, "missing": 1}),
        ("ab", {"missing": 1}),
        ("abcc", {"repeated": 1}),
        ("acb", {"misplaced": 2}),
    ],
)
def test_the_soak_classifies_faulty_rows(actual, faults):
    assert {kind: rows for kind, rows in count_faulty_rows(actual, "abc").items() if rows} == faults


def test_the_scripted_server_gives_each_term_its_own_count(tmp_path):
    terms = Terms(tmp_path / "terms.txt", generate_distinct_terms(50))
    assert len({row.rpartition(b"|")[2] for row in terms.rows}) == 50
    bench = Bench(tmp_path, runs=1)
    with run_server(Handler(), cores=None) as server:
        bench.compare("case", [peers.create_bare_loop(terms, server.url)])
        assert server.get_statistics().statuses == {200: 50}
        server.restart()
        assert not server.get_statistics().statuses
    assert bench.is_correct
