import gzip
import json
import os
import shutil

import pytest

from imagelint.errors import DestinationError, LayerError
from imagelint.image.append import append_layer
from imagelint.image.destinations import parse_destination, write_image
from imagelint.image.sources import open_image
from tests.support import images, proxy
from tests.support.conformance import check_image
from tests.support.servers import run, skopeo

FIX = images.layer_tar({"etc/fixed": "yes"})
ENV = {"PATH": "/bin", "EDIT": "c", "NEW": "$x y"}


def fixed(image):
    return append_layer(image, FIX, env={"DROP": None, "EDIT": "c", "NEW": "$x y"}, created_by="fix")


def fix(source, destination, **options):
    with open_image(str(source)) as image:
        return write_image(fixed(image), parse_destination(destination), **options)


def check_fixed(source, sample):
    with open_image(source) as image:
        check_image(image, [*sample.tars, FIX], env=ENV, history=[*sample.settings["history"], "fix"])


def snapshot(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def sources(sample, pushed, registry, dockerd, tmp_path_factory):
    home = tmp_path_factory.mktemp("sources")
    tars, settings = sample.tars, sample.settings
    old = images.write_docker_archive(home / "old.tar", tars, compression="gzip", **settings)
    plain = images.write_docker_archive(home / "plain.tar", tars, **settings)
    (home / "packed.tgz").write_bytes(gzip.compress(plain.read_bytes()))
    return {
        "layout": sample.layout,
        "zstd": images.write_layout(home / "zstd", tars, compression="zstd", **settings),
        "unnamed-gzip": old,
        "packed": home / "packed.tgz",
        "registry": pushed,
        "docker-types": registry.push(sample.layout, "v2s2:1", "--format", "v2s2"),
        "engine": "docker:" + dockerd.load(sample.layout, "base:1"),
    }


@pytest.mark.parametrize("to", ["oci-dir", "oci-archive", "docker-archive", "registry", "docker"])
@pytest.mark.parametrize(
    "kind", ["layout", "zstd", "unnamed-gzip", "packed", "registry", "docker-types", "engine"]
)
def test_every_source_to_every_destination(kind, to, sources, sample, docker, registry, tmp_path):
    place = {"registry": f"{registry.host}/out/{kind}:1", "docker": f"out/{kind}:1"}.get(to, tmp_path / "out")
    fix(sources[kind], f"{to}:{place}")
    check_fixed(f"{to}:{place}", sample)
    if to != "docker":  # skopeo verifies every digest as it copies
        spelled = {"oci-dir": "oci:", "registry": "docker://"}.get(to, f"{to}:")
        skopeo("copy", "-q", "--src-tls-verify=false", f"{spelled}{place}", f"dir:{tmp_path}/judged")


def test_the_appended_image_is_valid_before_it_is_written(sources, sample, docker):
    for source in sources.values():
        with open_image(str(source)) as image:
            if image.layers[0].digest:
                check_image(fixed(image), [*sample.tars, FIX], env=ENV)
            assert image.env == sample.settings["env"]


def test_umoci_unpacks_a_layout(sources, tmp_path):
    assert fix(sources["docker-types"], f"oci-dir:{tmp_path}/out").endswith("with the tag 1-fixed")
    run("umoci", "unpack", "--rootless", "--image", f"{tmp_path}/out:1-fixed", tmp_path / "bundle")
    assert (tmp_path / "bundle/rootfs/etc/fixed").read_text() == "yes"
    assert not (tmp_path / "bundle/rootfs/old").exists()


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
@pytest.mark.parametrize("to", ["docker-archive", "docker"])
def test_docker_runs_the_result(docker, tmp_path, compression, to):
    program = (
        f'#include <stdio.h>\nint main() {{ return fopen("/etc/fixed", "r") ? 7 : 0; }} // {compression}{to}'
    )
    run("cc", "-static", "-xc", "-", "-o", tmp_path / "app", input=program)
    layer = {"app": tmp_path / "app", to: compression}  # new to the engine, so that it must read it
    name = f"{compression}-{to}"
    layout = images.write_layout(tmp_path / name, [layer], entrypoint=["/app"], compression=compression)
    assert fix(layout, "docker:" if to == "docker" else f"{to}:{tmp_path}/out.tar").endswith(f" {name}:fixed")
    if to != "docker":
        docker.docker("load", "-i", tmp_path / "out.tar")
    assert (
        docker.docker(
            "run", "--pull=never", "--rm", "--network=none", f"{name}:fixed", check=False
        ).returncode
        == 7
    )
    assert "fix" in docker.docker("history", f"{name}:fixed").stdout


def test_podman_takes_the_result_and_gives_its_own(podman, sample, tmp_path):
    podman.load(sample.layout, "mine:1")
    assert fix("podman:mine:1", "podman:").endswith(" mine:1-fixed")
    check_fixed("podman:mine:1-fixed", sample)
    with pytest.raises(DestinationError, match="exists"):
        fix("podman:mine:1", "podman:")


def test_an_engine_is_not_sent_the_layers_it_has(sources, docker, progress, sample):
    assert fix(sources["engine"], "docker:", progress=progress).endswith(" base:1-fixed")
    assert progress.done < 5000
    check_fixed("base:1-fixed", sample)


def test_an_engine_that_refuses_the_image(docker, tmp_path):
    layout = images.write_layout(tmp_path, [b"no tar" * 200])
    with pytest.raises(DestinationError, match="refused the image"):
        fix(layout, "docker:refused:1")


def test_output_is_reproducible(sample, tmp_path, monkeypatch):
    fix(sample.layout, f"docker-archive:{tmp_path}/a:example.org/app:2")
    monkeypatch.setattr("time.time", lambda: 5e9)
    fix(sample.layout, f"docker-archive:{tmp_path}/b:example.org/app:2")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with open_image(f"{tmp_path}/a") as image:
        assert image.name == "example.org/app:2"


@pytest.mark.parametrize("repository", ["team/app", "team/mounted"])
def test_a_push_within_one_registry_moves_no_base_layer(front, sample, progress, repository):
    fix(front.name, f"registry:{front.host}/{repository}:near", progress=progress)
    assert not [r for r in front.requests if r.method == "GET" and sample.digest in r.path]
    assert sum(len(request.body) for request in front.requests) < 5000
    assert "blobs are already there" in progress.said[0]
    check_fixed(f"{front.host}/{repository}:near", sample)


def test_a_push_with_tokens_mounts_and_needs_the_login(token_registry, sample, docker_config, progress):
    source, destination = f"{token_registry.host}/public/app:1", f"registry:{token_registry.host}/own/app:1"
    with pytest.raises(DestinationError, match="docker login"):
        fix(source, destination)
    docker_config(auths={token_registry.host: {"identitytoken": proxy.TokenService.IDENTITY_TOKEN}})
    fix(source, destination, progress=progress)
    assert progress.done < 5000
    check_fixed(destination, sample)


def test_a_failed_upload_starts_again(front, sample, progress):
    failures = [proxy.Reply(503), proxy.Reply(404)]
    front.answer = lambda r: failures.pop() if failures and len(r.body) > 200_000 else front.forward(r)
    fix(sample.layout, f"registry:{front.host}/again:1", progress=progress)
    assert not failures
    assert progress.said[0].startswith("Uploading 30")
    check_fixed(f"{front.host}/again:1", sample)


@pytest.mark.parametrize("to", ["oci-dir", "docker-archive", "registry", "docker"])
def test_an_altered_layer_leaves_nothing_and_only_replace_replaces(to, sample, docker, registry, tmp_path):
    bad = shutil.copytree(sample.layout, tmp_path / "bad")
    file = images.blob_file(bad, sample.digest)
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    place = {"registry": f"{registry.host}/whole:1", "docker": "whole:1"}.get(to, tmp_path / "out")
    before = snapshot(tmp_path)
    with pytest.raises(LayerError, match=sample.digest):
        fix(bad, f"{to}:{place}")
    assert snapshot(tmp_path) == before

    fix(images.write_layout(tmp_path / "other", [{"a": "b"}]), f"{to}:{place}")  # so nothing was there
    before = snapshot(tmp_path)
    with pytest.raises(DestinationError, match="exists; pass --replace"):
        fix(sample.layout, f"{to}:{place}")
    with pytest.raises(LayerError):
        fix(bad, f"{to}:{place}", replace=True)
    assert snapshot(tmp_path) == before
    fix(sample.layout, f"{to}:{place}", replace=True)
    check_fixed(f"{to}:{place}", sample)


def test_a_tag_joins_an_existing_layout(sample, tmp_path):
    layout = shutil.copytree(sample.layout, tmp_path / "a:b" / "store")
    fix(sample.layout, f"oci-dir:{layout}:new")
    check_fixed(f"{layout}:new", sample)
    sample.check(f"{layout}:latest")
    with pytest.raises(DestinationError, match="the tag exists"):
        fix(sample.layout, f"oci-dir:{layout}:new")


def test_a_directory_that_is_no_layout_is_never_replaced(sample, tmp_path):
    (tmp_path / "thesis").touch()
    with pytest.raises(DestinationError, match="not an OCI layout"):
        fix(sample.layout, f"oci-dir:{tmp_path}", replace=True)


def test_the_source_is_never_the_destination(sources, docker, tmp_path):
    os.symlink(sources["packed"], tmp_path / "link")
    for source, destination in [
        (sources["layout"], f"oci-dir:{sources['layout']}:other"),
        (sources["layout"], f"oci-archive:{sources['layout']}/index.json"),
        (sources["packed"], f"docker-archive:{tmp_path}/link"),
        (sources["registry"], "registry:" + sources["registry"].replace("127.0.0.1", "localhost")),
        (sources["engine"], "docker:docker.io/library/base:1"),
    ]:
        with pytest.raises(DestinationError, match="the source is never changed"):
            fix(source, destination, replace=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("out.tar", "docker-archive:FILE"),
        ("dir:out", "docker-archive:FILE"),
        ("oci-dir:", "no path"),
        ("oci-archive:absent/out.tar", "no directory"),
        ("docker-archive:out.tar:Upper", "not an image name"),
        ("registry:", "not an image name"),
        ("docker:app@sha256:" + "0" * 64, "name a tag"),
    ],
)
def test_bad_destinations(text, message):
    with pytest.raises(DestinationError, match=message):
        parse_destination(text)


def test_no_room_and_no_layers(tmp_path):
    with open_image(str(images.write_layout(tmp_path / "deep", [{"a": "b"}] * 124))) as image:
        full = fixed(image)
        with pytest.raises(DestinationError, match="has 125 layers"):
            fixed(full)
    with open_image(f"dir:{tmp_path}") as image, pytest.raises(DestinationError, match="is a filesystem"):
        fixed(image)


@pytest.mark.parametrize("history", [["one"], ["one", "two", "excess"]])
def test_a_history_of_the_wrong_length_is_mended(tmp_path, history):
    with open_image(str(images.write_layout(tmp_path, [{"a": ""}, {"b": ""}], history=history))) as image:
        steps = json.loads(fixed(image).read_config())["history"]
    made = [step.get("created_by") for step in steps if not step.get("empty_layer")]
    assert made == ["one", "two" if "two" in history else None, "fix"]
