"""Writes a plan's edits as a tar. The same edits always give the same bytes."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from imagelint.errors import DestinationError
from imagelint.image.append import append_layer
from imagelint.image.model import Image
from imagelint.index.model import DIRECTORY, FILE, SYMLINK, Entry, LayerIndex
from imagelint.repair.draft import Draft
from imagelint.repair.edits import Patch
from imagelint.repair.patch import rewrite
from imagelint.rootfs.tree import Tree, join, split

# ADD cannot delete a file. A link to nowhere is just as absent for every program that opens it.
TOMBSTONE = "/.removed-by-imagelint"

# Verifying and each delivery want the same rewritten files, and reading them costs a pass over a layer.
_PATCHED: WeakKeyDictionary[Draft, dict[str, bytes]] = WeakKeyDictionary()


def repaired_image(image: Image, tree: Tree, draft: Draft, created_by: str) -> Image:
    return append_layer(image, edits_tar(draft, tree, whiteouts=True), env=draft.env, created_by=created_by)


def _patched_files(draft: Draft, tree: Tree) -> dict[str, bytes]:
    if draft not in _PATCHED:
        patches = {path: edit for path, edit in draft.files.items() if isinstance(edit, Patch)}
        originals = tree.read(patches, large=True)
        _PATCHED[draft] = {path: rewrite(path, originals.get(path, b""), patches[path]) for path in patches}
    return _PATCHED[draft]


def edits_tar(draft: Draft, tree: Tree, *, whiteouts: bool) -> bytes:
    """With `whiteouts`, make an image layer. Without, make an archive for a Dockerfile's ADD."""
    layer, contents = draft.layer(tree), _patched_files(draft, tree)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
        for path, entry in sorted(_members(layer, whiteouts), key=lambda member: member[0].split("/")):
            data = contents.get(path, entry.text or b"")
            tar.addfile(_header(path, entry, len(data)), io.BytesIO(data))
    return buffer.getvalue()


def _members(layer: LayerIndex, whiteouts: bool) -> Iterator[tuple[str, Entry]]:
    for directory, children in layer.directories.items():
        for name, entry in children.items():
            yield join(directory, name), entry
    for path in layer.whiteouts:
        directory, name = split(path)
        if whiteouts:
            yield join(directory, f".wh.{name}"), Entry(FILE, 0o644)
        else:
            yield path, Entry(SYMLINK, 0o777, link=TOMBSTONE)


def _header(path: str, entry: Entry, size: int) -> tarfile.TarInfo:
    info = tarfile.TarInfo(path[1:])
    info.mode, info.uid, info.gid, info.mtime = entry.mode, entry.uid, entry.gid, entry.mtime
    info.pax_headers = {
        f"SCHILY.xattr.{name}": value.decode(errors="surrogateescape")
        for name, value in sorted((entry.xattrs or {}).items())
    }
    if entry.kind == DIRECTORY:
        info.type = tarfile.DIRTYPE
    elif entry.kind == SYMLINK:
        if "\\x" in entry.link:  # it stands for bytes that are not UTF-8
            raise DestinationError(f"the target of the link {path} cannot be named in a layer")
        info.type, info.linkname = tarfile.SYMTYPE, entry.link
    else:
        info.size = size
    return info
