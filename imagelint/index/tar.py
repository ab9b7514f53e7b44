"""Reads tar headers as Go's reader does, from a stream that only moves forward.

The standard tarfile is several times slower, and stops silently at a damaged header.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from zlib import adler32

import msgspec

from imagelint.image.layer_stream import BOMB_SIZE, CHUNK, MalformedLayer
from imagelint.text import decode

BLOCK = 512
MAX_EXTENSION = 1 << 20  # one PAX header, long name or sparse map; Go's limit too
MAX_EXTENSIONS = 16  # before one entry
MAX_FILE = 1 << 40

REGULAR, HARD_LINK, SYMBOLIC_LINK, CHARACTER_DEVICE, BLOCK_DEVICE, FOLDER, FIFO = b"0123456"
_CONTIGUOUS, _PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK = b"7xgLK"
_EXTENSIONS = frozenset((_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK))
_HEADER = struct.Struct("100s8s8s8s12s12s8sB100s6s66x16s155s12x")
_END = bytes(BLOCK)
_XATTR = b"SCHILY.xattr."


class Cursor:
    """A position in a stream of chunks. Skipping copies nothing."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._at = 0
        self._passed = 0  # bytes before the current chunk

    def tell(self) -> int:
        return self._passed + self._at

    def _next_chunk(self) -> bool:
        self._passed += len(self._chunk)
        self._chunk, self._at = next(self._chunks, b""), 0
        return bool(self._chunk)

    def seek(self, position: int) -> None:
        """Move forward, at most to the end."""
        while position - self._passed > len(self._chunk):
            if not self._next_chunk():
                return
        self._at = position - self._passed

    def pieces(self, length: int) -> Iterator[memoryview]:
        while length and (self._at < len(self._chunk) or self._next_chunk()):
            piece = memoryview(self._chunk)[self._at : self._at + length]
            self._at += len(piece)
            length -= len(piece)
            yield piece

    def read(self, length: int) -> bytes:
        """Return fewer bytes only at the end."""
        start, end = self._at, self._at + length
        if end > len(self._chunk):
            return b"".join(self.pieces(length))
        self._at = end
        return self._chunk[start:end]

    def peek(self, length: int) -> bytes:
        while len(self._chunk) - self._at < length and (more := next(self._chunks, b"")):
            self._passed += self._at
            self._chunk, self._at = self._chunk[self._at :] + more, 0
        return self._chunk[self._at : self._at + length]


class Member(msgspec.Struct, gc=False):
    name: str
    type: int
    mode: int
    uid: int
    gid: int
    mtime: int
    size: int
    link: str
    xattrs: dict[str, bytes] | None
    offset: int  # of the content in the tar
    content: Cursor  # at the content's start, until the next member is read
    zero_device: bool  # character device 0:0, which overlayfs takes for a whiteout


@lru_cache(maxsize=4096)  # modes, owners, dates and checksums repeat
def _number(field: bytes) -> int:
    if field[0] & 0x80:  # base 256
        return int.from_bytes(field, signed=True) if field[0] & 0x40 else int.from_bytes(field[1:])
    return int(field.strip(b" \0").partition(b"\0")[0] or b"0", 8)


def _checksum_holds(header: bytes, field: bytes) -> bool:
    claimed = _number(field)
    # The low half of Adler-32 is one more than the sum of the bytes, at a tenth of the cost of sum().
    if (adler32(header) & 0xFFFF) - (adler32(field) & 0xFFFF) + 8 * 32 == claimed:
        return True
    blanked = header[:148] + b" " * 8 + header[156:]
    return claimed in (sum(blanked), sum(memoryview(blanked).cast("b")))


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data):
        space = data.index(b" ", at, at + 20)
        end = at + int(data[at:space])
        key, equals, value = data[space + 1 : end - 1].partition(b"=")
        if not space < end <= len(data) or not equals or data[end - 1] != ord("\n"):
            raise ValueError
        yield key, value
        at = end


