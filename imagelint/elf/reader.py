"""Reads an ELF file as the loader does: from its program headers and dynamic tags."""

from __future__ import annotations

import hashlib
import struct

from imagelint.elf.dynamic import Dynamic, Tag
from imagelint.elf.facts import ET_DYN, ET_EXEC, Elf
from imagelint.elf.glibc import describe_glibc
from imagelint.elf.layout import PF_X, PT_DYNAMIC, PT_GNU_STACK, PT_INTERP, PT_NOTE, PT_TLS, Layout, Segment
from imagelint.elf.source import BytesSource, ElfError, Source
from imagelint.elf.symbols import Symbols
from imagelint.text import decode

__all__ = ["CUT_SHORT", "ElfError", "parse_elf", "read_elf"]

CUT_SHORT = "the file is cut short: a loadable segment reaches past its end"
HEAD = 4 << 20  # read out of order, so a stream must keep at least this much of a file's start

DF_SYMBOLIC, DF_BIND_NOW = 0x2, 0x8
DF_1_NOW, DF_1_NODELETE, DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 0x1, 0x8, 0x40, 0x800, 0x8000000
NT_GNU_BUILD_ID = 3
_DEVICE_MACHINES = {190, 205, 224, 247}  # CUDA, Intel GPU, AMD GPU, BPF: no host loader maps these
_MAX_NOTES = 4096
_MAX_PATH = 4096


def parse_elf(data: bytes) -> Elf:
    """Read a file that is held in memory. Raises ElfError."""
    return read_elf(BytesSource(data))


def read_elf(source: Source) -> Elf:
    """Raises ElfError, whose `facts` hold what the headers gave if they were sound."""
    layout = Layout(source)
    elf = _header_facts(layout)
    if elf.type not in (ET_EXEC, ET_DYN) or elf.machine in _DEVICE_MACHINES:
        return elf
    try:
        layout.read_segments()
        _add_segment_facts(elf, layout)
        if (segment := layout.last(PT_DYNAMIC)) and segment.file_size:
            _add_dynamic_facts(elf, layout, segment)
    except ElfError as error:
        if layout.is_debug_file():
            return _header_facts(layout)
        failure = ElfError(CUT_SHORT) if elf.truncated else error
        failure.facts = elf
        raise failure from None
    if (elf.truncated or not elf.dynamic) and layout.is_debug_file():
        return _header_facts(layout)
    return elf


def _header_facts(layout: Layout) -> Elf:
    bits = 8 * layout.word_size
    return Elf(bits, layout.little_endian, layout.machine, layout.type, layout.osabi, layout.flags)


def _add_segment_facts(elf: Elf, layout: Layout) -> None:
    source = layout.source
    for load in layout.loads:
        elf.truncated |= load.file_size > 0 and load.offset + load.file_size > source.size
        shift = (load.address - load.offset) | elf.page_size
        elf.page_size = shift & -shift
    if stack := layout.last(PT_GNU_STACK):
        elf.exec_stack = bool(stack.flags & PF_X)
    if tls := layout.last(PT_TLS):
        elf.tls_size, elf.tls_align = tls.memory_size, tls.align
    dynamic = layout.last(PT_DYNAMIC)
    elf.dynamic = bool(dynamic and dynamic.file_size)
    for segment in layout.segments:
        if segment.type in (PT_INTERP, PT_NOTE):
            source.expect(segment.offset, min(segment.file_size, _MAX_NOTES))
    if dynamic and elf.dynamic:
        source.expect(dynamic.offset, min(dynamic.file_size, 1 << 20))
        # Linkers put the tables first. patchelf moves them to the start of segments that it appends.
        for load in (*layout.loads[:1], *reversed(layout.loads[1:])):
            if load.offset <= dynamic.offset and (load is layout.loads[0] or not load.flags & PF_X):
                source.suspect(load.offset, load.file_size)


def _interpreter(layout: Layout) -> str | None:
    for segment in layout.segments:
        if segment.type == PT_INTERP and segment.file_size:  # the kernel takes the first
            path = layout.source.read(segment.offset, min(segment.file_size, _MAX_PATH), "interpreter name")
            return decode(path.partition(b"\0")[0])
    return None


def _add_dynamic_facts(elf: Elf, layout: Layout, segment: Segment) -> None:
    try:
        dynamic = Dynamic(layout, segment)
    finally:
        # Only now, since it may lie past tables that a stream has to be told about first.
        elf.interpreter = _interpreter(layout)
    tags = dynamic.tags
    elf.soname = dynamic.string(Tag.SONAME)
    elf.needed = dynamic.strings(Tag.NEEDED)
    elf.filters = dynamic.strings(Tag.FILTER)
    elf.auxiliaries = dynamic.strings(Tag.AUXILIARY)
    elf.rpath = dynamic.string(Tag.RPATH)
    elf.runpath = dynamic.string(Tag.RUNPATH)

    flags, flags_1 = tags.get(Tag.FLAGS, 0), tags.get(Tag.FLAGS_1, 0)
    elf.bind_now = bool(Tag.BIND_NOW in tags or flags & DF_BIND_NOW or flags_1 & DF_1_NOW)
    elf.symbolic = bool(Tag.SYMBOLIC in tags or flags & DF_SYMBOLIC)
    elf.nodeflib = bool(flags_1 & DF_1_NODEFLIB)
    elf.noopen = bool(flags_1 & DF_1_NOOPEN)
    elf.nodelete = bool(flags_1 & DF_1_NODELETE)
    elf.pie = bool(flags_1 & DF_1_PIE)
    elf.relr = Tag.RELR in tags
    elf.has_versym = Tag.VERSYM in tags

    elf.defined_versions, elf.needed_versions, versions = dynamic.versions()
    table = b""
    if Tag.SYMTAB in tags:
        symbols = Symbols(dynamic, versions)
        symbols.add_exports(elf)
        symbols.add_imports(elf)
        table = symbols.table
    elf.identity = _build_id(layout) or _fingerprint(layout.source, table)
    describe_glibc(elf, layout.source)


def _build_id(layout: Layout) -> str:
    for segment in layout.segments:
        length = min(segment.file_size, _MAX_NOTES)
        if segment.type != PT_NOTE or segment.offset + length > layout.source.size:
            continue
        notes = layout.source.read(segment.offset, length, "note")
        padding = 7 if segment.align == 8 else 3
        at = 0
        while at + 12 <= length:
            name_size, value_size, kind = struct.unpack_from(layout.order + "III", notes, at)
            value_at = (at + 12 + name_size + padding) & ~padding
            if kind == NT_GNU_BUILD_ID and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
                return notes[value_at : value_at + value_size].hex()
            at = (value_at + value_size + padding) & ~padding
    return ""


def _fingerprint(source: Source, symbol_table: bytes) -> str:
    """Stand in for a build ID with what is at hand: the size, the start, and every symbol's address."""
    digest = hashlib.sha256(b"%d" % source.size)
    digest.update(source.read(0, min(source.size, HEAD // 4), "content"))
    digest.update(symbol_table)
    return digest.hexdigest()[:40]
