"""`gate` against real engines and builders."""

import json
import os
from pathlib import Path

import pytest

from imagelint.image import engine_image, engine_storage
from tests.support import images, servers, small

both_builders = pytest.mark.parametrize("buildkit", ["0", "1"], ids=["classic", "buildkit"])


@pytest.fixture(autouse=True)
def _client(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(servers.DOCKER).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("IMAGELINT_NETWORK", "none")


@pytest.fixture(scope="session")
def small_base(dockerd, tmp_path_factory):
    """Healthy, with an old copy of its library that nothing reaches."""
    layers = small.library(), small.program(), small.library("/opt/old", old=True)
    return dockerd.load(small.image(tmp_path_factory.mktemp("small"), *layers), "gate/small:1")


def dockerfile(*lines):
    Path("Dockerfile").write_text("\n".join((*lines, "")))


def lines(findings):
    return [finding["location"] and finding["location"]["line"] for finding in findings]


def archive(name, layer):
    Path(name).write_bytes(images.layer_tar(layer))


@both_builders
def test_a_second_rdma_core_fails_at_its_line_until_the_fix_is_pasted(
    run, report, docker, bases, second_rdma_core, buildkit
):
    env = {"DOCKER_BUILDKIT": buildkit}
    steps = [
        "ARG BASE",
        "FROM $BASE",
        "WORKDIR /src",
        "ARG WHO=me",
        "# the stack",
        f"ADD {second_rdma_core} \\",
        "  /",
        "RUN true",
    ]
    dockerfile(*steps)
    gate = "gate", ".", "--build-arg", "BASE=gate/hpc:1", "--tag", "gate/app:1"
    run(1, *gate, "--format", "sarif=out.sarif", env=env)
    (result,) = json.loads(Path("out.sarif").read_text())["runs"][0]["results"]
    assert result["ruleId"] == "load-order-conflict"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "Dockerfile"},
        "region": {"startLine": 6, "startColumn": 1, "endLine": 7, "endColumn": 4},
    }

    dockerfile(
        *steps, *json.loads(run(0, "fix", "docker:gate/app:1", "--format", "json").stdout)["dockerfile"]
    )
    image = report(0, *gate, env=env)
    assert image["findings"] == image["inherited"] == image["remarks"] == []


@both_builders
def test_an_env_line_alone_is_blamed(report, docker, small_base, buildkit):
    dockerfile(
        f"FROM {small_base}",
        "ENV A=1",
        "ENV B=2 LD_LIBRARY_PATH=/opt/old/",
        "ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH}:/more",
        "WORKDIR /w",
    )
    assert lines(report(1, "gate", ".", env={"DOCKER_BUILDKIT": buildkit})["findings"]) == [3]


@both_builders
def test_the_later_half_of_a_conflict_is_blamed_across_stages(report, docker, small_base, buildkit):
    archive("old.tar", small.library("/opt/mine", old=True))
    dockerfile(
        f"FROM {small_base} AS files",
        "ADD old.tar /",
        f"FROM {small_base} AS Ready",
        "ENV LD_LIBRARY_PATH=/opt/mine",
        "FROM ready AS broken",
        "COPY --from=files /opt/mine /opt/mine",
        'CMD ["app"]',
        "FROM ready",
    )
    env = {"DOCKER_BUILDKIT": buildkit}
    assert lines(report(1, "gate", ".", "--target", "broken", "-t", "gate/stages", env=env)["findings"]) == [
        6
    ]
    assert lines(report(1, "scan", "docker:gate/stages", "--dockerfile", "Dockerfile")["findings"]) == [6]
    report(0, "gate", ".", env=env)


def test_a_broken_base_is_inherited_unless_a_baseline_or_policy_objects(run, report, docker, bases):
    dockerfile("FROM gate/hpc:1", "ENV GREETING=hello")
    run(0, "gate", ".", "--format", "json=before.json")

    dockerfile("# moved", "FROM gate/nemo-efa:1", "ENV GREETING=hello")
    text = run(0, "gate", ".", "--format", "json=after.json").stdout
    assert "inherited from gate/nemo-efa:1" in text and "error[load-order-conflict]" in text
    (inherited,) = json.loads(Path("after.json").read_text())["images"][0]["inherited"]
    assert inherited["location"]["line"] == 2

    assert lines(report(1, "gate", ".", "--baseline", "before.json")["findings"]) == [2]
    (demanded,) = report(1, "gate", ".", "--policy", "aws-efa")["findings"]
    assert "aws-efa" in demanded["counts_because"] and demanded["location"]["line"] == 2

    Path(".imagelint.toml").write_text(
        f'[[ignore]]\nfingerprint = "{demanded["fingerprint"]}"\nreason = "known"'
    )
    assert len(report(0, "gate", ".", "--policy", "aws-efa")["ignored"]) == 1


