import io
import subprocess
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.errors import LayerError
from imagelint.index import builder, tar
from imagelint.index.indexer import index_tar
from imagelint.index.model import CaptureRules, Probe
from tests.index.layers import NO_RULES, tree_of
from tests.support.images import Hardlink, Symlink, layer_tar

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
names = st.lists(st.text("abé 日", min_size=1, max_size=40), min_size=1, max_size=5).map("/".join)


@quick
@given(
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]),
    st.lists(
        st.tuples(names, st.binary(max_size=1100) | names, st.sampled_from([0, 1000, 1 << 31])), max_size=5
    ),
    st.integers(1, 3000),
)
def test_reads_what_tarfile_writes_in_chunks_of_any_size(form, items, chunk):
    data, expected = b"", []
    for name, value, uid in items:
        info = tarfile.TarInfo(name)
        info.uid, content = uid, b""
        if isinstance(value, str):
            info.type, info.linkname = tarfile.SYMTYPE, value
        else:
            info.size, content = len(value), value
        with suppress(ValueError):  # ustar cannot hold everything
            data += info.tobuf(form, "utf-8") + content + bytes(-len(content) % 512)
            expected.append((name, info.linkname, uid, content))
    members = tar.members(data[at : at + chunk] for at in range(0, len(data), chunk))
    assert [(m.name, m.link, m.uid, m.content.read(m.size)) for m in members] == expected


@quick
@given(st.randoms(use_true_random=True))
def test_damaged_headers_with_right_checksums_give_only_layer_errors(rng):
    data = bytearray(layer_tar({"a/" + "b" * 200: b"x", "c": Symlink("a"), "c/d": b"", "e": Hardlink("c/d")}))
    for _ in range(rng.randint(1, 4)):
        block = 512 * rng.randrange(9)
        at = block + rng.choice([0, 1, 4, 100, 108, 124, 130, 136, 156, 157, 345])
        data[at] = rng.choice(b"\0\x80\xff-./0159xgLKS ")
        if data[block + 257 : block + 262] == b"ustar":
            data[block + 148 : block + 156] = b" " * 8
            data[block + 148 : block + 155] = b"%06o\0" % sum(data[block : block + 512])
    with suppress(LayerError):
        assert all(node.path.startswith("/") for node in tree_of(bytes(data)).walk())


@pytest.mark.parametrize("length", [515, 600, 1024, 1536, 2048])
def test_padding_and_end_blocks_may_be_missing(length):
    assert tree_of(layer_tar({"a": b"abc"})[:length]).text("/a") == "abc"


def test_an_empty_layer_is_valid():
    assert not tree_of(b"").children("/")


TWO = layer_tar({"a": b"abc", "b": b"def"})


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (TWO[:514], "ends inside a"),
        (TWO[:1100], "ends inside the header"),
        (TWO[:1024] + b"c" + TWO[1025:], "byte 1,024 of its tar is damaged"),
        (TWO[:1024] + bytes(512) + TWO[1024:], "damaged"),
        (b"<html>" * 100, "not a tar"),
        ({"a" * (2 << 20): b""}, "past the limit"),
        ({"a" * 5000: b""}, "longer than the limit"),
        ({"d/.wh.": b""}, "names no file"),
        ({"d/.wh...": b""}, "names no file"),
        ({"a": b"", "a/b": b""}, "also makes a file"),
        ({"a": Symlink("a"), "a/b": b""}, "link loop"),
        ({"d/x": b"", "l": Hardlink("d")}, "hard link to the directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_layer_is_refused_by_digest(content, reason):
    with pytest.raises(LayerError, match=f"layer sha256:.*{reason}"):
        tree_of(content)


def test_an_index_cannot_outgrow_its_limit(monkeypatch):
    monkeypatch.setattr(builder, "MAX_MEMORY", 1 << 20)
    with pytest.raises(LayerError, match="limit of 1 MiB"):
        tree_of(layer_tar({"a/" * 2000 + "b": b""}, parents=False))


def test_names_are_cleaned_and_stay_in_the_root():
    tree = tree_of(layer_tar({"./a": b"1", "x/../b": b"2", "../../c": b"3"}, parents=False))
    assert sorted(tree.children("/")) == ["a", "b", "c"]


def test_binary_attributes_and_names_survive():
    info = tarfile.TarInfo("caf\udce9")
    info.pax_headers = {"SCHILY.xattr.security.capability": "\1\0\udcff\n"}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", pax_headers={"path": "ignored"}) as archive:
        archive.addfile(info)
    entry = index_tar(buffer.getvalue(), NO_RULES).directories["/"]["caf\\xe9"]
    assert entry.xattrs == {"security.capability": b"\1\0\xff\n"}


@pytest.mark.parametrize("version", ["0.0", "0.1", "1.0"])
def test_sparse_files_of_gnu_tar_are_expanded(tmp_path, version):
    with (tmp_path / "holes").open("wb") as file:
        for offset in (0, 700_000):
            file.seek(offset)
            file.write(b"data")
        file.truncate(1_000_000)
    (tmp_path / "next").write_text("after")
    command = [
        "tar",
        "-c",
        "--format=pax",
        "--hole-detection=raw",
        f"--sparse-version={version}",
        "holes",
        "next",
    ]
    data = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert len(data) < 100_000
    assert tree_of(data).read(["/holes", "/next"]) == {
        "/holes": (tmp_path / "holes").read_bytes(),
        "/next": b"after",
    }


def test_huge_holes_are_free_to_skip_and_bounded_to_read(monkeypatch):
    monkeypatch.setattr(tar, "BOMB_SIZE", 8 << 20)
    info = tarfile.TarInfo("lastlog")
    info.pax_headers = {"GNU.sparse.size": str(300 << 30), "GNU.sparse.map": "0,0"}
    assert tree_of(info.tobuf()).file("/lastlog").entry.size == 300 << 30
    with pytest.raises(LayerError, match="sparse files expand"):
        tree_of(info.tobuf(), rules=CaptureRules(probes=(Probe("p", ("lastlog",), "x"),)))
