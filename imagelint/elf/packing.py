"""Symbol names, compressed. They are most of what an index holds, and most are never looked at."""

from __future__ import annotations

import sys
from collections.abc import Iterable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["contains", "pack", "unpack", "zstd"]

_compressor = zstd.ZstdCompressor(1)  # setting one up costs more than packing a typical table


def pack(names: Iterable[bytes]) -> bytes:
    joined = b"\0".join((b"", *names, b""))
    return _compressor.compress(joined, _compressor.FLUSH_FRAME) if len(joined) > 1 else b""


def unpack(packed: bytes) -> list[bytes]:
    return zstd.decompress(packed).split(b"\0")[1:-1] if packed else []


def contains(packed: bytes, name: bytes) -> bool:
    return bool(packed) and b"\0" + name + b"\0" in zstd.decompress(packed)
