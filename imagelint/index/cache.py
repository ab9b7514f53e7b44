"""Results on disk, by the content that they came from. Whatever goes wrong here is only a miss."""

from __future__ import annotations

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from isal.isal_zlib import crc32

from imagelint.index.codec import EXTRACTOR_VERSION
from imagelint.version import __version__

DEFAULT_MAX_BYTES = 2 << 30
_BLOCK = 4096  # what the smallest file takes on disk
_ABANDONED_SECONDS = 3600
# Nothing else in the directory is ever counted or removed.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(?P<kind>index|file|stamp)(?P<partial>\.[0-9a-f]{16}\.partial)?")


class CacheInfo(NamedTuple):
    directory: Path
    layers: int
    size: int  # in bytes
    max_size: int


class _Item(NamedTuple):
    used: float
    size: int
    path: str
    kind: str
    partial: bool


def cache_key(kind: str, *parts: object) -> str:
    """Name a record. Its parts must include a digest that was verified."""
    identity = msgspec.msgpack.encode((__version__, EXTRACTOR_VERSION, parts))
    return f"{hashlib.sha256(identity).hexdigest()}.{kind}"


def _checksum(key: str, data: bytes) -> bytes:
    return crc32(data, crc32(key.encode())).to_bytes(4) + len(data).to_bytes(8)


class LayerCache:
    """Needs no lock: a record appears whole, by renaming, and is checked when read."""

    def __init__(self, directory: Path | None = None, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        if directory is None:
            import platformdirs

            directory = platformdirs.user_cache_path("imagelint")
        self.directory = Path(directory)
        self.max_bytes = max_bytes
        self._records = self.directory / "layers"
        self._grown = False

    def get(self, key: str) -> bytes | None:
        path = self._records / key
        try:
            with path.open("rb") as file:
                checksum, data = file.read(12), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str, data: bytes) -> None:
        partial = self._records / f"{key}.{os.urandom(8).hex()}.partial"
        try:
            # Records hold scripts and settings from images that may be private.
            self._records.mkdir(mode=0o700, parents=True, exist_ok=True)
            with partial.open("xb") as file:
                file.write(_checksum(key, data))
                file.write(data)
            partial.replace(self._records / key)
            self._grown = True
        except OSError:
            pass
        finally:
            with suppress(OSError):
                partial.unlink()

    def trim(self) -> None:
        """Get back under the size bound, if anything was added."""
        if self._grown:
            self._grown = False
            self.prune(self.max_bytes)

    def info(self) -> CacheInfo:
        return self._summary(self._items())

    def prune(self, max_bytes: int = 0) -> CacheInfo:
        """Remove the least recently used records until the rest fit, by default all. Return what went."""
        items = sorted(self._items())
        excess = sum(item.size for item in items) - max_bytes
        removed = []
        for item in items:
            if excess > 0 or (item.partial and item.used < time.time() - _ABANDONED_SECONDS):
                with suppress(OSError):
                    os.unlink(item.path)
                    removed.append(item)
                    excess -= item.size
        return self._summary(removed)

    def _summary(self, items: list[_Item]) -> CacheInfo:
        layers = sum(item.kind == "index" and not item.partial for item in items)
        return CacheInfo(self.directory, layers, sum(item.size for item in items), self.max_bytes)

    def _items(self) -> list[_Item]:
        items = []
        with suppress(OSError), os.scandir(self._records) as listing:
            for file in listing:
                if own := _OWN_FILE.fullmatch(file.name):
                    with suppress(OSError):  # another scan may have removed it
                        status = file.stat(follow_symlinks=False)
                        size = max(status.st_size, _BLOCK)
                        items.append(
                            _Item(status.st_mtime, size, file.path, own["kind"], bool(own["partial"]))
                        )
        return items
