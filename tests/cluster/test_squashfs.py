"""The reader against what the real mksquashfs wrote, whole and damaged."""

import os
import random
import stat
import struct
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imagelint
from imagelint.errors import SourceError
from imagelint.image.cluster import squashfs
from imagelint.image.directory import DirectoryFiles
from imagelint.image.sources import open_image
from imagelint.index.filesystem_layer import SeekingSource
from tests.cluster.tools import ENROOT_OPTIONS, cli, squash
from tests.support import compile

BLOCK = 128 << 10
PLAIN = ("-noI", "-noD", "-noF", "-noX")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    noise = random.Random(1).randbytes
    for size in (0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 77):
        (root / f"noise-{size}").write_bytes(noise(size))
        (root / f"text-{size}").write_bytes((b"%d lines " % size * size)[:size])
    (root / "sparse").write_bytes(b"start" + bytes(3 * BLOCK) + b"middle" + bytes(2 * BLOCK))
    (root / "duplicate").write_bytes((root / f"noise-{BLOCK + 1}").read_bytes())
    (root / "empty/deeper").mkdir(parents=True)
    (root / "many").mkdir()
    for number in range(1200):  # past one run of names, one table block and the basic directory inode
        (root / f"many/{number:060}").write_text(str(number))
    os.link(root / "sparse", root / "many/hard")
    os.mkfifo(root / "pipe")
    (root / "link").symlink_to("../" * 300 + "far")
    (root / os.fsdecode(b"caf\xe9 \n")).write_text("not UTF-8")
    (root / "text-1").chmod(0o4711)
    for number, name in enumerate(("text-1", "many", "noise-1")):
        os.setxattr(root / name, "user.shared", b"a value that is stored only once")
        os.setxattr(root / name, "user.own", b"%d" % number)
    return root


def read_all(filesystem):
    found = {}
    for item in filesystem.walk():
        content = None
        if stat.S_ISREG(item.mode):
            with filesystem.open(item.path) as file:
                content = SeekingSource(file, item.size).fetch(0, item.size)
        found[item.path] = item.mode, item.uid, item.gid, item.mtime, item.link, content
    return found


@pytest.mark.parametrize(
    "options",
    [
        " ".join(ENROOT_OPTIONS),
        *(f"-comp {name}" for name in ("gzip", "lzo", "lz4", "zstd", "lzma")),
        "-comp xz -Xbcj x86",
        "-comp gzip -Xcompression-level 1 -b 4096 -always-use-fragments -no-exports",
        "-comp lz4 -Xhc -b 1M -no-fragments -no-sparse -nopad",
        " ".join(PLAIN),
    ],
)
def test_every_entry_reads_as_it_was_stored(root, tmp_path, options):
    with open_image(str(squash(root, tmp_path / "image", *options.split()))) as image:
        files = image.layers[0].content
        assert read_all(files) == read_all(DirectoryFiles(root))
        listed = {item.path: item for item in files.walk()}
    assert listed["/sparse"].inode == listed["/many/hard"].inode
    assert listed["/duplicate"].inode != listed[f"/noise-{BLOCK + 1}"].inode
    for name in ("text-1", "many", "noise-1"):
        stored = {key: os.getxattr(root / name, key) for key in os.listxattr(root / name)}
        assert listed[f"/{name}"].xattrs == stored


@pytest.fixture(scope="module")
def stored(root, tmp_path_factory):
    return squash(root, tmp_path_factory.mktemp("stored") / "image", "-comp", "lzo", "-b", "4096")


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    st.sampled_from(["sparse", f"noise-{BLOCK + 1}", f"text-{BLOCK - 1}"]),
    st.lists(st.tuples(st.integers(0, BLOCK - 1), st.integers(0, 10_000)), max_size=5),
)
def test_reads_may_come_in_any_order(root, stored, name, reads):
    content = (root / name).read_bytes()
    with open_image(str(stored)) as image, image.layers[0].content.open(f"/{name}") as file:
        for offset, length in reads:
            expected = content[offset : offset + length]
            assert SeekingSource(file, len(content)).fetch(offset, len(expected)) == expected


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    root = tmp_path_factory.mktemp("small")
    compile.library(root / "usr/lib/libx.so.1", defines=["f"])
    (root / "usr/lib/libx.so").symlink_to("libx.so.1")
    (root / "usr/first/inner").mkdir(parents=True)
    (root / "usr/zebra").write_bytes(random.Random(2).randbytes(9000))
    os.setxattr(root / "usr/zebra", "user.key", b"value")
    return root


