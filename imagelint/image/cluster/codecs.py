"""SquashFS's compressors. Each library is imported when a file needs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

NAMES = {1: "gzip", 2: "lzma", 3: "lzo", 4: "xz", 5: "lz4", 6: "zstd"}  # as mksquashfs's -comp takes them
_XZ_MEMORY = 64 << 20


class Codec(NamedTuple):
    inflate: Callable[[bytes, int], bytes]  # a block, and the most that it may hold
    error: type[Exception]


def codec(name: str) -> Codec:
    if name == "lzo":
        from lzallright import LZOCompressor, LZOError

        # The size is only a hint, but LZO cannot expand a block more than about 255 times.
        return Codec(LZOCompressor.decompress, LZOError)
    if name == "lz4":
        import cramjam

        def inflate(block: bytes, limit: int) -> bytes:
            buffer = bytearray(limit)
            length = cramjam.lz4.decompress_block_into(block, buffer, limit)
            return bytes(memoryview(buffer)[:length])

        return Codec(inflate, cramjam.DecompressionError)
    if name == "gzip":
        from isal import isal_zlib

        return _streaming(isal_zlib.decompressobj, isal_zlib.error)  # type: ignore[arg-type]
    if name == "zstd":
        from imagelint.elf.packing import zstd

        return _streaming(zstd.ZstdDecompressor, zstd.ZstdError)
    import lzma

    return _streaming(lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY), lzma.LZMAError)


def _streaming(start: Callable[[], Any], error: type[Exception]) -> Codec:
    def inflate(block: bytes, limit: int) -> bytes:
        stream = start()
        data: bytes = stream.decompress(block, limit + 1)
        if not stream.eof:  # so its checksum was not reached
            raise error("it does not end where it should")
        return data

    return Codec(inflate, error)
