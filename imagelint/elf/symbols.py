"""What a file exports through its hash table and imports through its relocations."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from imagelint.elf import packing
from imagelint.elf.dynamic import HIDDEN, Dynamic, Tag, Version
from imagelint.elf.facts import Elf, ExportRun, ImportRun
from imagelint.elf.source import ElfError

MAX_SYMBOLS = 1 << 22
EM_MIPS, EM_S390, EM_AARCH64, EM_ALPHA = 8, 22, 183, 0x9026
STB_LOCAL, STB_WEAK = 0, 2
STT_TLS = 6
SHN_ABS = 0xFFF1
STO_AARCH64_VARIANT_PCS = 0x80


class RelocationTypes(NamedTuple):
    copy: int | None = None
    call_slot: int | None = None
    initial_exec: tuple[int, ...] = ()


_RELOCATION_TYPES = {
    3: RelocationTypes(5, 7, (14, 37)),  # i386
    20: RelocationTypes(19, 21, (69, 70, 71, 72, 73)),  # PowerPC
    21: RelocationTypes(19, 21, (69, 70, 71, 72, 73, 95, 96, 97, 98, 99, 100)),  # 64-bit PowerPC
    EM_S390: RelocationTypes(9, 11, (56,)),
    40: RelocationTypes(20, 22, (19,)),  # Arm
    62: RelocationTypes(5, 7, (18, 23)),  # x86-64
    EM_AARCH64: RelocationTypes(1024, 1026, (1030,)),
    243: RelocationTypes(4, 5, (10, 11)),  # RISC-V
    258: RelocationTypes(4, 5, (10, 11)),  # LoongArch
}

# Indexed by st_info: global, weak or unique binding, of any type but section and file.
_FINDABLE = bytes(info >> 4 in (1, 2, 10) and info & 15 in (0, 1, 2, 5, 6, 10) for info in range(256))
# Indexed by st_other: default or protected visibility.
_VISIBLE = bytes(other & 3 in (0, 3) for other in range(256))


class Symbols:
    """The dynamic symbol table, as one column for each field."""

    def __init__(self, dynamic: Dynamic, versions: Mapping[int, Version]) -> None:
        self._dynamic = dynamic
        self._layout = layout = dynamic.layout
        self._versions = versions
        self._shift = 32 if layout.wide else 8
        self._hashed = self._hashed_range()
        self._uses = self._relocation_infos()
        used = max((max(infos, default=0) for infos, _ in self._uses), default=0) >> self._shift
        count = max(self._hashed.stop, used + 1)
        if count > MAX_SYMBOLS:
            raise ElfError(f"it has more than the limit of {MAX_SYMBOLS:,} symbols")
        size, info_at = (24, 4) if layout.wide else (16, 12)
        self.table = table = layout.read(dynamic.tags[Tag.SYMTAB], count * size, "symbol table")
        self._names = layout.numbers("I", table)[:: size // 4]
        self._infos = table[info_at::size]
        self._others = table[info_at + 1 :: size]
        self._sections = layout.numbers("H", table)[info_at // 2 + 1 :: size // 2]
        self._values = layout.numbers(layout.word, table)[1 :: size // layout.word_size]
        if Tag.VERSYM in dynamic.tags:
            self._versym = layout.numbers(
                "H", layout.read(dynamic.tags[Tag.VERSYM], count * 2, "version table")
            )
        else:
            self._versym = array("H", [1]) * count

    def _hashed_range(self) -> range:
        """Return the symbols that a look-up can reach."""
        layout, tags = self._layout, self._dynamic.tags
        if Tag.GNU_HASH in tags:
            bucket_count, first, filter_words = layout.unpack("III", tags[Tag.GNU_HASH], "hash table")
            buckets_at = tags[Tag.GNU_HASH] + 16 + filter_words * layout.word_size
            last = max(
                layout.numbers("I", layout.read(buckets_at, bucket_count * 4, "hash table")), default=0
            )
            if not last or last < first:
                return range(0)
            chains_at = buckets_at + 4 * (bucket_count - first)
            for index in range(last, last + (1 << 16)):
                if layout.unpack("I", chains_at + 4 * index, "hash table")[0] & 1:
                    return range(first, index + 1)
            raise ElfError("a chain of its hash table does not end")
        if Tag.HASH in tags:
            long_words = layout.wide and layout.machine in (EM_S390, EM_ALPHA)
            bucket_count, count = layout.unpack("QQ" if long_words else "II", tags[Tag.HASH], "hash table")
            return range(1, count) if bucket_count else range(0)
        return range(0)

    def _relocation_infos(self) -> list[tuple[dict[int, None], bool]]:
        """Return each table's distinct (symbol, type) words in order, and whether it holds call slots."""
        layout = self._layout
        uses = []
        for table in self._dynamic.relocations:
            data = layout.read(table.address, table.length, "relocation table")
            infos = dict.fromkeys(layout.numbers(layout.word, data)[1 :: table.words])
            if layout.machine == EM_MIPS and layout.wide and layout.little_endian:
                # Its symbol comes first whatever the byte order, and its type last.
                infos = dict.fromkeys((info & 0xFFFFFFFF) << 32 | info >> 56 for info in infos)
            uses.append((infos, table.calls))
        return uses

    def add_exports(self, elf: Elf) -> None:
        infos, others, sections, values = self._infos, self._others, self._sections, self._values
        found = [
            index
            for index in self._hashed
            if sections[index]
            and _FINDABLE[infos[index]]
            and _VISIBLE[others[index]]
            and (values[index] or sections[index] == SHN_ABS or infos[index] & 15 == STT_TLS)
        ]
        offsets: dict[int, list[int]] = defaultdict(list)
        names, versym = self._names, self._versym
        for index in found:
            offsets[versym[index]].append(names[index])
        runs = []
        for version, group in offsets.items():
            group.sort()  # linkers write related names together, which compresses better than hash order
            name = self._versions.get(version & ~HIDDEN, Version()).name
            runs.append(ExportRun(len(group), name, bool(version & HIDDEN), version & ~HIDDEN <= 2))
        elf.export_runs = tuple(runs)
        elf.export_names = packing.pack(self._dynamic.names(list(chain.from_iterable(offsets.values()))))

    def add_imports(self, elf: Elf) -> None:
        types = _RELOCATION_TYPES.get(elf.machine, RelocationTypes())
        special = {types.copy, *types.initial_exec}
        shift, sections, infos, others = self._shift, self._sections, self._infos, self._others
        mask = (1 << shift) - 1
        variant_calls = elf.machine == EM_AARCH64 and Tag.AARCH64_VARIANT_PCS in self._dynamic.tags
        lazy: dict[int, bool] = {}  # by symbol, in relocation order
        copied, static_tls = set(), {}
        for uses, calls in self._uses:
            for use in [use for use in uses if not sections[use >> shift] or use & mask in special]:
                index, kind = use >> shift, use & mask
                outside = (
                    index != 0
                    and (not sections[index] or kind == types.copy)
                    and infos[index] >> 4 != STB_LOCAL
                    and _VISIBLE[others[index]]
                )
                if kind in types.initial_exec:
                    if outside:
                        static_tls[index] = self._names[index]
                    else:
                        elf.static_tls = True
                if outside and kind:
                    can_wait = calls and types.call_slot in (kind, None)
                    if variant_calls and others[index] & STO_AARCH64_VARIANT_PCS:
                        can_wait = False
                    lazy[index] = can_wait and lazy.get(index, True)
                    if kind == types.copy:
                        copied.add(index)

        groups: dict[tuple[int, bool, bool, bool], list[int]] = defaultdict(list)
        for place, (index, waits) in enumerate(lazy.items()):
            weak = infos[index] >> 4 == STB_WEAK
            groups[self._versym[index] & ~HIDDEN, weak, waits, index in copied].append(place)
        runs = []
        for (number, weak, waits, copy), group in groups.items():
            version = self._versions.get(number, Version())
            runs.append(ImportRun(len(group), version.name, version.file, weak, waits, copy, version.hidden))
        places = list(chain.from_iterable(groups.values()))
        names = self._dynamic.names([self._names[index] for index in lazy])
        elf.import_runs = tuple(runs)
        elf.import_names = packing.pack([names[place] for place in places])
        elf.import_order = packing.pack([b"%d" % place for place in places])
        elf.static_tls_imports = tuple(self._dynamic.names(list(static_tls.values())))
