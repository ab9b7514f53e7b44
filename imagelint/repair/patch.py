"""Rewrites a binary with lief, and checks the result against what the plan assumed."""

from __future__ import annotations

import tempfile
from pathlib import Path

import msgspec

from imagelint.elf.facts import Elf
from imagelint.elf.reader import parse_elf
from imagelint.elf.source import ElfError
from imagelint.errors import DestinationError
from imagelint.repair.edits import Patch

# What may differ without the loader deciding otherwise: layout, and the order within tables.
_INCIDENTAL = {
    "identity",
    "page_size",
    "export_names",
    "export_runs",
    "import_names",
    "import_runs",
    "import_order",
}


def rewrite(path: str, data: bytes, patch: Patch) -> bytes:
    try:
        expected = patch.applied_to(parse_elf(data))
        rewritten = _rewrite(data, patch)
        is_faithful = rewritten is not None and _behaviour(parse_elf(rewritten)) == _behaviour(expected)
    except (ElfError, RuntimeError, ValueError):
        rewritten, is_faithful = None, False
    if rewritten is None or not is_faithful:
        raise DestinationError(f"{path} cannot be rewritten as planned, so nothing was written")
    return rewritten


def _behaviour(elf: Elf) -> object:
    facts = {name: value for name, value in msgspec.structs.asdict(elf).items() if name not in _INCIDENTAL}
    return facts, elf.exports, set(elf.imports)


def _rewrite(data: bytes, patch: Patch) -> bytes | None:
    import lief

    lief.logging.disable()
    kinds = lief.ELF
    with tempfile.TemporaryDirectory(prefix="imagelint-") as directory:
        source, result = Path(directory, "before"), Path(directory, "after")
        source.write_bytes(data)
        binary = kinds.parse(source)
        if binary is None:
            return None
        if patch.search_path:
            tag, value = patch.search_path
            for old in (kinds.DynamicEntry.TAG.RPATH, kinds.DynamicEntry.TAG.RUNPATH):
                binary.remove(old)
            binary.add(kinds.DynamicEntryRpath(value) if tag == "RPATH" else kinds.DynamicEntryRunPath(value))
        if patch.clears_stack:
            stack = binary.get(kinds.Segment.TYPE.GNU_STACK)
            if stack is None:
                stack = kinds.Segment()
                stack.type = kinds.Segment.TYPE.GNU_STACK
                stack = binary.add(stack)
            if stack is None:
                return None
            stack.flags = kinds.Segment.FLAGS.R | kinds.Segment.FLAGS.W
        binary.write(str(result))
        return result.read_bytes()
