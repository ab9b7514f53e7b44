"""What running ldconfig in an image would do: the cache that it writes and the links that it changes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from imagelint.elf.facts import ET_DYN, Elf
from imagelint.index.model import FILE, SYMLINK, Entry, LayerIndex
from imagelint.loader.architectures import ARCHITECTURES, EM_386, EM_X86_64, architecture_of
from imagelint.loader.glibc import NEWEST, acts_as, default_directories, glibc_version, legacy_bits
from imagelint.loader.ldcache import CacheEntry, LdCache, name_order
from imagelint.rootfs.tree import Tree, join, split
from imagelint.text import decode

CONF_PATH = "/etc/ld.so.conf"

_SPACE = " \t\n\v\f\r"
_LIBRARY_NAME = re.compile(r"(?:lib|ld-).*\.so|ld(?:64)?\.so\.", re.DOTALL)
_PRELINK_NAME = re.compile(r"\.#prelink#(?:\..{6})?\Z")
_TEMPORARY_NAME = re.compile(r";|\.(?:dpkg-new|dpkg-tmp|tmp)\Z")  # package managers', skipped from 2.39
_FLAG_ELF, _FLAG_LIBC6 = 1, 3
_LIBC6_NAMES = frozenset(("libc.so.6", "libm.so.6"))


class Directory(NamedTuple):
    path: str  # as spelled
    source: str | None  # the conf file that named it; None for the command line and built-in ones
    hwcaps: str | None = None  # its name, for a subdirectory of glibc-hwcaps


@dataclass
class LdconfigResult:
    cache: LdCache = field(default_factory=LdCache)
    directories: list[Directory] = field(default_factory=list)  # those that exist, in the order scanned
    links: dict[str, str] = field(default_factory=dict)  # real path to target, created or repointed
    removed_links: list[str] = field(default_factory=list)  # real paths

    def layer(self) -> LayerIndex:
        """Return the changed links as a layer, for `Tree.with_layer`."""
        directories: dict[str, dict[str, Entry]] = {}
        for path, target in self.links.items():
            parent, name = split(path)
            directories.setdefault(parent, {})[name] = Entry(SYMLINK, 0o777, link=target)
        return LayerIndex(directories, list(self.removed_links))


def ldconfig(tree: Tree, first: Sequence[str] = ()) -> LdconfigResult:
    """Model the image's own ldconfig, with `first` as the directories on its command line."""
    return _Run(tree).run(first)


class _Library(NamedTuple):
    name: str
    is_link: bool  # a link that is kept under its own name
    flags: int
    entry: Entry


