"""Finds the files that a name, a path, a symbol or a symbol version stands for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from imagelint.analysis.analyze import Analysis
from imagelint.errors import ConfigError
from imagelint.rootfs.tree import Node, split
from imagelint.text import decode


class Query(NamedTuple):
    text: str
    kind: Literal["library", "symbol", "version"]
    files: list[Node]  # all that provide it; none if it is only asked for
    names: frozenset[str] = frozenset()  # of a library: what the loader is asked for
    symbol: bytes = b""
    version: str | None = None


def find(analysis: Analysis, text: str) -> Query:
    """Raises ConfigError if nothing in the image has or wants it."""
    text = text.strip()
    if "/" in text:
        return _by_path(analysis, text)
    for attempt in (_by_name, _by_version, _by_symbol, _by_stem):
        if query := attempt(analysis, text):
            return query
    import difflib

    near = difflib.get_close_matches(text.lower(), _names(analysis), n=1, cutoff=0.8)
    hint = f"; did you mean {near[0]!r}?" if near else ""
    raise ConfigError(f"nothing in the image provides or needs a library or symbol named {text!r}{hint}")


def _by_path(analysis: Analysis, text: str) -> Query:
    node = analysis.tree.file(analysis.scenario.absolute(text))
    if node is None:
        raise ConfigError(f"{text}: no such file in the image; its name alone finds every copy")
    if node.entry.elf is None:
        raise ConfigError(f"{text}: {node.entry.unreadable or 'not an ELF file'}")
    return _library(analysis, text, [node], ())


def _by_name(analysis: Analysis, text: str) -> Query | None:
    files = [*analysis.inventory.copies(text), *map(analysis.tree.file, analysis.inventory.named(text))]
    found = [node for node in files if node and node.entry.elf]
    is_needed = any(node.entry.elf and text in node.entry.elf.needed for node in analysis.inventory.objects)
    return _library(analysis, text, found, [text]) if found or is_needed else None


def _by_stem(analysis: Analysis, text: str) -> Query | None:
    """People say "libnccl" or "NCCL" for libnccl.so.2."""
    stem = text.lower().removesuffix(".so").removeprefix("lib")
    names = [name for name in _names(analysis) if name.lower().partition(".so")[0] in (stem, f"lib{stem}")]
    found = [node for name in names for node in analysis.inventory.copies(name)]
    return _library(analysis, text, found, names) if names else None


def _library(analysis: Analysis, text: str, found: list[Node], names: Iterable[str]) -> Query:
    sonames = {node.entry.elf.soname for node in found if node.entry.elf and node.entry.elf.soname}
    rivals = [copy for soname in sorted(sonames) for copy in analysis.inventory.copies(soname)]
    files = list({node.path: node for node in (*found, *rivals)}.values())
    return Query(text, "library", files, frozenset((*names, *sonames)))


def _by_version(analysis: Analysis, text: str) -> Query | None:
    objects = [(node, node.entry.elf) for node in analysis.inventory.objects if node.entry.elf]
    files = [node for node, elf in objects if text in elf.defined_versions[1:]]
    is_needed = any(need.name == text for _, elf in objects for need in elf.needed_versions)
    return Query(text, "version", files, version=text) if files or is_needed else None


def _by_symbol(analysis: Analysis, text: str) -> Query | None:
    if ".so" in text:
        return None
    name, _, version = text.replace("@@", "@").partition("@")
    symbol = name.encode(errors="surrogateescape")
    objects = [(node, node.entry.elf) for node in analysis.inventory.objects if node.entry.elf]
    files = [
        node
        for node, elf in objects
        if elf.defines(symbol) and (not version or symbol in elf.exports.versioned.get(version, ()))
    ]
    if files or any(symbol in group.names for _, elf in objects for group in elf.imports):
        return Query(
            decode(symbol) + f"@{version}" * bool(version),
            "symbol",
            files,
            symbol=symbol,
            version=version or None,
        )
    return None


def _names(analysis: Analysis) -> list[str]:
    names: set[str] = set()
    for node in analysis.inventory.objects:
        if elf := node.entry.elf:
            names.update(elf.needed, [elf.soname or split(node.path)[1]])
    return sorted(names)
