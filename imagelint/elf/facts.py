"""What the loader would learn from one ELF file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3


class VersionNeed(msgspec.Struct, frozen=True, array_like=True, gc=False):
    file: str
    name: str
    weak: bool = False


class ImportGroup(NamedTuple):
    """Symbols that relocations look up outside the file, and that are looked up alike."""

    names: frozenset[bytes]
    version: str | None
    file: str | None  # the library that the version is required from
    weak: bool
    lazy: bool  # only call slots use them, so binding can wait unless something demands it now
    copy: bool  # copy relocations: the executable's own definition does not count
    hidden: bool  # the reference accepts no unversioned definition


class Exports(NamedTuple):
    """Definitions that a lookup can find."""

    versioned: Mapping[str, frozenset[bytes]]  # by version, hidden or default
    unversioned: frozenset[bytes]  # not hidden and without a version: these serve versioned references too
    default: frozenset[bytes]  # all that serve a reference without a version


class Elf(msgspec.Struct, array_like=True, eq=False, dict=True):
    """Never changed once read. Compared by identity, which stands for the file's inode."""

    bits: int
    little_endian: bool
    machine: int
    type: int
    osabi: int = 0
    abi_flags: int = 0  # e_flags
    identity: str = ""  # equal for two copies of one build

    interpreter: str | None = None
    dynamic: bool = False  # has a dynamic segment with content
    soname: str | None = None
    needed: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    auxiliaries: tuple[str, ...] = ()
    rpath: str | None = None
    runpath: str | None = None

    bind_now: bool = False
    symbolic: bool = False
    nodeflib: bool = False
    noopen: bool = False
    nodelete: bool = False
    pie: bool = False
    relr: bool = False
    exec_stack: bool | None = None  # None: no PT_GNU_STACK
    page_size: int = 1 << 16  # the largest page size, up to 64 KiB, at which its segments can be mapped
    truncated: bool = False  # a loadable segment reaches past the end of the file

    tls_size: int = 0
    tls_align: int = 0
    static_tls: bool = False  # reaches its own thread-local block through initial-exec relocations
    static_tls_imports: tuple[bytes, ...] = ()  # other files' symbols that it reaches that way

    has_versym: bool = False
    defined_versions: tuple[str, ...] = ()  # in file order, with the base version first
    needed_versions: tuple[VersionNeed, ...] = ()  # in file order

    # Set for a dynamic loader or C library only.
    default_dirs: tuple[str, ...] = ()
    glibc_version: tuple[int, int] | None = None

    @property
    def imports(self) -> tuple[ImportGroup, ...]:
        raise NotImplementedError

    @property
    def exports(self) -> Exports:
        raise NotImplementedError

    def import_rank(self, name: bytes) -> int:
        """Place an imported symbol in relocation order. The loader names the first one that fails."""
        raise NotImplementedError
