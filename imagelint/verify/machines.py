"""The few instructions that the probe and the stand-ins are made of, for each processor."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from imagelint.elf.facts import Elf
from imagelint.loader.architectures import EM_AARCH64, EM_X86_64


class Address(NamedTuple):
    """A place in the shared object."""

    at: int


class Word(NamedTuple):
    """The 64-bit value at a place in the shared object."""

    at: int


Operand = int | Address | Word


class Call(NamedTuple):
    function: Word
    arguments: Sequence[Operand]  # six at most
    result: Word


class Machine(ABC):
    number: int  # e_machine
    symbol_relocation: int  # R_*_GLOB_DAT
    relative_relocation: int
    relay: bytes  # a function that calls its third argument with the first two

    @abstractmethod
    def returning(self, value: int) -> bytes:
        """Return a function that only returns `value`."""

    @abstractmethod
    def calling(self, calls: Sequence[Call], start: int) -> bytes:
        """Return a function, to be placed at `start`, that makes these calls. The last must not return."""


class _X86_64(Machine):
    number, symbol_relocation, relative_relocation = EM_X86_64, 6, 8
    relay = b"\x50" + b"\xff\xd2" + b"\x59" + b"\xc3"  # push rax; call rdx; pop rcx; ret
    _ARGUMENTS = (7, 6, 2, 1, 8, 9)  # rdi, rsi, rdx, rcx, r8, r9
    _RAX, _R11 = 0, 11
    _STORE, _LOAD, _LEA = 0x89, 0x8B, 0x8D

    def returning(self, value: int) -> bytes:
        return struct.pack("<BIB", 0xB8, value, 0xC3)  # mov eax, value; ret

    def calling(self, calls: Sequence[Call], start: int) -> bytes:
        code = bytearray(b"\x50")  # push rax, to align the stack

        def relative(opcode: int, register: int, at: int) -> None:
            prefix, operands = 0x48 | (register >> 3) << 2, (register & 7) << 3 | 5
            code.extend(struct.pack("<BBBi", prefix, opcode, operands, at - (start + len(code) + 7)))

        for call in calls:
            for register, value in zip(self._ARGUMENTS, call.arguments, strict=False):
                if isinstance(value, int):  # mov register, value
                    code += struct.pack("<BBBi", 0x48 | register >> 3, 0xC7, 0xC0 | register & 7, value)
                else:
                    relative(self._LOAD if isinstance(value, Word) else self._LEA, register, value.at)
            relative(self._LOAD, self._R11, call.function.at)
            code += b"\x31\xc0" + b"\x41\xff\xd3"  # xor eax, eax (no vector arguments); call r11
            relative(self._STORE, self._RAX, call.result.at)
        return bytes(code)


def _instructions(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


class _Arm64(Machine):
    number, symbol_relocation, relative_relocation = EM_AARCH64, 1025, 1027
    # stp x29, x30, [sp, -16]!; blr x2; ldp x29, x30, [sp], 16; ret
    relay = _instructions(0xA9BF7BFD, 0xD63F0040, 0xA8C17BFD, 0xD65F03C0)
    _X9 = 9

    def returning(self, value: int) -> bytes:
        return _instructions(0x52800000 | value << 5, 0xD65F03C0)  # mov w0, value; ret

    def calling(self, calls: Sequence[Call], start: int) -> bytes:
        words: list[int] = []

        def load(register: int, value: Operand) -> None:
            if isinstance(value, int):
                words.append(0xD2800000 | (value & 0xFFFF) << 5 | register)  # movz
                words.append(0xF2A00000 | (value >> 16) << 5 | register)  # movk, lsl 16
                return
            here = start + 4 * len(words)
            pages = (value.at >> 12) - (here >> 12)
            words.append(0x90000000 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5 | register)  # adrp
            words.append(0x91000000 | (value.at & 0xFFF) << 10 | register << 5 | register)  # add
            if isinstance(value, Word):
                words.append(0xF9400000 | register << 5 | register)  # ldr register, [register]

        for call in calls:
            for register, value in enumerate(call.arguments):
                load(register, value)
            load(self._X9, call.function)
            words.append(0xD63F0120)  # blr x9
            load(self._X9, Address(call.result.at))
            words.append(0xF9000120)  # str x0, [x9]
        return _instructions(*words)


_MACHINES = {machine.number: machine for machine in (_X86_64(), _Arm64())}


def machine_of(elf: Elf) -> Machine | None:
    return _MACHINES.get(elf.machine) if elf.bits == 64 and elf.little_endian else None
