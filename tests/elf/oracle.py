"""Compares the ELF reader with pyelftools, which here reads sections where ours reads segments.

python -m tests.elf.oracle DIRECTORY...    checks every ELF file below the directories
"""

import io
import sys
from collections import defaultdict
from pathlib import Path

from elftools.elf import enums
from elftools.elf.descriptions import describe_reloc_type
from elftools.elf.elffile import ELFFile

from imagelint.elf.reader import parse_elf

FINDABLE = {"STT_NOTYPE", "STT_OBJECT", "STT_FUNC", "STT_COMMON", "STT_TLS", "STT_LOOS", "STT_GNU_IFUNC"}


def elf_files(root):
    for path in sorted(Path(root).rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield path


def assert_agrees(data):
    ours, theirs = parse_elf(data), ELFFile(io.BytesIO(data))
    assert (ours.bits, ours.little_endian) == (theirs.elfclass, theirs.little_endian)
    assert ours.machine == enums.ENUM_E_MACHINE[theirs["e_machine"]]
    assert ours.type == enums.ENUM_E_TYPE[theirs["e_type"]]
    sections = defaultdict(list)
    for section in theirs.iter_sections():
        sections[section["sh_type"]].append(section)
    if theirs["e_machine"] in ("EM_AMDGPU", "EM_CUDA"):
        return ours
    assert ours.dynamic == bool(sections["SHT_DYNAMIC"])
    if ours.dynamic:
        _check_segments(ours, theirs)
        tags = _check_tags(ours, sections["SHT_DYNAMIC"][0])
        _check_symbols(ours, theirs, sections, tags)
    return ours


def _check_segments(ours, theirs):
    found = {segment["p_type"]: segment for segment in theirs.iter_segments()}
    assert ours.interpreter == (found["PT_INTERP"].get_interp_name() if "PT_INTERP" in found else None)
    assert ours.tls_size == (found["PT_TLS"]["p_memsz"] if "PT_TLS" in found else 0)
    stack = found.get("PT_GNU_STACK")
    assert ours.exec_stack == (stack and bool(stack["p_flags"] & 1))
    if section := theirs.get_section_by_name(".note.gnu.build-id"):
        assert ours.identity == next(section.iter_notes())["n_desc"]
    assert ours.identity and not ours.truncated


def _check_tags(ours, section):
    listed = list(section.iter_tags())
    tags = {tag["d_tag"]: tag["d_val"] for tag in listed}

    def strings(name):
        table = section._get_stringtable()
        return tuple(table.get_string(tag["d_val"]) for tag in listed if tag["d_tag"] == name)

    assert (ours.needed, ours.filters) == (strings("DT_NEEDED"), strings("DT_FILTER"))
    assert ours.auxiliaries == strings("DT_AUXILIARY")
    for value, name in ((ours.soname, "DT_SONAME"), (ours.rpath, "DT_RPATH"), (ours.runpath, "DT_RUNPATH")):
        assert value == (strings(name) or [None])[-1]
    flags = {name for name, bit in enums.ENUM_DT_FLAGS.items() if tags.get("DT_FLAGS", 0) & bit}
    flags |= {name for name, bit in enums.ENUM_DT_FLAGS_1.items() if tags.get("DT_FLAGS_1", 0) & bit}
    flags |= tags.keys()
    assert ours.bind_now == bool(flags & {"DT_BIND_NOW", "DF_BIND_NOW", "DF_1_NOW"})
    assert ours.symbolic == bool(flags & {"DT_SYMBOLIC", "DF_SYMBOLIC"})
    assert (ours.pie, ours.nodelete) == ("DF_1_PIE" in flags, "DF_1_NODELETE" in flags)
    assert (ours.noopen, ours.nodeflib) == ("DF_1_NOOPEN" in flags, "DF_1_NODEFLIB" in flags)
    assert (ours.relr, ours.has_versym) == ("DT_RELR" in flags, "DT_VERSYM" in flags)
    return tags


def _versions(ours, sections):
    by_index, defined, needed = {}, [], []
    for section in sections["SHT_GNU_verneed"]:
        for file, versions in section.iter_versions():
            for version in versions:
                needed.append((file.name, version.name, bool(version["vna_flags"] & 2)))
                by_index[version["vna_other"]] = version.name, file.name
    for section in sections["SHT_GNU_verdef"]:
        for version, names in section.iter_versions():
            defined.append(next(names).name)
            if not version["vd_flags"] & 1:
                by_index[version["vd_ndx"]] = defined[-1], None
    assert list(ours.defined_versions) == defined
    assert [(need.file, need.name, need.weak) for need in ours.needed_versions] == needed
    return by_index


def _check_symbols(ours, theirs, sections, tags):
    by_index = _versions(ours, sections)
    symbols = list(sections["SHT_DYNSYM"][0].iter_symbols())
    indexes = [1] * len(symbols)
    for section in sections["SHT_GNU_versym"]:
        raw, order = section.data(), "little" if theirs.little_endian else "big"
        indexes = [int.from_bytes(raw[at : at + 2], order) for at in range(0, len(raw), 2)]

    def is_global(symbol):
        visible = symbol["st_other"]["visibility"] in ("STV_DEFAULT", "STV_PROTECTED")
        return visible and symbol["st_info"]["bind"] != "STB_LOCAL"

    versioned, unversioned, default = defaultdict(set), set(), set()
    for symbol, index in zip(symbols, indexes, strict=True):
        kind, section = symbol["st_info"]["type"], symbol["st_shndx"]
        has_value = symbol["st_value"] or kind == "STT_TLS" or section == "SHN_ABS"
        if section != "SHN_UNDEF" and is_global(symbol) and kind in FINDABLE and has_value:
            name, hidden, number = symbol.name.encode(), index & 0x8000, index & 0x7FFF
            if number in by_index:
                versioned[by_index[number][0]].add(name)
            elif not hidden:
                unversioned.add(name)
            if number <= 2 or not hidden:
                default.add(name)
    assert ours.exports == (versioned, unversioned, default)

    uses, own_tls, other_tls = {}, False, set()
    tables = [table for table in sections["SHT_REL"] + sections["SHT_RELA"] if table["sh_flags"] & 2]
    for table in sorted(tables, key=lambda table: table["sh_addr"] == tags.get("DT_JMPREL")):
        for relocation in table.iter_relocations():
            kind = describe_reloc_type(relocation["r_info_type"], theirs)
            number = relocation["r_info_sym"]
            symbol = symbols[number]
            outside = number and is_global(symbol) and (symbol["st_shndx"] == "SHN_UNDEF" or "_COPY" in kind)
            if outside:
                uses.setdefault(number, []).append(kind)
            if "_TPOFF" in kind or "_TPREL" in kind:
                own_tls |= not outside
                other_tls |= {symbol.name.encode()} if outside else set()
    assert (ours.static_tls, set(ours.static_tls_imports)) == (own_tls, other_tls)
    expected = {
        (
            symbols[number].name.encode(),
            *by_index.get(indexes[number] & 0x7FFF, (None, None)),
            symbols[number]["st_info"]["bind"] == "STB_WEAK",
            all(kind.endswith("_SLOT") for kind in kinds),
            any("_COPY" in kind for kind in kinds),
        )
        for number, kinds in uses.items()
    }
    assert {(name, *group[1:6]) for group in ours.imports for name in group.names} == expected
    in_order = list(dict.fromkeys(symbols[number].name.encode() for number in uses))
    assert [name for _, name in sorted((ours.import_rank(name), name) for name in in_order)] == in_order


if __name__ == "__main__":
    files = [path for root in sys.argv[1:] for path in elf_files(root)]
    failures = 0
    for path in files:
        try:
            assert_agrees(path.read_bytes())
        except Exception as error:
            failures += 1
            print(f"{path}: {error!r} at line {error.__traceback__.tb_next.tb_lineno}")
    print(f"{len(files) - failures} of {len(files)} ELF files agree")
    sys.exit(bool(failures or not files))
