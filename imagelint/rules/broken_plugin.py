"""A plugin is selected but absent, or it loads and its opener cannot use it.

This covers a variable or settings file that names a plugin which the image does not have, a plugin
without the entry symbol that its opener looks for, one whose interface versions are all too new or too
old for this NCCL, and a libibverbs with no provider. A plugin that fails in the loader is reported by
the rule for that cause.

To fix it, install a plugin that matches its opener, or correct the setting.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis, is_in_use
from imagelint.analysis.loads import Load
from imagelint.analysis.plugins import is_not_found
from imagelint.findings import Setting
from imagelint.policy.model import Family, PluginSystem
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, listing, name_of
from imagelint.rules.remedies import SetVariable
from imagelint.rules.wording import subject_name

_INTERFACE_NUMBERS = range(1, 40)


def cause(case: Diagnosis) -> Problem | None:
    subject = case.load.subject
    choice = subject.choice
    if choice is None or not is_not_found(case.load.state):
        return None
    from difflib import SequenceMatcher

    who = f"{choice.variable}={choice.value} selects" if choice.variable else "its opener needs"
    shipped = case.analysis.inventory.find(subject.system.files) if subject.system else []
    return Problem(
        (("plugin", subject.title, choice.names[-1]), ("library", choice.names[-1])),
        f"{who} the {subject.title} {choice.names[-1]}, which is not in the image",
        {case.asker.path: "opens it"} if case.asker else {},
        why=f"the image has only {listing(shipped)}" if shipped else "",
        settings=(Setting(choice.variable, choice.value),) if choice.variable else (),
        advice=f"install it, or correct {choice.variable}" if choice.variable else "install it",
        remedies=tuple(
            SetVariable(choice.variable, path, "selects another plugin than the one that the image names")
            for path in sorted(
                shipped, key=lambda path: -SequenceMatcher(None, name_of(path), choice.names[-1]).ratio()
            )[:3]
            if choice.variable
        ),
    )


def check(analysis: Analysis) -> Iterator[Problem]:
    for load in analysis.main.loads():
        system = load.subject.system
        if not (system and system.entry and is_in_use(load)) or load.failure:
            continue
        if complaint := _mismatch(analysis, load, system, system.entry):
            yield Problem(
                (("entry", load.subject.path),),
                f"{subject_name(load.subject)} loads, but {complaint}",
                {load.subject.path: "plugin"},
                effect=system.effect,
                advice="install a build of the plugin that matches its opener",
            )
    yield from _without_any_provider(analysis)
    for family in analysis.policy.families:
        yield from _enabled_but_absent(analysis, family)


def _enabled_but_absent(analysis: Analysis, family: Family) -> Iterator[Problem]:
    """Find settings files that enable a provider which the image does not have."""
    before, _, after = f"/{family.provider_settings}".partition("{}")
    settings = (
        analysis.inventory.expand(f"{before}*{after}") if family.provider and family.provider_settings else []
    )
    paths = (
        [path for path in analysis.inventory.find(family.members) if analysis.tree.file(path)]
        if settings
        else []
    )
    shipped = {family.provider_of(name_of(path)) for path in paths}
    absent = {
        name: path
        for path in settings
        if (name := path.removeprefix(before).removesuffix(after)) not in shipped
    }
    if absent and paths:
        yield Problem(
            (("no provider",),),
            f"{family.name} is set up to load providers that are not in the image: {listing(list(absent))}",
            dict.fromkeys(absent.values(), "enables it"),
            effect="their devices stay invisible",
            advice=f"install {family.package or 'them'}",
        )


def _without_any_provider(analysis: Analysis) -> Iterator[Problem]:
    # An image need not serve every fabric, but one that gets as far as the providers should have some.
    routes = analysis.main.routes
    stopped = [
        route for route in routes if route.stopped_at and route.stopped_at.warn and is_not_found(route.state)
    ]
    if stopped and all(route.stopped_at for route in routes):
        name = stopped[-1].state.step.request.name
        family = analysis.families.of(name)
        yield Problem(
            (("no provider",), ("library", name)),
            f"{stopped[-1].origin} reaches no fabric: {stopped[-1].reason}",
            dict.fromkeys(stopped[-1].reached.values(), "loads"),
            effect="no device is found, and collectives silently fall back to sockets",
            advice=f"install {family.package if family else name}",
        )


def _mismatch(analysis: Analysis, load: Load, system: PluginSystem, entry: str) -> str | None:
    root = load.state.step.root
    objects = (
        [item.elf for item in (root, *root.dependencies.values()) if item.elf] if root and root.elf else []
    )
    if not objects:
        return None
    symbols = {number: entry.replace("{n}", str(number)).encode() for number in _INTERFACE_NUMBERS}
    offered = [
        number for number, symbol in symbols.items() if any(symbol in elf.exports.default for elf in objects)
    ]
    if not offered:
        return f"it does not export {entry.replace('{n}', 'N')}"
    caller = load.state.opens[-1].caller
    opener = analysis.tree.file(caller) if caller else None
    release = analysis.families.release(opener) if opener else None
    for interface in system.interfaces if release else ():
        oldest, newest = interface.versions
        if (
            release
            and interface.covers(release)
            and not any(oldest <= number <= newest for number in offered)
        ):
            return (
                f"it offers interface {listing([f'v{number}' for number in offered])}, "
                f"and {caller} ({release}) accepts only v{oldest} to v{newest}"
            )
    return None
