"""Lays entries out as a runtime does when it unpacks one layer alone into an empty directory."""

from __future__ import annotations

import posixpath

from imagelint.image.layer_stream import MalformedLayer
from imagelint.index.model import DIRECTORY, FILE, SYMLINK, Entry, LayerIndex
from imagelint.index.paths import MAX_LINKS, MAX_PATH, join, split

MAX_MEMORY = 1 << 30  # for one layer's index
ENTRY_COST = 256

WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"


def clean(name: str) -> tuple[str, str]:
    """Return an entry's directory and name. Dots are removed by the letter, and never lead above the root."""
    if len(name) > MAX_PATH:
        raise MalformedLayer(f"a path is longer than the limit of {MAX_PATH:,} characters: {name[:80]}...")
    return split(posixpath.normpath("/" + name.lstrip("/")))


class LayerBuilder:
    def __init__(self) -> None:
        self._directories: dict[str, dict[str, Entry]] = {"/": {}}
        self._markers: dict[str, dict[str, None]] = {}  # whiteout files, by directory
        self._implied: dict[str, None] = {}
        self._reopened: dict[str, None] = {}
        self._lower_targets: dict[Entry, str] = {}
        self._memory = 0

    def charge(self, byte_count: int) -> None:
        """Count memory that the index takes."""
        self._memory += byte_count
        if self._memory > MAX_MEMORY:
            raise MalformedLayer(
                f"its index would pass the limit of {MAX_MEMORY >> 20:,} MiB "
                f"(about {MAX_MEMORY // ENTRY_COST:,} entries)"
            )

    def directory(self, path: str) -> str:
        """Return the real path of a directory, making what is missing of it."""
        if path in self._directories:
            return path
        real = self._resolve(path, create=True)
        if real is None:
            raise MalformedLayer(f"it has entries under {path}, which it also makes a file or a link loop")
        return real

    def add(self, directory: str, name: str, entry: Entry) -> None:
        """Put an entry in a real directory. It replaces what was there, unless both are directories."""
        self.charge(ENTRY_COST + len(name) + len(entry.link))
        children = self._directories[directory]
        old = children.get(name)
        children[name] = entry
        if entry.kind == DIRECTORY:
            path = join(directory, name)
            self.charge(ENTRY_COST + len(path))
            self._directories.setdefault(path, {})
            self._implied.pop(path, None)
            if old is None and WHITEOUT + name in self._markers.get(directory, ()):
                del self._markers[directory][WHITEOUT + name]
                self._reopened[path] = None
        elif old is not None and old.kind == DIRECTORY:
            self._drop(join(directory, name))

    def add_marker(self, directory: str, name: str) -> None:
        if name in (WHITEOUT, WHITEOUT + ".", WHITEOUT + ".."):
            raise MalformedLayer(f"the whiteout {join(directory, name)} names no file")
        self.charge(ENTRY_COST + len(directory) + len(name))
        if name == OPAQUE or not name.startswith(2 * WHITEOUT):  # the others are AUFS's own records
            self._markers.setdefault(directory, {})[name] = None

    def link_target(self, target: str) -> Entry:
        """Return the inode that a hard link names. If this layer lacks it, merging replaces the result."""
        directory, name = clean(target)
        real = directory if directory in self._directories else self._resolve(directory, create=False)
        entry = self._directories[real].get(name) if real else None
        if not name or (entry and entry.kind == DIRECTORY):
            raise MalformedLayer(f"it has a hard link to the directory {join(directory, name)}")
        if entry is None:
            path = join(directory, name)
            self.charge(2 * len(path))
            entry = Entry(FILE, unreadable=f"it is a hard link to {path}, which the image lacks")
            self._lower_targets[entry] = path
        return entry

    def finish(self) -> LayerIndex:
        index = LayerIndex(self._directories, implied=list(self._implied), reopened=list(self._reopened))
        for directory, markers in self._markers.items():
            for name in markers:
                if name == OPAQUE:
                    index.opaque.append(directory)
                else:
                    index.whiteouts.append(join(directory, name.removeprefix(WHITEOUT)))
        if self._lower_targets:
            for directory, children in self._directories.items():
                for name, entry in children.items():
                    if entry in self._lower_targets:
                        index.lower_links[join(directory, name)] = self._lower_targets[entry]
        return index

    def _resolve(self, path: str, create: bool) -> str | None:
        """Follow this layer's own links. Those of lower layers cannot be seen from here."""
        real = "/"
        pending = path.split("/")[::-1]
        links = 0
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                real = split(real)[0] if name == ".." else real
                continue
            entry = self._directories[real].get(name)
            if entry is None and create:
                entry = Entry(DIRECTORY)
                self.add(real, name, entry)
                self._implied[join(real, name)] = None
            if entry is not None and entry.kind == DIRECTORY:
                real = join(real, name)
                if len(real) > MAX_PATH:
                    raise MalformedLayer(
                        f"links make a path longer than the limit of {MAX_PATH:,} characters"
                    )
            elif entry is not None and entry.kind == SYMLINK and links < MAX_LINKS:
                links += 1
                self.charge(len(entry.link))  # bounds the time that long chains can take
                pending += entry.link.split("/")[::-1]
                real = "/" if entry.link.startswith("/") else real
            else:
                return None
        return real

    def _drop(self, path: str) -> None:
        pending = [path]
        while pending:
            directory = pending.pop()
            self._markers.pop(directory, None)
            self._implied.pop(directory, None)
            self._reopened.pop(directory, None)
            children = self._directories.pop(directory)
            pending += (join(directory, name) for name, entry in children.items() if entry.kind == DIRECTORY)
