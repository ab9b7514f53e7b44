"""Finds loads that work alone but fail after another one in the same process.

Order matters only where one name stands for two files, since the first to load takes the name. Loads
that take the same names are alike, so one of each kind goes first, then each load that wants another file.
"""

from __future__ import annotations

from functools import cache

from msgspec.structs import astuple, replace

from imagelint.analysis.loads import Host, Load
from imagelint.analysis.state import State
from imagelint.elf.facts import Elf
from imagelint.loader.model import Loaded

Claims = frozenset[tuple[str, object]]  # names, each with the kind of build that it stands for


def _build(loaded: Loaded) -> str:
    return loaded.elf.identity or loaded.path if loaded.elf else loaded.path


def _names(loaded: Loaded) -> tuple[str, ...]:
    soname = loaded.elf.soname if loaded.elf else None
    return (loaded.request, soname) if soname else (loaded.request,)


def find_conflicts(host: Host) -> list[Load]:
    loads = [load for load in host.loads if not load.failure and load.state.opens]
    loads = [load for load in loads if not (load.subject.system and load.subject.system.isolated)]
    claims = _contested_claims(loads)
    kinds: dict[Claims, list[Load]] = {}
    for load in sorted(loads, key=_plainest):
        if claims[load]:
            kinds.setdefault(claims[load], []).append(load)
    conflicts: list[Load] = []
    for taken, firsts in kinds.items():
        names = {name for name, _ in taken}
        for wanted, seconds in kinds.items():
            if any(name in names for name, _ in wanted - taken):
                conflicts += filter(None, (_try_after(host, firsts, second) for second in seconds))
    return conflicts


def _plainest(load: Load) -> tuple[bool, bool, int, str]:
    """Order loads so that the best witness of each kind comes first."""
    subject = load.subject
    return not subject.live, subject.system is not None, len(load.state.process.objects), subject.path


def _contested_claims(loads: list[Load]) -> dict[Load, Claims]:
    states = {state for load in loads for state in load.state.history()[1:]}
    builds: dict[str, set[str]] = {}
    asked = set()
    for state in states:
        asked.add(state.step.request.name)
        for loaded in state.step.mapped:
            asked.update(loaded.dependencies)
            for name in _names(loaded):
                builds.setdefault(name, set()).add(_build(loaded))
    contested = {name for name in asked if len(builds.get(name, ())) > 1}
    kinds: dict[object, int] = {}

    @cache
    def kind(elf: Elf) -> int:
        """Builds that differ in nothing that a loader sees can stand in for each other."""
        return kinds.setdefault(astuple(replace(elf, identity="")), len(kinds))

    made = {
        state: [
            (name, kind(loaded.elf) if loaded.elf else loaded.path)
            for loaded in state.step.mapped
            for name in _names(loaded)
            if name in contested
        ]
        for state in (states if contested else ())
    }
    return {
        load: frozenset(claim for state in load.state.history() for claim in made.get(state, ()))
        for load in loads
    }


def _try_after(host: Host, firsts: list[Load], second: Load) -> Load | None:
    for first in firsts:
        if first.subject.variant_of and first.subject.variant_of == second.subject.variant_of:
            continue
        state = first.state.replay(second.state.opens, keep_last=False)
        if state is None or not state.failure or not _is_own_failure(second, state, first.state):
            return None
        if not host.comes_first(second, first):
            return Load(second.subject, host, state, after=first)
    return None


def _is_own_failure(load: Load, state: State, start: State) -> bool:
    """A plugin is never tried if its opener fails, and whoever loads the opener reports that."""
    return load.subject.system is None or len(state.opens) == len(start.opens) + len(load.state.opens)
