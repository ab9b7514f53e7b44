"""The storage of a SquashFS 4 file system: its superblock, blocks and look-up tables."""

from __future__ import annotations

import os
import struct
import threading
import weakref
from collections import OrderedDict
from typing import NamedTuple

from imagelint.errors import LayerError
from imagelint.image.cluster.codecs import NAMES, codec
from imagelint.image.layer_stream import BOMB_RATIO, BOMB_SIZE
from imagelint.text import printable

MAGIC = b"hsqs"
METADATA_SIZE = 8192
STORED_PLAIN = 1 << 24  # in the size of a data block
_METADATA_PLAIN = 1 << 15
_SUPERBLOCK = struct.Struct("<4s4I6H8Q")
_KEPT_METADATA = 512  # blocks
_KEPT_DATA = 16 << 20  # bytes


class Superblock(NamedTuple):
    magic: bytes
    inodes: int
    created: int
    block_size: int
    fragments: int
    compressor: int
    block_log: int
    flags: int
    ids: int
    major: int
    minor: int
    root: int
    used: int  # the length without padding
    id_table: int
    xattr_table: int
    inode_table: int
    directory_table: int
    fragment_table: int
    export_table: int


class Extent(NamedTuple):
    """Where a file system lies, and the state of its file when it was found."""

    path: str
    offset: int
    size: int
    stamp: tuple[int, ...]


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cut_short(present: int, needed: int) -> str:
    return f"the file is cut short: it has {present:,} of {needed:,} bytes; copy or import it again"


