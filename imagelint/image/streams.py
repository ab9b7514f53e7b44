"""Small adapters between readers."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from imagelint.errors import LayerError
from imagelint.image.model import Reader

CHUNK = 1 << 20


def chunks(reader: Reader) -> Iterator[bytes]:
    while chunk := reader.read(CHUNK):
        yield chunk


def read_up_to(reader: Reader, size: int) -> bytes:
    """Read `size` bytes, or fewer only at the end."""
    parts = []
    while size > 0 and (part := reader.read(min(size, CHUNK))):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def compression_of(head: bytes) -> str:
    """Name the compression that starts with these bytes, or return ""."""
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head.startswith(b"\x28\xb5\x2f\xfd") or (head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
        return "zstd"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    return "bzip2" if head.startswith(b"BZh") and head[4:10] == b"1AY&SY" else ""


def inflated(compression: str, reader: Reader, what: str) -> Reader:
    """The plain bytes of a compressed stream. Damage is a LayerError about `what`."""
    file: Any = ForwardFile(reader)
    plain: Reader
    damage: Any = OSError
    if compression == "gzip":
        from isal import igzip, isal_zlib

        plain, damage = igzip.IGzipFile(fileobj=file, mode="rb"), isal_zlib.error  # type: ignore[no-untyped-call]
    elif compression == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        plain, damage = zstd.ZstdFile(file), zstd.ZstdError
    elif compression == "xz":
        import lzma

        plain, damage = lzma.LZMAFile(file), lzma.LZMAError  # noqa: SIM115
    else:
        import bz2

        plain = bz2.BZ2File(file)

    def read() -> Iterator[bytes]:
        try:
            yield from chunks(plain)
        except (OSError, EOFError, damage) as error:
            raise LayerError(f"{what} is cut or damaged: {error}") from None

    return ChunkReader(read())


class ChunkReader:
    """A `Reader` over an iterator of byte strings."""

    def __init__(self, source: Iterator[bytes]) -> None:
        self._source = source
        self._chunk = b""
        self._offset = 0

    def read(self, size: int, /) -> bytes:
        while self._offset == len(self._chunk):
            chunk = next(self._source, None)
            if chunk is None:
                return b""
            self._chunk, self._offset = chunk, 0
        part = self._chunk[self._offset : self._offset + size]
        self._offset += len(part)
        return part


class ForwardFile:
    """Lets `tarfile` treat a stream as a file, which spares the copies of its stream mode."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._position = 0

    def read(self, size: int, /) -> bytes:
        data = read_up_to(self._reader, size)
        self._position += len(data)
        return data

    def readinto(self, buffer: memoryview, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, /) -> int:
        while self._position < offset and self.read(min(offset - self._position, CHUNK)):
            pass
        return self._position


class Slice:
    """The next `size` bytes of a reader."""

    def __init__(self, reader: Reader, size: int) -> None:
        self._reader = reader
        self._left = size

    def read(self, size: int, /) -> bytes:
        data = self._reader.read(min(size, self._left)) if self._left else b""
        self._left -= len(data)
        return data
