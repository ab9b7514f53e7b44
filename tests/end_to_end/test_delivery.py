"""Each way of delivering a repair, judged by Docker, Podman, a registry, skopeo and umoci."""

import io
import json
import os
import tarfile
from pathlib import Path

import pytest

from tests.support.delivered import BUILDERS, build, details, files, layers, start
from tests.support.images import Directory, File, Symlink, read_layout
from tests.support.runnable import (
    SYSTEM,
    compiled,
    fixed,
    imagelint,
    library,
    old_and_new,
    program,
    scanned,
    write_image,
)
from tests.support.servers import run, skopeo

# cap_net_raw=p, as setcap writes it. It is the one attribute that every engine keeps.
CAPABILITY = bytes.fromhex("0000000200200000000000000000000000000000")


def two_installs(prefix):
    """Return files in which the program fails on an old rdma-core, with its headers, under `prefix`."""
    old, new = (library("libibverbs.so.1", defines=names) for names in (["f@@V_1"], ["f@V_1", "f@@V_2"]))
    return {
        "/usr/bin/app": program(
            needed=["libibverbs.so.1"], calls=["libibverbs.so.1:f@V_2"], runpath=f"{prefix}/lib"
        ),
        "/opt": Directory(0o2775, 5, 6),
        prefix: Directory(0o755, 1000, 1001),
        f"{prefix}/lib/libibverbs.so.1.1": old,
        f"{prefix}/lib/libibverbs.so.1": Symlink("libibverbs.so.1.1"),
        f"{prefix}/lib/libibverbs/libmlx5-rdmav34.so": Symlink("../libmlx5.so.1"),
        f"{prefix}/include/infiniband/verbs.h": File("old"),
        f"{SYSTEM}/libibverbs.so.1.2": new,
        f"{SYSTEM}/libibverbs.so.1": Symlink("libibverbs.so.1.2"),
        "/usr/include/infiniband/verbs.h": File("new"),
    }


