"""The ELF header and the program headers."""

from __future__ import annotations

import struct
import sys
from array import array
from typing import NamedTuple

from imagelint.elf.source import ElfError, Source

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_TLS, PT_GNU_STACK = 1, 2, 3, 4, 7, 0x6474E551
PF_X = 1
SHT_NOBITS = 8
MAX_SEGMENTS = 1024


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int


class Layout:
    """Knows a file's word size and byte order, and which bytes appear at which address."""

    def __init__(self, source: Source) -> None:
        self.source = source
        header = source.read(0, min(source.size, 64), "header")
        if not header.startswith(MAGIC):
            raise ElfError("it is not an ELF file")
        if len(header) < (52 if header[4:5] == b"\1" else 64):
            raise ElfError("it is shorter than an ELF header")
        if header[4] not in (1, 2) or header[5] not in (1, 2):
            raise ElfError("its header names no known word size or byte order")
        self.wide = header[4] == 2
        self.little_endian = header[5] == 1
        self.osabi = header[7]
        self.order = "<" if self.little_endian else ">"
        self.word = "Q" if self.wide else "I"
        self.word_size = 8 if self.wide else 4
        fields: tuple[int, ...] = struct.unpack_from(f"{self.order}HH4x3{self.word}I2x4H", header, 16)
        self.type, self.machine, _, self._segments_at, self._sections_at, self.flags = fields[:6]
        self._segment_size, self._segment_count, self._section_size, self._section_count = fields[6:]
        self.segments: list[Segment] = []
        self.loads: list[Segment] = []

    def read_segments(self) -> None:
        if not self._segment_count:
            return
        record = struct.Struct(self.order + ("IIQQ8xQQQ" if self.wide else "III4xIIII"))
        if self._segment_size != record.size:
            raise ElfError("its program headers have the wrong size")
        if self._segment_count > MAX_SEGMENTS:
            raise ElfError(f"it has more than the limit of {MAX_SEGMENTS} program headers")
        self.source.expect(self._sections_at, min(self._section_size, 64) * self._section_count)
        table = self.source.read(self._segments_at, record.size * self._segment_count, "program header table")
        for row in record.iter_unpack(table):
            self.segments.append(Segment._make(row if self.wide else (row[0], row[5], *row[1:5], row[6])))
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]

    def last(self, kind: int) -> Segment | None:
        return next((segment for segment in reversed(self.segments) if segment.type == kind), None)

    def locate(self, address: int) -> tuple[int, int] | None:
        """Return the file offset of an address, and how many bytes of its segment follow."""
        for segment in reversed(self.loads):  # a later mapping covers an earlier one
            into = address - segment.address
            if 0 <= into < segment.file_size:
                return segment.offset + into, segment.file_size - into
        return None

    def read(self, address: int, length: int, what: str) -> bytes:
        if not length:
            return b""
        place = self.locate(address)
        if place is None:
            raise ElfError(f"its {what} lies outside its loadable segments")
        return self.source.read(place[0], length, what)

    def unpack(self, form: str, address: int, what: str) -> tuple[int, ...]:
        form = self.order + form
        return struct.unpack(form, self.read(address, struct.calcsize(form), what))

    def numbers(self, code: str, data: bytes) -> array[int]:
        """Read a whole table as numbers of one width."""
        values = array(code)
        values.frombytes(memoryview(data)[: len(data) - len(data) % values.itemsize])
        if self.little_endian != (sys.byteorder == "little"):
            values.byteswap()
        return values

    def is_debug_file(self) -> bool:
        """Tell whether the contents were left out on purpose.

        elfutils copies the program headers into a separate debug file unchanged, so only its sections
        tell it from a damaged file: those that should hold code hold nothing.
        """
        record = struct.Struct(self.order + ("4xIQQ40x" if self.wide else "4xIII24x"))
        length = record.size * self._section_count
        if self._section_size != record.size or self._sections_at + length > self.source.size:
            return False
        sections = record.iter_unpack(self.source.read(self._sections_at, length, "section table"))
        executable = 4
        return any(kind == SHT_NOBITS and flags & executable for kind, flags, _ in sections)