def test_a_baseline_outlives_a_rebuild_and_a_new_tag(run, report, docker, small_base):
    dockerfile(f"FROM {small_base}", "COPY stamp /", "ENV LD_LIBRARY_PATH=/opt/old")
    Path("stamp").write_text("1")
    first = report(1, "gate", ".", "-t", "gate/one:1")
    Path("first.json").write_text(json.dumps({"schema": 1, "images": [first]}))
    Path("stamp").write_text("2")
    second = report(
        0, "gate", ".", "-t", "gate/two:2", "--baseline", "first.json", env={"DOCKER_BUILDKIT": "1"}
    )
    assert first["layers"] != second["layers"] and lines(second["inherited"]) == [3]


def test_a_base_that_only_buildkit_pulled_is_still_the_baseline(report, docker, registry, tmp_path):
    name = registry.push(small.image(tmp_path / "base", small.program()), "gate/pulled:1")
    dockerfile(f"FROM {name}", "COPY --chmod=644 Dockerfile /")  # which turns BuildKit on
    image = report(0, "gate", ".")
    assert image["baseline"] == name and lines(image["inherited"]) == [1]
    assert docker.docker("image", "inspect", name, check=False).returncode


def test_only_a_new_layer_is_read(report, docker, small_base, monkeypatch):
    report(0, "scan", f"docker:{small_base}")
    read, tar = set(), engine_storage.Storage.tar
    monkeypatch.setattr(
        engine_storage.Storage, "tar", lambda self, layer: read.add(layer) or tar(self, layer)
    )
    monkeypatch.setattr(engine_image._Save, "_download", None)
    archive("new.tar", small.program("/usr/bin/new", "libnew.so.1"))
    dockerfile(f"FROM {small_base}", "ADD new.tar /")
    assert report(1, "gate", ".")["layers"][-1]["diff_id"] == read.pop() and not read


@pytest.mark.parametrize("storage", ["unreadable", "altered"])
def test_the_export_serves_where_the_storage_does_not(report, docker, bases, monkeypatch, storage):
    """The classic builder makes a layer for WORKDIR but none for this RUN, which `docker history` hides."""
    if storage == "unreadable":
        monkeypatch.setattr(engine_storage.Storage, "of", lambda *_: None)
    else:
        tar = engine_storage.Storage.tar
        monkeypatch.setattr(
            engine_storage.Storage, "tar", lambda *both: (part.upper() for part in tar(*both))
        )
    archive("new.tar", small.program(f"/usr/bin/{storage}", "libnew.so.1"))
    dockerfile("FROM gate/hpc:1", "WORKDIR /made", "ADD new.tar /", "RUN true")
    assert lines(report(1, "gate", ".", env={"DOCKER_BUILDKIT": "0"})["findings"]) == [3]


def test_with_buildx_the_image_is_loaded_and_no_tag_is_left(
    report, docker, small_base, tmp_path, monkeypatch
):
    """The distribution has no buildx, so a wrapper stands in for its --load."""
    wrapper = tmp_path / "bin/docker"
    wrapper.parent.mkdir()
    wrapper.write_text(
        "#!/bin/sh\ncase $2 in --help) echo --load;; "
        f'--load) shift 2; exec {servers.DOCKER} build "$@";; *) exit 9;; esac\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    dockerfile(f"FROM {small_base}", "ENV LD_LIBRARY_PATH=/opt/old")
    assert lines(report(1, "gate", ".")["findings"]) == [2]
    assert "imagelint-gate" not in docker.docker("images").stdout


def test_podman(report, podman, tmp_path):
    base = images.write_docker_archive(
        tmp_path / "base.tar",
        [small.libc(), small.library(), small.program(), small.program("/usr/bin/old", "libgone.so")],
        name="localhost/small:1",
        env=small.ENV,
    )
    servers.run("podman", "load", "--input", base)
    archive("old.tar", small.library("/opt/mine", old=True))
    Path("Containerfile").write_text(
        "FROM localhost/small:1\nARG A=1\nADD old.tar /\n"
        'ENV B="a b" LD_LIBRARY_PATH=/opt/mine\nWORKDIR /w\nCOPY Containerfile .\n'
    )
    image = report(1, "gate", ".", "--engine", "podman")
    assert (lines(image["findings"]), lines(image["inherited"])) == ([4], [1])


@both_builders
def test_a_failed_build_is_not_a_pass(run, docker, small_base, buildkit):
    dockerfile(f"FROM {small_base}", "COPY absent-file /")
    result = run(2, "gate", ".", "--quiet", "--format", "sarif=out.sarif", env={"DOCKER_BUILDKIT": buildkit})
    assert "the build failed" in result.stderr and "absent-file" in result.stderr
    assert not result.stdout and not Path("out.sarif").exists()


def test_what_is_missing_is_named(run, tmp_path):
    assert "Dockerfile: No such file" in run(2, "gate", ".").stderr
    dockerfile("FROM scratch AS app")
    assert "did you mean 'app'" in run(2, "gate", ".", "--target", "ap").stderr
    assert "cannot reach the Docker engine" in run(2, "gate", ".").stderr
    assert "no `docker` command" in run(2, "gate", ".", env={"PATH": str(tmp_path)}).stderr
