"""Stand-ins for the libraries that a runtime would bring from the host, such as libcuda.so.1."""

from __future__ import annotations

from collections.abc import Sequence

from imagelint.elf.facts import Elf
from imagelint.loader.model import Loaded
from imagelint.rootfs.tree import split
from imagelint.verify.machines import Machine
from imagelint.verify.shared_object import SharedObject

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE, and a failure in the other driver interfaces too


def stand_ins(mapped: Sequence[Loaded], machine: Machine) -> dict[str, bytes]:
    """Return, by path, a file for each host library among a process's objects."""
    files = [loaded.elf for loaded in mapped if loaded.elf]
    return {loaded.path: _stand_in(loaded, files, machine) for loaded in mapped if loaded.host}


def _stand_in(library: Loaded, files: list[Elf], machine: Machine) -> bytes:
    """Define what the files import from a library, and nothing that could hide a symbol that is missing."""
    assert library.host
    name, could_define = split(library.path)[1], library.host.symbols.match
    # Where a policy does not say what the symbols look like, they must not capture another library's.
    is_vague = could_define(b"") is not None
    exports: set[tuple[bytes, str | None]] = set()
    for group in (group for elf in files for group in elf.imports):
        if group.file == name:
            exports.update((symbol, group.version) for symbol in group.names)
        elif group.version is None and not group.weak:
            exports.update(
                (symbol, None)
                for symbol in filter(could_define, group.names)
                if not (is_vague and any(symbol in elf.exports.default for elf in files))
            )
    return SharedObject(machine, soname=name).finish(
        lambda _: machine.returning(_NO_DEVICE),
        exports=sorted(exports, key=str),
        versions=[need.name for elf in files for need in elf.needed_versions if need.file == name],
    )
