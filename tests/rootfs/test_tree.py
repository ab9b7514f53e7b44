import errno
import os
import stat
import subprocess
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.index.indexer import index_tar
from imagelint.index.model import DIRECTORY, SYMLINK
from imagelint.rootfs.tree import Tree
from tests.index.layers import NO_RULES, tree_of
from tests.support.images import OPAQUE, WHITEOUT, Directory, Hardlink, Symlink, layer_tar, write_layout

names = st.sampled_from("abc")
targets = st.lists(st.sampled_from(["a", "b", "c", "..", ".", ""]), min_size=1, max_size=4).map("/".join)
leaves = st.binary(min_size=1, max_size=2) | targets.filter(bool).map(Symlink) | st.just(WHITEOUT)


def folders(depth):
    """A directory is a pair: whether it is opaque, and its children."""
    child = leaves | folders(depth - 1) if depth else leaves
    return st.tuples(st.sampled_from([False, False, True]), st.dictionaries(names, child, min_size=1))


layers = folders(2).map(lambda folder: folder[1])
stacks = st.lists(layers, min_size=1, max_size=4)


def examples(count):
    return settings(derandomize=True, deadline=None, max_examples=count, database=None)


def entries(children, prefix=""):
    listed = {}
    for name, child in children.items():
        if isinstance(child, tuple):
            listed[prefix + name] = OPAQUE if child[0] else Directory()
            listed |= entries(child[1], f"{prefix}{name}/")
        else:
            listed[prefix + name] = child
    return listed


def naive_merge(lower, upper):
    merged = dict(lower)
    for name, child in upper.items():
        below = merged.pop(name, None)
        if isinstance(child, tuple):
            merged[name] = (
                False,
                naive_merge(below[1] if isinstance(below, tuple) and not child[0] else {}, child[1]),
            )
        elif child is not WHITEOUT:
            merged[name] = child
    return merged


def listing(tree):
    contents = tree.read(node.path for node in tree.walk())
    return {
        path[1:]: {DIRECTORY: Directory(), SYMLINK: Symlink(entry.link)}.get(entry.kind) or contents[path]
        for path, entry in tree.walk()
    }


def on_disk(root):
    found = {}
    for directory, folders_here, files in os.walk(root):
        for path in (Path(directory, name) for name in folders_here + files):
            value = Symlink(os.readlink(path)) if path.is_symlink() else None
            found[str(path.relative_to(root))] = value or (
                Directory() if path.is_dir() else path.read_bytes()
            )
    return found


@examples(150)
@given(stacks)
def test_merging_agrees_with_a_naive_model(stack):
    trees, states, deleted = [Tree([])], [{}], set()
    for position, layer in enumerate(stack):
        states.append(naive_merge(states[-1], layer))
        trees.append(trees[-1].with_layer(index_tar(layer_tar(entries(layer)), NO_RULES)))
        before, after = ({p for p, v in entries(state).items() if v != Directory()} for state in states[-2:])
        deleted |= {(f"/{path}", position) for path in before - after}
    assert list(map(listing, trees)) == list(map(entries, states))  # also: no earlier tree was changed
    for tree in trees[-1], tree_of(*map(entries, stack)):
        assert listing(tree) == entries(states[-1])
        assert {item for name in "abc" for item in tree.removed(name)} == deleted
        assert set(tree.directories) == {"/"} | {n.path for n in tree.walk() if n.entry.kind == DIRECTORY}
        for node in tree.walk():
            writers = [position for position, layer in enumerate(stack) if node.path[1:] in entries(layer)]
            assert tree.layer_of(node.path) == writers[-1]


@examples(25)
@given(stacks)
def test_merging_agrees_with_umoci(stack):
    with tempfile.TemporaryDirectory() as scratch:
        write_layout(Path(scratch, "image"), list(map(entries, stack)))
        command = ["umoci", "raw", "unpack", "--rootless", "--image", "image:latest", "root"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        assert listing(tree_of(*map(entries, stack))) == on_disk(Path(scratch, "root"))


def open_in_root(root, path):
    """Ask the kernel, through openat2(2) with RESOLVE_IN_ROOT."""
    import ctypes

    how = (ctypes.c_uint64 * 3)(os.O_PATH, 0, 0x10)
    libc = ctypes.CDLL(None, use_errno=True)
    while (found := libc.syscall(437, root, path.encode(), how, ctypes.c_size_t(24))) < 0:
        if ctypes.get_errno() != errno.EAGAIN:  # which any rename on the machine can cause
            return ctypes.get_errno()
    try:
        return os.fstat(found).st_ino
    finally:
        os.close(found)


@examples(100)
@given(layers, st.lists(targets, min_size=8, max_size=8))
def test_look_ups_agree_with_the_kernel(layer, paths):
    listed = entries(naive_merge({}, layer))
    tree = tree_of(listed)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "-xP"], input=layer_tar(listed), cwd=scratch, check=True)
        root = os.open(scratch, os.O_PATH)
        for path in (f"/{path}" for path in (*paths, *listed)):
            found = tree.lookup(path)
            if not isinstance(found, int):
                status = os.lstat(scratch + found.path)
                assert not stat.S_ISLNK(status.st_mode)
                found = status.st_ino
            assert found == open_in_root(root, path)
        os.close(root)


def test_forty_links_is_the_limit_whatever_was_looked_up_before():
    chain = {"0": b"end"} | {str(n): Symlink(str(n - 1)) for n in range(1, 42)}
    for order in (["/41", "/40"], ["/40", "/41"]):
        tree = tree_of(chain)
        found = {path: tree.lookup(path) for path in order}
        assert (found["/41"], found["/40"].path) == (errno.ELOOP, "/0")
    assert tree.lookup("/." * 3000) == errno.ENAMETOOLONG


def test_entries_below_a_link_follow_it_only_in_the_same_layer():
    base = {"usr/lib/a": b"a", "lib": Symlink("usr/lib")}
    assert tree_of(base | {"lib/b": b"b"}).text("/usr/lib/b") == "b"
    tree = tree_of(base, layer_tar({"lib/b": b"b"}, parents=False))
    assert (list(tree.children("/lib")), list(tree.children("/usr/lib"))) == (["b"], ["a"])
    assert tree.runtime_dependent() == [("/lib", 1)]


def test_a_whiteout_spares_its_own_layer_in_any_order():
    tree = tree_of(
        {"d/old": b"1", "x": b"1"}, {"d/new": b"2", "d/.wh..wh..opq": b"", ".wh.x": b"", "x": b"2"}
    )
    assert listing(tree) == {"d": Directory(), "d/new": b"2", "x": b"2"}


def test_a_directory_after_its_own_whiteout_shows_the_lower_one_as_in_overlayfs():
    tree = tree_of({"d/old": b"1"}, {".wh.d": b"", "d/new": b"2"})
    assert (sorted(tree.children("/d")), tree.runtime_dependent()) == (["new", "old"], [("/d", 1)])


def test_hard_links_keep_their_content():
    tree = tree_of(
        layer_tar({"a": b"old", "b": Hardlink("a"), "./a": b"new", "usr/c": b"low", "lib": Symlink("usr")}),
        {"d": Hardlink("lib/c"), "e": Hardlink("d"), "broken": Hardlink("absent")},
        {"usr/c": WHITEOUT},
    )
    assert [tree.text(f"/{name}") for name in "abde"] == ["new", "old", "low", "low"]
    assert "hard link to /absent" in tree.file("/broken").entry.unreadable
