"""Moves a whole family of libraries from one install to another, with its tools and headers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.inventory import install_prefix, is_library, is_program
from imagelint.analysis.loads import Load, Role
from imagelint.globs import globs
from imagelint.index.model import SYMLINK
from imagelint.repair.edits import FileEdit, Link, Remove, Takeover
from imagelint.rootfs.tree import Node, is_under, join, split


def _soname(node: Node | None) -> str | None:
    return node.entry.elf.soname if node and node.entry.elf else None


def _libraries_beside(analysis: Analysis, library: str) -> dict[str, Node]:
    """Map each name in a library's directory, links included, to the library that it leads to."""
    directory = split(library)[0]
    found = {
        name: analysis.tree.file(join(directory, name)) for name in sorted(analysis.tree.children(directory))
    }
    return {name: node for name, node in found.items() if node and is_library(node)}


def family_names(analysis: Analysis, takeover: Takeover, *, connected: bool) -> set[str]:
    """Return the sonames that move together.

    Where no policy names a family, `connected` takes the libraries that both installs have and that link
    one another.
    """
    losing = {_soname(node): node for node in _libraries_beside(analysis, takeover.losing).values()}
    names = {_soname(analysis.tree.file(takeover.losing)) or split(takeover.losing)[1]}
    if takeover.family:
        members = analysis.families.members
        return names | {
            name for name, node in losing.items() if name and members.get(node.path) is takeover.family
        }
    shared = losing.keys() & _libraries_beside(analysis, takeover.surviving).keys() if connected else set()
    needs = {name: set(elf.needed) for name in shared if name and (elf := losing[name].entry.elf)}
    while more := {
        name
        for name in needs.keys() - names
        if needs[name] & names or any(name in needs.get(n, ()) for n in names)
    }:
        names |= more
    return names


def library_edits(
    analysis: Analysis, takeover: Takeover, names: set[str], *, link: bool
) -> dict[str, FileEdit]:
    """Remove the losing libraries. With `link`, the names that get asked for lead to their twins."""
    directory, surviving = split(takeover.losing)[0], split(takeover.surviving)[0]
    edits: dict[str, FileEdit] = {}
    for name, node in _libraries_beside(analysis, takeover.losing).items():
        soname = _soname(node) or name
        # A link to another directory is not this install's to change.
        if soname not in names or split(node.path)[0] != directory:
            continue
        twin = join(surviving, soname) if analysis.tree.file(join(surviving, soname)) else None
        twin = twin or (takeover.surviving if node.path == takeover.losing else None)
        if twin is None:
            edits[join(directory, name)] = Remove("the surviving install has no such library")
        elif link and (name == soname or name.endswith(".so")):
            edits[join(directory, name)] = Link(twin)
        else:
            edits[join(directory, name)] = Remove()
    return edits | dict(_plugin_edits(analysis, takeover, edits))


def _plugin_edits(
    analysis: Analysis, takeover: Takeover, edits: dict[str, FileEdit]
) -> Iterator[tuple[str, FileEdit]]:
    """Remove the losing install's providers and modules, which only its own libraries can load."""
    directory, family = split(takeover.losing)[0], takeover.family
    if family is None:
        return
    twins = {
        family.provider_of(split(path)[1]) for path in analysis.inventory.below(split(takeover.surviving)[0])
    }
    for path in analysis.inventory.below(directory):
        node = analysis.tree.lstat(path)
        if is_under(path, split(takeover.surviving)[0]) and is_under(takeover.surviving, directory):
            continue
        if node and globs(family.members).matches(path) and (split(path)[0] != directory or path in edits):
            if provider := family.provider_of(split(path)[1]):
                yield path, Remove("its twin takes over" if provider in twins else "it has no twin")
            elif path not in edits and (node.entry.kind == SYMLINK or node.entry.elf):
                yield path, Remove("only the losing install loads it")


def header_edits(analysis: Analysis, takeover: Takeover) -> tuple[dict[str, FileEdit], list[str]]:
    """Link the losing headers to the surviving ones. Return remarks on those that stay."""
    edits: dict[str, FileEdit] = {}
    remarks = []
    for name in takeover.family.headers if takeover.family else ():
        losing, surviving = (
            analysis.tree.directory(join(install_prefix(path), f"include/{name}"))
            for path in (takeover.losing, takeover.surviving)
        )
        if losing and surviving and losing != surviving:
            edits[losing] = Link(surviving, "headers")
        elif losing and not surviving:
            remarks.append(
                f"{losing} stays: the surviving install has no headers, and a JIT compiler may read these"
            )
    return edits, remarks


def own_tools(analysis: Analysis, takeover: Takeover, loads: Iterable[Load]) -> dict[Load, FileEdit]:
    """Pick the losing install's own tools off PATH, each with the edit that retires it."""
    tools: dict[Load, FileEdit] = {}
    prefix, surviving = install_prefix(takeover.losing), install_prefix(takeover.surviving)
    for load in loads:
        path = load.subject.path
        if load.subject.role is not Role.TOOL or install_prefix(path) != prefix:
            continue
        places = (join(surviving, f"{directory}/{split(path)[1]}") for directory in ("bin", "sbin"))
        twins = [
            node.path
            for node in map(analysis.tree.file, places)
            if node and is_program(node) and node.path != path
        ]
        if _is_own_tool(analysis, takeover, load, has_twin=bool(twins)):
            remark = "tool of the losing install"
            tools[load] = Link(twins[0], remark) if twins else Remove(remark)
    return tools


def _is_own_tool(analysis: Analysis, takeover: Takeover, load: Load, *, has_twin: bool) -> bool:
    """Lying in the same prefix is not enough: an application may keep its private libraries there."""
    path, elf, family = load.subject.path, load.host.elf, takeover.family
    owners = analysis.packages.owners
    private = (need for need in (elf.needed_versions if elf else ()) if "PRIVATE" in need.name)
    return (
        (has_twin and family is not None)
        or bool(family and globs(family.tools).matches(path))
        or any(
            load.state.process.objects[0].dependencies[need.file].path == takeover.losing for need in private
        )
        or bool(family and set(owners(path)) & set(owners(takeover.losing)))
    )
