"""Carries what was read from layers to the jobs that need it, with or without a cache."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from imagelint.image.layer_stream import expected_digest
from imagelint.image.model import Image
from imagelint.index.cache import PREFIX_LENGTH, LayerCache, Records, cache_key, layer_prefix
from imagelint.index.model import CaptureRules, LayerIndex

IN_MEMORY = 64 << 20


class RunRecords(Records):
    """The cache, and for what it cannot take, memory and then a file that vanishes with the process."""

    def __init__(self, cache: LayerCache | None) -> None:
        self._cache = cache
        self._spool = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._spooled: dict[str, tuple[int, int]] = {}  # offset and length
        self._lock = threading.Lock()  # a pool packs jobs in several threads
        self._files: dict[str, set[str]] = {}  # the keys of files that were read again, by layer
        for key in cache.listed("file") if cache else ():
            self._note(key)

    def _note(self, key: str) -> None:
        if key.endswith(".file"):
            self._files.setdefault(key[:PREFIX_LENGTH], set()).add(key)

    def get(self, key: str) -> bytes | None:
        if key not in self._spooled:
            return self._cache.get(key) if self._cache else None
        offset, length = self._spooled[key]
        try:
            with self._lock:
                self._spool.seek(offset)
                data = self._spool.read(length)
        except OSError:
            return None
        return data if len(data) == length else None

    def put(self, key: str, data: bytes) -> bool:
        self._note(key)
        if self._cache and self._cache.put(key, data):
            return True
        try:
            with self._lock:
                offset = self._spool.seek(0, os.SEEK_END)
                self._spool.write(data)
                self._spool.flush()
        except OSError:
            return False
        self._spooled[key] = offset, len(data)
        return True

    def about(self, image: Image, rules: CaptureRules) -> dict[str, bytes]:
        """Return all that is known of an image's layers."""
        keys = set()
        for digest in map(expected_digest, image.layers):
            keys |= {cache_key("index", digest, rules)} | self._files.get(layer_prefix(digest), set())
        return {key: data for key in keys if (data := self.get(key)) is not None}

    def close(self) -> None:
        with suppress(OSError):  # closing writes out what a full disk refused
            self._spool.close()


class Parcel:
    """Records for one job. They are gathered only when it runs or travels, so waiting jobs hold none."""

    def __init__(self, gather: Callable[[], dict[str, bytes]]) -> None:
        self.open = gather

    def __reduce__(self) -> tuple[type[Parcel], tuple[object]]:
        return Parcel, (partial(dict, self.open()),)


class JobRecords(Records):
    """What a job was given, and what it adds. Its layers were verified before it was made."""

    # The last job's indexes. Related images come in a row, and half of an analysis goes into
    # unpacking symbols, which stay with the index.
    _latest: ClassVar[dict[str, LayerIndex]] = {}

    def __init__(self, given: dict[str, bytes]) -> None:
        self._given = given
        self.added: dict[str, bytes] = {}
        self._indexes = {key: index for key, index in list(self._latest.items()) if key in given}
        JobRecords._latest = self._indexes

    @classmethod
    def forget(cls) -> None:
        cls._latest = {}

    def get(self, key: str) -> bytes | None:
        return b"verified" if key.endswith(".stamp") else self._given.get(key) or self.added.get(key)

    def put(self, key: str, data: bytes) -> bool:
        if not key.endswith(".stamp"):
            self.added[key] = data
        return True

    def index(self, key: str) -> LayerIndex | None:
        if key not in self._indexes and (index := super().index(key)):
            self._indexes[key] = index
        return self._indexes.get(key)
