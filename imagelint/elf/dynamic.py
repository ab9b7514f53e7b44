"""The dynamic segment: its tags, strings and version tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from imagelint.elf.facts import VersionNeed
from imagelint.elf.layout import Layout, Segment
from imagelint.elf.source import MAX_TABLE, ElfError
from imagelint.text import decode

MAX_TAGS = 1 << 16
MAX_VERSIONS = 1 << 15  # a version's index has 15 bits
MAX_NAME = 1 << 20
HIDDEN = 0x8000
VER_FLG_BASE, VER_FLG_WEAK = 1, 2


class Tag(IntEnum):
    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    SYMBOLIC = 16
    REL = 17
    RELSZ = 18
    PLTREL = 20
    JMPREL = 23
    BIND_NOW = 24
    RUNPATH = 29
    FLAGS = 30
    RELR = 36
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    RELACOUNT = 0x6FFFFFF9
    RELCOUNT = 0x6FFFFFFA
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE
    AARCH64_VARIANT_PCS = 0x70000005
    AUXILIARY = 0x7FFFFFFD
    FILTER = 0x7FFFFFFF


class Version(NamedTuple):
    name: str | None = None
    file: str | None = None  # None for a version that the file defines
    hidden: bool = False


class Relocations(NamedTuple):
    address: int
    length: int
    words: int  # in one record
    calls: bool  # the table that lazy binding applies to


class Dynamic:
    def __init__(self, layout: Layout, segment: Segment) -> None:
        self.layout = layout
        length = min(segment.file_size, 2 * layout.word_size * MAX_TAGS)
        words = layout.numbers(layout.word, layout.read(segment.address, length, "dynamic segment"))
        tags = words[::2]
        if 0 not in tags and length < segment.file_size:
            raise ElfError(f"it has more than the limit of {MAX_TAGS:,} dynamic tags")
        end = tags.index(0) if 0 in tags else len(tags)
        self._entries = list(zip(tags[:end], words[1::2], strict=False))
        self.tags: dict[int, int] = dict(self._entries)
        self.relocations = list(self._find_relocations())
        self._announce_tables()
        if Tag.STRTAB not in self.tags:
            raise ElfError("its dynamic segment names no string table")
        self._strings = layout.read(self.tags[Tag.STRTAB], self._strings_length(), "string table")
        # Names may overlap, so a small table could otherwise expand without bound.
        self._name_budget = 4 * len(self._strings) + MAX_NAME

    def _strings_length(self) -> int:
        place = self.layout.locate(self.tags.get(Tag.STRTAB, 0))
        return self.tags.get(Tag.STRSZ, min(place[1], MAX_TABLE) if place else 0)

    def _find_relocations(self) -> Iterator[Relocations]:
        """List the tables in the loader's order, without the leading records that name no symbol."""
        tags = self.tags
        calls_at = tags.get(Tag.JMPREL, 0)
        calls_length = tags.get(Tag.PLTRELSZ, 0) if calls_at else 0
        for table, size, relative, words in (
            (Tag.REL, Tag.RELSZ, Tag.RELCOUNT, 2),
            (Tag.RELA, Tag.RELASZ, Tag.RELACOUNT, 3),
        ):
            if address := tags.get(table):
                length = tags.get(size, 0)
                if calls_length and address + length == calls_at + calls_length:
                    length = max(length - calls_length, 0)  # some linkers count the call slots in both
                skipped = min(tags.get(relative, 0) * words * self.layout.word_size, length)
                yield Relocations(address + skipped, length - skipped, words, calls=False)
        if calls_length:
            yield Relocations(calls_at, calls_length, 2 if tags.get(Tag.PLTREL) == Tag.REL else 3, calls=True)

    def _announce_tables(self) -> None:
        tags = self.tags
        unsized = (Tag.HASH, Tag.GNU_HASH, Tag.SYMTAB, Tag.VERSYM, Tag.VERDEF, Tag.VERNEED)
        starts = [tags[tag] for tag in (*unsized, Tag.STRTAB, Tag.REL, Tag.RELA, Tag.JMPREL) if tag in tags]
        spans = [(table.address, table.length) for table in self.relocations]
        spans.append((tags.get(Tag.STRTAB, 0), self._strings_length()))
        for address in (tags[tag] for tag in unsized if tag in tags):
            # No tag gives the size of these. They end where the next table begins.
            following = min((start - address for start in starts if start > address), default=MAX_TABLE)
            spans.append((address, min(following, MAX_TABLE // 4)))
        for address, length in spans:
            if length <= MAX_TABLE and (place := self.layout.locate(address)):
                self.layout.source.expect(place[0], min(length, place[1]))
        self.layout.source.settle()

    def names(self, offsets: Sequence[int]) -> list[bytes]:
        strings = self._strings
        find = strings.find
        names: list[bytes] = []
        for first in range(0, len(offsets), 1024):
            starts = offsets[first : first + 1024]
            ends = [find(0, start, start + MAX_NAME) for start in starts]
            if -1 in ends:
                raise ElfError("a name lies outside its string table, or is longer than 1 MiB")
            self._name_budget -= sum(ends) - sum(starts)
            if self._name_budget < 0:
                raise ElfError("its names expand to more than four times its string table")
            names += [strings[start:end] for start, end in zip(starts, ends, strict=True)]
        return names

    def text(self, offset: int) -> str:
        return decode(self.names([min(offset, len(self._strings))])[0])

    def string(self, tag: Tag) -> str | None:
        return self.text(self.tags[tag]) if tag in self.tags else None

    def strings(self, tag: Tag) -> tuple[str, ...]:
        return tuple(self.text(value) for found, value in self._entries if found == tag)

    def versions(self) -> tuple[tuple[str, ...], tuple[VersionNeed, ...], dict[int, Version]]:
        """Return the versions defined, the versions required, and both by the index that symbols use."""
        budget = iter(range(2 * MAX_VERSIONS))

        def chain(address: int | None, form: str) -> Iterator[tuple[int, ...]]:
            while address is not None:
                if next(budget, None) is None:
                    raise ElfError(f"its version chains are circular or exceed {2 * MAX_VERSIONS:,} records")
                *fields, step = self.layout.unpack(form, address, "version table")
                yield address, *fields
                address = address + step if step else None

        defined, needed, by_index = [], [], {}
        for address, file_name, first in chain(self.tags.get(Tag.VERNEED), "4xIII"):
            file = self.text(file_name)
            for _, flags, index, name in chain(address + first, "4xHHII"):
                needed.append(VersionNeed(file, self.text(name), bool(flags & VER_FLG_WEAK)))
                by_index[index & ~HIDDEN] = Version(needed[-1].name, file, bool(index & HIDDEN))
        for address, flags, index, first in chain(self.tags.get(Tag.VERDEF), "2xHH6xII"):
            defined.append(self.text(*self.layout.unpack("I", address + first, "version table")))
            if not flags & VER_FLG_BASE:
                by_index[index & ~HIDDEN] = Version(defined[-1])
        return tuple(defined), tuple(needed), by_index
