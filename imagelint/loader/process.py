"""One simulated process: its start, and each dlopen after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from imagelint.errors import SourceError
from imagelint.loader.linker import Directories, Found, Linker, Refusal, Route
from imagelint.loader.model import Failure, Loaded, Request, Stage, Step, Via
from imagelint.loader.relocation import Relocation
from imagelint.loader.scope import Scope, breadth_first, closure
from imagelint.loader.symbols import Binder
from imagelint.loader.tls import StaticTls
from imagelint.rootfs.tree import split


class _RefusedError(Exception):
    def __init__(self, refusal: Refusal, name: str, requester: Loaded | None) -> None:
        self.refusal = refusal
        self.name = name
        self.requester = requester


class Process:
    """A program that no loader takes care of: a static one, or one whose interpreter does not run."""

    is_musl = False
    glibc_version: tuple[int, int] | None = None

    def __init__(self, program: Loaded, failure: Failure | None = None) -> None:
        self.program = program
        self.startup = Step(Request(program.request), program, (program,), failure)
        self.objects: tuple[Loaded, ...] = self.startup.loaded
        self.global_scope = self.objects
        self._names: dict[str, Loaded] = {}

    @property
    def can_dlopen(self) -> bool:
        """Tell whether the program is dynamic and has started."""
        return False

    def dlopen(self, request: Request, caller: Loaded | None = None) -> Step:
        """Open a library on behalf of `caller`, or of the program. A failure leaves nothing loaded."""
        why = "does not start" if self.startup.failure else "is statically linked"
        raise SourceError(f"{self.program.opened_as} {why}, so it cannot open {request.name}")

    def fork(self) -> Process:
        """Return a copy that can go on independently."""
        return self

    def find(self, name: str) -> Loaded | None:
        """Return the loaded object that would answer a request without any search."""
        return self._names.get(name)

    def search(self, name: str, requester: Loaded | None) -> list[Stage]:
        """Return every stage of a search with what it offers, ignoring what is loaded."""
        return []

    def bindings(
        self, loaded: Loaded, only: bytes | None = None
    ) -> Mapping[Loaded, Mapping[str | None, frozenset[bytes]]]:
        """Return which object serves which of an object's imports, or `only` that one, by version."""
        return {}


