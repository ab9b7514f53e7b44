"""Loads each extension module inside its interpreter, after what its importer loads first.

Python code is never run, so the order comes from evidence: a framework's policy, the imports in
`__init__.py` files, declared requirements, and calls to ctypes. Evidence is consulted only for
a module that does not load by itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from imagelint.analysis.inventory import Inventory, can_share_process
from imagelint.analysis.loads import Host, Load, Role, Subject
from imagelint.analysis.python.interpreters import Interpreter
from imagelint.analysis.python.packages import Module, Package, Packages
from imagelint.analysis.state import Open, State
from imagelint.loader.model import Failure, Fault, Request
from imagelint.policy.model import Framework, Policy
from imagelint.rootfs.tree import join, split

_MAX_DEPTH = 40  # of libraries that each need another to be opened first


class PythonHost(Host):
    def __init__(self, start: State, interpreter: Interpreter, inventory: Inventory, policy: Policy) -> None:
        super().__init__(start, interpreter.live)
        self.interpreter = interpreter
        self.packages = Packages(interpreter, inventory)
        self._inventory = inventory
        self._clues = cache(self.packages.clues)
        self._source = cache(self.packages.source)
        self._frameworks = {
            item.name: item for item in policy.frameworks if item.name in self.packages.by_name
        }
        self._framework_states: dict[str, State] = {}
        self._framework_libraries = {
            split(path)[1]: name
            for name in self._frameworks
            for path in self.packages.by_name[name].libraries
        }
        self._imported: dict[Module, State | None] = {}  # None while it is being worked out
        self._module_of: dict[Load, Module] = {}
        if not start.failure:
            for package in self.packages.by_name.values():
                self._load_package(package)

    def comes_first(self, load: Load, other: Load) -> bool:
        module, later = self._module_of.get(load), self._module_of.get(other)
        return bool(module and later and self._precedes(module, later))

    def is_essential(self, load: Load) -> bool:
        module, failure = self._module_of.get(load), load.failure
        if module is None or failure is None:
            return False
        framework = self._frameworks.get(module.package.name)
        always_run = (line for line in self.packages.import_lines(module) if not line[0].isspace())
        return (
            (framework is not None and module.name in framework.imports)
            or self.packages.is_imported_by(always_run, module)
            # A library that the package was installed with is not one that it can do without.
            or self.packages.lists(module.package, split(failure.name)[1])
        )

    def _load_package(self, package: Package) -> None:
        for module in package.modules:
            group = self.packages.group_of(module)
            variant_of = join(package.site, module.name) if module.variant else ""
            title = f"Python module {module.name}"
            subject = Subject(
                Role.MODULE, module.path, title, self.live, package=group, variant_of=variant_of
            )
            self._module_of[self.add(subject, self._import(module) or self.start)] = module
        for path in package.libraries:
            if role := self._role_of_library(package, path):
                group = join(package.site, package.name)
                subject = Subject(
                    role, path, f"library of the Python package {package.name}", self.live, package=group
                )
                module = Module(f"{package.name}.{split(path)[1]}", path, package)
                self._module_of[self.add(subject, self._import(module) or self.start)] = module

    def _role_of_library(self, package: Package, path: str) -> Role | None:
        """Decide whether a package's own code opens one of its libraries."""
        name = split(path)[1]
        node = self._inventory.tree.file(path)
        elf = node and node.entry.elf
        if not (elf and self.elf and can_share_process(elf, self.elf)) or package.name in self._frameworks:
            return None
        if self._framework_libraries.keys() & set(elf.needed):
            # Frameworks load operator libraries by path, in place of an import.
            return Role.MODULE if name.startswith("_") else Role.OPENED
        if not package.modules and name in {split(text)[1] for text in self._clues(package)[1]}:
            return Role.OPENED
        return None

    def _import(self, module: Module) -> State | None:
        if module not in self._imported:
            self._imported[module] = None
            state = self.start
            if name := self._framework_under(module):
                state = self._import_framework(self._frameworks[name])
            self._imported[module] = self._open(state, Request(module.path), module, 0)
        return self._imported[module]

    def _framework_under(self, module: Module) -> str | None:
        if module.package.name in self._frameworks:
            return module.package.name
        node = self._inventory.tree.file(module.path)
        needed = node.entry.elf.needed if node and node.entry.elf else ()
        return next(filter(None, map(self._framework_libraries.get, needed)), None)

    def _import_framework(self, framework: Framework) -> State:
        if framework.name not in self._framework_states:
            package = self.packages.by_name[framework.name]
            state = self._framework_states[framework.name] = self.start
            requests = [
                request._replace(name=path)
                for request in map(Request.parse, framework.opens)
                for directory in package.directories
                for path in self._inventory.expand(join(directory, request.name))
            ]
            requests += (Request(item.path) for item in package.modules if item.name in framework.imports)
            importer = Module(framework.name, join(package.site, framework.name), package)
            for request in requests:
                state = self._open(state, request, importer, 0)
            self._framework_states[framework.name] = state
        return self._framework_states[framework.name]

    def _open(self, state: State, request: Request, importer: Module, depth: int) -> State:
        """Open a file, each time first loading what the importer has loaded by then to meet its need."""
        handled: set[str] = set()
        while True:
            result = state.then(Open(request))
            failure = result.failure
            if failure is None or state.failure or failure.message in handled or depth > _MAX_DEPTH:
                return result
            handled.add(failure.message)
            if failure.fault is Fault.MISSING_SYMBOL and not request.lazy and self._binds_lazily(importer):
                request = request._replace(lazy=True)
                handled.clear()
                continue
            for prepared in self._preparations(state, failure, importer, depth):
                if prepared.failure is None:
                    state = prepared
                    break
                if failure.fault is Fault.MISSING_LIBRARY:
                    result = prepared  # what should have supplied the library is the real fault
            else:
                return result

    def _binds_lazily(self, importer: Module) -> bool:
        return {"setdlopenflags", "RTLD_LAZY"} <= self._clues(importer.package)[0]

    def _preparations(self, state: State, failure: Failure, importer: Module, depth: int) -> Iterator[State]:
        """Yield states in which the importer's earlier work may have met a need."""
        own = importer.package
        related = [
            own,
            *(self.packages.by_name[name] for name in sorted(self.packages.required_by(own) - {own.name})),
        ]
        if name := self._framework_libraries.get(failure.name):
            yield from _changed(state, state.replay(self._import_framework(self._frameworks[name]).opens))
        for framework in filter(None, (self._frameworks.get(package.name) for package in related[1:])):
            # What a framework opens globally serves modules that link none of it.
            loaded = self._import_framework(framework) if failure.symbols and not failure.name else None
            if loaded and not loaded.failure:
                yield from _changed(state, state.replay(loaded.opens))
        for request in self._opened_by_code(failure, related):
            if state.object_at(request.name) is None or request.is_global:
                yield self._open(state, request, importer, depth + 1)
        if not failure.name or own.name in self._frameworks or not self._inventory.copies(failure.name):
            return
        for module in (module for package in related for module in package.modules):
            if self._precedes(module, importer) and (earlier := self._supplying(module, failure)):
                yield from _changed(state, state.replay(earlier.opens))
        if failure.fault is Fault.MISSING_LIBRARY:
            yield from self._preparations_in_source(state, failure, importer, depth)

    def _supplying(self, module: Module, failure: Failure) -> State | None:
        """Return the state after a module's import, if that brings another copy of what was missed."""
        earlier = self._import(module)
        supplier = earlier.process.find(failure.name) if earlier and not earlier.failure else None
        return (
            earlier
            if supplier and not (failure.provider and failure.provider.path == supplier.path)
            else None
        )

    def _preparations_in_source(
        self, state: State, failure: Failure, importer: Module, depth: int
    ) -> Iterator[State]:
        """As a last resort, read all of the importer's code for the way to a copy that lies elsewhere."""
        own = importer.package
        is_spelled = any(split(text)[1] == failure.name for text in self._clues(own)[1])
        for copy in self._inventory.copies(failure.name, self.elf):
            holder = self.packages.holding(copy.path)
            if holder is own:
                continue
            place = holder.name if holder else split(copy.path)[0]
            if is_spelled and re.search(rf"""["'/ ]{re.escape(place)}["'/.\s]""", self._source(own)):
                yield self._open(state, Request(copy.path), importer, depth + 1)
            for module in holder.modules if holder else ():
                earlier = self._supplying(module, failure)
                statement = rf"(?m)^[ \t]*(?:from +|import +(?:[\w. ]+, *)*){place}\b"
                if earlier and re.search(statement, self._source(own)):
                    yield from _changed(state, state.replay(earlier.opens))

    def _precedes(self, module: Module, importer: Module) -> bool:
        """Tell whether importing `importer` has imported `module` before."""
        if module.package is not importer.package:
            return module.package.name in self.packages.required_by(importer.package)
        lines = list(self.packages.import_lines(importer))[::-1]
        if module == importer or not self.packages.is_imported_by(lines, module):
            return False
        if not self.packages.is_imported_by(lines, importer):
            return True
        # Both are named, and the order in the file decides.
        first = next(
            line
            for line in lines[::-1]
            if any(self.packages.is_imported_by([line], m) for m in (module, importer))
        )
        return self.packages.is_imported_by([first], module)

    def _opened_by_code(self, failure: Failure, related: list[Package]) -> Iterator[Request]:
        """Yield the libraries that would meet a need, if Python code in these packages opens them."""
        tree = self._inventory.tree
        spelled = {text for package in related for text in self._clues(package)[1]}
        is_global = any("RTLD_GLOBAL" in self._clues(package)[0] for package in related)
        own_calls = self._clues(related[0])[0]

        def reachable(library: str) -> bool:
            holder = next((item for item in related if library in item.libraries), None)
            return holder is not None and bool(own_calls or self._clues(holder)[0])

        def is_spelled(library: str) -> bool:
            stem = split(library)[1].partition(".so")[0]
            return any(split(text)[1].partition(".so")[0] == stem for text in spelled)

        if failure.name:
            absent = failure.fault is Fault.MISSING_LIBRARY
            framework = self._frameworks.get(related[0].name)
            preloadable = [
                path
                for site in self.interpreter.search_path
                for pattern in (framework.preloads_from if framework else ())
                for path in self._inventory.expand(f"{site}/{pattern}/{split(failure.name)[1]}")
            ]
            for copy in self._inventory.copies(failure.name, self.elf):
                if failure.provider and copy.path == failure.provider.path:
                    continue
                by_path = any(text.startswith("/") and tree.file(text) == copy for text in spelled)
                shipped = reachable(copy.path) or copy in map(tree.file, preloadable)
                # A wrong copy on the search path still wins, unless the code names this library.
                if by_path or (shipped and (absent or is_spelled(copy.path))):
                    yield Request(copy.path)
        if failure.fault is Fault.MISSING_SYMBOL and is_global:
            paths = [path for item in related for path in item.libraries if reachable(path)]
            paths += (
                m.path for item in related if "setdlopenflags" in self._clues(item)[0] for m in item.modules
            )
            paths += (
                copy.path for text in sorted(spelled) for copy in self._inventory.copies(text, self.elf)
            )
            for path in paths:
                node = tree.file(path)
                if node and node.entry.elf and node.entry.elf.defines(failure.symbols[0]):
                    yield Request(path, is_global=True)


def _changed(before: State, after: State | None) -> Iterator[State]:
    if after is not None and after is not before:
        yield after
