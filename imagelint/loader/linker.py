"""The search for a library: what glibc's loader and musl's have in common."""

from __future__ import annotations

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from imagelint.elf.facts import Elf
from imagelint.index.model import Entry
from imagelint.loader.architectures import Architecture
from imagelint.loader.model import Fault, HostLibrary, Loaded, Settings, Via
from imagelint.rootfs.tree import Node, Tree, join, split
from imagelint.text import decode

Directories = tuple[str, ...]  # as the loader spells them; "" is the working directory


@dataclass(eq=False, slots=True)
class Found:
    """A file that the loader accepts for a name."""

    path: str
    opened_as: str
    elf: Elf | None
    inode: object
    via: Via = Via.PATH
    directories: Directories = ()  # the list that it was found in
    names: tuple[str, ...] = ()  # the requests that it answers once it is loaded
    host: HostLibrary | None = None


class Refusal(NamedTuple):
    """Why a name was not loaded, in the parts that messages are made of."""

    fault: Fault
    reason: str = ""
    errno: int = 0
    subject: str | None = None  # what the message names, where that is not the request
    candidate: str | None = None
    final: bool = True  # False: the search goes on
    crash: bool = False  # the process dies instead of reporting it


ABSENT = Refusal(Fault.MISSING_LIBRARY, errno=errno.ENOENT, final=False)


class Paths(NamedTuple):
    """All that decides an object's searches, apart from the name."""

    environment: Directories
    inherited: tuple[Directories, ...] = ()  # its own list and its ancestors', nearest first
    own: Directories = ()
    is_runpath: bool = False
    nodeflib: bool = False


@dataclass(eq=False, slots=True)
class Route:
    """Shared by all objects with equal paths, so that each search is made once for the image."""

    paths: Paths
    results: dict[str, Found | Refusal] = field(default_factory=dict)
    children: dict[Found, Route] = field(default_factory=dict)


