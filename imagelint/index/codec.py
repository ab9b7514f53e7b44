"""A layer's index as bytes, for the cache and for the way back from a worker."""

from __future__ import annotations

import msgspec

from imagelint.elf.packing import zstd
from imagelint.index.model import OTHER, Entry, LayerIndex

# Raise this with any change to what is extracted or how it is stored: it is part of every cache key.
EXTRACTOR_VERSION = 1

_Place = tuple[str, str]  # directory and name


class _Stored(msgspec.Struct, array_like=True):
    index: LayerIndex
    hard_links: list[tuple[_Place, _Place]]  # each further name of an inode, and its first


def encode_index(index: LayerIndex) -> bytes:
    first_places: dict[Entry, _Place] = {}
    hard_links = []
    directories = {}
    stand_in = Entry(OTHER)
    for directory, children in index.directories.items():
        directories[directory] = stored = dict(children)
        for name, entry in children.items():
            place = directory, name
            if (first := first_places.setdefault(entry, place)) is not place:
                hard_links.append((place, first))
                stored[name] = stand_in
    stored_index = msgspec.structs.replace(index, directories=directories)
    return zstd.compress(msgspec.msgpack.encode(_Stored(stored_index, hard_links)), 1)


def decode_index(data: bytes) -> LayerIndex:
    stored = msgspec.msgpack.decode(zstd.decompress(data), type=_Stored)
    directories = stored.index.directories
    for (directory, name), (first_directory, first_name) in stored.hard_links:
        directories[directory][name] = directories[first_directory][first_name]
    return stored.index