def members(chunks: Iterator[bytes]) -> Iterator[Member]:
    """Yield each entry. End blocks and the last padding may be missing; any other damage is an error."""
    cursor = Cursor(chunks)
    records: list[tuple[bytes, bytes]] = []
    long_names: dict[int, bytes] = {}
    extensions = 0
    hole_budget = iter(range(BOMB_SIZE // CHUNK))  # holes cost nothing unless something reads through them
    while True:
        start = cursor.tell()
        header = cursor.read(BLOCK)
        if not header or (header == _END and not cursor.read(BLOCK).strip(b"\0")):
            if records or long_names:
                raise MalformedLayer("its tar ends between an entry's headers")
            return
        if len(header) < BLOCK:
            raise MalformedLayer(f"its tar ends inside the header at byte {start:,}")
        try:
            name, mode, uid, gid, size, mtime, checksum, kind, link, magic, device, prefix = _HEADER.unpack(
                header
            )
            if not _checksum_holds(header, checksum) or (size := _number(size)) < 0:
                raise ValueError
            if kind in _EXTENSIONS:
                extensions += 1
                if size > MAX_EXTENSION or extensions > MAX_EXTENSIONS:
                    raise MalformedLayer(
                        f"the extended headers at byte {start:,} of its tar are past the limit"
                    )
                data = cursor.read(size)
                if len(data) < size:
                    raise MalformedLayer(f"its tar ends inside the header at byte {start:,}")
                if kind == _PAX:
                    records = list(_pax_records(data))
                elif kind != _GLOBAL_PAX:
                    long_names[kind] = data
                cursor.seek(cursor.tell() + -size % BLOCK)
                continue

            if prefix[0] and magic == b"ustar\0":
                name = prefix.partition(b"\0")[0] + b"/" + name
            uid, gid, mtime = _number(uid), _number(gid), _number(mtime)
            xattrs = None
            pax = None
            if extensions:
                pax = {key: value for key, value in records if value}
                name = long_names.get(_LONG_NAME) or pax.get(b"path", name)
                link = long_names.get(_LONG_LINK) or pax.get(b"linkpath", link)
                uid, gid = int(pax.get(b"uid", uid)), int(pax.get(b"gid", gid))
                size = int(pax.get(b"size", size))
                if b"mtime" in pax:
                    mtime = int(pax[b"mtime"].partition(b".")[0])
                xattrs = {decode(k[len(_XATTR) :]): v for k, v in records if k.startswith(_XATTR)} or None
            name = name.partition(b"\0")[0]
            if kind in (0, _CONTIGUOUS):
                kind = FOLDER if name.endswith(b"/") else REGULAR
            if not REGULAR <= kind <= FIFO:
                raise MalformedLayer(
                    f"{decode(name)} has the tar type {chr(kind)!r}, which no runtime unpacks"
                )
            if kind != REGULAR:
                size = 0
            offset, stored_size, content = cursor.tell(), size, cursor
            if (
                pax
                and kind == REGULAR
                and (real := pax.get(b"GNU.sparse.realsize") or pax.get(b"GNU.sparse.size"))
            ):
                name, size = pax.get(b"GNU.sparse.name", name), int(real)
                parts = _sparse_map(cursor, records, size, stored_size)
                content = Cursor(_expand(cursor, parts, size, hole_budget))
            if min(size, stored_size) < 0 or (abs(uid) | abs(gid) | abs(mtime)) >> 63:
                raise ValueError
            if size > MAX_FILE:
                raise MalformedLayer(f"{decode(name)} is larger than the limit of 1 TiB")
            member = Member(
                decode(name),
                kind,
                _number(mode) & 0o7777,
                uid,
                gid,
                mtime,
                size,
                decode(link.partition(b"\0")[0]) if link[0] else "",
                xattrs,
                offset,
                content,
                kind == CHARACTER_DEVICE and not device.strip(b"0 \0"),
            )
        except ValueError:
            what = "it is not a tar" if start == 0 else f"the header at byte {start:,} of its tar is damaged"
            raise MalformedLayer(what) from None
        yield member
        if extensions:
            records, long_names, extensions = [], {}, 0
        if stored_size:
            end = offset + stored_size
            cursor.seek(end + -end % BLOCK)
            if cursor.tell() < end:
                raise cut_inside(member)


def cut_inside(member: Member) -> MalformedLayer:
    return MalformedLayer(f"its tar ends inside {member.name}")


def _sparse_map(
    cursor: Cursor, records: list[tuple[bytes, bytes]], size: int, stored_size: int
) -> list[tuple[int, int]]:
    """Return the offset and length of each stored part, from any of the three PAX forms."""
    pax = dict(records)
    text = b""
    if pax.get(b"GNU.sparse.major") == b"1":  # the map precedes the data, as lines
        lines, wanted = 0, 1
        while lines < wanted:
            block = cursor.read(BLOCK)
            if not block or len(text) >= MAX_EXTENSION:
                raise ValueError
            text += block
            lines += block.count(b"\n")
            wanted = 1 + 2 * int(text[: text.index(b"\n")])
        fields = text.split(b"\n")[1:wanted]
    elif pax.get(b"GNU.sparse.map"):
        fields = pax[b"GNU.sparse.map"].split(b",")
    else:
        fields = [value for key, value in records if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")]
    parts = list(zip(map(int, fields[::2]), map(int, fields[1::2]), strict=True))
    end = 0
    for offset, length in parts:
        if offset < end or length < 0:
            raise ValueError
        end = offset + length
    if end > size or len(text) + sum(length for _, length in parts) != stored_size:
        raise ValueError
    return parts


def _expand(
    cursor: Cursor, parts: list[tuple[int, int]], size: int, budget: Iterator[int]
) -> Iterator[bytes]:
    zeros = bytes(min(size, CHUNK))
    at = 0
    for offset, length in (*parts, (size, 0)):
        for hole in range(at, offset, CHUNK):
            if offset - hole >= CHUNK and next(budget, None) is None:
                raise MalformedLayer(f"its sparse files expand past the limit of {BOMB_SIZE >> 30} GiB")
            yield zeros[: offset - hole]
        yield from map(bytes, cursor.pieces(length))
        at = offset + length
