import bz2
import json
import lzma
import os
import shutil
import stat
import tarfile
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imagelint.errors import ConfigError, LayerError, SourceError
from imagelint.image.directory import DirectoryFiles
from imagelint.image.platforms import Platform
from imagelint.image.reference import Reference
from imagelint.image.sources import open_image, split_prefix
from tests.support import images
from tests.support.conformance import stored_bytes
from tests.support.images import blob_file, put_blob, put_image, tagged, write_index
from tests.support.servers import skopeo

INDEX = f"{images.OCI}index.v1+json"
quick = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def opened(source, **options):
    with open_image(str(source), **options) as image:
        return image


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
@pytest.mark.parametrize(
    ("prefix", "write"),
    [
        ("oci-dir", images.write_layout),
        ("oci-archive", images.write_oci_archive),
        ("docker-archive", images.write_docker_archive),
    ],
)
def test_saved_images(sample, tmp_path, prefix, write, compression):
    path = write(tmp_path / "a:b c", sample.tars, compression=compression, **sample.settings)
    sample.check(path)
    sample.check(f"{prefix}:{path}")


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
@pytest.mark.parametrize(
    "pack", [bytes, images.COMPRESSORS["gzip"], images.zstd.compress, lzma.compress, bz2.compress]
)
def test_archives_by_skopeo_compressed_or_not(sample, tmp_path, kind, pack):
    skopeo("copy", "-q", f"oci:{sample.layout}", f"{kind}:{tmp_path}/saved:example.org/app:1")
    (tmp_path / "packed").write_bytes(pack((tmp_path / "saved").read_bytes()))
    assert sample.check(tmp_path / "packed").name == "example.org/app:1"


def test_a_new_docker_archive_whose_index_is_empty(sample, tmp_path):
    layout = shutil.copytree(sample.layout, tmp_path / "layout")
    manifest = images.read_layout(layout)[1]
    config, *layers = (
        f"blobs/sha256/{entry['digest'][7:]}" for entry in (manifest["config"], *manifest["layers"])
    )
    (layout / "manifest.json").write_text(
        json.dumps([{"Config": config, "RepoTags": None, "Layers": layers}])
    )
    (tmp_path / "saved").write_bytes(images.layer_tar(write_index(layout, None)))
    assert sample.check(tmp_path / "saved").layers[0].digest == sample.digest


def test_several_images_need_a_choice(tmp_path):
    one, two = (put_image(tmp_path, [{"a": name}], cmd=[name]) for name in ("one", "two"))
    write_index(tmp_path, [tagged(one, "1"), tagged(one, "same")])
    assert opened(tmp_path).command == ("one",)
    write_index(tmp_path, [tagged(one, "1"), tagged(two, "docker.io/library/app:2")])
    with pytest.raises(SourceError, match=r"PATH:TAG from: 1, docker\.io/library/app:2"):
        opened(tmp_path)
    for tag in ("2", "app:2", "@1"):
        assert opened(f"{tmp_path}:{tag}").command == ("two",)
    with pytest.raises(SourceError, match="no image '3'"):
        opened(f"{tmp_path}:3")
    write_index(tmp_path, [one, two])
    with pytest.raises(SourceError, match="@0, @1"):
        opened(tmp_path)


def write_platforms(layout, platforms):
    entries = []
    for platform in platforms:
        fields = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        entries.append(
            put_image(layout, [{"a": "b"}], platform=platform, cmd=[platform]) | {"platform": fields}
        )
    index = put_blob(layout, {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}, INDEX)
    write_index(layout, [tagged(index, "latest")])
    return entries


@pytest.mark.parametrize("where", ["layout", "registry"])
def test_platforms(tmp_path, registry, monkeypatch, where):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    names = [
        "unknown/unknown",
        "windows/amd64",
        "linux/amd64/v3",
        "linux/amd64",
        "linux/arm64/v8",
        "linux/arm/v6",
    ]
    write_platforms(tmp_path, names)
    source = tmp_path if where == "layout" else registry.push(tmp_path, "multi:1")
    choices = {None: 3, "linux/x86_64/v4": 2, "linux/amd64/v2": 3, "aarch64": 4, "Linux/ARM": 5}
    for asked, position in choices.items():
        assert opened(source, platform=asked).command == (names[position],)
    with pytest.raises(
        SourceError, match=r"no image for linux/s390x.*linux/amd64, linux/arm64, linux/arm/v6"
    ):
        opened(source, platform="linux/s390x")
    with pytest.raises(ConfigError):
        opened(source, platform="linux/")


