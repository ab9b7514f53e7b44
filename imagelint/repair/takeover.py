"""Moves a whole family of libraries from one install to another, with its tools and headers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.inventory import install_prefix, is_library, is_program
from imagelint.analysis.loads import Load, Role
from imagelint.globs import globs
from imagelint.repair.edits import FileEdit, Link, Remove, Takeover
from imagelint.rootfs.tree import Node, is_under, join, split

_SHARED_PREFIXES = ("/", "/usr", "/usr/local", "/opt")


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


def surviving_directories(analysis: Analysis, takeover: Takeover) -> list[str]:
    """Return the surviving library's directory, then those beside it that complete its install.

    HPC-X has UCX, UCC and Open MPI in sibling prefixes, each of which needs libraries of another.
    """
    found = [split(takeover.surviving)[0]]
    bundle = split(install_prefix(takeover.surviving))[0]
    if takeover.family is None or bundle in _SHARED_PREFIXES or is_under(takeover.losing, bundle):
        return found
    offers: dict[str, set[str]] = {}
    needs: dict[str, set[str]] = {}
    for path, family in sorted(analysis.families.members.items()):
        node = analysis.tree.file(path)
        if family is takeover.family and split(install_prefix(path))[0] == bundle and node and node.entry.elf:
            offers.setdefault(split(path)[0], set()).add(_soname(node) or split(path)[1])
            needs.setdefault(split(path)[0], set()).update(node.entry.elf.needed)
    for directory in found:  # which grows
        for other in offers if directory in offers else ():
            is_linked = needs[directory] & offers[other] or needs[other] & offers[directory]
            if is_linked and not any(offers[other] & offers[taken] for taken in found):
                found.append(other)
    return found


def library_edits(
    analysis: Analysis, takeover: Takeover, names: set[str], *, link: bool
) -> dict[str, FileEdit]:
    """Remove the losing libraries. With `link`, each of their names leads to a twin.

    That includes the fully versioned name, which other links lead to and code may open. A library without
    a twin stays, unless it cannot load beside the surviving ones.
    """
    directory = split(takeover.losing)[0]
    members = {
        name: node
        for name, node in _libraries_beside(analysis, takeover.losing).items()
        # A link to another directory is not this install's to change.
        if (_soname(node) or name) in names and split(node.path)[0] == directory
    }
    places = surviving_directories(analysis, takeover)
    twins = {
        name: twin for name, node in members.items() if (twin := _twin(analysis, takeover, node, places))
    }
    edits: dict[str, FileEdit] = {
        join(directory, name): Link(twin) if link else Remove() for name, twin in twins.items()
    }
    for name in _stranded(analysis, members, twins):
        edits[join(directory, name)] = Remove("it needs the losing install, and has no twin")
    return edits | dict(_plugin_edits(analysis, takeover, places))


def _twin(analysis: Analysis, takeover: Takeover, node: Node, places: list[str]) -> str | None:
    soname = _soname(node) or split(node.path)[1]
    for path in (join(place, soname) for place in places):
        twin = analysis.tree.file(path)
        if twin and split(twin.path)[0] != split(node.path)[0]:  # not merely a link back
            return path
    # A vendored copy has another soname. One that differs only in its number is another major version.
    other = _soname(analysis.tree.file(takeover.surviving)) or soname
    is_other_major = other != soname and other.partition(".so.")[0] == soname.partition(".so.")[0]
    return takeover.surviving if node.path == takeover.losing and not is_other_major else None


def _stranded(analysis: Analysis, members: dict[str, Node], twins: dict[str, str]) -> set[str]:
    """Return the members without a twin that need a version which the twins lack, or need such a member."""
    offered = {
        name: node.entry.elf.defined_versions
        for name, twin in twins.items()
        if (node := analysis.tree.file(twin)) and node.entry.elf
    }
    rest = {name: elf for name, node in members.items() if name not in twins and (elf := node.entry.elf)}
    stranded: set[str] = set()
    while more := {
        name
        for name, elf in rest.items()
        if name not in stranded
        if stranded.intersection(elf.needed)
        or any(need.file in offered and need.name not in offered[need.file] for need in elf.needed_versions)
    }:
        stranded |= more
    return stranded


def _plugin_edits(
    analysis: Analysis, takeover: Takeover, places: list[str]
) -> Iterator[tuple[str, FileEdit]]:
    """Remove the losing install's providers, and lead its directories of modules to the surviving ones."""
    directory, surviving, family = split(takeover.losing)[0], split(takeover.surviving)[0], takeover.family
    if family is None:
        return
    twins = {family.provider_of(split(path)[1]) for path in analysis.inventory.below(surviving)}
    is_member = globs(family.members).matches
    modules = set()
    for path in filter(is_member, analysis.inventory.below(directory)):
        if is_under(path, surviving) and is_under(surviving, directory):
            continue
        if provider := family.provider_of(split(path)[1]):
            yield path, Remove("its twin takes over" if provider in twins else "it has no twin")
        elif split(split(path)[0])[0] == directory:
            modules.add(split(path)[0])
    # UCX looks for its modules beside the name by which it was opened, even if that is a link.
    for path, place in product(sorted(modules), reversed(places)):
        twin = analysis.tree.directory(join(place, split(path)[1]))
        has_modules = twin and any(is_member(join(twin, name)) for name in analysis.tree.children(twin))
        if twin and has_modules and twin != path and all(map(is_member, analysis.inventory.below(path))):
            yield path, Link(twin, "modules")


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
    surviving = install_prefix(takeover.surviving)
    names = family_names(analysis, takeover, connected=True)
    for load in (load for load in loads if load.subject.role is Role.TOOL):
        path = load.subject.path
        places = (join(surviving, f"{directory}/{split(path)[1]}") for directory in ("bin", "sbin"))
        twins = [
            node.path
            for node in map(analysis.tree.file, places)
            if node and is_program(node) and node.path != path
            # A namesake that has nothing to do with these libraries is another program.
            if node.entry.elf and names.intersection(node.entry.elf.needed)
        ]
        if _is_own_tool(analysis, takeover, load, has_twin=bool(twins)):
            remark = "tool of the losing install"
            tools[load] = Link(twins[0], remark) if twins else Remove(remark)
    return tools


def _is_own_tool(analysis: Analysis, takeover: Takeover, load: Load, *, has_twin: bool) -> bool:
    """Lying in the same prefix is not enough: an application may keep its private libraries there."""
    path, elf, family = load.subject.path, load.host.elf, takeover.family
    prefix, owners = install_prefix(takeover.losing), analysis.packages.owners
    bound = load.state.process.objects[0].dependencies
    is_insider = any(
        "PRIVATE" in need.name and need.file in bound and bound[need.file].path == takeover.losing
        for need in (elf.needed_versions if elf else ())
    )
    if family is None:  # applications use private interfaces too, as of Qt, and only a twin tells them apart
        return is_insider and has_twin and install_prefix(path) == prefix
    is_named = has_twin or globs(family.tools).matches(path)
    if install_prefix(path) == prefix or (prefix not in _SHARED_PREFIXES and is_under(path, prefix)):
        return is_named or is_insider or bool(set(owners(path)) & set(owners(takeover.losing)))
    return is_named and is_insider