@pytest.mark.parametrize(
    "options", [PLAIN, *(("-comp", name) for name in ("gzip", "lzo", "lz4", "xz", "zstd"))]
)
def test_altered_bytes_are_read_or_refused(small, tmp_path, options):
    file = squash(small, tmp_path / "image", "-b", "4096", "-nopad", *options)
    original, choose, refused = file.read_bytes(), random.Random(3), 0
    for _ in range(300):
        data = bytearray(original)
        data[choose.choice([choose.randrange(4, 96), -choose.randrange(1, 700)])] = choose.randrange(256)
        file.write_bytes(data)
        try:
            with open_image(str(file)) as image:
                read_all(image.layers[0].content)
        except SourceError:
            refused += 1
    assert refused > 50


def refusal(file, data):
    file.write_bytes(data)
    with pytest.raises(SourceError) as caught:
        imagelint.scan(file)
    return str(caught.value)


def test_any_cut_is_noticed(small, tmp_path):
    data = squash(small, tmp_path / "whole", *ENROOT_OPTIONS).read_bytes()
    used = struct.unpack_from("<Q", data, 40)[0]
    for length in (4, 95, 96, used // 2, used - 1, len(data) - 1):
        assert "cut short" in refusal(tmp_path / "image", data[:length])
    # A copy that reserved its space and then stopped.
    assert "damaged" in refusal(tmp_path / "image", data[: used // 2].ljust(len(data), b"\0"))
    (tmp_path / "cut.sqsh").write_bytes(data[:1000])
    message = cli("scan", tmp_path / "cut.sqsh", status=2).stderr
    assert f"1,000 of {len(data):,} bytes" in message and message.count("cut.sqsh") == 1


def test_an_encrypted_file_is_named_as_such(small, tmp_path):
    file = squash(small, tmp_path / "plain")
    data = subprocess.check_output(["openssl", "enc", "-aes-256-cbc", "-pbkdf2", "-k", "word", "-in", file])
    assert "encrypted" in refusal(tmp_path / "image.sqsh", data)
    assert "encrypted" in refusal(tmp_path / "image.sqsh", b"LUKS\xba\xbe\0\2" + bytes(1000))


def test_crafted_tables_are_refused(small, tmp_path):
    data = squash(small, tmp_path / "whole", *PLAIN).read_bytes()

    def altered(position, value):
        return refusal(tmp_path / "image", data[:position] + value + data[position + len(value) :])

    name = data.rindex(b"inner")
    assert "loop" in altered(name - 8, data[32:34])  # the root's inode
    assert "impossible or repeated name" in altered(name, b"../up")
    assert "impossible or repeated name" in altered(data.rindex(b"zebra"), b"first")
    assert "limit of 4,000,000 entries" in altered(4, b"\xff" * 4)
    assert "version 4.0" in altered(28, b"\3")
    assert "unknown compressor 9" in altered(20, b"\x09")
    assert "block size" in altered(12, b"\1")


def test_a_huge_sparse_file_costs_nothing_unless_it_must_be_read(tmp_path):
    (tmp_path / "root/usr/lib").mkdir(parents=True)
    (tmp_path / "root/usr/lib/libnccl.so.2").write_bytes(b"\1" * 5000)
    (tmp_path / "root/usr/lib/lastlog.data").write_bytes(b"\2" * 6000)
    for name in ("libnccl.so.2", "lastlog.data"):  # for an extended inode, whose size has 64 bits
        os.setxattr(tmp_path / "root/usr/lib" / name, "user.key", b"value")
    data = squash(tmp_path / "root", tmp_path / "image", *PLAIN, "-b", "4096").read_bytes()

    def grown(size):
        assert data.count(struct.pack("<Q", size)) == 1
        return data.replace(struct.pack("<Q", size), struct.pack("<Q", 1 << 40))

    (tmp_path / "image").write_bytes(grown(6000))
    assert imagelint.scan(tmp_path / "image").unchecked == []
    assert "expand past the limit" in refusal(tmp_path / "image", grown(5000))


def test_the_cache_serves_only_the_very_same_file(small, tmp_path, monkeypatch):
    file = squash(small, tmp_path / "image", *PLAIN)
    walks, walk = [], squashfs.SquashFiles.walk
    monkeypatch.setattr(squashfs.SquashFiles, "walk", lambda self: walks.append(1) or walk(self))

    def scan():
        return imagelint.scan(file).objects, len(walks)

    monkeypatch.setattr(squashfs, "SETTLED_SECONDS", 3600)
    assert [scan(), scan()] == [(1, 1), (1, 2)]
    monkeypatch.setattr(squashfs, "SETTLED_SECONDS", 0)
    assert [scan(), scan()] == [(1, 3), (1, 3)]
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"\x7fELF", b"text"))  # the same tables, size and inode
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scan() == (0, 4)


def test_other_scans_do_not_import_the_readers(small):
    code = f"import imagelint, sys; imagelint.scan({f'dir:{small}'!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "imagelint.inspection" in modules
    assert not [name for name in modules if "cluster" in name or name.endswith((".stored", "lzallright"))]
