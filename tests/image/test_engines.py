import io
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from imagelint.errors import SourceError
from imagelint.image import engine_image
from imagelint.image.engine import Engine
from imagelint.image.sources import open_image
from tests.support.conformance import read_all, stored_bytes
from tests.support.images import layer_tar, sha256, write_layout


@pytest.fixture(scope="module")
def loaded(dockerd, sample):
    return dockerd.load(sample.layout, "sample:1")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_docker_by_prefix_bare_name_and_id(docker, loaded, sample):
    image_id = docker.docker("inspect", "-f", "{{.Id}}", loaded).stdout.strip()
    for source in (f"docker:{loaded}", loaded):
        assert sample.check(source).name == loaded
    # Other tests may have given the same image more names.
    names = docker.docker("inspect", "-f", '{{join .RepoTags " "}}', loaded).stdout.split()
    assert sample.check(f"docker:{image_id}").name in names


def test_podman(podman, sample):
    podman.load(sample.layout, "sample:1")
    sample.check("podman:sample:1")


def test_an_image_whose_history_the_engine_cannot_list(podman, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.images.CREATED", None)
    podman.load(write_layout(tmp_path, [{"a": "b"}]), "timeless:1")
    with open_image("podman:timeless:1") as image:
        assert [stored_bytes(layer) for layer in image.layers] == [layer_tar({"a": "b"})]


def test_real_docker_save(docker, loaded, sample, tmp_path):
    docker.docker("save", "-o", tmp_path / "saved", loaded)
    assert sample.check(tmp_path / "saved").name == loaded


def test_a_bare_name_that_the_engine_lacks_comes_from_the_registry(docker, pushed, sample):
    assert sample.check(pushed).origin.startswith("registry:")
    with pytest.raises(SourceError, match="has no such image"):
        sample.check(f"docker:{pushed}")


def test_the_engine_wins_unless_its_platform_is_wrong(docker, registry, sample, tmp_path):
    name = registry.push(write_layout(tmp_path / "arm", [{"a": "b"}], platform="linux/arm64"), "both:1")
    docker.load(sample.layout, name)
    sample.check(name)
    with open_image(name, platform="linux/arm64") as image:
        assert image.config["architecture"] == "arm64"


def test_opening_exports_nothing_and_streaming_spools_nothing(docker, loaded, sample, scratch, monkeypatch):
    monkeypatch.setattr(engine_image.Storage, "of", lambda *_: None)  # as for a user who is not root
    exports, download = [], engine_image._Save._download
    monkeypatch.setattr(engine_image._Save, "_download", lambda save: exports.append(1) or download(save))
    with open_image(loaded) as image:
        assert list(image.export([])) == exports == []
        assert sample.tars[0] in [read_all(reader) for reader in image.export([image.layers[0].digest])]
        assert exports == [1]
        assert not [path for path in scratch.rglob("*") if path.is_file()]


def test_workers_share_a_spool_that_is_removed_on_close(docker, loaded, sample, scratch):
    with open_image(loaded) as image, ProcessPoolExecutor(2) as pool:
        assert list(pool.map(stored_bytes, image.layers)) == sample.tars
        assert len(list(scratch.rglob(sha256(sample.tars[0])[7:]))) == 1
    assert not list(scratch.glob("imagelint-*"))


@pytest.mark.parametrize("buildkit", ["0", "1"])
def test_history_of_a_build_matches_its_true_configuration(docker, podman, loaded, tmp_path, buildkit):
    (tmp_path / "empty").touch()
    steps = f"FROM {loaded}\nENV A=1\nWORKDIR /new\nLABEL a=b\nCOPY empty /\nUSER 1\nCOPY Dockerfile /\nCMD x"
    (tmp_path / "Dockerfile").write_text(steps)
    docker.docker("build", "--network=none", "-t", "built:1", tmp_path, env={"DOCKER_BUILDKIT": buildkit})
    docker.docker("save", "-o", tmp_path / "saved", "built:1")
    podman.docker("load", "-i", tmp_path / "saved")
    lines = []
    for source in (str(tmp_path / "saved"), "docker:built:1", "podman:built:1"):
        with open_image(source) as image:
            lines.append([layer.created_by for layer in image.layers])
    assert lines[0] == lines[1] == lines[2]
    assert len(lines[0]) == 7


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_exports_shaped_as_layouts_yield_plain_layers(sample, tmp_path, monkeypatch, compression):
    """Docker 25 names layers by digest, and its containerd store keeps them compressed."""
    export = layer_tar(write_layout(tmp_path / "layout", sample.tars, compression=compression))
    monkeypatch.setattr(engine_image._Save, "_download", lambda _: iter(io.BytesIO(export)))
    save = engine_image._Save(Engine("docker", ""), "id", tuple(map(sha256, sample.tars)), tmp_path)
    found = {read_all(reader) for reader in save.export([sha256(sample.tars[0])])}
    assert found == (set(sample.tars) if compression else {sample.tars[0]})


def test_a_docker_context_names_the_engine(docker, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    docker.docker("context", "create", "mine", "--docker", f"host={docker.url}")
    docker.docker("context", "use", "mine")
    assert Engine.find("docker").url == docker.url


@pytest.mark.parametrize("kind", ["docker", "podman"])
def test_no_engine(kind, sample):
    with pytest.raises(SourceError, match=f"cannot reach the {kind.title()} engine at unix://"):
        sample.check(f"{kind}:app")


def test_only_the_libraries_that_a_source_needs_are_loaded(sample, pushed):
    def loaded_by(source):
        code = f"import sys, imagelint.image.sources as s\nwith s.open_image({source!r}): print(*sys.modules)"
        modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(sample.layout))
        return {"httpx", "docker", "tarfile"}.intersection(modules.split())

    assert loaded_by(str(sample.layout)) == set()
    assert loaded_by(pushed) - {"tarfile"} == {"httpx"}
