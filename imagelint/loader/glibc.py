"""How glibc's ld.so finds and judges a file."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator, Sequence
from itertools import compress, product

from imagelint.elf.facts import ET_DYN, ET_EXEC, Elf
from imagelint.index.model import DIRECTORY
from imagelint.loader.architectures import EM_X86_64, TLS_HWCAP, Architecture
from imagelint.loader.ldcache import LdCache
from imagelint.loader.linker import ABSENT, Directories, Linker, Paths, Refusal, ends_in_headers, truncation
from imagelint.loader.model import Fault, Loaded, Settings, Via
from imagelint.rootfs.tree import Node, Tree, is_under, join, split

PRELOAD_PATH = "/etc/ld.so.preload"
PAGE_SIZE = 4096
NEWEST = (2, 42)  # assumed of a glibc that does not tell its version

_TOKENS = "ORIGIN|LIB|PLATFORM"
_TOKEN = re.compile(rf"\$(?:\{{({_TOKENS})\}}|({_TOKENS})(?![A-Za-z0-9_]))")
_TOKEN_BEFORE_2_28 = re.compile(rf"\$(?:\{{({_TOKENS})\}}|({_TOKENS})(?=/|\Z))")
_VERSION_NAME = re.compile(r"GLIBC_2\.([0-9]{1,3})")
_STRERROR = {
    errno.ENOENT: ("No such file or directory", None),
    errno.EINVAL: ("Invalid argument", None),
    # Until libc is loaded, the loader has only the numbers of these.
    errno.ENOTDIR: ("Not a directory", 20),
    errno.EISDIR: ("Is a directory", 21),
    errno.ENAMETOOLONG: ("File name too long", 36),
    errno.ELOOP: ("Too many levels of symbolic links", 40),
}


def default_directories(tree: Tree, architecture: Architecture, loader: Elf | None) -> Directories:
    """Return the directories built into a loader, or else the usual ones for the image's layout."""
    if loader and loader.default_dirs:
        return tuple(dict.fromkeys(path.rstrip("/") or "/" for path in loader.default_dirs))
    if architecture.triplet and tree.directory(f"/usr/lib/{architecture.triplet}"):
        return f"/lib/{architecture.triplet}", f"/usr/lib/{architecture.triplet}", "/lib", "/usr/lib"
    if architecture.bits == 64 and tree.directory("/usr/lib64"):
        return "/lib64", "/usr/lib64"
    return "/lib", "/usr/lib"


def glibc_version(tree: Tree, loader: Node, directories: Directories) -> tuple[int, int]:
    """Before 2.33 only libc tells the version."""
    if loader.entry.elf and loader.entry.elf.glibc_version:
        return loader.entry.elf.glibc_version
    for directory in (split(loader.path)[0], *directories):
        if (node := tree.file(join(directory, "libc.so.6"))) and (libc := node.entry.elf):
            minors = [int(match[1]) for name in libc.defined_versions if (match := _VERSION_NAME.match(name))]
            return libc.glibc_version or ((2, max(minors)) if minors else NEWEST)
    return NEWEST


def acts_as(release: tuple[int, int], directories: Directories) -> tuple[int, int]:
    """Enterprise Linux 8 has backported the loader's changes to its 2.28. Debian's has another layout."""
    return (2, 33) if release == (2, 28) and "/lib64" in directories else release


def legacy_bits(architecture: Architecture, version: tuple[int, int]) -> dict[str, int]:
    """Return the legacy subdirectories that a release knows, each with its bit in the cache."""
    bits = {"tls": TLS_HWCAP, **dict(architecture.legacy_bits)}
    if version < (2, 26) and "sse2" in bits:  # x86 was renumbered then
        return {"tls": TLS_HWCAP, "sse2": 1 << 26, "i586": bits["i586"], "i686": bits["i686"]}
    return bits


def tunable(settings: Settings, name: str, default: int) -> int:
    values = re.findall(
        rf"(?:^|:){re.escape(name)}=(0[xX][0-9a-fA-F]{{1,16}}|0|[1-9][0-9]{{0,18}})(?=:|\Z)",
        settings.env.get("GLIBC_TUNABLES", ""),
    )
    return int(values[-1], 0) if values else default


