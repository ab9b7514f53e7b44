"""Starts simulated processes in an image."""

from __future__ import annotations

from functools import cached_property

from imagelint.elf.facts import ET_DYN, ET_EXEC, Elf
from imagelint.errors import SourceError
from imagelint.index.model import FILE
from imagelint.loader.architectures import Architecture, architecture_of
from imagelint.loader.glibc import PRELOAD_PATH, Glibc
from imagelint.loader.ldcache import CACHE_PATH, LdCache
from imagelint.loader.linker import Linker, truncation
from imagelint.loader.model import Failure, Fault, Loaded, Settings, Via
from imagelint.loader.musl import GCOMPAT, Musl, is_gcompat_stub, is_musl_loader
from imagelint.loader.process import DynamicProcess, Process
from imagelint.loader.symbols import Binder
from imagelint.rootfs.tree import Node, Tree, join

__all__ = ["LOADER_FILES", "Loader", "Process"]

# What the loaders and ldconfig read, as globs for CaptureRules.
LOADER_FILES = (CACHE_PATH, PRELOAD_PATH, "/etc/ld.so.conf*", "ld.so.conf.d/*", "etc/ld-musl-*.path")


class Loader:
    """The dynamic loaders of one tree under one environment. `cache` replaces the image's ld.so.cache."""

    def __init__(self, tree: Tree, settings: Settings, cache: LdCache | None = None) -> None:
        self.tree = tree
        self.settings = settings
        self._given_cache = cache
        self._linkers: dict[tuple[str, int, int, bool], Linker | str] = {}
        self._preloads: dict[Linker, list[tuple[str, str]]] = {}
        self._binders: dict[tuple[int, int] | None, Binder] = {}

    @cached_property
    def cache(self) -> LdCache:
        return self._given_cache or LdCache.of(self.tree)

    def derive(self, tree: Tree, settings: Settings, cache: LdCache | None = None) -> Loader:
        """Return a loader for a variant of this image, which reuses the symbol checks made so far."""
        loader = Loader(tree, settings, cache)
        loader._binders = self._binders
        return loader

    def start(self, program: str) -> Process:
        """Run a program by this path, up to the moment that its own code would begin."""
        node = self.tree.file(self._absolute(program))
        if node is None:
            raise SourceError(f"{program}: no such file in the image")
        elf = node.entry.elf
        if node.entry.unreadable and not (elf and elf.truncated):
            raise SourceError(f"{program}: cannot be read: {node.entry.unreadable}")
        if elf is None or elf.type not in (ET_EXEC, ET_DYN):
            raise SourceError(f"{program}: not an ELF program")

        loaded = Loaded(node.path, program, program, elf, Via.PROGRAM, None, inode=node.entry)
        if elf.truncated:
            message = f"{program}: {truncation(program).reason}"
            return Process(loaded, Failure(Fault.UNLOADABLE, message, program, None, candidate=node.path))
        if elf.interpreter is None:
            return Process(loaded)
        linker = self._linker(elf.interpreter, elf)
        if isinstance(linker, str):
            found = self.tree.resolve(self._absolute(elf.interpreter))
            message, candidate = f"exec {program}: {linker}", found.path if found else None
            failure = Failure(Fault.MISSING_INTERPRETER, message, elf.interpreter, loaded, None, candidate)
            return Process(loaded, failure)
        if linker not in self._preloads:
            self._preloads[linker] = list(linker.preloads())
        process = self._process(linker, loaded)
        process.start(self._preloads[linker])
        return process

    def bare(self, like: Elf) -> Process | None:
        """Return a process with only the loader and libc that a shared object was built for."""
        architecture = architecture_of(like)
        glibc = architecture.interpreter, "libc.so.6"
        musl = architecture.musl_interpreter, "libc.so"
        choices = [glibc, musl]
        if any(name == "libc.so" or name.startswith("libc.musl-") for name in like.needed):
            choices = [musl]
        elif "libc.so.6" in like.needed:
            choices = [glibc]
        for interpreter, libc in choices:
            linker = self._linker(interpreter, like)
            if isinstance(linker, Linker):
                nobody = Loaded(linker.interpreter.path, interpreter, interpreter, None, Via.PROGRAM, None)
                process = self._process(linker, nobody)
                process.start((), only=libc)
                if process.can_dlopen:
                    return process
        return None

    def _absolute(self, path: str) -> str:
        return path if path.startswith("/") else join(self.settings.cwd, path)

    def _process(self, linker: Linker, program: Loaded) -> DynamicProcess:
        if linker.version not in self._binders:
            self._binders[linker.version] = Binder(linker.version)
        return DynamicProcess(linker, self._binders[linker.version], program)

    def _linker(self, name: str, program: Elf) -> Linker | str:
        """Return the loader at a path, or why the kernel would not run it."""
        key = name, program.machine, program.bits, program.little_endian
        if key not in self._linkers:
            self._linkers[key] = self._new_linker(name, architecture_of(program))
        return self._linkers[key]

    def _new_linker(self, name: str, architecture: Architecture) -> Linker | str:
        tree, settings = self.tree, self.settings
        node = tree.resolve(self._absolute(name))
        if node is None:
            return "no such file or directory"
        if reason := _exec_error(node, architecture):
            return reason
        if is_musl_loader(name, node):
            return Musl(tree, settings, architecture, name, node)
        if is_gcompat_stub(tree, node) and (musl := tree.file(architecture.musl_interpreter)):
            return Musl(tree, settings, architecture, architecture.musl_interpreter, musl, GCOMPAT)
        return Glibc(tree, settings, architecture, name, node, self.cache)


def _exec_error(interpreter: Node, architecture: Architecture) -> str | None:
    entry, elf = interpreter.entry, interpreter.entry.elf
    if entry.kind != FILE or not entry.mode & 0o111:
        return "permission denied"
    if entry.size < 52:
        return "input/output error"
    usable = architecture.matches(elf) and not elf.truncated if elf else entry.unreadable
    return None if usable else "accessing a corrupted shared library"
