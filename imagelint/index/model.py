"""What is remembered of one layer."""

from __future__ import annotations

import msgspec

from imagelint.elf.facts import Elf

FILE, DIRECTORY, SYMLINK, OTHER = range(4)


class Entry(msgspec.Struct, array_like=True, eq=False, gc=False, omit_defaults=True):
    """One inode. Hard links share the object, so identity tells whether two paths are one file."""

    kind: int
    mode: int = 0o755  # permission bits
    size: int = 0
    link: str = ""  # a symlink's target, verbatim
    elf: Elf | None = None
    text: bytes | None = None  # the whole content, where it was captured
    shebang: str | None = None  # what follows "#!" in an executable file
    marks: dict[str, tuple[str, ...]] | None = None  # each probe's distinct matches
    unreadable: str | None = None  # why this could not be checked
    uid: int = 0
    gid: int = 0
    mtime: int = 0  # kept for directories and ELF files, which a fix may have to write again
    xattrs: dict[str, bytes] | None = None
    offset: int = 0  # where a file's content starts in its layer's tar


class Probe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Strings to pick out of files that are not kept whole."""

    name: str
    files: tuple[str, ...]  # globs, as in CaptureRules
    pattern: str  # a regular expression, multi-line; its first group, or else the whole match, is kept
    contains: tuple[str, ...] = ()  # a quick test: one of these is in, or within 256 bytes of, every match
    one_line: bool = False  # every match lies within a line that has one of `contains`


class CaptureRules(msgspec.Struct, frozen=True):
    """What to keep during the one pass, beyond ELF facts and small shell scripts."""

    # A glob matches the end of a path, by whole components; one that starts with "/" matches all of it.
    # "*" stays within a component.
    files: tuple[str, ...] = ()
    probes: tuple[Probe, ...] = ()


class LayerIndex(msgspec.Struct):
    directories: dict[str, dict[str, Entry]]  # absolute path to children, parents first; the root is "/"
    whiteouts: list[str] = []  # paths removed from lower layers
    opaque: list[str] = []  # directories whose lower children are hidden
    lower_links: dict[str, str] = {}  # hard links whose targets this layer lacks: path to target
    implied: list[str] = []  # directories that have no entry of their own
    reopened: list[str] = []  # directories that follow their own whiteout, which overlayfs then forgets
    contents: dict[str, bytes] = {}  # every file, for a layer that exists only in memory
