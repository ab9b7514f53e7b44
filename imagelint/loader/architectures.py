"""What the loaders and ldconfig do differently on each processor."""

from __future__ import annotations

from typing import NamedTuple

from imagelint.elf.facts import Elf

EM_386, EM_PPC64, EM_S390, EM_ARM, EM_X86_64, EM_AARCH64, EM_RISCV = 3, 21, 22, 40, 62, 183, 243
TLS_HWCAP = 1 << 63


class Architecture(NamedTuple):
    machine: int
    bits: int
    little_endian: bool
    platform: str  # the kernel's name for it
    triplet: str
    interpreter: str  # glibc's
    musl_name: str
    cache_flags: tuple[int, ...]  # the cache entries that its loader accepts; ldconfig writes the first
    hwcaps: tuple[str, ...] = ()  # subdirectories of glibc-hwcaps, best first
    capabilities: tuple[str, ...] = ()  # legacy subdirectories that every such processor in use supports
    legacy_bits: tuple[tuple[str, int], ...] = ()  # how ldconfig records legacy subdirectories
    stack_executable: bool = False  # what a file without PT_GNU_STACK asks for
    optional_tls: bool = False  # ordinary thread-local blocks take static space while there is some
    signed_char: bool = False

    @property
    def musl_interpreter(self) -> str:
        return f"/lib/ld-musl-{self.musl_name}.so.1"

    def matches(self, elf: Elf) -> bool:
        return (elf.machine, elf.bits, elf.little_endian) == self[:3]


_X86_BITS = (
    *(("sse2", 1), ("x86_64", 2), ("avx512_1", 4)),
    *(("i586", 1 << 48), ("i686", 1 << 49), ("haswell", 1 << 50), ("xeon_phi", 1 << 51)),
)

# fmt: off
ARCHITECTURES = (
    Architecture(
        EM_X86_64, 64, True, "x86_64", "x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2", "x86_64", (0x303,),
        hwcaps=("x86-64-v4", "x86-64-v3", "x86-64-v2"), capabilities=("x86_64",), legacy_bits=_X86_BITS,
        stack_executable=True, signed_char=True,
    ),
    Architecture(
        EM_AARCH64, 64, True, "aarch64", "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1", "aarch64",
        (0xA03,), capabilities=("atomics",), legacy_bits=(("atomics", 1 << 8),), optional_tls=True,
    ),
    Architecture(
        EM_PPC64, 64, True, "power9", "powerpc64le-linux-gnu", "/lib64/ld64.so.2", "powerpc64le", (0x503,),
        hwcaps=("power9",), optional_tls=True,
    ),
    Architecture(
        EM_S390, 64, False, "z15", "s390x-linux-gnu", "/lib/ld64.so.1", "s390x", (0x403,),
        hwcaps=("z15", "z14", "z13"), stack_executable=True,
    ),
    Architecture(
        EM_RISCV, 64, True, "riscv64", "riscv64-linux-gnu", "/lib/ld-linux-riscv64-lp64d.so.1", "riscv64",
        (0x1003,),
    ),
    Architecture(
        EM_386, 32, True, "i686", "i386-linux-gnu", "/lib/ld-linux.so.2", "i386", (3, 1),
        capabilities=("sse2",), legacy_bits=_X86_BITS, stack_executable=True, signed_char=True,
    ),
    Architecture(
        EM_ARM, 32, True, "v7l", "arm-linux-gnueabihf", "/lib/ld-linux-armhf.so.3", "armhf", (0x903, 3),
        stack_executable=True,
    ),
    Architecture(
        EM_X86_64, 32, True, "i686", "x86_64-linux-gnux32", "/libx32/ld-linux-x32.so.2", "x32", (0x803,),
        stack_executable=True, signed_char=True,
    ),
)
# fmt: on


def architecture_of(elf: Elf) -> Architecture:
    """Return a file's architecture. One that is not listed accepts cache entries of any kind."""
    for architecture in ARCHITECTURES:
        if architecture.matches(elf):
            return architecture
    return Architecture(elf.machine, elf.bits, elf.little_endian, "", "", "", "", ())
