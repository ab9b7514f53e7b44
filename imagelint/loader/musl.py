"""How musl's loader finds and judges a file."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator, Sequence

from imagelint.elf.facts import ET_DYN, ET_EXEC, Elf
from imagelint.index.model import DIRECTORY
from imagelint.loader.architectures import Architecture
from imagelint.loader.linker import (
    ABSENT,
    Directories,
    Found,
    Linker,
    Paths,
    Refusal,
    ends_in_headers,
    truncation,
)
from imagelint.loader.model import Fault, Loaded, Settings, Via
from imagelint.rootfs.tree import Node, Tree, split

GCOMPAT = "/lib/libgcompat.so.0"

_DEFAULT_PATH = "/lib:/usr/local/lib:/usr/lib"
_OWN_NAMES = ("libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet.")
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
_STRERROR = {
    errno.ENOENT: "No such file or directory",
    errno.ENOEXEC: "Exec format error",
    errno.ENOTDIR: "Not a directory",
    errno.EISDIR: "Is a directory",
    errno.ENAMETOOLONG: "Filename too long",
    errno.ELOOP: "Symbolic link loop",
}


def is_musl_loader(name: str, node: Node) -> bool:
    """Compatibility packages link glibc's name for the loader to musl's, so the real name counts too."""
    real_name = split(node.path)[1]
    return split(name)[1].startswith("ld-musl-") or real_name.startswith(("ld-musl-", "libc.musl-"))


def is_gcompat_stub(tree: Tree, node: Node) -> bool:
    """Alpine's stand-in for glibc's loader runs the program again under musl, with its library preloaded."""
    elf = node.entry.elf
    return bool(elf and not elf.default_dirs and not elf.glibc_version and tree.file(GCOMPAT))


def _is_libc(elf: Elf) -> bool:
    named_so = elf.soname is None or elf.soname.startswith(("libc.", "ld-musl-"))
    return named_so and elf.defines(b"__libc_start_main") and elf.defines(b"stdin")


def _split(text: str) -> Directories:
    return tuple(re.findall("[^:\n]+", text))


class Musl(Linker):
    is_musl = True

    def __init__(
        self,
        tree: Tree,
        settings: Settings,
        architecture: Architecture,
        name: str,
        node: Node,
        shim: str = "",
    ) -> None:
        super().__init__(tree, settings, architecture, name, node)
        self._shim = shim  # a preload that takes the place of LD_PRELOAD
        prefix = name.rsplit("/", 2)[0] if name.startswith("/") else ""
        listed = self.read(f"{prefix}/etc/ld-musl-{architecture.musl_name}.path")
        self.system_directories = _split(_DEFAULT_PATH if listed is None else listed)

    def is_interpreter(self, name: str) -> bool:
        return name.startswith(_OWN_NAMES) or super().is_interpreter(name)

    def preloads(self) -> Sequence[tuple[str, str]]:
        names = re.findall(r"[^\s:]+", self._shim or self.settings.env.get("LD_PRELOAD", ""), re.ASCII)
        return [(name, "LD_PRELOAD") for name in names]

    def origin_of(self, opened_as: str) -> str:
        return opened_as.rpartition("/")[0]

    def environment_path(self, origin: str) -> Directories:
        return _split(self.settings.env.get("LD_LIBRARY_PATH", ""))

    def paths_of(self, elf: Elf, origin: str, parent: Paths) -> Paths:
        text = (elf.rpath if elf.runpath is None else elf.runpath) or ""
        own = () if "$" in _ORIGIN.sub("", text) else _split(_ORIGIN.sub(lambda _: origin, text))
        inherited = tuple(dict.fromkeys((own, *parent.inherited))) if own else parent.inherited
        return Paths(parent.environment, inherited, own)

    def stages(self, paths: Paths) -> Iterator[tuple[Via, Directories]]:
        yield Via.LD_LIBRARY_PATH, paths.environment
        for directories in paths.inherited:
            yield Via.RPATH, directories
        if self.settings.host_libraries:
            yield Via.HOST, ()
        yield Via.DEFAULT, self.system_directories

    def open_error(self, code: int, directory: str) -> Refusal:
        return ABSENT if code == errno.ENOTDIR else Refusal(Fault.MISSING_LIBRARY, errno=code)

    def judge(self, node: Node, opened_as: str) -> Refusal | None:
        entry, elf, architecture = node.entry, node.entry.elf, self.architecture
        not_loadable = Refusal(Fault.UNLOADABLE, errno=errno.ENOEXEC)
        if entry.kind == DIRECTORY:
            return Refusal(Fault.UNLOADABLE, errno=errno.EISDIR)
        if elf is None:
            return None if entry.unreadable and entry.size >= 64 else not_loadable
        if (elf.bits, elf.little_endian) != (architecture.bits, architecture.little_endian):
            return not_loadable._replace(fault=Fault.WRONG_ARCHITECTURE)
        if elf.type not in (ET_DYN, ET_EXEC) or ends_in_headers(entry):
            return not_loadable
        if elf.truncated:
            return truncation(opened_as)
        if not elf.dynamic and not entry.unreadable:
            return not_loadable
        if elf.machine != architecture.machine:
            # musl never looks at the machine, and trips over the first relocation instead.
            return Refusal(Fault.WRONG_ARCHITECTURE, "unsupported relocation type", subject=opened_as)
        return None

    def accept(self, request: str, path: str, node: Node, via: Via, directories: Directories) -> Found:
        # A second C library is never mapped, whatever it is called.
        elf = node.entry.elf
        if node.entry is self.interpreter.inode or (elf and _is_libc(elf)):
            return self.interpreter
        return super().accept(request, path, node, via, directories)

    def names_of(self, request: str, opened_as: str, elf: Elf | None) -> tuple[str, ...]:
        return () if "/" in request else (request,)

    def alias(self, request: str, loaded: Loaded) -> str | None:
        opened_by_path = "/" in loaded.request and loaded.via is not Via.INTERPRETER
        return split(loaded.opened_as)[1] if opened_by_path and "/" not in request else None

    def refusal_text(self, refusal: Refusal, name: str, requester: Loaded | None, program: str | None) -> str:
        if refusal.reason:
            text = f"{refusal.subject}: {refusal.reason}"
            return text if refusal.crash else f"Error relocating {text}"
        text = f"Error loading shared library {name}: {_STRERROR[refusal.errno]}"
        return f"{text} (needed by {requester.opened_as})" if requester else text
