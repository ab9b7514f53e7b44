"""Writes an image as an archive or a layout, whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from imagelint.errors import DestinationError, SourceError
from imagelint.image import digests, documents, outgoing, stores
from imagelint.progress import Progress


def check_archive(path: Path, replace: bool) -> None:
    if path.exists() and not path.is_file():
        raise DestinationError("it exists and is not a regular file")
    if path.exists() and not replace:
        raise _exists("the file")


def check_layout(path: Path, tag: str | None, replace: bool) -> list[dict[str, Any]]:
    """Return the index entries that are to stay. Without a tag, the new image is the only one."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return []
    if not (path / "oci-layout").is_file():
        raise DestinationError("it exists and is not an OCI layout, so it is left alone")
    entries: list[dict[str, Any]] = []
    if tag:
        try:
            index = documents.parse(stores.DirectoryStore(str(path)).document("index.json"), "index.json")
            documents.shaped(index, documents.Index, "index.json")
        except SourceError as error:
            raise DestinationError(str(error)) from None
        entries = index["manifests"] or []
    keys = (documents.TAG_ANNOTATION, documents.NAME_ANNOTATION)
    staying = [entry for entry in entries if tag not in map((entry.get("annotations") or {}).get, keys)]
    if not replace and (not tag or len(staying) < len(entries)):
        raise _exists("the tag" if tag else "the layout")
    return staying


def _exists(what: str) -> DestinationError:
    return DestinationError(f"{what} exists; pass --replace to replace it")


@contextmanager
def _staging(directory: Path) -> Iterator[Path]:
    """A place on the destination's own filesystem, so that renaming from it is atomic."""
    path = directory / f".imagelint-{secrets.token_hex(6)}"
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def write_archive(path: Path, chunks: Iterable[bytes], replace: bool) -> None:
    with _staging(path.parent) as staging:
        _write(staging / "archive", chunks)
        check_archive(path, replace)  # it may have appeared meanwhile
        if path.exists():
            shutil.copymode(path, staging / "archive")
        os.replace(staging / "archive", path)


def write_layout(
    path: Path,
    image: outgoing.Outgoing,
    entry: dict[str, Any],
    tag: str | None,
    replace: bool,
    progress: Progress,
) -> None:
    existed = path.exists()
    staying = check_layout(path, tag, replace)
    with _staging(path if existed else path.parent) as staging:
        for part, chunks in outgoing.read_each(image.blobs, progress):
            _write(staging / digests.blob_path(part.digest), chunks)
        if (path / "oci-layout").exists():
            staying = check_layout(path, tag, replace)  # another writer may have added a tag meanwhile
        _write(staging / "oci-layout", [outgoing.LAYOUT_MARKER])
        _write(staging / "index.json", [outgoing.index_of([*staying, entry])])
        if not existed:
            staging.rename(path)
            return
        # The index goes last. Until then the layout means what it meant before.
        blobs = {digests.blob_path(part.digest) for part in image.blobs}
        for name in (*blobs, "oci-layout", "index.json"):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(staging / name, path / name)
