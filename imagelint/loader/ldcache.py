"""Reads and writes /etc/ld.so.cache."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from imagelint.rootfs.tree import Tree
from imagelint.text import decode

CACHE_PATH = "/etc/ld.so.cache"

_OLD_MAGIC = b"ld.so-1.7.0"
_NEW_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = "20sIIB3xI12x"  # magic, entries, size of strings, byte order, offset of extensions
_HEADER_SIZE = 48
_ENTRY = "iIIIQ"  # flags, name, path, kernel version, hwcap
_ENTRY_SIZE = 24
_LITTLE, _BIG = 2, 3
_EXTENSION_MAGIC = 0xEAA42174
_HWCAPS_TAG = 1
_NAMED_HWCAP = 1 << 62  # the low half is then an index into the hwcaps names
_ISA_LEVEL = 0x3FF << 32
_MAX_STRING = 4096  # PATH_MAX

_ESCAPED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")
_DIGITS = re.compile("0*([0-9]+)")


class CacheEntry(NamedTuple):
    name: str
    path: str
    flags: int  # the kind of library: see Architecture.cache_flags
    hwcap: int = 0  # the legacy subdirectories in its path, as bits
    hwcaps: str | None = None  # its subdirectory of glibc-hwcaps


def name_order(name: str, signed_char: bool = False) -> str:
    """Return a key that sorts as glibc compares names: digit runs by value, and above other characters."""
    if not name.isascii() or "\\" in name:
        prefix = "\0" if signed_char else ""
        name = "".join(prefix + chr(byte) if byte > 127 else chr(byte) for byte in _encode(name))
    parts = _DIGITS.split(name)
    parts[1::2] = [chr(256 + len(digits)) + digits for digits in parts[1::2]]
    return "".join(parts) + "\1"


class LdCache:
    """Entries are in file order, which is the order of preference."""

    def __init__(self, entries: Iterable[CacheEntry] = (), little_endian: bool = True) -> None:
        self.entries = tuple(entries)
        self.little_endian = little_endian

    @classmethod
    def of(cls, tree: Tree) -> LdCache:
        """Return the cache that an image ships."""
        return cls.parse(tree.read([CACHE_PATH]).get(CACHE_PATH, b""))

    @classmethod
    def parse(cls, data: bytes) -> LdCache:
        """Read any format. What the loader would ignore gives no entries."""
        try:
            if data.startswith(_NEW_MAGIC):
                return _parse_new(data, 0)
            if data.startswith(_OLD_MAGIC):
                return _parse_old(data)
        except struct.error:
            pass
        return cls()

    def named(self, name: str) -> Sequence[CacheEntry]:
        return self._by_name.get(name, ())

    @cached_property
    def _by_name(self) -> dict[str, list[CacheEntry]]:
        by_name: dict[str, list[CacheEntry]] = {}
        for entry in self.entries:
            by_name.setdefault(entry.name, []).append(entry)
        return by_name

    def to_bytes(self) -> bytes:
        """Write the new format, which every glibc since 2.2 reads. The entries must be sorted already."""
        order = "<" if self.little_endian else ">"
        strings_start = _HEADER_SIZE + _ENTRY_SIZE * len(self.entries)
        strings = bytearray()
        offsets: dict[str, int] = {}

        def offset_of(text: str) -> int:
            if text not in offsets:
                offsets[text] = strings_start + len(strings)
                strings.extend(_encode(text) + b"\0")
            return offsets[text]

        subdirectories = sorted({entry.hwcaps for entry in self.entries if entry.hwcaps is not None})
        table = bytearray()
        for name, path, flags, hwcap, hwcaps in self.entries:
            if hwcaps is not None:
                hwcap = _NAMED_HWCAP | subdirectories.index(hwcaps)
            table += struct.pack(order + _ENTRY, flags, offset_of(name), offset_of(path), 0, hwcap)
        names = [offset_of(name) for name in subdirectories]

        extension, extension_start = b"", 0
        if names:
            padding = bytes(-len(strings) % 4)
            extension_start = strings_start + len(strings) + len(padding)
            section = (_HWCAPS_TAG, 0, extension_start + 24, 4 * len(names))
            extension = padding + struct.pack(
                f"{order}{6 + len(names)}I", _EXTENSION_MAGIC, 1, *section, *names
            )
        byte_order = _LITTLE if self.little_endian else _BIG
        header = struct.pack(
            order + _HEADER, _NEW_MAGIC, len(self.entries), len(strings), byte_order, extension_start
        )
        return b"".join((header, table, strings, extension))


def _encode(text: str) -> bytes:
    """Undo `decode`, so that a name which is not UTF-8 still leads to its file."""
    return _ESCAPED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), text.encode(errors="surrogateescape"))


def _string(data: bytes, offset: int) -> str | None:
    end = data.find(b"\0", offset, offset + _MAX_STRING)
    return None if end < 0 else decode(data[offset:end])


def _guess_order(data: bytes, count_offset: int) -> str:
    """Older files do not state their byte order. The wrong one makes the count huge."""
    count = data[count_offset : count_offset + 4]
    return "<" if int.from_bytes(count, "little") <= int.from_bytes(count, "big") else ">"


def _records(data: bytes, start: int, count: int, layout: str) -> Iterable[tuple[int, ...]]:
    end = start + count * struct.calcsize(layout)
    if end > len(data):
        raise struct.error("the table is cut")
    return struct.iter_unpack(layout, data[start:end])


def _parse_old(data: bytes) -> LdCache:
    order = _guess_order(data, 12)
    (count,) = struct.unpack_from(order + "I", data, 12)
    end = 16 + 12 * count
    for start in (end + -end % 8, end):
        if data.startswith(_NEW_MAGIC, start):
            return _parse_new(data, start)
    entries = []
    for flags, name_at, path_at in _records(data, 16, count, order + "iII"):
        name, path = _string(data, end + name_at), _string(data, end + path_at)
        if name and path:
            entries.append(CacheEntry(name, path, flags))
    return LdCache(entries, order == "<")


def _parse_new(data: bytes, start: int) -> LdCache:
    stated = struct.unpack_from("B", data, start + 28)[0] & 3
    order = {_LITTLE: "<", _BIG: ">"}.get(stated) or _guess_order(data, start + 20)
    _, count, _, _, extension = struct.unpack_from(order + _HEADER, data, start)
    subdirectories = _hwcaps_names(data, start, extension, order)
    entries = []
    for flags, name_at, path_at, _, hwcap in _records(data, start + _HEADER_SIZE, count, order + _ENTRY):
        name, path = _string(data, start + name_at), _string(data, start + path_at)
        if not name or not path:
            continue
        if (hwcap & ~_ISA_LEVEL) >> 32 != _NAMED_HWCAP >> 32:
            entries.append(CacheEntry(name, path, flags, hwcap))
        elif (index := hwcap & 0xFFFFFFFF) < len(subdirectories):
            entries.append(CacheEntry(name, path, flags, 0, subdirectories[index]))
    return LdCache(entries, order == "<")


def _hwcaps_names(data: bytes, start: int, extension: int, order: str) -> list[str]:
    """A damaged extension costs only the entries that refer to it."""
    try:
        magic, count = struct.unpack_from(order + "II", data, extension)
        if extension and magic == _EXTENSION_MAGIC:
            for tag, _, offset, size in _records(data, extension + 8, count, order + "IIII"):
                if tag == _HWCAPS_TAG:
                    names = _records(data, offset, size // 4, order + "I")
                    return [_string(data, start + name_at) or "" for (name_at,) in names]
    except struct.error:
        pass
    return []
