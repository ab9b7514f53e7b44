"""A library that something needs is nowhere in the image.

It was left behind in a build stage, or its package was never installed. The GPU vendor's driver
libraries, such as `libcuda.so.1`, count as present, since the runtime mounts them. General ones, such as
`libGL.so.1` and `libnuma.so.1`, do not.

To fix it, install the library. If your site mounts it, say so with `--mount`.
"""

from __future__ import annotations

from imagelint.analysis.loads import Role
from imagelint.findings import Severity
from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Key, Problem, listing, name_of
from imagelint.rules.wording import where_to_get


def cause(case: Diagnosis) -> Problem | None:
    failure = case.failure
    if failure.fault is not Fault.MISSING_LIBRARY:
        return None
    analysis, name = case.analysis, name_of(failure.name)
    # The loader stops at the first, and whoever installs that would meet the next.
    needs = dict.fromkeys(
        need for item in case.load.state.step.mapped if item.elf for need in item.elf.needed
    )
    others = [
        need
        for need in needs
        if need != failure.name
        and not (
            analysis.inventory.copies(need)
            or analysis.is_driver_library(need)
            or case.load.state.process.find(need)
        )
    ]
    stem = name.partition(".so")[0]
    near = [name_of(path) for path in analysis.inventory.find((f"{stem}.so.*",)) if analysis.tree.file(path)]
    facts = [f"{listing(others)} {'is' if len(others) == 1 else 'are'} absent too"] if others else []
    facts += (
        [f"the image has {min(near, key=len)}, which cannot stand in for it"]
        if near and name not in near
        else []
    )
    source = where_to_get(case, name)
    keys: list[Key] = [("library", name), ("libraries", *sorted({name, *others}))]
    if variant_of := case.load.subject.variant_of:  # any one of them would do
        keys.append(("variants", variant_of))
    return Problem(
        (*keys, *_optional_parts_of(case, name)),
        f"{case.fails}: {case.needer} needs {failure.name}, which is not in the image",
        {failure.requester.path: "needs it"} if failure.requester else {},
        why="; ".join(facts),
        advice=f"install {source}"
        if source
        else f"install the package that has {name}, or copy it from the build stage",
    )


def _optional_parts_of(case: Diagnosis, name: str) -> list[Key]:
    """A wheel that leaves its libraries to the user to install is one cause, however many they are."""
    packages = case.analysis.packages
    if (
        case.severity is not Severity.WARNING
        or case.load.subject.role is not Role.MODULE
        or packages.listing(name)
    ):
        return []
    return [
        ("optional", owner.name)
        for owner in packages.owners(case.load.subject.path)
        if owner.manager == "pip"
    ]
