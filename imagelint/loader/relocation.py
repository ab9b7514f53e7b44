"""The second half of a step: version checks, symbol binding and static TLS for the objects that it mapped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from imagelint.elf.facts import Elf
from imagelint.loader import failures
from imagelint.loader.linker import Linker
from imagelint.loader.model import Failure, Loaded
from imagelint.loader.scope import Scope, dependencies_first, dependencies_first_by_moves
from imagelint.loader.symbols import Binder, Unmet, Verdict, lacks_version
from imagelint.loader.tls import StaticTls


class Relocation:
    """`startup` holds the objects that the program began with, and is empty while it is still starting."""

    def __init__(
        self,
        linker: Linker,
        binder: Binder,
        program: Loaded,
        startup: Sequence[Loaded],
        scope: Scope,
        tls: StaticTls,
    ) -> None:
        self._linker = linker
        self._binder = binder
        self._program = program
        self._startup = startup
        self._scope = scope
        self._speaker = None if startup else program.opened_as
        self.tls = tls
        self.deferred: list[Failure] = []

    def run(self, mapped: Sequence[Loaded], names: Mapping[str, Loaded], lazy: bool) -> Failure | None:
        checked: list[tuple[Loaded, Elf, Verdict]] = []
        for loaded in mapped:
            if elf := loaded.elf:
                verdict = self._binder.verdict(loaded, elf)
                suspect = verdict.missing_version or verdict.strays or elf.relr
                if suspect and (failure := self._check_versions(loaded, elf, verdict, names)):
                    return failure
                if verdict.open_groups != () or ((elf.tls_size or elf.static_tls_imports) and self._startup):
                    checked.append((loaded, elf, verdict))

        troubled: dict[Loaded, list[Unmet]] = {}
        for loaded, elf, verdict in checked:
            unmet = self._binder.unmet(loaded, elf, verdict, self._scope)
            if unmet or (self._startup and self._uses_static_tls(elf)):
                troubled[loaded] = unmet
        for loaded in self._order(mapped) if len(troubled) > 1 else troubled:
            if loaded in troubled and (failure := self._relocate(loaded, troubled[loaded], lazy)):
                return failure
        return None

    def _order(self, mapped: Sequence[Loaded]) -> Sequence[Loaded]:
        root = self._scope.root
        if self._linker.is_musl:
            return mapped if root else [*mapped[1:], mapped[0]]
        objects = self._scope.local if root else mapped
        if self._linker.version and self._linker.version < (2, 35):
            return dependencies_first_by_moves(objects, root or self._program)
        return dependencies_first(objects, root or self._program)

    def _check_versions(
        self, loaded: Loaded, elf: Elf, verdict: Verdict, names: Mapping[str, Loaded]
    ) -> Failure | None:
        for need in elf.needed_versions if verdict.missing_version or verdict.strays else ():
            provider = loaded.dependencies.get(need.file) or names.get(need.file)
            if provider is None:
                return failures.version_of_no_file(loaded, need)
            if lacks_version(provider, need):
                return failures.missing_version(loaded, need, provider, self._speaker)
        if (
            elf.relr
            and elf.needed_versions
            and (self._linker.version or (0, 0)) >= (2, 36)
            and any(name.startswith("libc.so.") for name in elf.needed)
            and not any(need.name == "GLIBC_ABI_DT_RELR" for need in elf.needed_versions)
        ):
            return failures.unannounced_relr(loaded, self._speaker)
        return None

    def _relocate(self, loaded: Loaded, unmet: list[Unmet], lazy: bool) -> Failure | None:
        elf, is_musl = loaded.elf, self._linker.is_musl
        assert elf
        fatal = unmet
        if lazy and not elf.bind_now:
            # musl puts off data references too. It refuses absolute ones, which the facts do not tell apart.
            fatal = [] if is_musl else [cause for cause in unmet if not cause.group.lazy]
        # Linkers put TLS relocations ahead of those for symbols, but musl starts with the call slots.
        calls_first = is_musl and any(cause.group.lazy for cause in fatal)
        if self._startup and not calls_first and (failure := self._place_tls(loaded, elf)):
            return failure
        if fatal:
            return failures.missing_symbols(loaded, elf, fatal, self._speaker, self._linker.version)
        if unmet:
            program = self._program.opened_as
            self.deferred.append(failures.missing_symbols(loaded, elf, unmet, program, self._linker.version))
        return None

    def _uses_static_tls(self, elf: Elf) -> bool:
        optional = elf.tls_size > 0 and self._linker.architecture.optional_tls
        return optional or elf.static_tls or bool(elf.static_tls_imports)

    def _place_tls(self, loaded: Loaded, elf: Elf) -> Failure | None:
        linker = self._linker
        for owner, symbol in self._tls_owners(loaded, elf):
            if owner.elf is None or owner in self._startup or owner in self.tls.placed:
                continue
            self.tls = self.tls.place(owner, owner.elf)
            if linker.is_musl or self.tls.must_overflow(linker, self._startup):
                return failures.static_tls(loaded, owner, symbol, linker.is_musl)
            if self.tls.may_overflow(owner.elf, linker, self._startup):
                self.deferred.append(failures.static_tls(loaded, owner, symbol, linker.is_musl))
        if elf.tls_size and linker.architecture.optional_tls and loaded not in self.tls.placed:
            self.tls = self.tls.offer(elf, linker)
        return None

    def _tls_owners(self, loaded: Loaded, elf: Elf) -> Iterator[tuple[Loaded, bytes]]:
        if elf.static_tls and elf.tls_size:
            yield loaded, b""
        for symbol in elf.static_tls_imports:
            for owner in self._scope.objects:
                if owner.elf and owner.elf.tls_size and owner.elf.defines(symbol):
                    yield owner, symbol
                    break
