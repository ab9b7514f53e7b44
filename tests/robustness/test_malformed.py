"""Hostile images get a refusal or an unchecked entry from the real command, within its caps."""

import struct
import tarfile

import pytest

from tests.elf import crafted
from tests.robustness.command import faulty_sample, scan
from tests.robustness.odd_images import SITE
from tests.support import compile
from tests.support.images import (
    OCI,
    File,
    Hardlink,
    Symlink,
    _put_manifest,
    layer_tar,
    make_config,
    put_blob,
    put_image,
    sha256,
    write_index,
    write_layout,
    zstd,
)

# Seconds of processor time, which a busy machine does not inflate. A healthy scan takes under one.
CPU_CAP = "resource.setrlimit(resource.RLIMIT_CPU, (30, 30))\n"


def scan_on_sample(tmp_path, *layers, env=None, **settings):
    """Whatever is added, the sample's own error must still be found."""
    base, base_env = faulty_sample()
    layout = write_layout(tmp_path / "image", [*base, *layers], env=base_env | (env or {}), **settings)
    done = scan(layout, prelude=CPU_CAP)
    assert done.status == 1, done
    assert "load-order-conflict" in [finding["rule"] for finding in done.images[0]["findings"]]
    return done.images[0]


def stored_layout(path, blobs, config=None):
    """A layout with these blobs as they are."""
    layers = [put_blob(path, blob, f"{OCI}layer.v1.tar") for blob in blobs]
    return write_index(path, [_put_manifest(path, make_config(blobs) | (config or {}), layers)])


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def test_link_loops_on_every_search_path(tmp_path):
    loops = {"a": Symlink("b"), "b": Symlink("/a"), "self": Symlink("."), "usr/bin/loop": Symlink("loop")}
    loops |= {f"doubling/{n}": Symlink(f"{n + 1}/../doubling/{n + 1}") for n in range(39)}
    loops |= {
        "doubling/39": Symlink("/opt"),
        f"{SITE}/again": Symlink("."),
        f"{SITE}/a.pth": "/a\n/self\nagain\n",
    }
    loops |= {"etc/ld.so.preload": Symlink("/a"), "etc/ld.so.conf.d/z.conf": "/a\n/self/self\n/doubling/0\n"}
    loops["usr/bin/app"] = compile.program(tmp_path / "app", needed=["loop", "/a"], rpath="/a:$ORIGIN")
    names = ("LD_LIBRARY_PATH", "PYTHONPATH", "FI_PROVIDER_PATH", "UCX_MODULE_DIR", "BASH_ENV", "HOME")
    env = dict.fromkeys(names, "/a:/self/self:/doubling/0") | {"PATH": "/a:/self:/doubling/0:/usr/bin"}
    image = scan_on_sample(tmp_path, loops, env=env, entrypoint=["loop"], workdir="/a")
    assert any("/usr/bin/app" in finding["paths"] for finding in image["findings"])


def test_includes_that_loop_and_multiply(tmp_path):
    files = {f"maze/{name}": Symlink(".") for name in "abcdefghij"}
    files["etc/ld.so.conf.d/z.conf"] = f"include /etc/ld.so.conf *.conf\ninclude /maze{'/*' * 12}\n" * 100
    files["entry"] = f"#!/bin/sh\nfor f in /maze{'/*' * 12}; do . $f; done\n. /entry\n"
    scan_on_sample(tmp_path, files, entrypoint=["/entry"])


