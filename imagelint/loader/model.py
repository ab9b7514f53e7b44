"""What the loader is told, and what it answers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from imagelint.elf.facts import Elf

if TYPE_CHECKING:
    from imagelint.loader.linker import Route


class HostLibrary(NamedTuple):
    """Libraries that the container runtime mounts into the system's library directory."""

    names: re.Pattern[str]  # matches a whole file name
    symbols: re.Pattern[bytes]  # matches the start of each symbol that they can define


@dataclass(frozen=True)
class Settings:
    """All that a process inherits, apart from the files."""

    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "/"
    host_libraries: tuple[HostLibrary, ...] = ()
    x86_64_level: int = 3  # decides which hwcaps directories count
    platform: str | None = None  # $PLATFORM, where it is not the kernel's name for the architecture


class Via(StrEnum):
    """Why a file was chosen."""

    PROGRAM = "program"
    INTERPRETER = "interpreter"
    PATH = "path"  # the request has a slash in it
    LOADED = "already loaded"
    RPATH = "RPATH"
    LD_LIBRARY_PATH = "LD_LIBRARY_PATH"
    RUNPATH = "RUNPATH"
    CACHE = "ld.so.cache"
    DEFAULT = "default"
    HOST = "host"


@dataclass(eq=False, repr=False, slots=True)
class Loaded:
    """An object mapped in a process. Forks of the process share it, so it never changes after its step."""

    path: str  # real
    opened_as: str  # the loader's own name for it, as in its messages
    request: str  # the name that was asked for
    elf: Elf | None  # None for a host library, or for a file that could not be read
    via: Via
    parent: Loaded | None  # whose DT_NEEDED brought it in; None for the program, preloads and dlopen
    path_owner: Loaded | None = None  # whose RPATH or RUNPATH led to it
    preloaded: bool = False
    dependencies: dict[str, Loaded] = field(default_factory=dict)  # what each needed name was bound to
    host: HostLibrary | None = None
    inode: object = None  # equal for one file, in any process
    route: Route | None = None  # where it looks for libraries

    def __repr__(self) -> str:
        return f"<Loaded {self.path} via {self.via}>"

    def chain(self) -> list[Loaded]:
        """Return the objects that led here, from the first request to this one."""
        chain = [self]
        while parent := chain[-1].parent:
            chain.append(parent)
        return chain[::-1]


class Fault(StrEnum):
    MISSING_LIBRARY = "missing-library"
    MISSING_VERSION = "missing-version"
    MISSING_SYMBOL = "missing-symbol"
    MISSING_INTERPRETER = "missing-interpreter"
    WRONG_ARCHITECTURE = "wrong-architecture"  # only candidates of another class or machine were found
    UNLOADABLE = "unloadable"  # a fatal candidate
    EXECUTABLE_STACK = "executable-stack"
    STATIC_TLS = "static-tls"


@dataclass(frozen=True, slots=True)
class Failure:
    fault: Fault
    message: str  # the loader's own text
    name: str  # the library or interpreter asked for; empty for a symbol that names no library
    requester: Loaded | None  # the object with the unmet need; None if the request itself failed
    provider: Loaded | None = None  # what `name` was bound to
    candidate: str | None = None  # real path of the file that could not be used
    version: str | None = None
    symbols: tuple[bytes, ...] = ()  # all of the requester's unmet ones, the one in `message` first


class Request(NamedTuple):
    """One dlopen call."""

    name: str
    is_global: bool = False
    lazy: bool = False

    @classmethod
    def parse(cls, text: str) -> Request:
        flags = set()
        while text.endswith((":global", ":lazy")):
            text, _, flag = text.rpartition(":")
            flags.add(flag)
        return cls(text, "global" in flags, "lazy" in flags)

    def __str__(self) -> str:
        return self.name + ":global" * self.is_global + ":lazy" * self.lazy


@dataclass(frozen=True, slots=True)
class Step:
    """A program's start, or one dlopen."""

    request: Request
    root: Loaded | None  # the object that was asked for, new or not, if it was found
    mapped: tuple[Loaded, ...]  # new objects in order; after a failure, those that were rolled back
    failure: Failure | None = None
    deferred: tuple[Failure, ...] = ()  # what loads now but may fail later: lazy symbols, static TLS
    ignored_preloads: tuple[Failure, ...] = ()

    @property
    def loaded(self) -> tuple[Loaded, ...]:
        return () if self.failure else self.mapped


class Stage(NamedTuple):
    """One stage of the search for a name, for explaining a choice."""

    via: Via
    directories: tuple[str, ...]  # after expansion; none for the cache
    found: str | None  # real path of the first file that this stage offers, reached or not
    owner: Loaded | None = None  # whose RPATH or RUNPATH it is
