"""Stacks layers as overlayfs does."""

from __future__ import annotations

from collections.abc import Mapping

from imagelint.index.model import DIRECTORY, Entry, LayerIndex
from imagelint.index.paths import join, split

Directories = dict[str, dict[str, Entry]]


class Stack:
    """Changes neither its base nor the layers, and shares the directories that only one of them has."""

    def __init__(self, base: Directories) -> None:
        self.directories = dict(base)
        self._owned: set[str] = set()

    def apply(self, layer: LayerIndex, linked: Mapping[str, Entry]) -> list[tuple[str, str]]:
        """Put a layer on top. Return the directory and name of each file or link that it deletes.

        `linked` gives the inode for each of its hard links into lower layers.
        """
        merged = self.directories
        gone: list[tuple[str, str]] = []
        for path in layer.opaque:
            if path in merged:
                self._drop_below(path, gone)
                merged[path] = {}
        for path in layer.whiteouts:
            parent, name = split(path)
            if name in merged.get(parent, ()):
                if self._writable(parent).pop(name).kind != DIRECTORY:
                    gone.append((parent, name))
                self._drop_below(path, gone)
        for path, children in layer.directories.items():
            if not merged.get(path):
                merged[path] = children
                self._owned.discard(path)
            elif children:
                lower = self._writable(path)
                for name in children.keys() & lower.keys():
                    if children[name].kind != DIRECTORY:
                        self._drop_below(join(path, name), gone)
                    elif lower[name].kind != DIRECTORY:
                        gone.append((path, name))
                lower.update(children)
        for path, entry in linked.items():
            if entry.kind != DIRECTORY:
                parent, name = split(path)
                self._writable(parent)[name] = entry
        # What the layer puts back is replaced, not deleted.
        return [
            (parent, name)
            for parent, name in gone
            if name not in merged.get(parent, ()) or merged[parent][name].kind == DIRECTORY
        ]

    def _writable(self, path: str) -> dict[str, Entry]:
        if path not in self._owned:
            self.directories[path] = dict(self.directories[path])
            self._owned.add(path)
        return self.directories[path]

    def _drop_below(self, path: str, gone: list[tuple[str, str]]) -> None:
        pending = [path]
        while pending:
            directory = pending.pop()
            self._owned.discard(directory)
            for name, entry in self.directories.pop(directory, {}).items():
                if entry.kind == DIRECTORY:
                    pending.append(join(directory, name))
                else:
                    gone.append((directory, name))
