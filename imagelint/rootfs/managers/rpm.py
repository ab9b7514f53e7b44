"""rpm's database, in its SQLite, Berkeley DB and ndb forms. All three store the same header blobs."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from imagelint.rootfs.managers.model import Database, Installed, Package, Requirement
from imagelint.rootfs.tree import Tree
from imagelint.text import decode

_NAMES = ("rpmdb.sqlite", "Packages.db", "Packages")
FILES = tuple(f"{home}/{name}" for home in ("/usr/lib/sysimage/rpm", "/var/lib/rpm") for name in _NAMES)

_NAME, _VERSION, _RELEASE, _ARCH, _PROVIDES, _REQUIRES = 1000, 1001, 1002, 1022, 1047, 1049
_DIRECTORY_INDEXES, _BASE_NAMES, _DIRECTORY_NAMES = 1116, 1117, 1118
_HASH_MAGIC = 0x061561
_OVERFLOW_PAGE = 7


def find(tree: Tree) -> Iterator[Database]:
    if node := next(filter(None, map(tree.file, FILES)), None):
        yield Database("rpm", "/", [node.path], _parse)


def _parse(contents: Mapping[str, bytes]) -> Iterator[Installed]:
    for data in contents.values():
        blobs = _sqlite if data.startswith(b"SQLite") else _ndb if data.startswith(b"RpmP") else _berkeley
        with suppress(struct.error):
            for blob in blobs(data):
                with suppress(struct.error, LookupError, ValueError):
                    yield _installed(blob)


def _sqlite(data: bytes) -> Iterator[bytes]:
    import sqlite3

    def only_read(action: int, *_: str | None) -> int:
        # The file is untrusted, and a view in it could compute anything.
        allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    image = bytearray(data)
    image[18:20] = b"\1\1"  # a database in memory cannot be in write-ahead mode
    with suppress(sqlite3.Error), closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(image)
        if database.execute(
            "SELECT 1 FROM sqlite_master WHERE name = 'Packages' AND type = 'table'"
        ).fetchone():
            database.set_authorizer(only_read)
            yield from (
                row[0] for row in database.execute("SELECT blob FROM Packages") if type(row[0]) is bytes
            )


def _ndb(data: bytes) -> Iterator[bytes]:
    (slot_pages,) = struct.unpack_from("<I", data, 12)
    room = len(data)  # slots that overlap must not multiply the work
    for _, package, block, _ in struct.iter_unpack("<4I", data[32 : slot_pages * 4096]):
        if package and block:
            (length,) = struct.unpack_from("<I", data, 16 * block + 12)
            if (room := room - length) >= 0:
                yield data[16 * block + 16 : 16 * block + 16 + length]


def _berkeley(data: bytes) -> Iterator[bytes]:
    """A header is too long for a hash page, so each is one chain of overflow pages."""
    order = "<" if data[12:16] == _HASH_MAGIC.to_bytes(4, "little") else ">"
    magic, page_size = struct.unpack_from(order + "I4xI", data, 12)
    if magic != _HASH_MAGIC or page_size < 512:
        return
    pages, firsts = {}, []
    for number, at in enumerate(range(0, len(data), page_size)):
        previous, following, length, kind = struct.unpack_from(order + "12xII2xHxB", data, at)
        if kind == _OVERFLOW_PAGE:
            pages[number] = memoryview(data)[at + 26 : at + min(26 + length, page_size)], following
            if not previous:
                firsts.append(number)
    for number in firsts:
        parts = []
        while number in pages:
            part, number = pages.pop(number)
            parts.append(part)
        yield b"".join(parts)


def _installed(blob: bytes) -> Installed:
    (count,) = struct.unpack_from(">I", blob)
    store = 8 + 16 * count
    tags = {tag: (store + at, length) for tag, at, length in struct.iter_unpack(">I4xII", blob[8:store])}

    def strings(tag: int) -> list[str]:
        at, length = tags.get(tag, (0, 0))
        return [decode(item) for item in blob[at:].split(b"\0", length)[:length]]

    at, length = tags.get(_DIRECTORY_INDEXES, (0, 0))
    directories = strings(_DIRECTORY_NAMES)
    if max(map(len, directories), default=0) > 4096:
        raise ValueError
    places = zip(struct.unpack_from(f">{length}I", blob, at), strings(_BASE_NAMES), strict=True)
    version = f"{strings(_VERSION)[0]}-{strings(_RELEASE)[0]}"
    return Installed(
        Package("rpm", strings(_NAME)[0], version, "".join(strings(_ARCH))),
        [directories[index] + name for index, name in places],
        # Left out: features of rpm itself, and boolean expressions, which are mostly conditional.
        [[Requirement(name)] for name in strings(_REQUIRES) if not name.startswith(("rpmlib(", "("))],
        [(name, None) for name in strings(_PROVIDES)],
    )