def test_a_single_image_is_taken_unless_contradicted(tmp_path):
    entries = write_platforms(tmp_path, ["unknown/unknown", "linux/amd64", "linux/arm64", "linux/s390x"])
    for entry in entries[1:3]:
        blob_file(tmp_path, entry["digest"]).unlink()
    for source in (tmp_path, images.write_docker_archive(tmp_path / "saved", [{}], platform="linux/s390x")):
        assert opened(source).config["architecture"] == "s390x"
        with pytest.raises(SourceError, match="no image for linux/amd64"):
            opened(source, platform="amd64")


@pytest.mark.parametrize(("depth", "width", "cause"), [(9, 1, "nested more than"), (7, 50, "more than 256")])
def test_index_limits(tmp_path, depth, width, cause):
    entry = put_image(tmp_path, [])
    for _ in range(depth):
        entry = put_blob(tmp_path, {"manifests": [entry] * width}, INDEX)
    with pytest.raises(SourceError, match=cause):
        opened(write_index(tmp_path, [entry]))


def test_a_digest_never_becomes_another_path(tmp_path):
    entry = put_image(tmp_path, [])
    with pytest.raises(SourceError, match="not a sha256"):
        opened(write_index(tmp_path, [entry | {"digest": "sha256:../../index.json"}]))


def test_stamps_notice_changes(sample, tmp_path):
    layout = shutil.copytree(sample.layout, tmp_path / "layout")
    file, blob = blob_file(layout, sample.digest), opened(layout).layers[0].content
    before = blob.stamp()
    os.link(file, tmp_path / "link")
    assert blob.stamp() == before
    os.utime(file, ns=(1, 1))
    assert blob.stamp() != before
    os.truncate(file, 10)
    with pytest.raises(LayerError, match=f"{sample.digest} is cut"):
        blob.stamp()
    file.unlink()
    with pytest.raises(LayerError, match=f"{sample.digest} is absent"):
        blob.stamp()


def test_a_cut_archive_names_the_layer(sample, tmp_path):
    with tarfile.open(tmp_path / "saved", "w") as tar:
        files = [path for path in sample.layout.rglob("*") if path.is_file()]
        for file in sorted(files, key=lambda path: path.stat().st_size):
            tar.add(file, file.relative_to(sample.layout))
    os.truncate(tmp_path / "saved", 200_000)
    with pytest.raises(LayerError, match=f"{sample.digest} is absent: the archive is cut"):
        opened(tmp_path / "saved")


@quick
@given(st.data(), st.sampled_from([bytes, images.COMPRESSORS["gzip"]]))
def test_a_damaged_archive_never_crashes(tmp_path, data, pack):
    path = images.write_docker_archive(tmp_path / "saved", [b"", b"", bytes(1024)])
    content = bytearray(pack(path.read_bytes()).rstrip(b"\0"))
    position = data.draw(st.integers(0, len(content) - 1))
    content[position] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[:position] if data.draw(st.booleans()) else content + bytes(2048))
    with suppress(SourceError):
        assert len([stored_bytes(layer) for layer in opened(path).layers]) == 3


def slots(document):
    for key in document if isinstance(document, dict) else range(len(document)):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from slots(document[key])


