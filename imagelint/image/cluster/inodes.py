"""The inodes, directories and file contents of a SquashFS."""

from __future__ import annotations

import stat
import struct
from array import array
from itertools import accumulate
from struct import Struct
from typing import NamedTuple

from imagelint.image.cluster.volume import STORED_PLAIN, Cursor, Volume
from imagelint.text import decode

MAX_LISTING = 64 << 20  # one directory: about two million names
MAX_LINK = 4096
MAX_XATTRS = 128 << 10  # of one file
MAX_BLOCKS = 1 << 22  # of one file whose content is needed: 512 GiB at the usual block size

_NONE = 0xFFFFFFFF
# Inode types count from 1. The same follow again in their extended form.
_KINDS = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK, stat.S_IFBLK, stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK)
_XATTR_PREFIXES = ("user.", "trusted.", "security.")
_VALUE_ELSEWHERE = 0x100

_HEADER = Struct("<4H2I")
_DIRECTORY, _EXTENDED_DIRECTORY = Struct("<I4xHH4x"), Struct("<4xII6xHI")
_FILE, _EXTENDED_FILE = Struct("<4I"), Struct("<2Q12x3I")
_LINK = Struct("<4xI")
_RUN, _NAME = Struct("<II4x"), Struct("<H4xH")
_FRAGMENT = Struct("<QI4x")
_XATTR_TABLE, _XATTR_ROW, _XATTR_KEY = Struct("<QI4x"), Struct("<QI4x"), Struct("<HH")
_WORD = Struct("<I")


class Inode(NamedTuple):
    mode: int  # with the file type
    uid: int  # rows of the owner table
    gid: int
    mtime: int
    size: int
    start: int  # of a file's blocks, or a directory's listing
    offset: int  # in its fragment, or in the first block of its listing
    fragment: int
    xattrs: int  # a row of the attribute table
    link: str
    rest: Cursor  # at the sizes of a file's blocks


def read_inode(volume: Volume, reference: int) -> Inode:
    cursor = Cursor.at(volume, volume.super.inode_table, reference)
    number, mode, uid, gid, mtime, _ = cursor.unpack(_HEADER)
    if not 1 <= number <= 2 * len(_KINDS):
        raise volume.damaged(f"an inode has the unknown type {number}")
    extended, kind = number > len(_KINDS), _KINDS[(number - 1) % len(_KINDS)]
    size = start = offset = 0
    fragment = xattrs = _NONE
    link = ""
    if kind == stat.S_IFREG and extended:
        start, size, fragment, offset, xattrs = cursor.unpack(_EXTENDED_FILE)
    elif kind == stat.S_IFREG:
        start, fragment, offset, size = cursor.unpack(_FILE)
    elif kind == stat.S_IFDIR and extended:
        size, start, offset, xattrs = cursor.unpack(_EXTENDED_DIRECTORY)
    elif kind == stat.S_IFDIR:
        start, size, offset = cursor.unpack(_DIRECTORY)
    elif kind == stat.S_IFLNK:
        (size,) = cursor.unpack(_LINK)
        if size > MAX_LINK:
            raise volume.damaged(f"a link's target is longer than {MAX_LINK:,} bytes")
        link = decode(cursor.take(size))
    if size >> 63:
        raise volume.damaged("a file has a negative size")
    return Inode(kind | mode & 0o7777, uid, gid, mtime, size, start, offset, fragment, xattrs, link, cursor)


def read_owner(volume: Volume, row: int) -> int:
    return volume.row(volume.super.id_table, volume.super.ids, row, _WORD)[0]


def read_directory(volume: Volume, inode: Inode) -> dict[str, int]:
    """Return each name with the reference of its inode."""
    length = inode.size - 3  # the size counts "." and "..", which are not stored
    if length <= 0:
        return {}
    if length > MAX_LISTING:
        raise volume.failure(f"a directory's listing is larger than the limit of {MAX_LISTING >> 20} MiB")
    listing = Cursor(volume, volume.super.directory_table + inode.start, inode.offset).take(length)
    children: dict[str, int] = {}
    at = 0
    try:
        while at < length:
            last, block = _RUN.unpack_from(listing, at)
            at += _RUN.size
            for _ in range(last + 1):
                offset, extra = _NAME.unpack_from(listing, at)
                start = at + _NAME.size
                at = start + extra + 1
                name = decode(listing[start:at])
                if at > length or name in children or name in (".", "..") or "/" in name or "\0" in name:
                    raise volume.damaged(f"a directory lists the impossible or repeated name {name[:80]!a}")
                children[name] = block << 16 | offset
    except struct.error:
        raise volume.damaged("a directory's listing ends inside a record") from None
    return children


def read_xattrs(volume: Volume, row: int) -> dict[str, bytes] | None:
    table = volume.super.xattr_table
    if row == _NONE or table >> 63:
        return None
    start, rows = _XATTR_TABLE.unpack(volume.read(table, _XATTR_TABLE.size))
    reference, count = volume.row(table + _XATTR_TABLE.size, rows, row, _XATTR_ROW)
    left = MAX_XATTRS

    def take(cursor: Cursor, length: int) -> bytes:
        nonlocal left
        left -= length + 32
        if left < 0:
            raise volume.failure(f"a file's attributes pass the limit of {MAX_XATTRS >> 10} KiB")
        return cursor.take(length)

    found = {}
    cursor = Cursor.at(volume, start, reference)
    for _ in range(count):
        kind, length = cursor.unpack(_XATTR_KEY)
        name = decode(take(cursor, length))
        value = take(cursor, *cursor.unpack(_WORD))
        if kind & _VALUE_ELSEWHERE:
            shared = Cursor.at(volume, start, int.from_bytes(value, "little"))
            value = take(shared, *shared.unpack(_WORD))
        if (prefix := kind & 0xFF) < len(_XATTR_PREFIXES):
            found[_XATTR_PREFIXES[prefix] + name] = value
    return found or None


class FileReader:
    """Reads only the blocks that are asked for. A read ends at the end of a block."""

    def __init__(self, volume: Volume, inode: Inode) -> None:
        self._volume, self._inode = volume, inode
        self._block_size = size = volume.super.block_size
        self._blocks = -(-inode.size // size) if inode.fragment == _NONE else inode.size // size
        self._position = 0
        # Most files are left after their first bytes, so the other blocks are located later.
        self._sizes = array("I", inode.rest.unpack(_WORD) if self._blocks else ())
        self._starts = array("Q", [0])

    def seek(self, offset: int, /) -> int:
        self._position = offset
        return offset

    def read(self, size: int, /) -> bytes:
        volume, inode = self._volume, self._inode
        block, start = divmod(self._position, self._block_size)
        length = min(size, self._block_size - start, inode.size - self._position)
        if length <= 0:
            return b""
        self._position += length
        if block == self._blocks:
            table = volume.super.fragment_table
            position, stored = volume.row(table, volume.super.fragments, inode.fragment, _FRAGMENT)
            return volume.data(position, stored, inode.offset + start, length)
        if block >= len(self._sizes):
            self._locate_blocks()
        return volume.data(inode.start + self._starts[block], self._sizes[block], start, length)

    def _locate_blocks(self) -> None:
        self._volume.spend(self._inode.size)
        if self._blocks > MAX_BLOCKS:
            raise self._volume.failure(f"a file has more than the limit of {MAX_BLOCKS:,} blocks")
        self._sizes.extend(self._inode.rest.unpack(Struct(f"<{self._blocks - 1}I")))
        self._starts = array("Q", accumulate((size & ~STORED_PLAIN for size in self._sizes), initial=0))
