"""Writes a small 64-bit shared object, so that verifying needs no compiler and no shipped binary."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence

from elftools.elf.enums import ENUM_D_TAG, ENUM_P_TYPE_BASE
from elftools.elf.hash import ELFHashTable

from imagelint.elf.facts import ET_DYN
from imagelint.verify.machines import Address, Machine, Word

_PAGE = 1 << 16  # the largest page size in use
_HEADER, _SEGMENT, _SYMBOL, _RELOCATION = "<4s5B7xHHIQQQIHHHHHH", "<IIQQQQQQ", "<IBBHQQ", "<QQq"
_SEGMENTS = 4
_READ_WRITE, _READ_EXECUTE = 6, 5
_GLOBAL_FUNCTION = 0x12


class SharedObject:
    """One writable segment with the headers, data and tables, then one segment of code.

    A place is the same number in the file and in memory. Every export is the code's first function.
    """

    def __init__(self, machine: Machine, *, soname: str | None = None, needed: Sequence[str] = ()) -> None:
        self._machine = machine
        self._soname = soname
        self._needed = needed
        self._data = bytearray(struct.calcsize(_HEADER) + _SEGMENTS * struct.calcsize(_SEGMENT))
        self._imports: dict[bytes, Word] = {}

    def text(self, data: bytes) -> Address:
        return Address(self._add(data + b"\0"))

    def word(self) -> Word:
        return Word(self._add(bytes(8)))

    def imported(self, function: bytes) -> Word:
        """Return the word in which the loader puts a function's address."""
        if function not in self._imports:
            self._imports[function] = self.word()
        return self._imports[function]

    def _add(self, data: bytes) -> int:
        at = len(self._data)
        self._data += data + bytes(-len(data) % 8)
        return at

    def finish(
        self,
        code: Callable[[int], bytes],
        *,
        exports: Sequence[tuple[bytes, str | None]] = (),
        versions: Iterable[str] = (),
        constructor: int | None = None,
        code_at: int = 0,
    ) -> bytes:
        """Return the file. `code` is told its place, and `constructor` is an offset in it."""
        strings = bytearray(b"\0")

        def name(text: bytes | str) -> int:
            strings.extend((text.encode() if isinstance(text, str) else text) + b"\0")
            return strings.rfind(0, 0, -1) + 1

        tags = [("NEEDED", name(library)) for library in self._needed]
        tags += [("SONAME", name(self._soname))] if self._soname else []
        imported = [name(symbol) for symbol in self._imports]
        exported = [name(symbol) for symbol, _ in exports]
        if defined := list(dict.fromkeys((*versions, *(version for _, version in exports if version)))):
            table = _definitions([(item, name(item)) for item in (self._soname or "", *defined)])
            indexes = [0, *[1] * len(imported), *(defined.index(v) + 2 if v else 1 for _, v in exports)]
            tags += [("VERDEF", self._add(table)), ("VERDEFNUM", len(defined) + 1)]
            tags += [("VERSYM", self._add(struct.pack(f"<{len(indexes)}H", *indexes)))]
        count = 1 + len(imported) + len(exported)
        # One bucket, whose chain runs from the last symbol down to the first.
        chain = struct.pack(f"<{count + 3}I", 1, count, count - 1, 0, *range(count - 1))
        tags += [("HASH", self._add(chain)), ("STRTAB", self._add(bytes(strings))), ("STRSZ", len(strings))]

        remaining = 24 * (count + len(imported) + 1) + 8 + 16 * (len(tags) + 8)
        code_at = code_at or -(-(len(self._data) + remaining) // _PAGE) * _PAGE
        symbols = [bytes(struct.calcsize(_SYMBOL))]
        symbols += (struct.pack(_SYMBOL, at, _GLOBAL_FUNCTION, 0, 0, 0, 0) for at in imported)
        symbols += (struct.pack(_SYMBOL, at, _GLOBAL_FUNCTION, 0, 1, code_at, 0) for at in exported)
        tags += [("SYMTAB", self._add(b"".join(symbols))), ("SYMENT", struct.calcsize(_SYMBOL))]

        relocations = [
            struct.pack(_RELOCATION, word.at, number << 32 | self._machine.symbol_relocation, 0)
            for number, word in enumerate(self._imports.values(), 1)
        ]
        if constructor is not None:
            at, kind = self.word().at, self._machine.relative_relocation
            relocations.append(struct.pack(_RELOCATION, at, kind, code_at + constructor))
            tags += [("INIT_ARRAY", at), ("INIT_ARRAYSZ", 8)]
        if table := b"".join(relocations):
            tags += [("RELA", self._add(table)), ("RELASZ", len(table)), ("RELAENT", len(relocations[0]))]
        return self._file(tags, code(code_at), code_at)

    def _file(self, tags: list[tuple[str, int]], code: bytes, code_at: int) -> bytes:
        dynamic = b"".join(struct.pack("<qQ", ENUM_D_TAG[f"DT_{tag}"], n) for tag, n in (*tags, ("NULL", 0)))
        dynamic_at = self._add(dynamic)
        assert len(self._data) <= code_at
        segments = [
            _segment("LOAD", _READ_WRITE, 0, len(self._data), _PAGE),
            _segment("LOAD", _READ_EXECUTE, code_at, len(code), _PAGE),
            _segment("DYNAMIC", _READ_WRITE, dynamic_at, len(dynamic), 8),
            _segment("GNU_STACK", _READ_WRITE, 0, 0, 16),
        ]
        size = struct.calcsize(_HEADER)
        headers = struct.pack(
            _HEADER,
            *(b"\x7fELF", 2, 1, 1, 0, 0),  # 64 bits, little-endian
            *(ET_DYN, self._machine.number, 1, 0, size, 0, 0),
            *(size, len(segments[0]), _SEGMENTS, 0, 0, 0),
        ) + b"".join(segments)
        return (headers + self._data[len(headers) :]).ljust(code_at, b"\0") + code


def _segment(kind: str, flags: int, at: int, size: int, alignment: int) -> bytes:
    return struct.pack(_SEGMENT, ENUM_P_TYPE_BASE[f"PT_{kind}"], flags, at, at, at, size, size, alignment)


def _definitions(versions: list[tuple[str, int]]) -> bytes:
    """Return an Elf64_Verdef and its one Elf64_Verdaux for each version. The first is the base."""
    return b"".join(
        struct.pack(
            "<HHHHIIIII",
            *(1, index == 1, index, 1, ELFHashTable.elf_hash(version), 20, 28 * (index < len(versions))),
            *(name, 0),
        )
        for index, (version, name) in enumerate(versions, 1)
    )
