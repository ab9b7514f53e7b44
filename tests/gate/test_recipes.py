"""What docs/ci.md tells users to copy, run as it is written."""

import hashlib
import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from sample_images.build import default_directory, ensure
from sample_images.installers import run_pip
from tests.support import servers, small

TOP = Path(__file__).parents[2]
TEMPLATE = TOP / "templates/imagelint.gitlab-ci.yml"
PATH = f"{Path(servers.DOCKER).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
BUILDKIT = {"DOCKER_BUILDKIT": "1"}


def example(language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", (TOP / "docs/ci.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


def check_schema(name, file):
    servers.run(sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{name}", file)


def test_actionlint_accepts_the_example_workflow():
    workflow = Path(".github/workflows/image.yml")
    workflow.parent.mkdir(parents=True)
    workflow.write_text(example("yaml", "runs-on"))
    servers.run("actionlint", workflow)
    # As a local action, its inputs and outputs are checked too.
    shutil.copy(TOP / "action.yml", ".")
    workflow.write_text(example("yaml", "runs-on").replace("OWNER/imagelint@main", "./"))
    servers.run("actionlint", workflow)
    check_schema("github-actions", "action.yml")


@pytest.fixture
def faulty_project(docker, tmp_path):
    base = small.image(
        tmp_path / "base", small.library(), small.program(), small.library("/opt/old", old=True)
    )
    Path("my app").mkdir()
    Path("my app/Dockerfile").write_text(
        f"FROM {docker.load(base, 'gate/recipe:1')}\nARG LIB\nENV LD_LIBRARY_PATH=$LIB\n"
    )


def run_action(temp, **inputs):
    action = YAML(typ="safe").load(TOP / "action.yml")
    (step,) = (step for step in action["runs"]["steps"] if step.get("id") == "run")
    values = {
        name: inputs.get(name.replace("-", "_"), spec.get("default", ""))
        for name, spec in action["inputs"].items()
    }
    env = {
        name: values[re.fullmatch(r"\$\{\{ inputs\.(\S+) }}", value)[1]]
        for name, value in step["env"].items()
    }
    temp.mkdir()
    (temp / "imagelint").symlink_to(Path(sys.executable).parents[1])  # where its install step puts it
    env |= {
        "PATH": PATH,
        "RUNNER_TEMP": str(temp),
        "GITHUB_OUTPUT": str(temp / "output"),
        "GITHUB_STEP_SUMMARY": str(temp / "summary"),
    }
    return servers.run(
        "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"], env=env, check=False
    )


def test_the_actions_own_command(faulty_project, tmp_path):
    done = run_action(
        tmp_path / "first", context="my app", build_args="A=b c\nLIB=/opt/old\n", tag="gate/action:1"
    )
    assert done.returncode == 1 and "::error file=my app/Dockerfile,line=3," in done.stdout, done.stderr
    assert "imagelint failed" in (tmp_path / "first/summary").read_text()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "first/output").read_text().splitlines())
    assert json.loads(Path(outputs["sarif"]).read_text())["runs"][0]["results"]
    assert (
        run_action(tmp_path / "second", image="docker:gate/action:1", baseline=outputs["json"]).returncode
        == 0
    )


def test_the_gitlab_template(faulty_project):
    Path("example.yml").write_text(example("yaml", "include:"))
    for file in (TEMPLATE, "example.yml"):
        check_schema("gitlab-ci", file)
    job = YAML(typ="safe").load(TEMPLATE)["imagelint"]
    env = {"PATH": PATH, "IMAGELINT_BUILD_CONTEXT": "my app", "IMAGELINT_BUILD_ARG": "LIB=/opt/old"}
    assert servers.run("sh", "-ec", "\n".join(job["script"]), env=env, check=False).returncode == 1
    assert all("my app/Dockerfile" in Path(file).read_text() for file in job["artifacts"]["reports"].values())


def test_bash_completes_commands_and_formats():
    script = (
        example("sh", "bash_source").splitlines()[0]
        + """
        COMP_WORDS=(imagelint ga) COMP_CWORD=1; _imagelint_completion imagelint; echo "${COMPREPLY[@]}"
        COMPREPLY=() COMP_WORDS=(imagelint gate --format sa) COMP_CWORD=3
        _imagelint_completion imagelint; echo "${COMPREPLY[@]}"
    """
    )
    assert servers.run("bash", "-c", script, env={"PATH": PATH}).stdout.split() == ["gate", "sarif"]


def wheelhouse():
    """Return the wheels that imagelint's image needs. They are kept beside the sample images."""
    project = tomllib.loads((TOP / "pyproject.toml").read_text())
    needs = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    names = " ".join(need.partition(";")[0] for need in needs)
    directory = default_directory() / f"wheelhouse-{hashlib.sha256(names.encode()).hexdigest()[:12]}"
    if not directory.exists():
        run_pip("download", names, "--dest", partial := directory.with_suffix(f".{os.getpid()}"))
        partial.rename(directory)
    return directory


def test_the_check_stage_fails_a_broken_build(docker, bases, second_rdma_core):
    def build(*arguments, **options):
        return docker.docker(
            "build", "--network", "none", "--progress", "plain", *arguments, env=BUILDKIT, **options
        )

    python = docker.load(ensure("python") / "oci", "gate/python:1")
    Path("offline").write_text(
        f"FROM {python}\nCOPY . /wheels\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_NO_COMPILE=0\n"
    )
    build("--file", "offline", "--tag", "gate/offline", wheelhouse())
    build("--build-arg", "BASE=gate/offline", "--tag", "imagelint", TOP)

    def checked(*steps):
        Path("Dockerfile").write_text(
            "\n".join(("FROM gate/hpc:1 AS app", *steps, example("dockerfile", "check")))
        )
        return build(".", check=False)

    healthy = checked("USER nobody")
    assert healthy.returncode == 0 and "/.imagelint-env" in healthy.stderr, healthy.stderr
    broken = checked(f"ADD {second_rdma_core} /")
    assert broken.returncode and "error[load-order-conflict]" in broken.stderr
    by_env = checked(f"ADD {second_rdma_core} /", "ENV LD_LIBRARY_PATH=/opt/rdma-core/build/lib")
    assert by_env.returncode and "error[shadowed-library]" in by_env.stderr

    inside = docker.docker(
        "run", "--rm", "--network", "none", "imagelint", "scan", "dir:/", "--format", "json"
    )
    assert (
        "The environment is that of the current process."
        in json.loads(inside.stdout)["images"][0]["assumptions"]
    )
