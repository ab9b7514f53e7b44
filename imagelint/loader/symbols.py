"""Version checks and symbol look-up, as operations on sets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from imagelint.elf.facts import Elf, ImportGroup, VersionNeed
from imagelint.loader.model import Loaded
from imagelint.loader.scope import Scope

Names = frozenset[bytes]
_NONE: Names = frozenset()


class Miss(Enum):
    UNDEFINED = auto()
    NOT_IN_FILE = auto()  # before glibc 2.30 the look-up stops at the file that the version names
    UNVERSIONED_FILE = auto()  # through 2.40 it aborts if that file has the symbol but no versions


class Unmet(NamedTuple):
    group: ImportGroup
    names: Names
    miss: Miss


@dataclass(slots=True)
class Verdict:
    """What an object's direct dependencies leave open. It holds in any process with the same files."""

    missing_version: VersionNeed | None
    strays: tuple[VersionNeed, ...]  # versions required of a file that is no dependency
    open_groups: tuple[ImportGroup, ...] | None = None  # None until its symbols are first checked
    servers: list[frozenset[object]] = field(default_factory=list)  # sets of files known to serve those


def lacks_version(provider: Loaded, need: VersionNeed) -> bool:
    """A weak requirement, or a provider that defines no versions at all, only earns a warning."""
    defined = provider.elf.defined_versions if provider.elf else ()
    return bool(defined) and not need.weak and need.name not in defined


class Binder:
    """The rules of one loader. It knows files by inode alone, so loaders of related trees can share it."""

    def __init__(self, glibc_version: tuple[int, int] | None) -> None:
        self._versioned = glibc_version is not None  # musl ignores versions
        self._stops_at_file = glibc_version is not None and glibc_version < (2, 30)
        # 2.17 is in use as Enterprise Linux 7's build, which does not abort.
        self._aborts = glibc_version is not None and (2, 17) < glibc_version <= (2, 40)
        self._verdicts: dict[tuple[object, ...], Verdict] = {}

    def verdict(self, loaded: Loaded, elf: Elf) -> Verdict:
        providers = loaded.dependencies
        key = (elf, *[provider.inode for provider in providers.values()])
        verdict = self._verdicts.get(key)
        if verdict is None:
            needs = elf.needed_versions if self._versioned else ()
            missing = (
                need for need in needs if need.file in providers and lacks_version(providers[need.file], need)
            )
            strays = tuple(need for need in needs if need.file not in providers)
            verdict = self._verdicts[key] = Verdict(next(missing, None), strays)
        return verdict

    def unmet(self, loaded: Loaded, elf: Elf, verdict: Verdict, scope: Scope) -> list[Unmet]:
        """Return the imports that nothing in scope defines."""
        if verdict.open_groups is None:
            verdict.open_groups = tuple(self._left_open(loaded, elf))
        if not verdict.open_groups or any(map(scope.contains, verdict.servers)):
            return []
        unmet: list[Unmet] = []
        servers: set[object] = set()
        order_matters = False
        for group in verdict.open_groups:
            named = self._named_file(loaded, group)
            order_matters |= named is not None and (self._stops_at_file or self._would_abort(named))
            for provider, names, miss in self._look_up(loaded, group, scope.objects):
                if miss is None and provider:
                    servers.add(provider.inode)
                elif miss and not (group.weak and miss is Miss.UNDEFINED):
                    unmet.append(Unmet(group, names, miss))
        if not unmet and not order_matters:
            verdict.servers.append(frozenset(servers))
        return unmet

    def bindings(
        self, loaded: Loaded, scope: Scope, only: bytes | None = None
    ) -> Mapping[Loaded, Mapping[str | None, Names]]:
        bound: dict[Loaded, dict[str | None, Names]] = {}
        groups = loaded.elf.imports if loaded.elf else ()
        if only is not None:
            groups = tuple(group._replace(names=frozenset([only])) for group in groups if only in group.names)
        for group in groups:
            for provider, names, miss in self._look_up(loaded, group, scope.objects):
                if miss is None and provider:
                    by_version = bound.setdefault(provider, {})
                    by_version[group.version] = by_version.get(group.version, _NONE) | names
        return bound

    def _left_open(self, loaded: Loaded, elf: Elf) -> Iterator[ImportGroup]:
        for group in elf.imports:
            named = self._named_file(loaded, group)
            if named and (self._would_abort(named) or (group.weak and self._stops_at_file)):
                yield group
            elif not group.weak:
                names = group.names
                for provider in (named,) if named else loaded.dependencies.values():
                    if not (names := self._without(names, provider, group, named)):
                        break
                else:
                    yield group._replace(names=names)

    def _look_up(
        self, loaded: Loaded, group: ImportGroup, objects: Sequence[Loaded]
    ) -> Iterator[tuple[Loaded | None, Names, Miss | None]]:
        """Split a group by where each look-up ends."""
        named = self._named_file(loaded, group)
        names = group.names
        unread = None
        for provider in objects:
            if provider is loaded and group.copy:
                continue
            if provider.elf is None and provider.host is None and provider is not named:
                unread = unread or provider
                continue
            rest = self._without(names, provider, group, named)
            if len(rest) < len(names):
                aborts = provider is named and self._would_abort(provider) and not unread
                yield provider, names - rest, Miss.UNVERSIONED_FILE if aborts else None
                if not (names := rest):
                    return
            if provider is named and self._stops_at_file and not unread:
                yield provider, names, Miss.NOT_IN_FILE
                return
        yield unread, names, None if unread else Miss.UNDEFINED

    def _named_file(self, loaded: Loaded, group: ImportGroup) -> Loaded | None:
        return loaded.dependencies.get(group.file) if group.file and self._versioned else None

    def _would_abort(self, named: Loaded) -> bool:
        return self._aborts and named.elf is not None and not named.elf.has_versym

    def _without(self, names: Names, provider: Loaded, group: ImportGroup, named: Loaded | None) -> Names:
        """Return the names that one object does not define."""
        elf = provider.elf
        if elf is None:
            if provider.host is None or provider is named:
                return _NONE
            if named:  # a driver does not define another library's versions
                return names
            return frozenset(name for name in names if not provider.host.symbols.match(name))
        if not self._versioned:
            return names - elf.visible_exports
        exports = elf.exports
        if group.version is None or not elf.has_versym:
            return names - exports.default
        names -= exports.versioned.get(group.version, _NONE)
        return names if group.hidden or not names else names - exports.unversioned
