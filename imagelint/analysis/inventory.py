"""The files of an image that matter to a loader, looked up by name, soname or place."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache

from imagelint.elf.facts import ET_DYN, ET_EXEC, Elf
from imagelint.globs import globs
from imagelint.index.model import DIRECTORY, FILE
from imagelint.rootfs.tree import Node, Tree, join, split


def is_musl(elf: Elf) -> bool | None:
    """Tell which C library a file was built for, if it shows."""
    return _names_musl(elf.interpreter, elf.needed)


@lru_cache(maxsize=4096)
def _names_musl(interpreter: str | None, needed: tuple[str, ...]) -> bool | None:
    names = (split(interpreter or "")[1], *needed)
    if any(name.startswith(("ld-musl", "libc.musl")) or name == "libc.so" for name in names):
        return True
    return False if any(name.startswith(("ld-linux", "ld64.so", "libc.so.6")) for name in names) else None


def same_machine(one: Elf, other: Elf) -> bool:
    return (one.machine, one.bits, one.little_endian) == (other.machine, other.bits, other.little_endian)


def can_share_process(one: Elf, other: Elf) -> bool:
    return same_machine(one, other) and {is_musl(one), is_musl(other)} != {True, False}


def is_program(node: Node) -> bool:
    elf = node.entry.elf
    if elf is None or not node.entry.mode & 0o111:
        return False
    # libc and a few others can also be run, but they are libraries.
    return (
        elf.type == ET_EXEC or elf.pie or (elf.interpreter is not None and ".so" not in split(node.path)[1])
    )


def is_dynamic_program(node: Node) -> bool:
    """Tell whether a loader has something to say about starting a file."""
    elf = node.entry.elf
    return (
        elf is not None
        and is_program(node)
        and (elf.truncated or bool(elf.interpreter and not node.entry.unreadable))
    )


def is_library(node: Node) -> bool:
    elf = node.entry.elf
    return elf is not None and elf.type == ET_DYN and elf.dynamic and not elf.pie and not is_program(node)


def nearness(path: str, other: str) -> int:
    """Count the leading directories that two paths share."""
    shared = 0
    for mine, theirs in zip(path.split("/")[1:-1], other.split("/")[1:-1], strict=False):
        if mine != theirs:
            break
        shared += 1
    return shared


def install_prefix(path: str) -> str:
    """Return "/opt/x" for a file in /opt/x/bin, /opt/x/lib or /opt/x/lib/TRIPLET."""
    directory = split(path)[0]
    parent, name = split(directory)
    if "-linux-" in name:
        parent, name = split(parent)
    return parent if name in ("bin", "sbin", "lib", "lib64") else directory


class Inventory:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.objects: list[Node] = []  # every ELF file, under each of its hard links
        self.unreadable: list[Node] = []
        self.marked: list[Node] = []  # files in which a probe found something
        self._paths: dict[str, list[str]] = {}  # objects, and whatever is named like a library, by file name
        self._sonames: dict[str, list[Node]] = {}
        self._found: dict[tuple[str, ...], list[str]] = {}
        self._caches: dict[str, bool] = {"/": False}
        for directory, children in tree.directories.items():
            for name, entry in children.items():
                if entry.elf is not None or ".so" in name:
                    path = join(directory, name)
                    self._paths.setdefault(name, []).append(path)
                    if entry.elf is not None:
                        self.objects.append(Node(path, entry))
                if entry.unreadable:
                    self.unreadable.append(Node(join(directory, name), entry))
                if entry.marks:
                    self.marked.append(Node(join(directory, name), entry))
        # The order of entries in a layer must not show in a result.
        for nodes in (self.objects, self.unreadable, self.marked):
            nodes.sort(key=lambda node: node.path)
        self._names = sorted(self._paths)
        self._sorted_paths = sorted(path for paths in self._paths.values() for path in paths)
        for node in self.objects:
            if node.entry.elf and node.entry.elf.soname:
                self._sonames.setdefault(node.entry.elf.soname, []).append(node)

    def find(self, patterns: tuple[str, ...]) -> list[str]:
        """Return the paths, links among them, that match a glob."""
        if patterns not in self._found:
            self._found[patterns] = self._find(patterns)
        return list(self._found[patterns])

    def _find(self, patterns: tuple[str, ...]) -> list[str]:
        matcher = globs(patterns)
        names = {name for start in matcher.starts for name in _starting(self._names, start)}
        paths = (path for name in names if matcher.may_match(name) for path in self._paths[name])
        return sorted(filter(matcher.matches, paths))

    def find_objects(self, patterns: tuple[str, ...]) -> list[Node]:
        """Return the distinct ELF files that the matching paths lead to."""
        found = (self.tree.file(path) for path in self.find(patterns))
        return list(dict.fromkeys(node for node in found if node and node.entry.elf))

    def below(self, real_directory: str) -> Iterator[str]:
        """Yield the objects and library names anywhere below a directory."""
        return _starting(self._sorted_paths, join(real_directory, ""))

    def marked_below(self, real_directory: str) -> list[Node]:
        start, end = (
            bisect_left(self.marked, real_directory + edge, key=lambda node: node.path) for edge in "/0"
        )
        return self.marked[start:end]

    def named(self, name: str) -> list[str]:
        return sorted(self._paths.get(name, ()))

    def copies(self, name: str, like: Elf | None = None) -> list[Node]:
        """Return each library that has this file name or soname, and that `like` could load."""
        name = split(name)[1]
        found = (*map(self.tree.file, self.named(name)), *self._sonames.get(name, ()))
        return [
            node
            for node in dict.fromkeys(filter(None, found))
            if node.entry.elf
            and is_library(node)
            and (like is None or can_share_process(node.entry.elf, like))
        ]

    @cached_property
    def duplicated(self) -> frozenset[str]:
        """Sonames that two different builds carry."""
        return frozenset(
            soname
            for soname, nodes in self._sonames.items()
            if len({node.entry.elf.identity for node in nodes if node.entry.elf}) > 1
        )

    def in_cache(self, real_path: str) -> bool:
        """Tell whether a file only waits in some tool's download or build cache."""
        pending = []
        directory = split(real_path)[0]
        while directory not in self._caches:
            pending.append(directory)
            directory = split(directory)[0]
        answer = self._caches[directory]
        for directory in reversed(pending):
            answer = self._caches[directory] = answer or self._is_cache(directory)
        return answer

    def _is_cache(self, directory: str) -> bool:
        parent, name = split(directory)
        children = self.tree.children(directory)
        if name == "pkgs":
            return "conda-meta" in self.tree.children(parent) or "urls.txt" in children
        # uv tags virtual environments too, but only to keep them out of backups.
        tag = children.get("CACHEDIR.TAG")
        return name == ".cache" or (tag is not None and tag.kind == FILE and "pyvenv.cfg" not in children)

    def expand(self, pattern: str) -> list[str]:
        """Return the paths that an absolute glob matches in the tree, as written, with links followed."""
        paths = [""]
        for part in filter(None, pattern.split("/")):
            if any(wildcard in part for wildcard in "*?["):
                matcher = globs((part,))
                paths = [
                    f"{path}/{name}"
                    for path in paths
                    for name in sorted(filter(matcher.matches, self.tree.children(path or "/")))
                ]
            else:
                paths = [f"{path}/{part}" for path in paths]
        return [path or "/" for path in paths if self.tree.resolve(path)]

    def directories(self, pattern: str) -> list[str]:
        """Return the real directories that a glob matches. One that is not absolute may be anywhere."""
        if not pattern.startswith("/"):
            return sorted(filter(globs((pattern,)).matches, self.tree.directories))
        nodes = filter(None, map(self.tree.resolve, self.expand(pattern)))
        return [node.path for node in nodes if node.entry.kind == DIRECTORY]


def _starting(ordered: list[str], start: str) -> Iterator[str]:
    for position in range(bisect_left(ordered, start), len(ordered)):
        if not ordered[position].startswith(start):
            break
        yield ordered[position]
