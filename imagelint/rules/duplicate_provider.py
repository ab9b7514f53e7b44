"""Two different builds of one library are in use, or on the search path, and nothing fails.

This is a note: two copies are no conflict while they never meet, or while either serves everyone. It is a
warning when both are on every program's search path, belong to the GPU and network stack, and cannot stand
in for each other. Then only the order of two entries keeps the image working.

To fix it, remove the copy that you do not need, with the rest of its family.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.findings import Severity
from imagelint.rootfs.tree import Node, split
from imagelint.rules.problem import Problem, two_installs


def check(analysis: Analysis) -> Iterator[Problem]:
    run = analysis.main
    rank = {path: place for place, path in enumerate(analysis.searched_directories(run.scenario))}
    linked = {item.path for loaded in run.in_use for item in loaded.dependencies.values()}
    for soname in sorted(analysis.inventory.duplicated):
        copies = [
            node
            for node in analysis.inventory.copies(soname)
            if node.path in linked or split(node.path)[0] in rank
        ]
        copies.sort(key=lambda node: rank.get(split(node.path)[0], len(rank)))
        for other in copies[1:]:
            first, one, two = copies[0], copies[0].entry.elf, other.entry.elf
            if (
                not (one and two)
                or one.identity == two.identity
                or (one.machine, one.bits) != (two.machine, two.bits)
            ):
                continue
            family = analysis.families.members.get(first.path)
            fragile = (
                family
                and family.stack
                and split(other.path)[0] in rank
                and _lacks_needs(analysis, first, other)
            )
            yield Problem(
                (two_installs(first.path, other.path),),
                f"{soname} is provided by both {first.path} and {other.path}",
                {first.path: "first copy", other.path: "second copy"},
                effect="only the search order keeps the second from breaking the users of the first"
                if fragile
                else "",
                advice="remove the copy that you do not need, with the rest of its family",
                severity=Severity.WARNING if fragile else Severity.NOTE,
            )


def _lacks_needs(analysis: Analysis, used: Node, other: Node) -> bool:
    """Tell whether the other copy lacks a version that some user of the first needs."""
    defined = other.entry.elf.defined_versions if other.entry.elf else ()
    return any(
        need.name not in defined
        for loaded in analysis.main.in_use
        for need in (loaded.elf.needed_versions if loaded.elf else ())
        if (provider := loaded.dependencies.get(need.file)) and provider.path == used.path
    )