class Linker(ABC):
    """One dynamic loader of an image. It keeps no state of any one process."""

    is_musl = False
    release: tuple[int, int] | None = None  # glibc's
    version: tuple[int, int] | None = None  # the upstream release that it behaves like
    system_directories: Directories

    def __init__(
        self, tree: Tree, settings: Settings, architecture: Architecture, name: str, node: Node
    ) -> None:
        self.tree = tree
        self.settings = settings
        self.architecture = architecture
        self.cwd = tree.directory(settings.cwd) or settings.cwd
        self.interpreter = Found(node.path, name, node.entry.elf, node.entry, Via.INTERPRETER, names=(name,))
        self._routes: dict[Paths, Route] = {}
        self._listings: dict[str, list[tuple[str, Mapping[str, Entry], bool]]] = {}
        self._hosts: dict[str, HostLibrary | None] = {}
        self._in_list: dict[tuple[Via, Directories, str], Found | Refusal] = {}

    # What each loader does in its own way.

    @abstractmethod
    def preloads(self) -> Sequence[tuple[str, str]]:
        """Return each name to preload, with where it was asked for."""

    @abstractmethod
    def environment_path(self, origin: str) -> Directories: ...

    @abstractmethod
    def paths_of(self, elf: Elf, origin: str, parent: Paths) -> Paths: ...

    @abstractmethod
    def origin_of(self, opened_as: str) -> str: ...

    @abstractmethod
    def stages(self, paths: Paths) -> Iterator[tuple[Via, Directories]]: ...

    @abstractmethod
    def judge(self, node: Node, opened_as: str) -> Refusal | None:
        """Say why a file that opens cannot be loaded."""

    @abstractmethod
    def open_error(self, code: int, directory: str) -> Refusal:
        """Say what follows when a name in a searched directory does not open."""

    @abstractmethod
    def names_of(self, request: str, opened_as: str, elf: Elf | None) -> tuple[str, ...]: ...

    @abstractmethod
    def alias(self, request: str, loaded: Loaded) -> str | None:
        """Return the name that an object gains when a search ends at its file again."""

    @abstractmethod
    def refusal_text(self, refusal: Refusal, name: str, requester: Loaded | None, program: str | None) -> str:
        """Word a failure. `program` is given while it starts, and None under dlopen."""

    def preload_text(self, refusal: Refusal, name: str, source: str) -> str:
        return self.refusal_text(refusal, name, None, None)

    def is_interpreter(self, name: str) -> bool:
        return name in self.interpreter.names

    def expand(self, name: str, origin: str) -> str:
        """Replace the tokens in a requested name."""
        return name

    def subdirectories(self) -> Sequence[str]:
        """Return what is tried inside each searched directory, each with its last slash."""
        return ("",)

    def cached(self, name: str, paths: Paths) -> str | None:
        return None

    def dlopen_refusal(self, elf: Elf, startup: Sequence[Loaded]) -> Refusal | None:
        """Say why a file that could be loaded at the start cannot be loaded later."""
        return None

    # The search.

    def program_route(self, path: str, elf: Elf | None) -> Route:
        origin = split(path)[0]
        paths = Paths(self.environment_path(origin))
        return self._route(self.paths_of(elf, origin, paths) if elf else paths)

    def child_route(self, parent: Route, found: Found) -> Route:
        paths = parent.paths
        if found.elf:
            paths = self.paths_of(found.elf, self.origin_of(found.opened_as), paths)
        route = parent.children[found] = self._route(paths)
        return route

    def _route(self, paths: Paths) -> Route:
        return self._routes.get(paths) or self._routes.setdefault(paths, Route(paths))

    def resolve(self, name: str, route: Route) -> Found | Refusal:
        """Search for a name that no loaded object answers to."""
        result: Found | Refusal = ABSENT
        if self.is_interpreter(name):
            result = self.interpreter
        elif "/" in name:
            result = self.offer(name, Via.PATH, (), route.paths)
        else:
            for via, directories in self.stages(route.paths):
                offer = self.offer(name, via, directories, route.paths)
                if isinstance(offer, Found) or offer.final:
                    result = offer
                    break
                result = _more_telling(result, offer)
                if directories and not result.reason:  # the last list to be tried sets errno
                    result = result._replace(errno=offer.errno)
        route.results[name] = result
        return result

    def offer(self, name: str, via: Via, directories: Directories, paths: Paths) -> Found | Refusal:
        """Return what one stage makes of a name."""
        if via is Via.PATH:
            parent, base = split(self.absolute(name))
            host = self._host(base, name) if self._is_host_directory(parent) else None
            return host or self._open(name, name, via)
        if via is Via.HOST:
            return self._host(name) or ABSENT
        if via is Via.CACHE:
            path = self.cached(name, paths)
            return self._open(name, path, via) if path else ABSENT
        key = via, directories, name
        if key not in self._in_list:
            self._in_list[key] = self._search_list(name, via, directories)
        return self._in_list[key]

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else join(self.cwd, path)

    def read(self, path: str) -> str | None:
        """Read a configuration file as the loader does, to which a byte order mark is part of a name."""
        data = self.tree.read([path]).get(path)
        return None if data is None else decode(data)

    def _search_list(self, name: str, via: Via, directories: Directories) -> Found | Refusal:
        result = ABSENT
        for directory in directories:
            for prefix, children, is_host_directory in self._listing(directory):
                if is_host_directory and (host := self._host(name, prefix + name)):
                    return host
                if name in children:
                    offer = self._open(name, prefix + name, via, directories)
                    if isinstance(offer, Found) or offer.final:
                        return offer
                    result = _more_telling(result, offer)
            code = self.tree.lookup(self.absolute(_prefix(directory) + name))
            if isinstance(code, int) and code != errno.ENOENT:
                refusal = self.open_error(code, directory)
                if refusal is not ABSENT:
                    return refusal if refusal.final or not result.reason else result
        return result

    def _listing(self, directory: str) -> list[tuple[str, Mapping[str, Entry], bool]]:
        if directory not in self._listings:
            listing = self._listings[directory] = []
            for subdirectory in self.subdirectories():
                prefix = _prefix(directory) + subdirectory
                if real := self.tree.directory(self.absolute(prefix)):
                    listing.append((prefix, self.tree.children(real), self._is_host_directory(real)))
        return self._listings[directory]

    def _open(self, request: str, path: str, via: Via, directories: Directories = ()) -> Found | Refusal:
        node = self.tree.lookup(self.absolute(path))
        if isinstance(node, int):
            return ABSENT._replace(errno=node) if via is Via.PATH else ABSENT
        if refusal := self.judge(node, path):
            return refusal._replace(candidate=node.path)
        return self.accept(request, path, node, via, directories)

    def accept(self, request: str, path: str, node: Node, via: Via, directories: Directories) -> Found:
        elf = None if node.entry.unreadable else node.entry.elf
        return Found(node.path, path, elf, node.entry, via, directories, self.names_of(request, path, elf))

    def _host_directory(self) -> str:
        return next(filter(None, map(self.tree.directory, self.system_directories)), "/usr/lib")

    def _is_host_directory(self, path: str) -> bool:
        return bool(self.settings.host_libraries) and self.tree.directory(path) == self._host_directory()

    def _host(self, name: str, opened_as: str | None = None) -> Found | None:
        if name not in self._hosts:
            matches = (host for host in self.settings.host_libraries if host.names.fullmatch(name))
            self._hosts[name] = next(matches, None)
        if (host := self._hosts[name]) is None:
            return None
        path = join(self._host_directory(), name)
        return Found(path, opened_as or path, None, (path, host), Via.HOST, names=(name,), host=host)


def ends_in_headers(entry: Entry) -> bool:
    """Tell whether a file is cut so early that the loader notices."""
    return (entry.unreadable or "").startswith("its program header table reaches past the end")


def truncation(opened_as: str) -> Refusal:
    """The loader maps such a file without a word, and the kernel kills the process at the first touch."""
    return Refusal(Fault.UNLOADABLE, "file is truncated (Bus error)", subject=opened_as, crash=True)


def _prefix(directory: str) -> str:
    return directory and join(directory, "")


def _more_telling(first: Found | Refusal, second: Refusal) -> Refusal:
    """Of two skipped candidates, the loader reports one of another class, and otherwise neither."""
    if isinstance(first, Found) or not first.candidate or (second.reason and not first.reason):
        return second
    return first
