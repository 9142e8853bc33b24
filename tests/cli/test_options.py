"""How the command line and the variables become the arguments of a job."""

import dataclasses
import importlib
import inspect
import subprocess
import sys

import pytest

from crawler import Search, count_file
from crawler.cli import run
from crawler.cli.main import COMMANDS
from crawler.cli.options import Option

TEMPLATE = "http://localhost/?q=${term}"
SAMPLE_VALUES = {"console": "0", "memory": "1G", "max_loss": "1%", "max_share": "1%"}


def get_options(command_name):
    command = importlib.import_module(f"crawler.cli.{command_name}").command
    return [parameter for parameter in command.params if parameter.param_type_name == "option"]


def get_sample_value(option):
    return getattr(option.type, "choices", [SAMPLE_VALUES.get(option.name, "7")])[-1]


@pytest.fixture
def get_job_arguments(invoke_cli, monkeypatch):
    """Return the `Search` fields and the keywords that `run` passes to `count_file`."""
    calls = []

    async def record_call(input, output, search, *, progress, **keywords):
        calls.append({"input": input, "output": output, **vars(search), **keywords})

    monkeypatch.setattr(sys.modules[count_file.__module__], "count_file", record_call)

    def get_arguments(*arguments, **variables):
        status, _, stderr = invoke_cli("run", *arguments, **variables)
        assert status == 0, stderr
        return calls.pop()

    return get_arguments


def test_run_has_an_option_for_every_keyword_of_the_api(get_job_arguments):
    expected = {field.name for field in dataclasses.fields(Search)} | set(
        inspect.signature(count_file).parameters
    )
    assert get_job_arguments("terms").keys() == expected - {"search", "progress", "_identity"}


def test_each_option_and_its_variable_reach_the_job(get_job_arguments):
    defaults = get_job_arguments("terms")
    for option in get_options("run"):
        if option.name in defaults:
            values = [] if option.is_flag else [get_sample_value(option)]
            actual = get_job_arguments("terms", option.long_name, *values)
            assert actual[option.name] != defaults[option.name]
            variables = {f"CRAWLER_{option.name.upper()}": values[0] if values else "yes"}
            assert get_job_arguments("terms", **variables) == (defaults if option.name == "fresh" else actual)


def test_repeatable_options(get_job_arguments):
    expected = {"headers": {"A": "1, 2", "B": "x, y"}, "accept": ("inexact", "query-changed")}.items()
    arguments = [
        "-H",
        "A: 1",
        "-HA: 2",
        "--header=B: x, y",
        "--accept",
        "inexact",
        "--accept",
        "query-changed",
    ]
    assert get_job_arguments("terms", *arguments, CRAWLER_HEADER="C: 3").items() >= expected
    variables = {"CRAWLER_HEADER": "A: 1\nA: 2\nB: x, y\n", "CRAWLER_ACCEPT": "inexact,query-changed"}
    assert get_job_arguments("terms", **variables).items() >= expected


@pytest.mark.parametrize("command_name", COMMANDS)
def test_every_single_valued_option_is_refused_when_repeated(invoke_cli, command_name):
    for option in get_options(command_name):
        assert isinstance(option, Option)
        if not option.is_flag and not option.is_repeatable:
            status, _, stderr = invoke_cli(command_name, *[option.long_name, get_sample_value(option)] * 2)
            assert status == 2 and f"{option.long_name} takes one value, but was given 2 times" in stderr


@pytest.mark.parametrize(
    ("arguments", "name", "value"),
    [
        (["--retries", "5"], "retries", "invalid"),
        (["--description", "http://localhost/d.xml"], "url", TEMPLATE),
        (["--description", "http://localhost/d.xml"], "service", "solr"),
        (["--url", TEMPLATE], "description", "http://localhost/d.xml"),
        (["--url", TEMPLATE], "service", "pubmed"),
        (["--url", TEMPLATE], "field", "title"),
        (["--service", "pubmed"], "url", TEMPLATE),
        (["--raw"], "match", "any"),
        (["--cacert", "ca.pem"], "insecure", "1"),
        (["--workers", "2"], "scheduler", "tcp://localhost:1"),
        (["--fresh"], "retry_failed", "1"),
        (["--service", "solr"], "data", "q=${term}"),
        (["--service", "opensearch", "--query", "{}"], "field", "title"),
        (["--url", TEMPLATE], "demo", "1"),
        (["--hadoop"], "output", "counts"),
    ],
)
def test_the_command_line_overrides_a_conflicting_variable(get_job_arguments, arguments, name, value):
    variables = {f"CRAWLER_{name.upper()}": value}
    assert get_job_arguments("terms", *arguments, **variables) == get_job_arguments("terms", *arguments)


def test_a_variable_completes_the_command_line(get_job_arguments):
    actual = get_job_arguments(
        "--service", "solr", CRAWLER_URL="http://localhost/solr/a", CRAWLER_INPUT="terms"
    )
    assert (actual["service"], actual["url"], actual["input"]) == ("solr", "http://localhost/solr/a", "terms")


@pytest.mark.parametrize(
    ("name", "value"), [("RETRIES", "x"), ("QUIET", "x"), ("MATCH", "x"), ("CONSOLE", "x")]
)
def test_an_invalid_variable_is_named(invoke_cli, name, value):
    status, _, stderr = invoke_cli("run", "terms", **{f"CRAWLER_{name}": value})
    assert status == 2 and stderr.startswith(f"crawler: CRAWLER_{name} ")


@pytest.mark.parametrize(
    "report",
    [
        "out.journal",
        "out.journal-wal",
        "out.failed.jsonl",
        "./out.partial",
        "link",
        "p.svg",
        "others",
        "body",
    ],
)
def test_the_report_cannot_overwrite_a_file_of_the_job(invoke_cli, tmp_path, report):
    (tmp_path / "link").symlink_to("out.journal")
    arguments = ["--plot", "p.svg", "--cross", "others", "--data", "@body", "--report", report]
    status, _, stderr = invoke_cli("run", "terms", "out", "--url", TEMPLATE, *arguments)
    assert status == 2 and "the job itself reads or writes that file" in stderr


@pytest.mark.parametrize("command_name", COMMANDS)
def test_help_lists_every_option(invoke_cli, command_name):
    status, stdout, _ = invoke_cli(command_name, "--help")
    assert status == 0 and all(option.long_name in stdout for option in get_options(command_name))
    assert f"  {command_name} " in invoke_cli("-h")[1]


def test_conflicts_name_existing_parameters():
    names = {parameter.name for parameter in run.command.params}
    conflicts = run.find_conflicts(run.Options(url=TEMPLATE, service="opensearch", query="{}"))
    assert {name for key, others in conflicts.items() for name in (key, *others)} <= names


def test_the_commands_import_no_large_library_before_they_run():
    code = "import sys, " + ", ".join(f"crawler.cli.{name}" for name in COMMANDS) + "; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "jinja2", "pygal", "prometheus_client", "polars", "lxml", "regex"} & set(modules)