class Glibc(Linker):
    version: tuple[int, int]

    def __init__(
        self,
        tree: Tree,
        settings: Settings,
        architecture: Architecture,
        name: str,
        node: Node,
        cache: LdCache,
    ) -> None:
        super().__init__(tree, settings, architecture, name, node)
        elf = node.entry.elf
        self.interpreter.names += (elf.soname if elf and elf.soname else split(name)[1],)
        self.system_directories = default_directories(tree, architecture, elf)
        self.release = glibc_version(tree, node, self.system_directories)
        self.version = acts_as(self.release, self.system_directories)
        self._cache = cache if cache.little_endian == architecture.little_endian else LdCache()
        self._platform = settings.platform or architecture.platform
        library_directory = split(self.system_directories[0])[1]
        self._lib = f"lib/{library_directory}" if "-linux-" in library_directory else library_directory

        self._hwcaps = architecture.hwcaps if self.version >= (2, 33) else ()
        if architecture.machine == EM_X86_64:
            self._hwcaps = tuple(name for name in self._hwcaps if int(name[-1]) <= settings.x86_64_level)
        bits = legacy_bits(architecture, self.version)
        legacy = ("tls", self._platform, *(name for name in architecture.capabilities if name in bits))
        self._legacy_bits = 0
        if self.version < (2, 40):
            self._legacy_bits = sum(bits.get(name, 0) for name in set(legacy))
        if self.version >= (2, 37):
            legacy = ()
        subsets = (compress(legacy, chosen) for chosen in product((True, False), repeat=len(legacy)))
        self._subdirectories = [f"glibc-hwcaps/{name}/" for name in self._hwcaps]
        self._subdirectories += dict.fromkeys("".join(f"{name}/" for name in names) for names in subsets)

    def preloads(self) -> Sequence[tuple[str, str]]:
        variable = re.findall("[^ :]+", self.settings.env.get("LD_PRELOAD", ""))
        listed = re.findall("[^ :\t\n]+", re.sub("#.*", "", self.read(PRELOAD_PATH) or ""))
        return [(name, "LD_PRELOAD") for name in variable] + [(name, PRELOAD_PATH) for name in listed]

    def expand(self, name: str, origin: str) -> str:
        if "$" not in name:
            return name
        values = {"ORIGIN": origin, "LIB": self._lib, "PLATFORM": self._platform}
        token = _TOKEN if self.version >= (2, 28) else _TOKEN_BEFORE_2_28
        return token.sub(lambda match: values[match[1] or match[2]], name)

    def origin_of(self, opened_as: str) -> str:
        return split(self.absolute(opened_as))[0]

    def environment_path(self, origin: str) -> Directories:
        return self._split(self.settings.env.get("LD_LIBRARY_PATH", "").replace(";", ":"), origin)

    def _split(self, text: str | None, origin: str) -> Directories:
        elements = (self.expand(element, origin) for element in text.split(":")) if text else ()
        return tuple(dict.fromkeys(element.rstrip("/") or element[:1] for element in elements))

    def paths_of(self, elf: Elf, origin: str, parent: Paths) -> Paths:
        if elf.runpath is not None:
            own = self._split(elf.runpath, origin)
            return Paths(parent.environment, parent.inherited, own, True, elf.nodeflib)
        own = self._split(elf.rpath, origin)
        inherited = tuple(dict.fromkeys((own, *parent.inherited))) if own else parent.inherited
        return Paths(parent.environment, inherited, own, False, elf.nodeflib)

    def stages(self, paths: Paths) -> Iterator[tuple[Via, Directories]]:
        if not paths.is_runpath:
            for directories in paths.inherited:
                yield Via.RPATH, directories
        yield Via.LD_LIBRARY_PATH, paths.environment
        if paths.is_runpath:
            yield Via.RUNPATH, paths.own
        if self.settings.host_libraries and not paths.nodeflib:
            yield Via.HOST, ()
        yield Via.CACHE, ()
        if not paths.nodeflib:
            yield Via.DEFAULT, self.system_directories

    def subdirectories(self) -> Sequence[str]:
        return self._subdirectories

    def cached(self, name: str, paths: Paths) -> str | None:
        flags = self.architecture.cache_flags
        entries = [entry for entry in self._cache.named(name) if entry.flags in flags or not flags]
        tuned = (entry for hwcaps in self._hwcaps for entry in entries if entry.hwcaps == hwcaps)
        plain = (entry for entry in entries if entry.hwcaps is None and not entry.hwcap & ~self._legacy_bits)
        entry = next(tuned, None) or next(plain, None)
        if entry is None:
            return None
        if paths.nodeflib and any(is_under(entry.path, system) for system in self.system_directories):
            return None
        return entry.path

    def open_error(self, code: int, directory: str) -> Refusal:
        # An absolute element that is no directory is struck off the list. A relative one never is.
        if directory.startswith("/") and not self.tree.directory(directory):
            return ABSENT
        if code == errno.ENOTDIR and self.version >= (2, 39):
            return ABSENT
        return ABSENT._replace(errno=code)

    def judge(self, node: Node, opened_as: str) -> Refusal | None:
        entry, elf, architecture = node.entry, node.entry.elf, self.architecture

        def bad_header(reason: str, code: int = 0) -> Refusal:
            return Refusal(Fault.UNLOADABLE, reason, code, opened_as)

        if entry.kind == DIRECTORY:
            return bad_header("cannot read file data", errno.EISDIR)
        if entry.size < (64 if architecture.bits == 64 else 52):
            return bad_header("file too short")
        if elf is None:
            return None if entry.unreadable else bad_header("invalid ELF header")
        if elf.bits != architecture.bits:
            return Refusal(Fault.WRONG_ARCHITECTURE, f"wrong ELF class: ELFCLASS{elf.bits}", final=False)
        if elf.little_endian != architecture.little_endian:
            order = "little" if architecture.little_endian else "big"
            return bad_header(f"ELF file data encoding not {order}-endian")
        if elf.osabi not in (0, 3):
            return bad_header("ELF file OS ABI invalid")
        if elf.machine != architecture.machine:
            return ABSENT._replace(fault=Fault.WRONG_ARCHITECTURE)
        if elf.type not in (ET_DYN, ET_EXEC):
            return bad_header("only ET_DYN and ET_EXEC can be loaded")
        if ends_in_headers(entry):
            return bad_header("cannot read file data")
        if elf.page_size < PAGE_SIZE:
            what = (
                "address/offset not page-aligned" if self.version >= (2, 35) else "alignment not page-aligned"
            )
            return Refusal(Fault.UNLOADABLE, f"ELF load command {what}")
        if elf.type == ET_EXEC:
            subject = opened_as if self.version < (2, 28) else None
            return Refusal(Fault.UNLOADABLE, "cannot dynamically load executable", subject=subject)
        if elf.truncated:
            return truncation(opened_as)
        if not elf.dynamic and not entry.unreadable:
            return Refusal(Fault.UNLOADABLE, "object file has no dynamic section")
        if elf.pie and self.version >= (2, 30):
            return Refusal(Fault.UNLOADABLE, "cannot dynamically load position-independent executable")
        return None

    def dlopen_refusal(self, elf: Elf, startup: Sequence[Loaded]) -> Refusal | None:
        if elf.noopen:
            return Refusal(Fault.UNLOADABLE, "shared object cannot be dlopen()ed")
        if self.version < (2, 41) or not self._wants_executable_stack(elf):
            return None
        if tunable(self.settings, "glibc.rtld.execstack", 1) == 2:
            return None
        if any(loaded.elf and self._wants_executable_stack(loaded.elf) for loaded in startup):
            return None
        reason = "cannot enable executable stack as shared object requires"
        return Refusal(Fault.EXECUTABLE_STACK, reason, errno.EINVAL)

    def _wants_executable_stack(self, elf: Elf) -> bool:
        return self.architecture.stack_executable if elf.exec_stack is None else elf.exec_stack

    def names_of(self, request: str, opened_as: str, elf: Elf | None) -> tuple[str, ...]:
        return (request, opened_as, elf.soname) if elf and elf.soname else (request, opened_as)

    def alias(self, request: str, loaded: Loaded) -> str | None:
        return request

    def refusal_text(self, refusal: Refusal, name: str, requester: Loaded | None, program: str | None) -> str:
        text = f"{refusal.subject or name}: {reason_of(refusal)}"
        if refusal.errno:
            words, number = _STRERROR[refusal.errno]
            text += f": Error {number}" if number and program is not None else f": {words}"
        if program is None or refusal.crash:
            return text
        return f"{program}: error while loading shared libraries: {text}"

    def preload_text(self, refusal: Refusal, name: str, source: str) -> str:
        reason = reason_of(refusal)
        return f"ERROR: ld.so: object '{name}' from {source} cannot be preloaded ({reason}): ignored."


def reason_of(refusal: Refusal) -> str:
    return refusal.reason or "cannot open shared object file"
