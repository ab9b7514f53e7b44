"""The merged file tree of an image."""

from __future__ import annotations

import errno
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from imagelint.errors import LayerError
from imagelint.index.model import DIRECTORY, FILE, SYMLINK, Entry, LayerIndex
from imagelint.index.paths import MAX_LINKS, MAX_PATH, is_under, join, split
from imagelint.rootfs.merge import Directories, Stack

__all__ = ["MAX_LINKS", "Node", "ReadFiles", "Tree", "is_under", "join", "split"]

MAX_TEXT = 64 << 20  # of settings that are read together

# Reads whole files again from the layer at a position, by their paths in that layer.
ReadFiles = Callable[[int, Collection[str]], Mapping[str, bytes]]


class Node(NamedTuple):
    path: str  # real: no link and no dots in it
    entry: Entry


_ROOT = Node("/", Entry(DIRECTORY))


class Tree:
    """Read-only. All paths are absolute, and no link leads out of the image."""

    def __init__(
        self,
        layers: Sequence[LayerIndex],
        read_files: ReadFiles | None = None,
        directories: Directories | None = None,
    ) -> None:
        """`directories` is the layers already merged, where that is at hand."""
        self.layers = tuple(layers)
        self.directories = directories or {"/": {}}
        self._read_files = read_files
        self._lookups: dict[str, tuple[Node | int, int]] = {"": (_ROOT, 0)}
        self._deletions: list[list[tuple[str, str]]] = []  # for each layer: directory and name
        self._runtime_dependent: list[tuple[str, int]] = []
        if directories is None:
            self._stack(0)

    def with_layer(self, layer: LayerIndex) -> Tree:
        """Return this tree with one more layer on top."""
        tree = Tree((*self.layers, layer), self._read_files, self.directories)
        tree._deletions = list(self._deletions)
        tree._runtime_dependent = list(self._runtime_dependent)
        tree._stack(len(self.layers))
        return tree

    def _stack(self, first: int) -> None:
        stack = Stack(self.directories)
        self.directories = stack.directories
        for position, layer in enumerate(self.layers[first:], first):
            hiding = [path for path in layer.implied if self._kind_at(path) == SYMLINK]
            reopened = [path for path in layer.reopened if self.directories.get(path)]
            for path in (*hiding, *reopened, *layer.lower_links):
                self._runtime_dependent.append((path, position))
            targets = {path: self.lstat(target) for path, target in layer.lower_links.items()}
            linked = {path: node.entry for path, node in targets.items() if node}
            self._deletions.append(stack.apply(layer, linked))
            self._lookups = {"": (_ROOT, 0)}

    def _kind_at(self, real_path: str) -> int | None:
        parent, name = split(real_path)
        entry = self.directories.get(parent, {}).get(name)
        return entry.kind if entry else None

    def removed(self, name: str) -> list[tuple[str, int]]:
        """List the files and links of that name that a layer deleted, each with that layer's position."""
        return [(join(directory, name), position) for directory, position in self._removed.get(name, ())]

    @cached_property
    def _removed(self) -> dict[str, list[tuple[str, int]]]:
        by_name: dict[str, list[tuple[str, int]]] = {}
        for position, deleted in enumerate(self._deletions):
            for directory, name in deleted:
                by_name.setdefault(name, []).append((directory, position))
        return by_name

    def runtime_dependent(self) -> list[tuple[str, int]]:
        """List the paths, each with its layer, on which overlayfs and unpacking in place disagree.

        They are entries below a lower layer's link, directories that follow their own whiteout,
        and hard links into lower layers.
        """
        return list(self._runtime_dependent)

    def lookup(self, path: str) -> Node | int:
        """Follow a path as open(2) does. A failure is its errno."""
        if len(path) > MAX_PATH:
            return errno.ENAMETOOLONG
        return self._follow(path, MAX_LINKS)[0]

    def resolve(self, path: str) -> Node | None:
        found = self.lookup(path)
        return None if isinstance(found, int) else found

    def file(self, path: str) -> Node | None:
        found = self.resolve(path)
        return found if found and found.entry.kind == FILE else None

    def directory(self, path: str) -> str | None:
        """Return the real path of a directory."""
        found = self.resolve(path)
        return found.path if found and found.entry.kind == DIRECTORY else None

    def lstat(self, path: str) -> Node | None:
        """Like `resolve`, but a link at the end is not followed."""
        parent, name = split(path)
        if name in ("", ".", ".."):
            return self.resolve(path)
        real = self.directory(parent)
        entry = self.directories[real].get(name) if real else None
        return Node(join(real, name), entry) if real and entry else None

    def children(self, path: str) -> Mapping[str, Entry]:
        """List a directory. Anything else has no children."""
        real = self.directory(path)
        return self.directories[real] if real else {}

    def walk(self, path: str = "/") -> Iterator[Node]:
        """Yield everything below a directory, following no link inside it."""
        top = self.directory(path)
        pending = [top] if top else []
        while pending:
            directory = pending.pop()
            for name, entry in self.directories[directory].items():
                node = Node(join(directory, name), entry)
                yield node
                if entry.kind == DIRECTORY:
                    pending.append(node.path)

    def layer_of(self, real_path: str) -> int | None:
        """Return the position, from 0, of the last layer that wrote a path."""
        parent, name = split(real_path)
        for position in reversed(range(len(self.layers))):
            if name in self.layers[position].directories.get(parent, ()):
                return position
        return None

    def read(self, paths: Iterable[str], *, large: bool = False) -> dict[str, bytes]:
        """Return the content of those paths that are files. What was not captured costs a second pass.

        `large` is for libraries and databases. Settings take many times their size to parse.
        """
        room = MAX_TEXT
        contents: dict[str, bytes] = {}
        wanted: dict[int, dict[str, str]] = {}
        for path in paths:
            node = self.file(path)
            if node is None:
                continue
            if node.entry.text is not None or node.entry.size == 0:
                contents[path] = node.entry.text or b""
            elif origin := self._origin(node):
                position, stored_as = origin
                if stored_as in self.layers[position].contents:
                    contents[path] = self.layers[position].contents[stored_as]
                elif not large and (room := room - node.entry.size) < 0:
                    raise LayerError(
                        f"reading {path} would pass the limit of {MAX_TEXT >> 20} MiB for settings"
                    )
                else:
                    wanted.setdefault(position, {})[path] = stored_as
        for position, real_paths in wanted.items():
            found = self._read_files(position, set(real_paths.values())) if self._read_files else {}
            contents |= {path: found[real] for path, real in real_paths.items() if real in found}
        return contents

    def _origin(self, node: Node) -> tuple[int, str] | None:
        """Return the layer that holds a file's content, and its path there."""
        position = self.layer_of(node.path)
        if position is None:
            return None
        if node.path not in self.layers[position].lower_links:
            return position, node.path
        return next(
            (lower, join(directory, name))
            for lower in range(position)
            for directory, children in self.layers[lower].directories.items()
            for name, entry in children.items()
            if entry is node.entry
        )

    def text(self, path: str) -> str | None:
        """Return one file as text."""
        data = self.read([path]).get(path)
        return None if data is None else str(data, "utf-8-sig", "backslashreplace")

    def _follow(self, path: str, links_left: int) -> tuple[Node | int, int]:
        """Return where a path leads and how many links that took, from its longest known prefix on."""
        known = self._lookups
        names: list[str] = []
        prefix = path
        while prefix not in known:
            prefix, _, name = prefix.rpartition("/")
            names.append(name)
        node, links = known[prefix]
        for name in reversed(names):
            if isinstance(node, int):
                break
            node, used = self._step(node, name, links_left - links)
            links += used
            prefix = f"{prefix}/{name}"
            # Whether a look-up runs out of links depends on how many it came with.
            if node != errno.ELOOP:
                known[prefix] = node, links
        return (node, links) if links <= links_left else (errno.ELOOP, links)

    def _step(self, directory: Node, name: str, links_left: int) -> tuple[Node | int, int]:
        if directory.entry.kind != DIRECTORY:
            return errno.ENOTDIR, 0
        if name in ("", "."):
            return directory, 0
        if name == "..":
            return self._follow(directory.path.rpartition("/")[0], links_left)
        entry = self.directories[directory.path].get(name)
        if entry is None:
            return errno.ENOENT, 0
        if entry.kind != SYMLINK:
            return Node(join(directory.path, name), entry), 0
        if links_left <= 0:
            return errno.ELOOP, 1
        if not entry.link:
            return errno.ENOENT, 1
        target = entry.link if entry.link.startswith("/") else join(directory.path, entry.link)
        node, links = self._follow(target, links_left - 1)
        return node, links + 1
