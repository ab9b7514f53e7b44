"""Streams generated entries straight into the blobs of an OCI layout."""

import hashlib
import json
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from sample_images.layers import Layer
from sample_images.stage import Json, Stage, blob_name, read_manifest

_PIECE = 1 << 20
_BUILD_ID_NOTE = b"\x03\0\0\0GNU\0"


class Item(NamedTuple):
    """One entry of a layer."""

    path: str
    content: Iterable[bytes] = ()
    size: int = 0
    mode: int = 0o644
    type: bytes = tarfile.REGTYPE
    link: str = ""


def text_file(path: str, text: str) -> Item:
    return Item(path, [text.encode()], len(text.encode()))


def folder(path: str) -> Item:
    return Item(path, mode=0o755, type=tarfile.DIRTYPE)


def symlink(path: str, target: str) -> Item:
    return Item(path, mode=0o777, type=tarfile.SYMTYPE, link=target)


def copied(source: Path, path: str, build: int = 0) -> Iterator[Item]:
    """Yield a file or a whole directory. Each `build` has other build IDs, as if it was compiled anew."""
    status = source.lstat()
    if stat.S_ISLNK(status.st_mode):
        yield symlink(path, os.readlink(source))
    elif stat.S_ISREG(status.st_mode):
        yield Item(path, _content(source, build), status.st_size, stat.S_IMODE(status.st_mode))
    elif stat.S_ISDIR(status.st_mode):
        if path:
            yield folder(path)
        for name in sorted(os.listdir(source)):
            yield from copied(source / name, f"{path}/{name}", build)


def _content(source: Path, build: int) -> Iterator[bytes]:
    with source.open("rb", buffering=0) as file:
        head = file.read(_PIECE)
        if build and head.startswith(b"\x7fELF") and _BUILD_ID_NOTE in head:
            before, note, after = head.partition(_BUILD_ID_NOTE)
            head = before + note + build.to_bytes(4) + after[4:]
        yield head
        yield from iter(lambda: file.read(_PIECE), b"")


def _tar(items: Iterable[Item]) -> Iterator[bytes]:
    for item in items:
        header = tarfile.TarInfo(item.path.lstrip("/"))
        header.size, header.mode, header.type, header.linkname = item.size, item.mode, item.type, item.link
        yield header.tobuf()
        yield from item.content
        yield bytes(-item.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _write_blob(items: Iterable[Item], blobs: Path) -> Layer:
    plain, stored = hashlib.sha256(), hashlib.sha256()
    gzip = isal_zlib.compressobj(1, isal_zlib.DEFLATED, 31)
    partial = blobs / "partial"
    with partial.open("wb") as file:

        def write(data: bytes) -> None:
            stored.update(data)
            file.write(data)

        for piece in _tar(items):
            plain.update(piece)
            write(gzip.compress(piece))
        write(gzip.flush())
    size = partial.rename(blobs / stored.hexdigest()).stat().st_size
    return Layer(f"sha256:{stored.hexdigest()}", f"sha256:{plain.hexdigest()}", size)


class Layout:
    """A layout under construction. It starts with the settings of `base`, and no layer."""

    def __init__(self, directory: Path, base: Path) -> None:
        self._stage = Stage(directory, timestamp=0)
        self._stage.config["config"] = _config(base)["config"]

    def add(self, created_by: str, items: Iterable[Item]) -> None:
        self._stage.append(_write_blob(items, self._stage.layout / "blobs/sha256"), created_by)

    def borrow(self, layout: Path, which: slice = slice(None)) -> None:
        """Add layers of another layout, as hard links."""
        diff_ids = _config(layout)["rootfs"]["diff_ids"]
        for layer, diff_id in list(zip(read_manifest(layout)["layers"], diff_ids, strict=True))[which]:
            os.link(layout / blob_name(layer), self._stage.layout / blob_name(layer))
            self._stage.append(Layer(layer["digest"], diff_id, layer["size"]), "COPY --from=base / /")

    def finish(self) -> None:
        self._stage.finish({"org.opencontainers.image.ref.name": "latest"})
        self._stage.root.rmdir()
        self._stage.scratch.rmdir()


def _config(layout: Path) -> Json:
    return dict(json.loads((layout / blob_name(read_manifest(layout)["config"])).read_bytes()))


def layer_blobs(layout: Path) -> list[Path]:
    return [layout / blob_name(layer) for layer in read_manifest(layout)["layers"]]
