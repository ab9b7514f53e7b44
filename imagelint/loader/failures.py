"""Failures that show after mapping, in the loader's words.

`program` is the name that the process was run by, where the loader prints the message itself, and None
where dlerror returns it.
"""

from __future__ import annotations

from collections.abc import Sequence

from imagelint.elf.facts import Elf, VersionNeed
from imagelint.loader.model import Failure, Fault, Loaded
from imagelint.loader.symbols import Miss, Unmet
from imagelint.text import decode

# The real text also has a line number and the assertion, which change with every release.
_ASSERTION = "Inconsistency detected by ld.so"


def _fatal(text: str, program: str | None, occasion: str = "error while loading shared libraries") -> str:
    return text if program is None else f"{program}: {occasion}: {text}"


def missing_version(requester: Loaded, need: VersionNeed, provider: Loaded, program: str | None) -> Failure:
    text = f"{provider.opened_as}: version `{need.name}' not found (required by {requester.opened_as})"
    message = text if program is None else f"{program}: {text}"
    return Failure(Fault.MISSING_VERSION, message, need.file, requester, provider, version=need.name)


def version_of_no_file(requester: Loaded, need: VersionNeed) -> Failure:
    message = f"{_ASSERTION}: dl-version.c"
    return Failure(Fault.UNLOADABLE, message, need.file, requester, None, requester.path, need.name)


def unannounced_relr(loaded: Loaded, program: str | None) -> Failure:
    message = _fatal(f"{loaded.opened_as}: DT_RELR without GLIBC_ABI_DT_RELR dependency", program)
    return Failure(Fault.UNLOADABLE, message, loaded.request, loaded.parent, candidate=loaded.path)


def missing_symbols(
    requester: Loaded, elf: Elf, unmet: Sequence[Unmet], program: str | None, glibc: tuple[int, int] | None
) -> Failure:
    is_musl = glibc is None
    causes = {name: cause for cause in unmet for name in cause.names}

    def rank(name: bytes) -> tuple[bool, int, bytes]:
        # musl relocates call slots first, and glibc last.
        return is_musl and not causes[name].group.lazy, elf.import_rank(name), name

    symbols = tuple(sorted(causes, key=rank))
    group, _, miss = causes[symbols[0]]
    symbol, where = decode(symbols[0]), requester.opened_as
    if is_musl:
        message = f"Error relocating {where}: {symbol}: symbol not found"
    elif miss is Miss.UNVERSIONED_FILE:
        message = f"{_ASSERTION}: dl-lookup.c"
    elif miss is Miss.NOT_IN_FILE:
        comma = "," if glibc and glibc < (2, 27) else ""
        text = f"symbol {symbol}{comma} version {group.version} not defined in file {group.file}"
        message = _fatal(f"{where}: {text} with link time reference", program, "relocation error")
    else:
        version = f", version {group.version}" if group.version else ""
        message = _fatal(f"{where}: undefined symbol: {symbol}{version}", program, "symbol lookup error")
    name = group.file or ""
    fault = Fault.MISSING_VERSION if miss is Miss.UNVERSIONED_FILE else Fault.MISSING_SYMBOL
    provider = requester.dependencies.get(name)
    return Failure(fault, message, name, requester, provider, None, group.version, symbols)


def static_tls(requester: Loaded, owner: Loaded, symbol: bytes, is_musl: bool) -> Failure:
    message = f"{owner.opened_as}: cannot allocate memory in static TLS block"
    if is_musl:
        text = f"initial-exec TLS resolves to dynamic definition in {owner.opened_as}"
        message = f"Error relocating {requester.opened_as}: {decode(symbol)}: {text}"
    symbols = (symbol,) if symbol else ()
    return Failure(Fault.STATIC_TLS, message, owner.request, requester, owner, owner.path, None, symbols)