class DynamicProcess(Process):
    def __init__(self, linker: Linker, binder: Binder, program: Loaded) -> None:
        self.program = program
        self.is_musl = linker.is_musl
        self.glibc_version = linker.release
        self.objects = self.global_scope = ()
        self._linker = linker
        self._binder = binder
        self._program_route = program.route = linker.program_route(program.path, program.elf)
        self._names = {}
        self._inodes: dict[object, Loaded] = {}
        self._global_inodes: frozenset[object] = frozenset()
        self._scopes: dict[Loaded, Scope] = {}  # by the object that each step opened; forks share it
        self._tls = StaticTls()
        self._bind_now = not linker.is_musl and bool(linker.settings.env.get("LD_BIND_NOW"))
        self._queue: list[Loaded] = []  # what the current step has mapped

    def start(self, preloads: Sequence[tuple[str, str]], only: str | None = None) -> None:
        """Load the program, or with `only` just that library in place of it."""
        program, elf = self.program, self.program.elf
        self._queue = [] if only else [program]
        if elf and elf.soname and not self.is_musl:
            self._names[elf.soname] = program
        ignored: list[Failure] = []
        failure = None
        try:
            for name, source in preloads:
                self._preload(name, source, ignored)
            if only:
                self._load(only, program, None)
            breadth_first(self._queue, self._load_dependencies, not self.is_musl)
        except _RefusedError as error:
            failure = self._failure(error, program.opened_as)

        mapped = tuple(self._queue)
        inodes = frozenset([loaded.inode for loaded in mapped])
        scope = self._scopes[program] = Scope(mapped, inodes, None)
        deferred: tuple[Failure, ...] = ()
        if failure is None:
            relocation = Relocation(self._linker, self._binder, program, (), scope, self._tls)
            failure = relocation.run(mapped, self._names, not (self._bind_now or self.is_musl))
            deferred = () if failure else tuple(relocation.deferred)
        self.startup = Step(Request(program.request), program, mapped, failure, deferred, tuple(ignored))
        if failure:
            self._names = {}
        else:
            self.objects = self.global_scope = mapped
            self._global_inodes = inodes

    @property
    def can_dlopen(self) -> bool:
        return self.startup.failure is None

    def dlopen(self, request: Request, caller: Loaded | None = None) -> Step:
        if self.startup.failure:
            return super().dlopen(request, caller)
        if not request.name:
            return Step(request, self.program, ())
        queue = self._queue = []
        root = failure = None
        try:
            caller = self.program if caller is None or self.is_musl else caller
            root = self._names.get(request.name) or self._load(request.name, caller, None)
            breadth_first(queue, self._load_dependencies, not self.is_musl)
        except _RefusedError as error:
            failure = self._failure(error, None)

        mapped = tuple(queue)
        deferred: tuple[Failure, ...] = ()
        if root and mapped:
            scope = self._scopes[root] = Scope(self.global_scope, self._global_inodes, root)
            if failure is None:
                startup = self.startup.mapped
                relocation = Relocation(self._linker, self._binder, self.program, startup, scope, self._tls)
                failure = relocation.run(mapped, self._names, request.lazy and not self._bind_now)
                if failure is None:
                    self._tls, deferred = relocation.tls, tuple(relocation.deferred)
                    self.objects += mapped
        if failure:
            self._roll_back(mapped)
        elif root and request.is_global:
            self.global_scope = tuple(dict.fromkeys((*self.global_scope, *closure(root))))
            self._global_inodes = frozenset([loaded.inode for loaded in self.global_scope])
        return Step(request, root, mapped, failure, deferred)

    def fork(self) -> Process:
        child = object.__new__(DynamicProcess)
        child.__dict__ = self.__dict__.copy()
        child._names = self._names.copy()
        child._inodes = self._inodes.copy()
        return child

    def find(self, name: str) -> Loaded | None:
        if self._linker.is_interpreter(name) and not self.startup.failure:
            return self._inodes.get(self._linker.interpreter.inode)
        return self._names.get(name)

    def search(self, name: str, requester: Loaded | None) -> list[Stage]:
        linker, requester = self._linker, requester or self.program
        paths = self._route_of(requester).paths
        name = self._expand(name, requester)
        stages = []
        for via, directories in [(Via.PATH, ())] if "/" in name else linker.stages(paths):
            offer = linker.offer(name, via, directories, paths)
            found = offer.path if isinstance(offer, Found) else offer.candidate if offer.final else None
            if via is Via.HOST and not found:
                continue
            via, owner = self._credit(via, directories, requester)
            stages.append(Stage(via, tuple(directory or "." for directory in directories), found, owner))
        return stages

    def bindings(
        self, loaded: Loaded, only: bytes | None = None
    ) -> Mapping[Loaded, Mapping[str | None, frozenset[bytes]]]:
        scope = self._scopes.get(loaded.chain()[0]) or self._scopes[self.program]
        return self._binder.bindings(loaded, scope, only)

    def _preload(self, name: str, source: str, ignored: list[Failure]) -> None:
        # musl searches for preloads on nobody's behalf, so no rpath applies.
        route = self._linker.program_route("/", None) if self.is_musl else None
        try:
            loaded = self._names.get(name) or self._load(name, self.program, None, route)
        except _RefusedError as error:
            refusal = error.refusal
            if refusal.crash or (self.is_musl and refusal.reason):
                raise
            message = self._linker.preload_text(refusal, name, source)
            ignored.append(Failure(refusal.fault, message, name, None, candidate=refusal.candidate))
        else:
            loaded.preloaded = loaded is not self.program
            if loaded.via is Via.INTERPRETER and not self.is_musl:
                # glibc counts only new objects as preloads, and its loader was there before.
                self._roll_back([self._queue.pop(self._queue.index(loaded))])

    def _load_dependencies(self, loaded: Loaded) -> None:
        elf = loaded.elf
        if elf is None:
            return
        dependencies, known = loaded.dependencies, self._names
        for name in elf.needed:
            dependencies[name] = known.get(name) or self._load(name, loaded, loaded)
        if (elf.filters or elf.auxiliaries) and not self.is_musl:
            for name in elf.filters + elf.auxiliaries:
                try:
                    dependencies[name] = known.get(name) or self._load(name, loaded, loaded)
                except _RefusedError as error:
                    if name in elf.filters or error.refusal.crash:
                        raise

    def _load(
        self, name: str, requester: Loaded, parent: Loaded | None, route: Route | None = None
    ) -> Loaded:
        """Find and map one name. Only DT_NEEDED makes the requester a parent."""
        linker, request = self._linker, name
        if "$" in name and (parent or "/" in name):
            name = self._expand(name, requester)
            if name in self._names:
                return self._names[name]
        searcher = route or requester.route or self._program_route
        found = searcher.results.get(name) or linker.resolve(name, searcher)
        if isinstance(found, Refusal):
            raise _RefusedError(found, name if parent else request, parent)

        if loaded := self._inodes.get(found.inode):
            if alias := linker.alias(name, loaded):
                self._names.setdefault(alias, loaded)
            return loaded
        elf = found.elf
        if self.objects and elf and (refusal := linker.dlopen_refusal(elf, self.startup.mapped)):
            raise _RefusedError(refusal._replace(candidate=found.path), name if parent else request, parent)

        via, owner = found.via, None
        if via is Via.RPATH or via is Via.RUNPATH:
            via, owner = self._credit(via, found.directories, requester)
        ancestor = searcher if parent or route else self._program_route
        loaded = self._inodes[found.inode] = Loaded(
            *(found.path, found.opened_as, request, elf, via, parent, owner, False, {}, found.host),
            *(found.inode, ancestor.children.get(found) or linker.child_route(ancestor, found)),
        )
        for known_as in found.names:
            self._names.setdefault(known_as, loaded)
        self._queue.append(loaded)
        return loaded

    def _expand(self, name: str, requester: Loaded) -> str:
        is_program = requester is self.program
        origin = split(requester.path)[0] if is_program else self._linker.origin_of(requester.opened_as)
        return self._linker.expand(name, origin)

    def _route_of(self, loaded: Loaded) -> Route:
        return loaded.route or self._program_route

    def _credit(self, via: Via, directories: Directories, requester: Loaded) -> tuple[Via, Loaded | None]:
        """Return which object's RPATH or RUNPATH a list is, and which of the two."""
        if via is Via.RUNPATH:
            return via, requester
        if via is not Via.RPATH:
            return via, None
        owner: Loaded | None = requester
        while owner:
            paths = self._route_of(owner).paths
            if paths.own == directories and not paths.is_runpath:
                break
            owner = owner.parent
        owner = owner or self.program
        return Via.RUNPATH if owner.elf and owner.elf.runpath is not None else via, owner

    def _failure(self, error: _RefusedError, program: str | None) -> Failure:
        refusal, requester = error.refusal, error.requester
        message = self._linker.refusal_text(refusal, error.name, requester, program)
        return Failure(refusal.fault, message, error.name, requester, candidate=refusal.candidate)

    def _roll_back(self, mapped: Sequence[Loaded]) -> None:
        """Unload. The names that older objects gained in the meantime stay."""
        if mapped:
            gone = set(mapped)
            self._names = {name: loaded for name, loaded in self._names.items() if loaded not in gone}
            for loaded in mapped:
                del self._inodes[loaded.inode]
