"""The Compose file and the Kubernetes Job."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import run_crawler

pytestmark = pytest.mark.external
DEPLOY = Path(__file__).parents[2] / "deploy"


def load_yaml(name):
    return pytest.importorskip("yaml").safe_load((DEPLOY / name).read_text())


def test_the_compose_file_meets_its_schema():
    pytest.importorskip("check_jsonschema")
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    process = subprocess.run([*check, DEPLOY / "compose.yaml"], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def test_the_job_meets_its_schema_which_rejects_a_misspelt_key():
    kubernetes = pytest.importorskip("kubernetes_validate")
    job = load_yaml("job.yaml")
    kubernetes.validate(job, "1.34", strict=True)
    job["spec"]["backofLimit"] = 1
    with pytest.raises(kubernetes.ValidationError):
        kubernetes.validate(job, "1.34", strict=True)


def test_neither_restarts_a_job_on_exit_1_or_2():
    assert load_yaml("compose.yaml")["services"]["job"]["restart"] == "no"
    spec = load_yaml("job.yaml")["spec"]
    (rule,) = (rule for rule in spec["podFailurePolicy"]["rules"] if rule["action"] == "FailJob")
    assert (rule["onExitCodes"]["operator"], rule["onExitCodes"]["values"]) == ("In", [1, 2])
    assert spec["template"]["spec"]["restartPolicy"] == "Never"


def test_every_variable_names_an_option():
    usage = run_crawler("run", "--help").stdout
    (container,) = load_yaml("job.yaml")["spec"]["template"]["spec"]["containers"]
    names = {entry["name"] for entry in container["env"]}
    names |= set(load_yaml("compose.yaml")["services"]["job"]["environment"])
    for name in names - {"CRAWLER_INPUT", "CRAWLER_OUTPUT"}:
        assert name.replace("CRAWLER_", "--").replace("_", "-").lower() in usage
