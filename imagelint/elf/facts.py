"""What the loader would learn from one ELF file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from imagelint.elf import packing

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


class ExportRun(NamedTuple):
    """Consecutive packed names that are defined alike."""

    length: int
    version: str | None
    hidden: bool
    oldest: bool  # of the first version or none: serves a reference without a version even when hidden


class ImportRun(NamedTuple):
    """Consecutive packed names that make one ImportGroup."""

    length: int
    version: str | None
    file: str | None
    weak: bool
    lazy: bool
    copy: bool
    hidden: bool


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

    # Read these through the properties below.
    export_names: bytes = b""
    export_runs: tuple[ExportRun, ...] = ()
    import_names: bytes = b""
    import_runs: tuple[ImportRun, ...] = ()
    import_order: bytes = b""  # each packed name's place in relocation order, as packed decimals

    @cached_property
    def _symbols(self) -> _Symbols:
        packed = self.export_names, self.export_runs, self.import_names, self.import_runs
        return _SHARED.setdefault(packed, _Symbols(*packed))

    @cached_property
    def imports(self) -> tuple[ImportGroup, ...]:
        return self._symbols.imports

    @cached_property
    def exports(self) -> Exports:
        return self._symbols.exports

    @cached_property
    def visible_exports(self) -> frozenset[bytes]:
        """Definitions whose version is not hidden: all that musl can find."""
        return _union([names for run, names in self._symbols.definitions if not run.hidden])

    def defines(self, symbol: bytes) -> bool:
        """Tell whether a symbol is exported, in any version, without building the sets."""
        if "definitions" in self._symbols.__dict__:
            return any(symbol in names for _, names in self._symbols.definitions)
        return packing.contains(self.export_names, symbol)

    @cached_property
    def _ranks(self) -> dict[bytes, int]:
        places = map(int, packing.unpack(self.import_order))
        ranked = sorted(zip(places, packing.unpack(self.import_names), strict=True), reverse=True)
        return {name: place for place, name in ranked}

    def import_rank(self, name: bytes) -> int:
        """Place an imported symbol in relocation order. The loader names the first one that fails."""
        return self._ranks.get(name, 1 << 32)


class _Symbols:
    """Unpacked names. They are most of a scan's memory, so the copies of a library share them."""

    def __init__(
        self,
        export_names: bytes,
        export_runs: tuple[ExportRun, ...],
        import_names: bytes,
        import_runs: tuple[ImportRun, ...],
    ) -> None:
        self._export_names, self._export_runs = export_names, export_runs
        self._import_names, self._import_runs = import_names, import_runs

    @cached_property
    def imports(self) -> tuple[ImportGroup, ...]:
        names = iter(packing.unpack(self._import_names))
        return tuple(ImportGroup(frozenset(islice(names, run.length)), *run[1:]) for run in self._import_runs)

    @cached_property
    def definitions(self) -> list[tuple[ExportRun, frozenset[bytes]]]:
        names = iter(packing.unpack(self._export_names))
        return [(run, frozenset(islice(names, run.length))) for run in self._export_runs]

    @cached_property
    def exports(self) -> Exports:
        runs = self.definitions
        by_version: dict[str, list[frozenset[bytes]]] = {}
        for run, names in runs:
            if run.version is not None:
                by_version.setdefault(run.version, []).append(names)
        return Exports(
            {version: _union(sets) for version, sets in by_version.items()},
            _union([names for run, names in runs if run.version is None and not run.hidden]),
            _union([names for run, names in runs if run.oldest or not run.hidden]),
        )


_SHARED: WeakValueDictionary[object, _Symbols] = WeakValueDictionary()


def _union(sets: list[frozenset[bytes]]) -> frozenset[bytes]:
    # Most files have one run, whose set is shared instead of copied.
    return sets[0] if len(sets) == 1 else frozenset().union(*sets)