def test_search_paths_with_thousands_of_entries(tmp_path):
    directories = [f"/d/{number}" for number in range(2000)]
    files = {f"{directory}/libx.so": File() for directory in directories[::10]}
    env = {name: ":".join(directories) for name in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    scan_on_sample(tmp_path, files, env=env | {"PATH": ":".join([*directories, "/usr/bin"])})


def test_paths_that_climb_stay_in_the_image(tmp_path):
    outside = compile.library(tmp_path / "host/libhost.so.1")
    files = {
        f"../../../..{tmp_path}/written": "x",
        "../usr/bin/app": compile.program(tmp_path / "app", needed=[outside.name]),
        f"usr/lib/{outside.name}": Symlink(f"../../../../../..{outside}"),
        "usr/lib/libhard.so": Hardlink(f"../..{outside}"),
    }
    image = scan_on_sample(tmp_path, layer_tar(files, parents=False))
    assert any(outside.name in finding["message"] for finding in image["findings"])
    assert [item["path"] for item in image["unchecked"]] == ["/usr/lib/libhard.so"]
    assert not (tmp_path / "written").exists()


def test_impossible_elf_files_are_listed_as_unchecked(tmp_path):
    sound = crafted.library()
    # The second step wraps around to the first record.
    circle = struct.pack("<HHIIIIHHII", 1, 1, 1, 16, 0, 0, 0, 2, 1, 2**32 - 16)
    files = {
        "headers-past-the-end": sound[:32] + struct.pack("<Q", 2**63) + sound[40:],
        "strings-nowhere": crafted.library(tags={5: 2**64 - 1}),
        "huge-strings": crafted.library(tags={10: 2**60}),
        "huge-relocations": crafted.library(tags={7: 4096, 8: 2**60}),
        "circular-versions": crafted.library(tags={0x6FFFFFFE: lambda address: address}, extra=circle),
        "cut": sound[:200],
    }
    image = scan_on_sample(tmp_path, {f"usr/bin/{name}": data for name, data in files.items()})
    assert sorted(item["path"] for item in image["unchecked"]) == sorted(f"/usr/bin/{name}" for name in files)


@pytest.mark.parametrize("name", ["zeros", "usr/lib/libzeros.so", "etc/ld.so.conf", "etc/ld.so.cache"])
def test_a_gigabyte_of_zeros_is_not_held_in_memory(tmp_path, name):
    start = crafted.library().ljust(1 << 20, b"\0")
    bomb = zstd.compress(header(name, 1025 << 20) + start) + zstd.compress(bytes(16 << 20)) * 64
    done = scan(stored_layout(tmp_path, [*faulty_sample()[0], bomb]), prelude=CPU_CAP)
    if name.startswith("etc/"):
        done.refused(name, "limit")
    else:
        assert done.status == 1


def test_a_decompression_bomb(tmp_path):
    bomb = zstd.compress(header("zeros", 1 << 39)) + zstd.compress(bytes(64 << 20)) * 8192
    sooner = "from imagelint.image import layer_stream; layer_stream.BOMB_SIZE >>= 4"
    scan(stored_layout(tmp_path, [bomb]), prelude=CPU_CAP + sooner).refused(sha256(bomb), "bomb")


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_huge_headers(tmp_path, kind):
    layer = header("huge", 7 << 30, kind) + bytes(2 << 20)
    scan(stored_layout(tmp_path / "image", [layer])).refused(sha256(layer), "past the limit")
    (tmp_path / "archive.tar").write_bytes(layer)
    scan(tmp_path / "archive.tar").refused("header of more than")


@pytest.mark.parametrize(
    ("depth", "width", "cause"), [(50, 1, "nested more than"), (7, 100, "256 documents")]
)
def test_endless_indexes(tmp_path, depth, width, cause):
    entry = put_image(tmp_path, [{"a": "b"}])
    for _ in range(depth):
        entry = put_blob(tmp_path, {"schemaVersion": 2, "manifests": [entry] * width}, f"{OCI}index.v1+json")
    scan(write_index(tmp_path, [entry]), prelude=CPU_CAP).refused(cause)


def test_arguments_that_are_not_utf_8(tmp_path):
    layout = write_layout(tmp_path / "caf\udce9", faulty_sample()[0])
    options = ("--env", "LD_PRELOAD=/\udce9", "--mount", f"{layout}:/mnt")
    found, absent = scan(layout, f"{layout}.tar", *options).images
    assert (
        found["source"].endswith("caf\\xe9") and found["findings"] and absent["error"].startswith("no such")
    )


def test_configurations_with_wrong_or_odd_values(tmp_path):
    wrong = [{"Env": "A=b"}, {"Env": [1]}, {"Entrypoint": "sh"}, {"Cmd": [None]}, {"WorkingDir": 1}, []]
    odd = [None, {"Env": ["", "=", "PATH", "A=\0"]}, {"Cmd": [], "User": 1, "Labels": [], "Volumes": 2}]
    odd += [{"Env": ["LD_PRELOAD=\ud800"], "Entrypoint": ["\udc80"]}]
    layers = faulty_sample()[0]
    sources = [stored_layout(tmp_path / str(n), layers, {"config": x}) for n, x in enumerate(wrong + odd)]
    images = scan(
        *sources, stored_layout(tmp_path / "empty", []), stored_layout(tmp_path / "bare", [b""])
    ).images
    assert all("configuration is malformed" in image["error"] for image in images[: len(wrong)])
    assert [image["error"] for image in images[len(wrong) :]] == [None] * (len(odd) + 2)
