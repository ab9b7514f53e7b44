"""Makes a layer out of changes to a tree."""

from __future__ import annotations

from collections.abc import Mapping

from imagelint.index.model import DIRECTORY, Entry, LayerIndex
from imagelint.rootfs.tree import Tree, join, split


def real_place(tree: Tree, path: str) -> str:
    """Resolve every link but the last component. What does not exist yet stays as written."""
    parent, name = split(path)
    return join(tree.directory(parent) or real_place(tree, parent), name)


def change_layer(tree: Tree, changes: Mapping[str, Entry | None]) -> LayerIndex:
    """Return the layer that writes these entries, and removes the paths that have none.

    It holds real paths only, each below copies of its parents: a directory entry over a link would
    replace the link, and an implied parent would lose its mode and owner.
    """
    layer = LayerIndex({"/": {}})

    def children_of(directory: str) -> dict[str, Entry]:
        if directory not in layer.directories:
            parent, name = split(directory)
            lower = tree.directories.get(parent, {}).get(name)
            children_of(parent)[name] = lower if lower and lower.kind == DIRECTORY else Entry(DIRECTORY)
            layer.directories[directory] = {}
        return layer.directories[directory]

    for path, entry in sorted(
        ((real_place(tree, path), entry) for path, entry in changes.items()), key=lambda c: c[0]
    ):
        parent, name = split(path)
        if entry is not None:
            children_of(parent)[name] = entry
        elif tree.lstat(path):
            children_of(parent)
            layer.whiteouts.append(path)
    return layer
