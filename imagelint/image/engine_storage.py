"""Reads single layers from a local Docker engine's own storage, where this user may.

`docker save` copies a whole image before it sends a byte, however little of it is wanted. The overlay2
store keeps each layer's files beside a record of its tar headers, and the two give back the tar. The
layout is Docker's private business, so nothing is used unless it has the digest that the engine stated.
"""

from __future__ import annotations

import gzip
import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from imagelint.image import streams
from imagelint.image.directory import DirectoryFiles

_UNUSABLE = (OSError, EOFError, ValueError, zlib.error, msgspec.DecodeError)
_FILE = 1


class _Piece(msgspec.Struct):
    """One line of a tar-split record: a file's name, or the bytes between two files."""

    type: int
    name: str = ""
    name_raw: bytes = b""
    size: int = 0
    payload: bytes | None = None


@dataclass(frozen=True)
class Storage:
    root: Path
    image_id: str
    diff_ids: Sequence[str]

    @classmethod
    def of(cls, url: str, details: dict[str, Any], diff_ids: Sequence[str]) -> Storage | None:
        driver = details.get("GraphDriver") or {}
        top = Path((driver.get("Data") or {}).get("UpperDir") or "")  # ROOT/overlay2/ID/diff
        is_local = url.startswith("unix:") and driver.get("Name") == "overlay2" and len(top.parts) > 3
        return cls(top.parents[2], details["Id"], diff_ids) if is_local else None

    def config(self) -> bytes | None:
        try:
            data = (
                self.root / "image/overlay2/imagedb/content" / self.image_id.replace(":", "/")
            ).read_bytes()
        except OSError:
            return None
        return data if f"sha256:{hashlib.sha256(data).hexdigest()}" == self.image_id else None

    def has(self, diff_id: str) -> bool:
        hasher = hashlib.sha256()
        try:
            for chunk in self.tar(diff_id):
                hasher.update(chunk)
        except _UNUSABLE:
            return False
        return f"sha256:{hasher.hexdigest()}" == diff_id

    def tar(self, diff_id: str) -> Iterator[bytes]:
        chain = self.diff_ids[0]
        for above in self.diff_ids[1 : self.diff_ids.index(diff_id) + 1]:
            chain = "sha256:" + hashlib.sha256(f"{chain} {above}".encode()).hexdigest()
        record = self.root / "image/overlay2/layerdb" / chain.replace(":", "/")
        files = DirectoryFiles(self.root / "overlay2" / (record / "cache-id").read_text() / "diff")
        decode = msgspec.json.Decoder(_Piece).decode
        with gzip.open(record / "tar-split.json.gz") as lines:
            for piece in map(decode, lines):
                if piece.type != _FILE:
                    yield piece.payload or b""
                elif piece.size:
                    with files.open(f"/{piece.name or os.fsdecode(piece.name_raw)}") as file:
                        yield from streams.chunks(streams.Slice(file, piece.size))
