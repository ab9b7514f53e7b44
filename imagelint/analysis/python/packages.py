"""The packages that one interpreter can import: their binaries, and what they require."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from imagelint.analysis.inventory import Inventory, is_library, is_musl, same_machine
from imagelint.analysis.python.clues import IMPORTS, LIBRARY_NAMES, LOADER_CALLS, REQUIRES
from imagelint.analysis.python.interpreters import Interpreter
from imagelint.elf.facts import Elf
from imagelint.index.model import DIRECTORY, Probe
from imagelint.rootfs.tree import Node, join, split

_TAG = re.compile(r"cpython-(\d+)([a-z]*)(?:-(\w+)-[\w-]+)?")
_MACHINES = {3: "i386", 21: "powerpc64", 22: "s390", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv"}
_MOST_SOURCE = 4 << 20  # bytes of one package's code to read


@dataclass(frozen=True)
class Module:
    name: str  # dotted
    path: str  # as the interpreter opens it
    package: Package
    variant: bool = False  # one of several builds that the package chooses between


@dataclass(eq=False)
class Package:
    """A top-level package or module."""

    name: str
    site: str
    directories: list[str] = field(default_factory=list)  # real; several for a namespace, none for a module
    modules: list[Module] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)  # shared objects that are not modules
    foreign: list[str] = field(default_factory=list)  # modules built for another machine or C library


def _normalised(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def _marks(node: Node | None, probe: Probe) -> tuple[str, ...]:
    return (node.entry.marks or {}).get(probe.name, ()) if node else ()


class Packages:
    def __init__(self, interpreter: Interpreter, inventory: Inventory) -> None:
        self._interpreter = interpreter
        self._inventory = inventory
        self._tree = inventory.tree
        self._imports: dict[str, frozenset[str]] = {}
        self._records: dict[str, str] = {}
        self.by_name: dict[str, Package] = {}
        closed: set[str] = set()  # names that an earlier directory has taken for good
        for site in interpreter.search_path:
            for name, entry in sorted(self._tree.directories[site].items(), key=lambda item: item[0]):
                top, path = name.partition(".")[0], join(site, name)
                if top in closed or not top.isidentifier():
                    continue
                if name == top and (directory := self._tree.directory(path)):
                    if "__init__.py" in self._tree.directories[directory]:
                        closed.add(top)
                    if top in closed or site != "/":  # nobody imports /opt or /usr as a namespace
                        self._add_directory(top, site, directory)
                elif name.endswith(".so") and entry.kind != DIRECTORY:
                    package = self.by_name.setdefault(top, Package(top, site))
                    self._add_file(package, (), path)
                    if package.modules:
                        closed.add(top)
                elif name == f"{top}.py":
                    self.by_name.setdefault(top, Package(top, site))
                    closed.add(top)
        for name, path in interpreter.editable.items():
            if name not in closed and (directory := self._tree.directory(path)):
                self._add_directory(name, split(directory)[0], directory)

    def _add_directory(self, name: str, site: str, directory: str) -> None:
        package = self.by_name.setdefault(name, Package(name, site))
        package.directories.append(directory)
        for path in self._inventory.below(directory):
            self._add_file(package, (name, *path[len(directory) + 1 :].split("/")[:-1]), path)

    def _add_file(self, package: Package, parents: tuple[str, ...], path: str) -> None:
        node = self._tree.file(path)
        if node is None:
            return
        elf, own = node.entry.elf, self._interpreter.program.entry.elf
        stem, *tags = split(path)[1].removesuffix(".so").split(".")
        tagged = bool(tags) and (tags[-1].startswith("abi3") or _TAG.fullmatch(tags[-1]) is not None)
        # The tag alone counts: a damaged file shows no symbols, and ctypes opens tagged files too.
        initialises = tagged or (elf is not None and self._initialises(elf, stem))
        if not (
            own and path.endswith(".so") and initialises and all(map(str.isidentifier, (*parents, stem)))
        ):
            if is_library(node):
                package.libraries.append(path)
        elif tagged and not self._accepts(tags[-1], own):
            if elf and not (same_machine(elf, own) and is_musl(elf) in (None, is_musl(own))):
                package.foreign.append(path)
        elif not self._is_outranked(path, own):
            name = ".".join(parents if stem == "__init__" else (*parents, stem))
            package.modules.append(Module(name, path, package, variant=len(tags) > tagged))

    def _is_outranked(self, path: str, own: Elf) -> bool:
        """Tell whether an import finds another file first: a full tag, then abi3, then no tag."""
        directory, name = split(path)
        stem, _, suffix = name.partition(".")
        if suffix not in ("so", "abi3.so"):
            return False
        others = (other.split(".") for other in self._tree.children(directory) if other != name)
        tags = (parts[1] for parts in others if parts[::2] == [stem, "so"] and len(parts) == 3)
        return any((tag == "abi3" or _TAG.fullmatch(tag)) and self._accepts(tag, own) for tag in tags)

    def _initialises(self, elf: Elf, stem: str) -> bool:
        prefixes = ("init",) if self._interpreter.version.startswith("2") else ("PyInit_", "PyModExport_")
        return stem == "__init__" or any(elf.defines(f"{prefix}{stem}".encode()) for prefix in prefixes)

    def _accepts(self, tag: str, own: Elf) -> bool:
        """Tell whether the interpreter looks for files with this tag."""
        parts = _TAG.fullmatch(tag)
        if parts is None:
            return "t" not in self._interpreter.abi or tag == "abi3t"
        digits, abi, machine = parts.groups()
        return (
            digits == self._interpreter.version.replace(".", "")
            and set(abi) - {"m"} == set(self._interpreter.abi) - {"m"}
            and (machine is None or machine.startswith(_MACHINES.get(own.machine, "")))
            and (machine is None or "-musl" not in tag or bool(is_musl(own)))
        )

    def import_lines(self, module: Module) -> Iterator[str]:
        """Yield the import statements of each __init__.py that runs before a module loads."""
        directory = split(module.path)[0]
        for _ in range(module.name.count(".")):
            yield from _marks(self._tree.file(join(directory, "__init__.py")), IMPORTS)
            directory = split(directory)[0]

    def is_imported_by(self, lines: Iterable[str], module: Module) -> bool:
        word = re.compile(rf"(?<!\w){re.escape(module.name.rpartition('.')[2])}(?!\w)")
        return any(word.search(line) for line in lines)

    def clues(self, package: Package) -> tuple[frozenset[str], frozenset[str]]:
        """Return the loader calls that a package's code makes, and the library names that it spells out."""
        nodes = [
            node for directory in package.directories for node in self._inventory.marked_below(directory)
        ]
        nodes += filter(None, [self._tree.file(join(package.site, f"{package.name}.py"))])
        calls = frozenset(mark for node in nodes for mark in _marks(node, LOADER_CALLS))
        names = frozenset(mark for node in nodes for mark in _marks(node, LIBRARY_NAMES))
        return calls, names if calls else frozenset()

    def source(self, package: Package) -> str:
        """Return a package's code, from the top down. This may cost a second read of a layer."""
        paths, room = [], _MOST_SOURCE
        directories = list(package.directories)
        files = [join(package.site, f"{package.name}.py")]
        for directory in directories:
            for name, entry in sorted(self._tree.directories[directory].items(), key=lambda item: item[0]):
                if entry.kind == DIRECTORY and name not in ("test", "tests"):
                    directories.append(join(directory, name))
                elif name.endswith(".py"):
                    files.append(join(directory, name))
        for node in filter(None, map(self._tree.file, files)):
            if node.entry.size <= room:
                room -= node.entry.size
                paths.append(node.path)
        return b"\n".join(self._tree.read(paths).values()).decode(errors="replace")

    def holding(self, path: str) -> Package | None:
        """Return the package that a library lies in, or that it was vendored for."""
        for site in self._interpreter.search_path:
            top = path.removeprefix(join(site, "")).partition("/")[0].removesuffix(".libs")
            if top in self.by_name:
                return self.by_name[top]
        return None

    def group_of(self, module: Module) -> str:
        """Name what a module shares with its siblings."""
        package = module.package
        # The standard library's modules are siblings, though each is a top-level name.
        if package.site.endswith("/lib-dynload"):
            return package.site
        # The parts of a namespace are installed and imported separately.
        parts = module.name.split(".")
        is_namespace = not any("__init__.py" in self._tree.directories[path] for path in package.directories)
        return join(package.site, "/".join(parts[: 2 if is_namespace and len(parts) > 2 else 1]))

    def required_by(self, package: Package) -> frozenset[str]:
        """Return the packages that this one imports or declares that it needs, at any depth."""
        if package.name not in self._imports:
            declared = _closure(self._distributions_of(package), self._requirements)
            names = {name for distribution in declared for name in self._top_levels(distribution)}
            self._imports[package.name] = frozenset(
                _closure({package.name}, self._imported_by) | (names & self.by_name.keys())
            )
        return self._imports[package.name]

    def lists(self, package: Package, file_name: str) -> bool:
        """Tell whether a package or its requirements were installed with a file of this name."""
        declared = _closure(self._distributions_of(package), self._requirements)
        return any(f"/{file_name}," in self._record(distribution) for distribution in declared)

    def _imported_by(self, name: str) -> set[str]:
        package = self.by_name[name]
        files = (self._tree.file(join(directory, "__init__.py")) for directory in package.directories)
        names = set()
        for line in (line for node in files for line in _marks(node, IMPORTS)):
            keyword, _, rest = line.strip().partition(" ")
            for item in rest.split(",") if keyword == "import" else [rest]:
                names.add(re.split(r"[. ]", item.strip())[0])
        return names & self.by_name.keys()

    @cached_property
    def _distributions(self) -> dict[str, str]:
        """Map each installed distribution to its metadata directory."""
        return {
            _normalised(name.rpartition(".")[0].partition("-")[0]): join(site, name)
            for site in reversed(self._interpreter.search_path)
            for name in self._tree.directories[site]
            if name.endswith((".dist-info", ".egg-info"))
        }

    def _record(self, distribution: str) -> str:
        if distribution not in self._records:
            self._records[distribution] = "\n" + (
                self._tree.text(join(self._distributions[distribution], "RECORD")) or ""
            )
        return self._records[distribution]

    def _distributions_of(self, package: Package) -> set[str]:
        if (own := _normalised(package.name)) in self._distributions:
            return {own}
        start = f"\n{package.name}{'/' if package.directories else '.'}"
        return {distribution for distribution in self._distributions if start in self._record(distribution)}

    def _requirements(self, distribution: str) -> set[str]:
        directory = self._distributions[distribution]
        metadata = self._tree.file(join(directory, "METADATA")) or self._tree.file(
            join(directory, "PKG-INFO")
        )
        return set(map(_normalised, _marks(metadata, REQUIRES))) & self._distributions.keys()

    def _top_levels(self, distribution: str) -> set[str]:
        return {distribution, *re.findall(r"\n(\w+)[/.]", self._record(distribution))}


def _closure(start: set[str], follow: Callable[[str], set[str]]) -> set[str]:
    reached, pending = set(start), list(start)
    while pending:
        new = follow(pending.pop()) - reached
        reached |= new
        pending += new
    return reached
