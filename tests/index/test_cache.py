import gzip
import io
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from imagelint.errors import LayerError
from imagelint.image.model import Image, Layer
from imagelint.image.stores import FileBlob
from imagelint.index.cache import LayerCache, cache_key
from imagelint.index.model import CaptureRules
from imagelint.rootfs.build import build_tree
from tests.elf.crafted import library
from tests.index.layers import NO_RULES, Counter, MemoryBlob, stored, tree_of
from tests.support.images import Hardlink, layer_tar, sha256

FILES = {"lib/a.so": library(), "lib/b.so": Hardlink("lib/a.so"), "data": b"content"}


@pytest.fixture
def cache(tmp_path):
    return LayerCache(tmp_path / "cache")


def check(tree):
    entry = tree.file("/lib/a.so").entry
    assert entry is tree.file("/lib/b.so").entry
    assert entry.elf.exports.default == {b"answer"}
    assert tree.text("/data") == "content"


def test_a_warm_scan_opens_nothing_even_for_second_reads(cache):
    layer = stored(FILES)
    for _ in range(2):
        check(tree_of(layer, layer, cache=cache))
        assert layer.content.opened == 2
    assert cache.info().layers == 1


def test_other_rules_miss(cache):
    tree_of(FILES, cache=cache)
    assert tree_of(FILES, cache=cache, rules=CaptureRules(("data",))).file("/data").entry.text == b"content"


def test_unverified_content_is_never_stored(cache):
    honest = stored(FILES)
    forged = MemoryBlob(layer_tar({"other": b""}))
    with pytest.raises(LayerError):
        tree_of(replace(honest, content=forged), cache=cache)
    tree_of(Layer(forged), cache=cache)
    assert cache.info().size == 0
    tree_of(Layer(forged, sha256(forged.data), diff_id=honest.digest), cache=cache)
    check(tree_of(honest, cache=cache))


def test_an_altered_local_layer_fails_with_a_warm_cache(cache, tmp_path):
    data = layer_tar(FILES)

    def on_disk(name, content):
        (tmp_path / name).write_bytes(content)
        return Layer(FileBlob(str(tmp_path / name), name, len(data)), sha256(data), size=len(data))

    def bytes_read(*layers):
        progress = Counter()
        tree_of(*layers, cache=cache, progress=progress)
        return progress.done

    first, copy = on_disk("first", data), on_disk("copy", data)
    assert [bytes_read(layer) for layer in (first, first, copy, copy)] == [len(data), 0] * 2
    altered = on_disk("altered", data.replace(b"content", b"CONTENT"))
    for layers in [altered], [first, altered]:
        with pytest.raises(LayerError, match="does not match its digest"):
            bytes_read(*layers)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_damage_is_a_miss(cache, damage):
    layer = stored(FILES)
    check(tree_of(layer, cache=cache))
    for path in cache.directory.glob("*/*"):
        path.write_bytes(damage(path.read_bytes()))
    check(tree_of(layer, cache=cache))
    assert layer.content.opened == 4


def test_a_record_under_another_name_is_a_miss(cache):
    one, other = cache_key("file", 1), cache_key("file", 2)
    cache.put(one, b"data")
    next(cache.directory.glob("*/*")).rename(cache.directory / "layers" / other)
    assert cache.get(other) is None


def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path):
    (tmp_path / "file").touch()
    cache = LayerCache(tmp_path / "file" / "cache")
    check(tree_of(FILES, cache=cache))
    assert cache.info().size == cache.prune().size == 0


def test_a_full_disk_leaves_nothing_half_written(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        tree = tree_of(FILES, cache=cache)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.info().size == 0
    check(tree)


def test_scans_share_a_cache_while_it_is_pruned(cache):
    def scan(_):
        check(tree_of(FILES, cache=LayerCache(cache.directory, max_bytes=5000)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(scan, range(40)))


def test_pruning_takes_the_least_recently_used_and_only_its_own(cache):
    keys = [cache_key("index", number) for number in range(3)]
    for age, key in enumerate(keys):
        cache.put(key, bytes(10_000))
        os.utime(cache.directory / "layers" / key, (age, age))
    stranger = cache.directory / "layers" / "notes.txt"
    stranger.touch()
    cache.get(keys[0])
    cache.max_bytes = 25_000
    cache.trim()
    assert [cache.get(key) is not None for key in keys] == [True, False, True]
    assert (cache.prune().layers, cache.info().size, stranger.exists()) == (2, 0, True)


def test_exported_layers_are_told_apart_by_hash(cache):
    tars = [layer_tar(FILES), layer_tar({"far.so": library(tables_at=9 << 20, dynamic_at=10 << 20)})]
    offered = [b'{"not": "a layer"}', gzip.compress(tars[1], 1), layer_tar({"unwanted": b""}), tars[0]]
    asked = []

    def export(digests):
        asked.append(len(digests))
        yield from map(io.BytesIO, offered)

    image = Image("engine", tuple(Layer(MemoryBlob(b""), diff_id=sha256(tar)) for tar in tars), export=export)
    for _ in range(2):
        tree = build_tree(image, NO_RULES, cache=cache)
        check(tree)
        assert tree.file("/far.so").entry.elf.soname and not tree.file("/unwanted")
        assert asked == [2, 1, 1]
    offered.pop()
    with pytest.raises(LayerError, match=f"{sha256(tars[0])} is absent"):
        build_tree(image, NO_RULES, cache=None)
