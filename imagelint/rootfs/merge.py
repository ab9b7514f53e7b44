"""Stacks layers as overlayfs does."""

from __future__ import annotations

from collections.abc import Iterable

from imagelint.index.model import DIRECTORY, Entry, LayerIndex

Directories = dict[str, dict[str, Entry]]


def merge(base: Directories, layers: Iterable[LayerIndex]) -> Directories:
    """Return `base` with the layers on top. Neither is changed, and untouched directories are shared."""
    merged = dict(base)
    owned: set[str] = set()

    def writable(path: str) -> dict[str, Entry]:
        if path not in owned:
            merged[path] = dict(merged[path])
            owned.add(path)
        return merged[path]

    def drop_below(path: str) -> None:
        pending = [path]
        while pending:
            directory = pending.pop()
            owned.discard(directory)
            prefix = directory.rstrip("/")
            children = merged.pop(directory, {})
            pending += (f"{prefix}/{name}" for name, entry in children.items() if entry.kind == DIRECTORY)

    for layer in layers:
        for path in layer.opaque:
            if path in merged:
                drop_below(path)
                merged[path] = {}
        for path in layer.whiteouts:
            parent, _, name = path.rpartition("/")
            if name in merged.get(parent or "/", ()):
                del writable(parent or "/")[name]
                drop_below(path)
        for path, children in layer.directories.items():
            if path not in merged:
                merged[path] = children
                continue
            lower = writable(path)
            for name in children.keys() & lower.keys():
                if children[name].kind != DIRECTORY:
                    drop_below(f"{path.rstrip('/')}/{name}")
            lower.update(children)
    return merged
