"""Results on disk, by the content that they came from. Whatever goes wrong here is only a miss."""

from __future__ import annotations

import hashlib
import os
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from isal.isal_zlib import crc32

from imagelint.index.codec import EXTRACTOR_VERSION, decode_index
from imagelint.index.model import LayerIndex
from imagelint.version import __version__

DEFAULT_MAX_BYTES = 2 << 30
PREFIX_LENGTH = 16
_BLOCK = 4096  # what the smallest file takes on disk
_ABANDONED_SECONDS = 3600
# Nothing else in the directory is ever counted or removed.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(?P<kind>index|file|stamp)(?P<partial>\.[0-9a-f]{16}\.partial)?")


class CacheInfo(NamedTuple):
    directory: Path
    layers: int
    size: int  # in bytes
    max_size: int
    problem: str | None = None  # why pruning could not remove a record


class _Item(NamedTuple):
    used: float
    size: int
    path: str
    kind: str
    partial: bool


def cache_key(kind: str, digest: object, *parts: object) -> str:
    """Name a record of a layer whose digest was verified."""
    return f"{layer_prefix(digest)}{_hash(digest, *parts)[PREFIX_LENGTH:]}.{kind}"


def layer_prefix(digest: object) -> str:
    """Return how the keys of all records of one layer begin."""
    return _hash(digest)[:PREFIX_LENGTH]


def _hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode((__version__, EXTRACTOR_VERSION, parts))).hexdigest()


def _checksum(key: str, data: bytes) -> bytes:
    return crc32(data, crc32(key.encode())).to_bytes(4) + len(data).to_bytes(8)


class Records(ABC):
    """Where what was read from layers is kept."""

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, data: bytes) -> bool:
        """Tell whether the record was kept."""

    def index(self, key: str) -> LayerIndex | None:
        data = self.get(key)
        try:
            return None if data is None else decode_index(data)
        except msgspec.DecodeError:  # written by a build with other fields
            return None

    def trim(self) -> None:  # noqa: B027
        """Get back under a size bound, if there is one."""


class LayerCache(Records):
    """Needs no lock: a record appears whole, by renaming, and is checked when read."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, max_bytes: int | None = None) -> None:
        if not directory:
            import platformdirs

            directory = platformdirs.user_cache_path("imagelint")
        self.directory = Path(os.path.expanduser(directory))
        self.max_bytes = DEFAULT_MAX_BYTES if max_bytes is None else max_bytes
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

    def put(self, key: str, data: bytes) -> bool:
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
            return False
        finally:
            with suppress(OSError):
                partial.unlink()
        return True

    def listed(self, kind: str) -> list[str]:
        """Return the key of every record of one kind."""
        try:
            return [name for name in os.listdir(self._records) if name.endswith(f".{kind}")]
        except OSError:
            return []

    def trim(self) -> None:
        if self._grown:
            self._grown = False
            self.prune(self.max_bytes)

    def info(self) -> CacheInfo:
        return self._summary(self._items())

    def prune(self, max_bytes: int = 0) -> CacheInfo:
        """Remove the least recently used records until the rest fit, by default all. Return what went."""
        items = sorted(self._items())
        excess = sum(item.size for item in items) - max_bytes
        removed, problem = [], None
        for item in items:
            if excess > 0 or (item.partial and item.used < time.time() - _ABANDONED_SECONDS):
                try:
                    Path(item.path).unlink(missing_ok=True)  # another scan may be pruning too
                except OSError as error:
                    problem = error.strerror
                else:
                    removed.append(item)
                    excess -= item.size
        return self._summary(removed)._replace(problem=problem)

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
