"""Edits to where the loader looks: LD_LIBRARY_PATH, ld.so.conf and a binary's own search path."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.scenario import split_library_path
from imagelint.repair.edits import Change, FileEdit, Patch, Reach, Remove, Write
from imagelint.rootfs.tree import join, split

LIBRARY_PATH = "LD_LIBRARY_PATH"
_MAIN_CONF = "/etc/ld.so.conf"
_CONF_DIRECTORY = "/etc/ld.so.conf.d"
_LAST_CONF = "zz-imagelint.conf"


def can_be_listed(directory: str) -> bool:
    """Tell whether a directory's name means itself in a search path and in ld.so.conf."""
    return directory.isprintable() and not set(directory) & set(":;$#=")


class LibraryPath:
    """The image's LD_LIBRARY_PATH. Entries that do not exist stay: they may be mount points."""

    def __init__(self, analysis: Analysis) -> None:
        self._tree = analysis.tree
        self._entries = split_library_path(analysis.launch.env.get(LIBRARY_PATH, ""))

    def _is(self, entry: str, directory: str) -> bool:
        return entry.startswith("/") and self._tree.directory(entry) == directory

    def has(self, directory: str) -> bool:
        return any(self._is(entry, directory) for entry in self._entries)

    def _without(self, directory: str) -> list[str]:
        return [entry for entry in self._entries if not self._is(entry, directory)]

    def dropped(self, directory: str) -> dict[str, str | None]:
        return {LIBRARY_PATH: ":".join(self._without(directory)) or None}

    def last(self, directory: str) -> dict[str, str | None]:
        return {LIBRARY_PATH: ":".join((*self._without(directory), directory))}

    def before(self, directory: str, other: str) -> dict[str, str | None]:
        """Put a directory just ahead of another, or last if the other is not listed."""
        entries = self._without(directory)
        place = next((n for n, entry in enumerate(entries) if self._is(entry, other)), len(entries))
        return {LIBRARY_PATH: ":".join((*entries[:place], directory, *entries[place:]))}


def awaits_driver(analysis: Analysis, directory: str) -> bool:
    """Tell whether some runtime mounts the driver there, and relies on the image's path to reach it."""
    mounts = filter(None, (runtime.driver_directory for runtime in analysis.policy.runtimes))
    return directory in map(analysis.tree.directory, mounts)


def has_ldconfig(analysis: Analysis) -> bool:
    """Tell whether there is a glibc. musl reads neither ld.so.conf nor the cache."""
    return bool(analysis.ldconfig.cache.named("libc.so.6"))


def conf_listing(analysis: Analysis, *directories: str, before: str | None = None) -> dict[str, FileEdit]:
    """List directories in ld.so.conf: last, or in a file that sorts just ahead of another directory's."""
    tree = analysis.tree
    path = _MAIN_CONF
    rival = analysis.configured_directories.get(before) if before else None
    if "ld.so.conf.d/" in (tree.text(_MAIN_CONF) or "") and rival != _MAIN_CONF:
        # "-" sorts before ".", so "x-imagelint.conf" comes just before "x.conf".
        name = f"{split(rival)[1].removesuffix('.conf')}-imagelint.conf" if rival else _LAST_CONF
        path = join(_CONF_DIRECTORY, name)
    node = tree.file(path)
    old = tree.read([path]).get(path, b"")
    old += b"\n" * (old[-1:] not in b"\n")
    line = "".join(f"{directory}\n" for directory in directories).encode()
    return {node.path if node else path: Write(line + old if before else old + line)}


def conf_without(analysis: Analysis, directory: str) -> dict[str, FileEdit]:
    """Take a directory out of the conf file that lists it."""
    conf = analysis.configured_directories.get(directory)
    node = analysis.tree.file(conf) if conf else None
    if conf is None or node is None:
        return {}

    def lists_it(line: bytes) -> bool:
        entry = line.partition(b"#")[0].strip().decode(errors="backslashreplace")
        return entry.startswith("/") and analysis.tree.directory(entry) == directory

    kept = b"".join(line for line in analysis.tree.read([conf])[conf].splitlines(True) if not lists_it(line))
    return {node.path: Write(kept)} if kept.strip() or conf == _MAIN_CONF else {conf: Remove()}


def musl_listing(analysis: Analysis, directory: str) -> Iterator[Change]:
    """Add a directory to musl's path file, which replaces its default directories."""
    for loader in analysis.inventory.expand("/lib/ld-musl-*.so.1"):
        path = f"/etc/{split(loader)[1].removesuffix('.so.1')}.path"
        text = (analysis.tree.text(path) or "/lib\n/usr/local/lib\n/usr/lib").rstrip("\n")
        yield Change(
            f"list {directory} in {path}", Reach.CACHE, {path: Write(f"{text}\n{directory}\n".encode())}
        )


def own_path_change(analysis: Analysis, binary: str, directory: str, *, inherited: bool) -> Change | None:
    """Put a directory on a binary's own search path: first in an RPATH, or else last in the tag that it has.

    An RPATH beats LD_LIBRARY_PATH, and holds for all that the binary loads.
    """
    node = analysis.tree.file(binary)
    elf = node.entry.elf if node else None
    if node is None or elf is None:
        return None
    old = [entry for entry in (elf.runpath or elf.rpath or "").split(":") if entry and entry != directory]
    tag = "RPATH" if inherited or (elf.rpath and elf.runpath is None) else "RUNPATH"
    patch = Patch((tag, ":".join((directory, *old) if inherited else (*old, directory))))
    summary = f"put {directory} in the {tag} of {node.path}"
    return Change(summary, Reach.BINARY, {node.path: patch}, unsafe_because=["rewrites a binary"])
