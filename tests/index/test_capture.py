import re
import subprocess
from fnmatch import fnmatchcase

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.elf.reader import parse_elf
from imagelint.image.directory import DirectoryFiles
from imagelint.image.model import Layer
from imagelint.index import tar_layer
from imagelint.index.model import CaptureRules, Probe
from imagelint.index.probes import CompiledProbe, Search
from imagelint.index.selection import Selector
from tests.elf.crafted import library
from tests.index.layers import stored, tree_of
from tests.support.images import File, Hardlink

MB = 1 << 20
VERSION = Probe("version", ("lib*.so",), r"version (\d+)", ("version ",))
RULES = CaptureRules(("*.conf",), (VERSION,))
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def facts(elf):
    return msgspec.to_builtins(elf)


@pytest.fixture(params=["tar", "directory"])
def tree_with(request, tmp_path):
    """Both forms of layer must give the same."""

    def make(files):
        layer = stored(files)
        if request.param == "directory":
            subprocess.run(["tar", "-x"], input=layer.content.data, cwd=tmp_path, check=True)
            layer = Layer(DirectoryFiles(tmp_path))
        return tree_of(layer, rules=RULES)

    return make


def test_what_is_kept(tree_with):
    script = "#!/usr/bin/env bash\nexec true\n"
    files = {
        "etc/a.conf": b"kept",
        "etc/big.conf": bytes(4 * MB + 1),
        "bin/shell": script,
        "bin/long": script + "#" * 65536,
        "bin/python": "#! /usr/bin/python3 -u \npass",
        "bin/plain": File(script),
        "var/lib/dpkg/info/a.postinst": script,
    }
    tree = tree_with(files)
    entries = {path: tree.file(f"/{path}").entry for path in files}
    assert {path for path, entry in entries.items() if entry.text} == {"etc/a.conf", "bin/shell"}
    assert (entries["bin/python"].shebang, entries["bin/plain"].shebang) == ("/usr/bin/python3 -u", None)
    assert tree.read(["/etc/big.conf", "/absent", "/etc"]) == {"/etc/big.conf": files["etc/big.conf"]}


def test_a_hard_link_s_name_selects_too(tree_with):
    tree = tree_with({"a": b"version 7", "b.conf": Hardlink("a"), "libc.so": Hardlink("a")})
    entry = tree.file("/a").entry
    assert entry is tree.file("/b.conf").entry
    assert (entry.text, entry.marks) == (b"version 7", {"version": ("7",)})


def test_a_large_library_is_probed_and_read_at_once(tree_with):
    data = library(dynamic_at=5 * MB) + bytes(MB) + b"version 12\0"
    entry = tree_with({"libbig.so": data}).file("/libbig.so").entry
    assert (facts(entry.elf), entry.marks) == (facts(parse_elf(data)), {"version": ("12",)})


def test_unreadable_files_say_why_and_the_rest_go_on(tree_with):
    tree = tree_with({"cut": library(dynamic_at=6 * MB)[: 5 * MB], "junk": b"\x7fELF", "good": library()})
    cut, junk, good = (tree.file(f"/{name}").entry for name in ("cut", "junk", "good"))
    assert cut.elf.truncated and "cut short" in cut.unreadable
    assert junk.elf is None and "shorter" in junk.unreadable
    assert good.elf.soname and good.unreadable is None


@pytest.mark.parametrize(
    ("places", "passes"),
    [
        ({"dynamic_at": 12 * MB}, 1),
        ({"dynamic_at": 8 * MB, "tables_at": 12 * MB}, 1),
        ({"dynamic_at": 12 * MB, "names": [b"%060d" % n for n in range(110_000)]}, 1),
        ({"tables_at": 9 * MB, "dynamic_at": 12 * MB}, 2),
        ({"tables_at": 8 * MB, "dynamic_at": 10 * MB, "headers_at": 12 * MB}, 3),
    ],
)
def test_tables_are_found_wherever_they_lie(places, passes):
    data = library(**places)
    layer = stored({"lib.so": data, "after": b"x"})
    entry = tree_of(layer).file("/lib.so").entry
    assert (facts(entry.elf), entry.unreadable) == (facts(parse_elf(data)), None)
    assert layer.content.opened == passes


def test_a_table_that_stays_out_of_reach_never_looks_clean(monkeypatch):
    monkeypatch.setattr(tar_layer, "MAX_PASSES", 1)
    tree = tree_of({"lib.so": library(tables_at=9 * MB, dynamic_at=12 * MB)})
    assert "scattered" in tree.file("/lib.so").entry.unreadable


def test_a_large_file_after_patchelf_takes_one_pass(tmp_path):
    (tmp_path / "a.c").write_text('__asm__(".text; .globl f; f: .fill 12000000,1,0x90");')
    for command in (
        "gcc -shared a.c",
        "patchelf --set-rpath $ORIGIN/../libs a.out",
        "patchelf --add-needed b.so a.out",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    layer = stored({"a.so": tmp_path / "a.out"})
    elf = tree_of(layer).file("/a.so").entry.elf
    assert (elf.runpath, elf.needed[0], elf.defines(b"f")) == ("$ORIGIN/../libs", "b.so", True)
    assert layer.content.opened == 1


@quick
@given(st.randoms(use_true_random=True), st.integers(500, 60_000))
def test_a_probe_finds_the_same_in_pieces_as_in_the_whole(rng, step):
    words = [b"\n", b"v", b"v1", b"23", b"\nv45", b"." * 3000]
    data = b"".join(rng.choices(words, k=200))
    search = Search([CompiledProbe(Probe("p", (), r"^v(\d+)", ("v",)))])
    for at in range(0, len(data), step):
        search.feed(data[at : at + step])
    expected = tuple(dict.fromkeys(re.findall(r"(?m)^v(\d+)", data.decode())))
    assert (search.finish() or {}).get("p", ()) == expected


def test_matches_are_bounded():
    tree = tree_of({"liba.so": b"".join(b"version %d " % n for n in range(999))}, rules=RULES)
    assert len(tree.file("/liba.so").entry.marks["version"]) == 256


parts = st.lists(st.sampled_from(["a", "b.py", "*", "*.py", "a*", "a\n"]), min_size=1, max_size=3)


@quick
@given(st.lists(st.tuples(st.booleans(), parts), max_size=4), st.lists(parts, max_size=5))
def test_globs_match_the_end_of_a_path_by_components(globs, paths):
    probes = tuple(Probe("p", ("/" * anchored + "/".join(glob),), "") for anchored, glob in globs)
    selector = Selector(CaptureRules(probes=probes))
    for path in paths:
        expected = {
            position
            for position, (anchored, glob) in enumerate(globs)
            if (len(path) == len(glob) if anchored else len(path) >= len(glob))
            and all(map(fnmatchcase, reversed(path), reversed(glob)))
        }
        assert selector.select("/" + "/".join(path[:-1]), path[-1]).probes == expected


@quick
@given(st.lists(st.sampled_from([b"'", b"lib", b".so", b".1", b"\n", b" "])).map(b"".join))
def test_searching_only_lines_with_a_needle_misses_nothing(data):
    def found(*quick_test):
        return Search([CompiledProbe(Probe("p", (), r"'([\w.]*\.so[.\d]*)", *quick_test))]).finish(data)

    assert found((".so",), True) == found()
