"""From an image to its merged tree."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from imagelint.elf.packing import zstd
from imagelint.errors import LayerError
from imagelint.image.layer_stream import expected_digest
from imagelint.image.model import Filesystem, Image, Layer
from imagelint.index.cache import Records, cache_key
from imagelint.index.capture import MAX_WHOLE
from imagelint.index.executor import Executor
from imagelint.index.export import read_again
from imagelint.index.filesystem_layer import SeekingSource
from imagelint.index.indexer import index_layers
from imagelint.index.model import CaptureRules, Entry, LayerIndex
from imagelint.index.paths import split
from imagelint.index.tar_layer import read_members
from imagelint.progress import SILENT, Progress
from imagelint.rootfs.tree import Tree
from imagelint.text import printable

MAX_READ = 4 << 30  # at once, from one layer
_MAX_CACHED = 256 << 20  # room for a package database


def build_tree(
    image: Image,
    rules: CaptureRules,
    *,
    cache: Records | None,
    jobs: int | None = None,
    progress: Progress = SILENT,
    executor: Executor | None = None,
) -> Tree:
    indexes = index_layers(image, rules, cache=cache, jobs=jobs, progress=progress, executor=executor)
    return Tree(indexes, _SecondPass(image, indexes, cache, progress).read)


class _SecondPass:
    """Reads files that turned out to matter only after the layers were merged."""

    def __init__(
        self, image: Image, indexes: Sequence[LayerIndex], cache: Records | None, progress: Progress
    ) -> None:
        self._image, self._indexes, self._cache, self._progress = image, indexes, cache, progress
        self._small: dict[Entry, bytes] = {}

    def read(self, position: int, paths: Collection[str]) -> dict[str, bytes]:
        if position >= len(self._indexes):  # a layer that was put on top later
            return {}
        layer, directories = self._image.layers[position], self._indexes[position].directories
        entries = {path: directories[split(path)[0]][split(path)[1]] for path in paths}
        if sum(entry.size for entry in set(entries.values())) > MAX_READ:
            largest = printable(max(entries, key=lambda path: entries[path].size))
            raise LayerError(f"reading {largest} would pass the limit of {MAX_READ >> 30} GiB at once")
        if isinstance(layer.content, Filesystem):
            contents = {}
            for path, entry in entries.items():
                # The index already lists a file that cannot be opened as unreadable.
                with suppress(OSError), layer.content.open(path) as file:
                    contents[path] = SeekingSource(file, entry.size).fetch(0, entry.size)
            return contents
        found = self._from_tar(layer, set(entries.values()))
        return {path: found[entry] for path, entry in entries.items()}

    def _from_tar(self, layer: Layer, entries: set[Entry]) -> dict[Entry, bytes]:
        digest = expected_digest(layer)
        cache = self._cache if digest else None
        found = {entry: self._small[entry] for entry in entries if entry in self._small}
        for entry in entries - found.keys():
            if cache and (packed := cache.get(cache_key("file", digest, entry.offset))):
                found[entry] = zstd.decompress(packed)
        if missing := {entry.offset: entry for entry in entries - found.keys()}:
            self._progress.begin("Reading a layer again", layer.size)
            contents = read_again(self._image, layer, self._progress.advance, partial(read_members, missing))
            for offset, entry in missing.items():
                found[entry] = contents[offset]
                if cache and entry.size <= (MAX_WHOLE if entry.elf else _MAX_CACHED):
                    cache.put(cache_key("file", digest, offset), zstd.compress(contents[offset], 1))
            if cache:
                cache.trim()
        self._small |= {entry: data for entry, data in found.items() if entry.size <= MAX_WHOLE}
        return found