def digest_of(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    return write_image(tmp_path_factory.mktemp("broken"), two_installs("/opt/rdma"), cmd=["app"])


def test_docker_runs_each_destination_and_skopeo_and_umoci_read_it(broken, docker, registry, tmp_path):
    pushed, untouched = f"{registry.host}/delivery/app:1", digest_of(broken)
    places = {
        "oci-dir": f"{tmp_path}/layout:1",
        "oci-archive": tmp_path / "oci.tar",
        "docker-archive": f"{tmp_path}/docker.tar:delivery:archive",
        "docker": "delivery:engine",
        "registry": pushed,
    }
    imagelint("fix", broken, *(f"--to={kind}:{place}" for kind, place in places.items()))
    assert digest_of(broken) == untouched
    assert "`V_2' not found" in start(docker, docker.load(broken, "delivery:broken"), check=False).stderr

    docker.docker("load", "-i", tmp_path / "docker.tar")
    docker.docker("pull", pushed)
    docker.load(places["oci-dir"], "delivery:layout")
    daemon = ("--dest-daemon-host", docker.url)
    skopeo("copy", *daemon, f"oci-archive:{tmp_path}/oci.tar", "docker-daemon:delivery:oci")
    for name in (*(f"delivery:{tag}" for tag in ("archive", "engine", "layout", "oci")), pushed):
        assert layers(docker, name)[:-1] == layers(docker, "delivery:broken")
        start(docker, name)
    assert "imagelint fix" in docker.docker("history", "--no-trunc", "delivery:engine").stdout
    for source in (f"docker-archive:{tmp_path}/docker.tar", f"docker://{pushed}"):
        assert len(json.loads(skopeo("inspect", "--tls-verify=false", source).stdout)["Layers"]) == 3

    run("umoci", "unpack", "--image", places["oci-dir"], tmp_path / "bundle")
    root = tmp_path / "bundle/rootfs"
    assert scanned(f"dir:{root}")["findings"] == []
    owners = [
        (item.st_mode & 0o7777, item.st_uid, item.st_gid)
        for item in map(os.stat, (root / "opt", root / "opt/rdma"))
    ]
    assert owners == [(0o2775, 5, 6), (0o755, 1000, 1001)]


def test_podman_runs_its_destination(broken, podman, monkeypatch, tmp_path):
    imagelint("fix", broken, "--to", "podman:localhost/delivery:podman")
    assert scanned("podman:localhost/delivery:podman")["findings"] == []
    limits = ("--ulimit", "nofile=1024", "--ulimit", "nproc=4096")
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    run("podman", "--url", podman.url, "run", "--rm", "--network=none", *limits, "localhost/delivery:podman")


def test_output_is_reproducible_and_a_repaired_image_stays_as_it_is(broken, tmp_path):
    outputs = []
    for seed, zone, mask in (("1", "UTC", 0o022), ("2", "Asia/Tokyo", 0o077)):
        (out := tmp_path / seed).mkdir()
        options = (
            f"--to=oci-dir:{out}/layout",
            f"--to=docker-archive:{out}/image.tar",
            f"--context={out}/context",
        )
        imagelint("fix", broken, "--no-cache", *options, env={"PYTHONHASHSEED": seed, "TZ": zone}, umask=mask)
        outputs.append({path.relative_to(out): data for path, data in digest_of(out).items()})
    assert outputs[0] == outputs[1]

    assert "Nothing to repair" in imagelint("fix", out / "layout", "--to", f"oci-dir:{tmp_path}/again").stdout
    assert read_layout(tmp_path / "again")[1:] == read_layout(out / "layout")[1:]


def test_nothing_is_replaced_unless_asked(broken, docker, registry, tmp_path):
    other = write_image(tmp_path / "layout", {"/mine": "x"})
    pushed = registry.push(other, "delivery/taken:1")
    docker.load(other, "delivery:taken")
    (tmp_path / "context").mkdir()
    for name in ("image.tar", "context/Dockerfile", "context/notes"):
        (tmp_path / name).write_text("mine")
    options = [
        f"--to=oci-dir:{other}",
        f"--to=oci-archive:{tmp_path}/image.tar",
        f"--context={tmp_path}/context",
    ]
    options += ["--to=docker:delivery:taken", f"--to=registry:{pushed}"]

    def state():
        manifest = skopeo("inspect", "--raw", "--tls-verify=false", f"docker://{pushed}").stdout
        held = digest_of(tmp_path)
        kept = (other / "index.json", tmp_path / "image.tar", tmp_path / "context/Dockerfile")
        return [manifest, details(docker, "delivery:taken")["Id"], *map(held.get, kept), sorted(held)]

    before = state()
    for option in options:
        assert (
            "--replace" in imagelint("fix", broken, f"--to=oci-dir:{tmp_path}/new", option, status=2).stderr
        )
    assert "never changed" in imagelint("fix", broken, f"--to=oci-dir:{broken}", "--replace", status=2).stderr
    assert state() == before
    imagelint("fix", broken, *options, "--replace")
    assert all(old != new for old, new in zip(before, state(), strict=True))
    assert (tmp_path / "context/notes").read_text() == "mine"


@pytest.mark.parametrize("option", ["--to=oci-dir:{}", "--context={}"])
def test_an_image_with_125_layers_is_refused(option, tmp_path):
    image = write_image(tmp_path / "image", old_and_new(), more=[{f"/{n}": ""} for n in range(123)])
    done = imagelint("fix", image, option.format(tmp_path / "out"), status=2)
    assert "has 125 layers and Docker runs at most 125" in done.stderr
    assert list(tmp_path.iterdir()) == [image]


@pytest.mark.parametrize(
    ("prefix", "shell", "pasted"),
    [
        ("/opt/a b 'c' \"d\" $e `f` #g \\", True, "RUN"),
        ("/opt/line\nRUN false", True, "ADD"),
        ("/opt/no-shell", False, "ADD"),
    ],
    ids=["quotes", "newline", "no-shell"],
)
def test_dockerfiles_give_the_files_that_the_layer_gives(prefix, shell, pasted, docker, registry, tmp_path):
    tag = tmp_path.name[-12:].strip("_")
    image = write_image(tmp_path / "image", two_installs(prefix), shell=shell, user="1000:1001", cmd=["app"])
    source, context = registry.push(image, f"delivery/names:{tag}"), tmp_path / "my context"
    report = fixed(f"registry:{source}", "--to", f"docker:names:{tag}", "--context", context)
    expected = files(docker, f"names:{tag}")
    assert expected[f"{prefix}/include/infiniband"][0] == tarfile.SYMTYPE  # a directory became a link
    assert f"{prefix}/lib/libibverbs/libmlx5-rdmav34.so" not in expected

    assert any(line.startswith(pasted) for line in report["dockerfile"])
    (context / "Pasted").write_text("\n".join([f"FROM {source}", *report["dockerfile"]]))
    for builder in BUILDERS:
        for file in ("Dockerfile", "Pasted")[: 1 + (pasted == "RUN")]:
            name = build(docker, context, f"names:{tag}-{builder}-{file}", builder, "-f", context / file)
            assert files(docker, name) == expected
            assert layers(docker, name)[:-1] == layers(docker, f"names:{tag}")[:-1]
            assert details(docker, name)["Config"]["User"] == "1000:1001"
        start(docker, name)


def test_from_is_the_plain_name_or_an_argument(docker, tmp_path):
    odd = '/opt/it\'s "$HOME" \\n'
    content = old_and_new() | {"/usr/bin/app": program(needed=["libx.so.1"], calls=["libx.so.1:f@X_2"])}
    image = write_image(
        tmp_path / "image", content, env={"LD_LIBRARY_PATH": f"/opt/old/lib:{odd}"}, cmd=["app"]
    )
    docker.load(image, "delivery:named")
    imagelint("fix", "docker:delivery:named", "--context", tmp_path / "named")
    assert "\nFROM delivery:named\n" in (tmp_path / "named/Dockerfile").read_text()
    imagelint("fix", image, "--context", tmp_path / "nameless")
    for name in (
        build(docker, tmp_path / "named", "delivery:env-1", "classic"),
        build(
            docker, tmp_path / "nameless", "delivery:env-2", "buildkit", "--build-arg", "BASE=delivery:named"
        ),
    ):
        assert f"LD_LIBRARY_PATH={odd}" in details(docker, name)["Config"]["Env"]
        start(docker, name)


def owned_layer(path, file):
    """Return a layer whose one file has an unusual mode, owner and attribute."""
    buffer, data = io.BytesIO(), file.read_bytes()
    member = tarfile.TarInfo(path[1:])
    member.size, member.mode, member.uid, member.gid = len(data), 0o2751, 12, 34
    member.pax_headers = {"SCHILY.xattr.security.capability": CAPABILITY.decode()}
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for parent in reversed(Path(path[1:]).parents[:-1]):
            tar.add(Path(__file__).parent, parent, recursive=False)
        tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def assert_rewritten(docker, image, path, edit, command, output):
    name = image.parent.name[-12:].strip("_")
    docker.load(image, f"rewritten:{name}-source")
    assert start(docker, f"rewritten:{name}-source", *command, check=False).returncode
    outputs = ("--to", f"docker:rewritten:{name}", "--context", image.parent / "context")
    report = fixed(f"docker:rewritten:{name}-source", "--unsafe", "--verify", *outputs)
    assert edit in "\n".join(line for repair in report["repaired"] for line in repair["fix"]["edits"])
    before = files(docker, f"rewritten:{name}-source")[path]
    assert before[1:4] == (0o2751, 12, 34) and before[5]
    built = [build(docker, image.parent / "context", f"rewritten:{name}-{item}", item) for item in BUILDERS]
    for result in (f"rewritten:{name}", *built):
        after = files(docker, result)[path]
        assert (after[:4], after[5]) == (before[:4], before[5]) and after[4] != before[4]
        assert start(docker, result, *command).stdout == output


def test_a_library_gets_a_runpath_where_a_global_path_would_break_a_program(docker, tmp_path):
    def shared(soname, source, *options):
        return compiled(source, "-shared", f"-Wl,-soname,{soname}", *options)

    old, new = shared("libx.so.1", "int old() { return 1; }"), shared("libx.so.1", "int new = 2;")
    private = shared("libprivate.so.1", "int g() { return 2; }")
    # It skips the default directories, so a link there is no repair either.
    middle = shared("libmid.so", "int g(); int f() { return 10 * g(); }", private, "-Wl,-z,nodefaultlib")
    main = 'int printf(const char *, ...), {0}(); int main() {{ printf("%d ", {0}()); }}'
    content = {
        "/usr/bin/one": compiled(main.format("old"), old),
        "/usr/bin/two": compiled(main.format("f"), middle, "-Wl,--allow-shlib-undefined"),
        f"{SYSTEM}/libx.so.1": old,
        "/opt/new/lib/libx.so.1": new,
        "/opt/new/lib/libprivate.so.1": private,
    }
    path = f"{SYSTEM}/libmid.so"
    image = write_image(tmp_path / "image", content, shell=True, more=[owned_layer(path, middle)])
    assert_rewritten(
        docker, image, path, "libmid.so: RUNPATH /opt/new/lib", ("sh", "-c", "one && two"), "1 20 "
    )


def test_an_executable_stack_is_cleared(docker, tmp_path):
    path = "/usr/lib/python3.11/site-packages/stack.cpython-311-x86_64-linux-gnu.so"
    host = """
        #include <dlfcn.h>
        #include <stdio.h>
        int Py_Main, Py_Initialize;
        int main(int count, char **words) {
            void *module = dlopen(words[1], RTLD_NOW);
            return !module || printf("%d", ((int (*)())dlsym(module, "PyInit_stack"))()) < 0;
        }"""
    content = {"/usr/bin/python3.11": compiled(host, "-rdynamic"), "/usr/lib/python3.11/os.py": ""}
    module = compiled("int PyInit_stack() { return 7; }", "-shared", "-Wl,-z,execstack")
    image = write_image(tmp_path / "image", content, more=[owned_layer(path, module)])
    assert_rewritten(docker, image, path, "executable stack", ("python3.11", path), "7")