@quick
@given(st.data(), st.sampled_from([None, -1, 1.5, "", "\0", "\ud800", [], [None], {}, {"a": 1}, True]))
def test_a_wrong_value_in_any_document_never_crashes(tmp_path, data, value):
    config = images.make_config([b""], env={"A": "b"}, entrypoint=["x"])
    layer = put_blob(tmp_path, b"", f"{images.OCI}layer.v1.tar")
    manifest, entry = {"config": {}, "layers": [layer]}, {"annotations": {images.TAG_ANNOTATION: "a"}}
    holder, key = data.draw(st.sampled_from(list(slots([config, manifest["layers"], entry]))))
    holder[key] = value
    manifest["config"] = put_blob(tmp_path, config, f"{images.OCI}config.v1+json")
    write_index(tmp_path, [put_blob(tmp_path, manifest, f"{images.OCI}manifest.v1+json") | entry])
    with suppress(SourceError):
        image = opened(tmp_path)
        assert all(isinstance(word, str) for word in (*image.env, *image.entrypoint, image.workdir))
        assert stored_bytes(image.layers[0]) == b""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("./absent", "no such file"),
        ("absent.tar", "no such file"),
        ("absent.tar.gz:1", "no such file"),
        ("project/absent", "no such file"),
        ("oci-dir:absent", "no such file"),
        ("project", "neither an OCI layout nor a root"),
        ("text", "not a tar archive"),
        ("export", "docker export"),
        ("squashed", "SquashFS"),
        ("pipe", "regular file"),
        ("dir:text", "not a directory"),
        ("Not An Image", "not an image name"),
        ("", "no image is named"),
    ],
)
def test_bad_sources(tmp_path, monkeypatch, source, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("imagelint.image.registry.open_registry", lambda *_: pytest.fail("asked a registry"))
    (tmp_path / "project").mkdir()
    (tmp_path / "text").write_text("hello")
    (tmp_path / "export").write_bytes(images.layer_tar({"usr/bin/a": "b"}))
    (tmp_path / "squashed").write_bytes(b"hsqs" + bytes(100))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SourceError, match=cause):
        opened(source)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("index.docker.io/team/app:V1", "docker.io/team/app:V1"),
        ("localhost/app", "localhost/app:latest"),
        ("[::1]:5000/a__b/c--d:1", "[::1]:5000/a__b/c--d:1"),
        ("registry:5000/app", "registry:5000/app:latest"),
        ("docker://$oauthtoken@nvcr.io#nvidia/nemo:26.02", "nvcr.io/nvidia/nemo:26.02"),
    ],
)
def test_references(text, name):
    assert Reference.parse(split_prefix(text)[1]).name == name


@quick
@given(st.text("ab1.:/@#-_[]A \n", max_size=16))
def test_a_reference_is_refused_or_survives_printing(text):
    with suppress(ConfigError):
        assert Platform.parse(str(platform := Platform.parse(text))) == platform
    try:
        reference = Reference.parse(text)
    except SourceError:
        return
    assert Reference.parse(reference.familiar).name == reference.name or "#" in text


@pytest.fixture
def root(tmp_path):
    for path in ("root/usr/lib/a", "root/proc/1/maps", "root/locked/b", "outside/secret"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(path)
    (tmp_path / "root/out").symlink_to(tmp_path / "outside")
    os.link(tmp_path / "root/usr/lib/a", tmp_path / "root" / os.fsdecode(b"caf\xe9"))
    return tmp_path / "root"


def test_a_root_directory(root, monkeypatch):
    def scandir(path, real=os.scandir):
        if os.fsencode(path).endswith(b"locked"):  # permissions do not stop root, who may run the tests
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    image = opened(root)
    files = image.layers[0].content
    found = {entry.path: entry for entry in files.walk()}
    assert list(found) == ["/caf\\xe9", "/locked", "/out", "/proc", "/usr", "/usr/lib", "/usr/lib/a"]
    assert found["/locked"].unreadable == "Permission denied"
    assert stat.S_ISLNK(found["/out"].mode) and found["/out"].link.endswith("outside")
    assert found["/caf\\xe9"].inode == found["/usr/lib/a"].inode
    with files.open("/caf\\xe9") as file:
        assert file.read(99) == b"root/usr/lib/a"
    with pytest.raises(OSError, match="through a link"):
        files.open("/out/secret")
    assert image.env == {} and "no environment" in image.assumptions[0]


def test_the_running_system_has_the_environment_of_this_process():
    image = opened("dir:/")
    assert image.env == dict(os.environ) and "current process" in image.assumptions[0]


def test_mounts(root):
    assert [entry.path for entry in DirectoryFiles(root / "usr", "/opt/x/").walk()] == [
        "/opt/x",
        "/opt/x/lib",
        "/opt/x/lib/a",
    ]
    single = DirectoryFiles(root / "out/secret", "/lib/b.so")
    assert [entry.path for entry in single.walk()] == ["/lib/b.so"]
    with single.open("/lib/b.so") as file:
        assert file.read(99) == b"outside/secret"
