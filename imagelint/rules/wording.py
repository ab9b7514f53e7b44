"""Phrases that several rules share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from imagelint.analysis.loads import Role, Subject
from imagelint.text import decode

if TYPE_CHECKING:
    from imagelint.rules.diagnosis import Diagnosis


def subject_name(subject: Subject) -> str:
    if subject.title.startswith("Python module"):
        return subject.title
    return subject.path if subject.role in (Role.PROGRAM, Role.TOOL) else f"{subject.title} {subject.path}"


def wanted(case: Diagnosis) -> str:
    """Name the version or symbol that is missing."""
    failure = case.failure
    if not failure.symbols:
        return f"version {failure.version}"
    others = f" (and {len(failure.symbols) - 1} more)" if len(failure.symbols) > 1 else ""
    return f"symbol {decode(failure.symbols[0])}{f'@{failure.version}' if failure.version else ''}{others}"


def lack(case: Diagnosis) -> str:
    """Say what goes wrong with the copy that won."""
    failure, rivals = case.failure, case.rivals
    if not (failure.version or failure.symbols):
        return f"then {failure.message}"
    if rivals and case.provider and case.provider[1] is rivals.winner:
        return f"that copy lacks {wanted(case)}, which {case.needer} needs"
    return f"{case.needer} then finds no {wanted(case)}"


def effect(case: Diagnosis) -> str:
    subject = case.load.subject
    if case.deferred:
        return "the process dies with a symbol lookup error when it reaches that call"
    variable = subject.system and subject.system.fatal_if_set
    if variable and (value := case.run.scenario.env.get(variable)):
        return f"fatal if {variable}={value} names this plugin's network, since that forbids a fallback"
    if subject.system and subject.system.effect:
        return subject.system.effect
    return {
        Role.ENTRYPOINT: "the container does not start",
        Role.PROGRAM: "the program does not start",
        Role.TOOL: "the program does not start, but it is not on PATH",
        Role.MODULE: "importing it fails",
        Role.OPENED: "its package fails when it opens the library",
        Role.ORPHAN: "none, unless something opens the file",
        Role.PLUGIN: f"the image does not meet the policy {subject.demanded_by}"
        if subject.demanded_by
        else "",
    }[subject.role]


def where_to_get(case: Diagnosis, name: str) -> str | None:
    """Name the package that has a library, if it is known."""
    analysis = case.analysis
    if listed := analysis.packages.listing(name):
        return f"the {listed[0].manager} package {listed[0].name}"
    family = analysis.families.of(name)
    supplied = (
        f"{item.package} (its name on Debian and Ubuntu)"
        for item in analysis.policy.suppliers
        if item.name == name
    )
    return next(supplied, family.package if family and family.package else None)