class Volume:
    """Every position is checked, since the file is untrusted."""

    def __init__(self, extent: Extent) -> None:
        self.extent = extent
        try:
            self._file = open(extent.path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self.failure(error.strerror or str(error)) from None
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._metadata: OrderedDict[int, tuple[bytes, int]] = OrderedDict()
        self._data: OrderedDict[tuple[int, int], bytes] = OrderedDict()
        self._end = extent.size
        self.check_unchanged()
        self.super = self._superblock()
        self._end = self.super.used
        self._codec = codec(NAMES[self.super.compressor])
        self._allowance = self._left = max(BOMB_SIZE, BOMB_RATIO * extent.size)

    def failure(self, cause: str) -> LayerError:
        return LayerError(printable(f"{self.extent.path}: {cause}"))

    def damaged(self, what: str) -> LayerError:
        return self.failure(f"the SquashFS is damaged: {what}")

    def check_unchanged(self) -> None:
        if stamp_of(os.fstat(self._file.fileno())) != self.extent.stamp:
            raise self.failure("the file changed while it was read")

    def _superblock(self) -> Superblock:
        offset, size = self.extent.offset, self.extent.size
        if size < _SUPERBLOCK.size:
            raise self.failure("the file is cut short inside its SquashFS header")
        found = Superblock(*_SUPERBLOCK.unpack(self.read(0, _SUPERBLOCK.size)))
        if found.magic not in (MAGIC, MAGIC[::-1]):
            raise self.damaged("its header is missing")
        if (found.magic, found.major, found.minor) != (MAGIC, 4, 0):
            raise self.failure("only version 4.0 of SquashFS is supported, and this is another")
        if not 12 <= found.block_log <= 20 or found.block_size != 1 << found.block_log:
            raise self.damaged("its block size is impossible")
        if found.compressor not in NAMES:
            raise self.failure(f"the SquashFS has the unknown compressor {found.compressor}")
        # A cut through the padding counts too, since the kernel reads whole blocks.
        padded = found.used + -found.used % 4096
        if size < found.used or (found.used < size < padded and size % 1024):
            raise self.failure(cut_short(offset + size, offset + padded))
        return found

    def spend(self, length: int) -> None:
        """Count work. Files can share blocks or be all holes, so a small image could ask for any amount."""
        self._left -= length
        if self._left < 0:
            raise self.failure(f"its files expand past the limit of {self._allowance >> 30:,} GiB")

    def read(self, position: int, length: int) -> bytes:
        if position + length > self._end:
            raise self.damaged("a table points past its end")
        try:
            with self._lock:
                self._file.seek(self.extent.offset + position)
                data = self._file.read(length)
                while len(data) < length and (more := self._file.read(length - len(data))):
                    data += more
        except OSError as error:
            raise self.failure(error.strerror or str(error)) from None
        if len(data) < length:
            raise self.failure("the file became shorter while it was read")
        return data

    def _inflate(self, position: int, length: int, limit: int) -> bytes:
        try:
            data = self._codec.inflate(self.read(position, length), limit)
        except self._codec.error:
            data = b""
        if not 0 < len(data) <= limit:
            raise self.damaged(f"the block at byte {self.extent.offset + position:,} does not decompress")
        self.spend(len(data))
        return data

    def metadata(self, position: int) -> tuple[bytes, int]:
        """Return a block of a table, and the position of the next."""
        if found := self._metadata.get(position):
            return found
        header = int.from_bytes(self.read(position, 2), "little")
        length = header & ~_METADATA_PLAIN
        if not 0 < length <= METADATA_SIZE:
            raise self.damaged(f"the table block at byte {self.extent.offset + position:,} has no valid size")
        if header & _METADATA_PLAIN:
            data = self.read(position + 2, length)
        else:
            data = self._inflate(position + 2, length, METADATA_SIZE)
        found = self._metadata[position] = data, position + 2 + length
        if len(self._metadata) > _KEPT_METADATA:
            self._metadata.popitem(last=False)
        return found

    def data(self, position: int, stored: int, start: int, length: int) -> bytes:
        """Return part of a data block or fragment. `stored` is its size as the tables give it."""
        size = stored & ~STORED_PLAIN
        if size > self.super.block_size:
            raise self.damaged("a block is larger than the block size")
        if not size:  # a hole
            return bytes(length)
        if stored & STORED_PLAIN:
            part = self.read(position + start, length) if start + length <= size else b""
        else:
            if (block := self._data.get((position, size))) is None:
                block = self._data[position, size] = self._inflate(position, size, self.super.block_size)
                if len(self._data) * self.super.block_size > _KEPT_DATA:
                    self._data.popitem(last=False)
            part = block[start : start + length]
        if len(part) < length:
            raise self.damaged("a block is shorter than its file needs")
        return part

    def row(self, table: int, count: int, number: int, shape: struct.Struct) -> tuple[int, ...]:
        """Return one row of the owner, fragment or attribute table."""
        if number >= count:
            raise self.damaged("a file names a row that its table lacks")
        block, offset = divmod(number * shape.size, METADATA_SIZE)
        position = int.from_bytes(self.read(table + 8 * block, 8), "little")
        return Cursor(self, position, offset).unpack(shape)


class Cursor:
    """Reads on through the blocks of a table."""

    __slots__ = ("_block", "_next", "_offset", "_volume")

    def __init__(self, volume: Volume, position: int, offset: int) -> None:
        self._volume = volume
        self._block, self._next = volume.metadata(position)
        self._offset = offset
        if offset > len(self._block):
            raise volume.damaged("a record starts outside its block")

    @classmethod
    def at(cls, volume: Volume, table: int, reference: int) -> Cursor:
        return cls(volume, table + (reference >> 16), reference & 0xFFFF)

    def take(self, length: int) -> bytes:
        start = self._offset
        self._offset += length
        if self._offset <= len(self._block):
            return self._block[start : self._offset]
        parts = [self._block[start:]]
        while self._offset > len(self._block):
            if len(self._block) < METADATA_SIZE:  # only a table's last block is short
                raise self._volume.damaged("a record runs past the end of its table")
            self._offset -= METADATA_SIZE
            self._block, self._next = self._volume.metadata(self._next)
            parts.append(self._block[: self._offset])
        return b"".join(parts)

    def unpack(self, shape: struct.Struct) -> tuple[int, ...]:
        return shape.unpack(self.take(shape.size))