class _Run:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.result = LdconfigResult()
        self.seen: set[str] = set()

        installed = [
            (architecture, node)
            for architecture in ARCHITECTURES
            if (node := tree.file(architecture.interpreter)) and node.entry.elf
        ]
        # With loaders for several architectures, the native one is that of the image's own programs.
        programs = (tree.file(path) for path in ("/sbin/ldconfig.real", "/sbin/ldconfig", "/bin/sh"))
        native = next((node.entry.elf for node in programs if node and node.entry.elf), None)
        installed.sort(key=lambda pair: not (native and pair[0].matches(native)))
        self.architecture, loader = installed[0] if installed else (ARCHITECTURES[0], None)
        self.system = default_directories(tree, self.architecture, loader.entry.elf if loader else None)
        self.version = acts_as(glibc_version(tree, loader, self.system), self.system) if loader else NEWEST
        self.legacy_bits = legacy_bits(self.architecture, self.version) if self.version < (2, 37) else {}

    def run(self, first: Sequence[str]) -> LdconfigResult:
        for path in first:
            self.add(path, None)
        self.read_conf()
        for path in self.built_in():
            self.add(path, None)
        entries: list[CacheEntry] = []
        for directory in self.result.directories:  # grows as legacy subdirectories turn up
            entries += self.scan(directory)

        # Stable sorts, from the weakest key to the strongest.
        entries.sort(key=lambda e: (-e.flags, e.hwcaps is None, e.hwcaps, -e.hwcap.bit_count(), -e.hwcap))
        entries.sort(key=lambda entry: self.order(entry.name), reverse=True)
        self.result.cache = LdCache(entries, self.architecture.little_endian)
        return self.result

    def order(self, name: str) -> str:
        return name_order(name, self.architecture.signed_char)

    def built_in(self) -> Iterator[str]:
        """Upstream's ldconfig also scans the sibling directories of the other word sizes."""
        for path in self.system:
            if path.endswith("/lib64"):
                stem = path.removesuffix("64")
                yield from (stem, path)
                if self.architecture.machine == EM_X86_64:
                    yield stem + "x32"
            else:
                yield path

    def read_conf(self) -> None:
        seen: set[str] = set()  # reading a file twice adds nothing, and files may include each other
        stack = [self.include(CONF_PATH, "/", seen)]
        while stack:
            line, path = next(stack[-1], (None, ""))
            if line is None:
                stack.pop()
            elif line.startswith(("include ", "include\t")):
                patterns = re.findall("[^ \t]+", line[8:])
                stack += [self.include(pattern, split(path)[0], seen) for pattern in reversed(patterns)]
            elif not line.lower().startswith(("hwcap ", "hwcap\t")):
                self.add(line, path)

    def include(self, pattern: str, directory: str, seen: set[str]) -> Iterator[tuple[str, str]]:
        """Yield the lines of the matching files, without comments, each with its file."""
        paths = self.glob(pattern if pattern.startswith("/") else join(directory, pattern))
        contents = self.tree.read(paths)
        for path in paths:
            if (node := self.tree.file(path)) and node.path not in seen:
                seen.add(node.path)
                for line in decode(contents.get(path, b"")).split("\n"):
                    yield line.partition("#")[0].lstrip(_SPACE), path

    def glob(self, pattern: str) -> list[str]:
        paths = [""]
        for part in filter(None, pattern.split("/")):
            if re.search(r"[*?[]", part):
                part = part.replace("[^", "[!")
                # Links can give a directory exponentially many names. Only the first would add anything.
                last_first = sorted(paths, key=lambda path: f"{path}/", reverse=True)
                paths = [
                    f"{path}/{name}"
                    for path in {self.tree.directory(f"{path}/"): path for path in last_first}.values()
                    for name in self.tree.children(path or "/")
                    if fnmatchcase(name, part) and (part[0] == "." or name[0] != ".")
                ]
            else:
                paths = [f"{path}/{part}" for path in paths]
        return sorted(paths)

    def add(self, line: str, source: str | None) -> None:
        if self.version < (2, 37):
            line = line.partition("=")[0]  # the library type, from the days of libc5
        path = line.rstrip(_SPACE).rstrip("/")
        if path and self.add_one(Directory(path, source)) and self.version >= (2, 33):
            for name in sorted(self.tree.children(_rooted(f"{path}/glibc-hwcaps"))):
                if name[0] != "." and ":" not in name:
                    self.add_one(Directory(f"{path}/glibc-hwcaps/{name}", source, name))

    def add_one(self, directory: Directory) -> bool:
        real = self.tree.directory(_rooted(directory.path))
        if real is None or real in self.seen:
            return False
        self.seen.add(real)
        self.result.directories.append(directory)
        return True

    def scan(self, directory: Directory) -> list[CacheEntry]:
        real = self.tree.directory(_rooted(directory.path))
        if real is None:
            return []
        changes = LdconfigResult()
        libraries: dict[str, _Library] = {}
        for name, entry in self.tree.children(real).items():
            if name in self.legacy_bits and directory.hwcaps is None:
                self.add_one(Directory(f"{directory.path}/{name}", directory.source))
            if not _LIBRARY_NAME.match(name) or _PRELINK_NAME.search(name):
                continue
            if self.version >= (2, 39) and _TEMPORARY_NAME.search(name):
                continue
            is_link = entry.kind == SYMLINK
            if is_link:
                target = self.tree.resolve(join(real, name))
                if target is None:
                    changes.removed_links += [join(real, name)] if ".so." in name else []
                    continue
                entry = target.entry
            if entry.kind != FILE or not (flags := self.flags(entry)):
                continue
            soname = (entry.elf and entry.elf.soname) or name
            is_link = is_link and (name == soname or (name.endswith(".so") and soname.startswith(name)))
            key = name if is_link else soname
            rival = libraries.get(key)
            if rival is None or (rival.is_link, self.order(name)) > (is_link, self.order(rival.name)):
                libraries[key] = _Library(name, is_link, flags, entry)

        if directory.hwcaps is None:
            for soname, library in libraries.items():
                if not library.is_link and soname != library.name and self.needs_link(real, soname, library):
                    changes.links[join(real, soname)] = library.name
        if changes.links or changes.removed_links:
            # Links in directories still to be scanned may lead through these.
            self.tree = self.tree.with_layer(changes.layer())
            self.result.links |= changes.links
            self.result.removed_links += sorted(set(changes.removed_links) - changes.links.keys())

        prefix, hwcaps = directory.path + "/", directory.hwcaps
        if hwcaps is not None:
            return [
                CacheEntry(key, prefix + lib.name, lib.flags, 0, hwcaps) for key, lib in libraries.items()
            ]
        hwcap = self.legacy_hwcap(directory.path)
        return [CacheEntry(key, prefix + key, library.flags, hwcap) for key, library in libraries.items()]

    def needs_link(self, directory: str, soname: str, library: _Library) -> bool:
        if "/" in soname:  # such a link would land in another directory, which is hardly ever there
            return False
        present = self.tree.children(directory).get(soname)
        if present is None or present.kind != SYMLINK:
            return present is None
        target = self.tree.resolve(join(directory, soname))
        return target is None or target.entry is not library.entry

    def legacy_hwcap(self, path: str) -> int:
        hwcap = 0
        for name in reversed(path.split("/")[1:]):
            if name not in self.legacy_bits:
                break
            hwcap += self.legacy_bits[name]
        return hwcap % (1 << 64)

    def flags(self, entry: Entry) -> int:
        """Return the kind that ldconfig records for a file, or 0 if it skips the file."""
        elf, native = entry.elf, self.architecture
        if elf is None:
            return native.cache_flags[0] if entry.unreadable else 0
        if elf.type != ET_DYN or elf.little_endian != native.little_endian or not elf.dynamic:
            return 0
        if elf.truncated and elf.soname is None:  # cut before its dynamic segment
            return 0
        if native.machine in (EM_X86_64, EM_386):
            if elf.machine not in (EM_X86_64, EM_386):
                return 0
            if elf.machine == EM_X86_64:
                return architecture_of(elf).cache_flags[0]
        elif elf.bits == native.bits:  # only x86's ldconfig looks at the machine
            return native.cache_flags[0]
        return _FLAG_LIBC6 if self.version >= (2, 37) or _uses_libc6(elf) else _FLAG_ELF


def _uses_libc6(elf: Elf) -> bool:
    return elf.interpreter == "/lib/ld-linux.so.2" or not _LIBC6_NAMES.isdisjoint((elf.soname, *elf.needed))


def _rooted(path: str) -> str:
    return path if path.startswith("/") else "/" + path
