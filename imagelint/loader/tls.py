"""An estimate of the spare static TLS that dlopen uses up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from imagelint.elf.facts import Elf
from imagelint.loader.glibc import tunable
from imagelint.loader.linker import Linker
from imagelint.loader.model import Loaded

_SURPLUS = 1664  # with default tunables
_OPTIONAL = 512  # the part of it that blocks which do not need static space may take
_NAMESPACES, _PER_NAMESPACE = 4, 288
_ALIGNMENT = 64
_MARGIN = 512  # for padding, and for what distributions change


class StaticTls(NamedTuple):
    placed: frozenset[Loaded] = frozenset()
    needed: int = 0  # bytes taken by blocks that cannot live elsewhere
    optional: int = 0  # bytes that others have probably taken

    def place(self, loaded: Loaded, elf: Elf) -> StaticTls:
        padding = -(self.needed + elf.tls_size) % max(elf.tls_align, 1)
        return StaticTls(self.placed | {loaded}, self.needed + elf.tls_size + padding, self.optional)

    def offer(self, elf: Elf, linker: Linker) -> StaticTls:
        """Let a block that could live elsewhere take static space, as TLS descriptors do."""
        room = surplus(linker) - self.needed
        if linker.version and linker.version >= (2, 32):
            room = min(room, tunable(linker.settings, "glibc.rtld.optional_static_tls", _OPTIONAL))
        taken = self.optional + elf.tls_size
        return self._replace(optional=taken) if taken <= room else self

    def may_overflow(self, elf: Elf, linker: Linker, startup: Sequence[Loaded]) -> bool:
        return self.needed + self.optional > surplus(linker) or elf.tls_align > _alignment(startup)

    def must_overflow(self, linker: Linker, startup: Sequence[Loaded]) -> bool:
        audited = "LD_AUDIT" in linker.settings.env  # each auditor adds space
        return not audited and self.needed > surplus(linker) + _alignment(startup) + _MARGIN


def surplus(linker: Linker) -> int:
    optional = tunable(linker.settings, "glibc.rtld.optional_static_tls", _OPTIONAL)
    namespaces = tunable(linker.settings, "glibc.rtld.nns", _NAMESPACES)
    return _SURPLUS + optional - _OPTIONAL + (namespaces - _NAMESPACES) * _PER_NAMESPACE


def _alignment(startup: Sequence[Loaded]) -> int:
    return max([_ALIGNMENT, *(loaded.elf.tls_align for loaded in startup if loaded.elf)])
