"""What a change does to everything that loaded before it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

from imagelint.analysis.analyze import Analysis, Run
from imagelint.analysis.loads import Load, Role
from imagelint.analysis.scenario import Scenario
from imagelint.analysis.state import State
from imagelint.errors import SourceError
from imagelint.loader.model import Fault, Via
from imagelint.policy.model import Family
from imagelint.repair.edits import FileEdit, Patch
from imagelint.rootfs.tree import split
from imagelint.rules.problem import listing
from imagelint.rules.wording import subject_name

NOTHING = "nothing"  # in place of a file that is no longer loaded
_ENOUGH_VICTIMS = 8  # to name in a rejection
LoadKey = tuple[str, ...]


@dataclass
class Impact:
    broken: dict[Load, str] = field(default_factory=dict)  # each with the loader's message
    changed: dict[Load, list[tuple[str, str]]] = field(default_factory=dict)  # each with files, old and new
    losses: list[str] = field(default_factory=list)  # other ways in which the image gets worse
    risks: list[str] = field(default_factory=list)  # what makes the change unsafe

    def compare(self, before: Load, after: State) -> None:
        if after.failure:
            self.broken[before] = after.failure.message
        elif unbound := _unbound(after) - _unbound(before.state):
            self.broken[before] = f"undefined symbol: {min(unbound).decode(errors='backslashreplace')}"
        else:
            old, new = before.state.process, after.process
            remaining = {item.path for item in new.objects}
            for item in old.objects:
                if item.path not in remaining:
                    successor = new.find(item.request) or new.find((item.elf and item.elf.soname) or "")
                    self.changed.setdefault(before, []).append(
                        (item.path, successor.path if successor else NOTHING)
                    )
                    if successor and successor.via is Via.HOST and not self.risks:
                        self.risks.append(
                            f"{subject_name(before.subject)} then needs the host's driver to load"
                        )

    def compare_unmet(self, before: Load, after: State) -> None:
        """Judge a library that lacked only symbols, which the program that opens it may well have."""
        if before.failure and after.failure:
            known = {*before.failure.symbols, *_unbound(before.state)}
            if after.failure.fault is not Fault.MISSING_SYMBOL or not known.issuperset(after.failure.symbols):
                self.broken[before] = after.failure.message

    @property
    def objection(self) -> str | None:
        """Say how the image gets worse, naming the most visible victim."""
        if not self.broken:
            return next(iter(self.losses), None)
        victim = min(self.broken, key=lambda load: (list(Role).index(load.subject.role), load.subject.path))
        others = list(
            dict.fromkeys(
                split(load.subject.path)[1]
                for load in self.broken
                if load.subject.role is victim.subject.role
            )
        )
        also = (
            f"; also {listing([name for name in others if name != split(victim.subject.path)[1]], 6)}"
            if len(others) > 1
            else ""
        )
        return f"it breaks {subject_name(victim.subject)} ({self.broken[victim]}){also}"


def _awaits_host(load: Load) -> bool:
    return load.subject.role is Role.ORPHAN and bool(
        load.failure and load.failure.fault is Fault.MISSING_SYMBOL
    )


def _unbound(state: State) -> set[bytes]:
    return {
        name for item in state.step.deferred if item.fault is Fault.MISSING_SYMBOL for name in item.symbols
    }


def load_key(load: Load) -> LoadKey:
    """Name a load so that it can be found in another analysis."""
    subject, state = load.subject, load.state
    if not state.opens:
        return ("start", state.process.program.path)
    if subject.role is Role.ORPHAN:
        return ("orphan", subject.path)
    return (state.program, subject.title, subject.path, state.opens[-1].caller or "")


def scenario_for(analysis: Analysis, runtime: str) -> Scenario | None:
    if runtime == analysis.scenario.runtime.name:
        return analysis.scenario
    return next((scenario for scenario in analysis.scenarios if runtime in scenario.covers), None)


def replay(load: Load, scenario: Scenario) -> State | None:
    """Make a load's calls again in another scenario. None if they would not be made."""
    try:
        return scenario.start(load.state.program).replay(load.state.opens)
    except SourceError:  # the program is gone
        return None


def estimate(before: Analysis, after: Analysis, edits: Mapping[str, FileEdit]) -> Impact:
    """Replay only the programs and modules that a change plainly concerns. This ranks; it proves nothing."""
    impact = Impact()
    names = _concerned_names(before, after, edits)
    users = before.main.users
    loads = dict.fromkeys(load for name in sorted(names & users.keys()) for load in users[name])
    # Programs come first: they are cheap, and one that breaks settles the matter.
    for load in sorted(loads, key=lambda load: len(load.state.opens)):
        if state := replay(load, after.scenario):
            impact.compare(load, state)
        if sum(victim.subject.role is not Role.TOOL for victim in impact.broken) >= _ENOUGH_VICTIMS:
            break
    return impact


def _concerned_names(before: Analysis, after: Analysis, edits: Mapping[str, FileEdit]) -> set[str]:
    """Return the names that may now lead to another file."""
    names = {split(path)[1] for path in edits}
    old, new = (analysis.searched_directories(analysis.scenario) for analysis in (before, after))
    for directory in old.keys() - new.keys():
        names.update(before.tree.children(directory))
    # A directory that comes earlier matters only for what exists twice.
    earlier = [path for path, was in zip_longest(new.items(), old.items()) if path and path != was]
    directories = [directory for directory, _ in earlier]
    for edit in edits.values():
        directories += edit.search_path[1].split(":") if isinstance(edit, Patch) and edit.search_path else ()
    for directory in directories:
        names |= before.inventory.duplicated.intersection(after.tree.children(directory))
    for preload in after.scenario.env.get("LD_PRELOAD", "").replace(":", " ").split():
        node = after.tree.file(preload)
        names.add((node and node.entry.elf and node.entry.elf.soname) or split(preload)[1])
    return names


def measure(before: Analysis, after: Analysis, edited: Collection[str]) -> Impact:
    """Compare two full analyses, under every runtime. What was edited away on purpose is not missed."""
    impact = Impact()
    for old, new in _run_pairs(before, after):
        loads = {load_key(load): load for host in new.hosts for load in host.loads}
        for load in (load for host in old.hosts for load in host.loads if not load.failure):
            successor, subject = loads.get(load_key(load)), load.subject
            if successor is None:
                is_gone = after.tree.file(subject.path) is None and subject.path not in edited
                if is_gone and subject.role not in (Role.PLUGIN, Role.ORPHAN):
                    impact.broken[load] = "it is gone"
            elif subject.role is not Role.PLUGIN or successor.subject.live or not subject.live:
                # A plugin whose opener has gone out of use no longer counts.
                impact.compare(load, successor.state)
        for load in old.loads():
            if _awaits_host(load) and (successor := loads.get(load_key(load))):
                impact.compare_unmet(load, successor.state)
        _compare_choices(old, new, impact)
    impact.risks += _dropped_providers(before, after)
    return impact


def _run_pairs(before: Analysis, after: Analysis) -> list[tuple[Run, Run]]:
    new = {name: run for run in after.runs for name in run.scenario.covers}
    return list(
        dict.fromkeys((run, new[name]) for run in before.runs for name in run.scenario.covers if name in new)
    )


def _compare_choices(old: Run, new: Run, impact: Impact) -> None:
    """One image often serves several fabrics, and repairing one must not cost another."""
    routes = {route.fabric.name: route for route in new.routes}
    for route in old.routes:
        after = routes.get(route.fabric.name)
        if not route.stopped_at and (after is None or after.stopped_at):
            impact.losses.append(
                f"it cuts off {route.fabric.title}: {after.reason if after else 'its library is gone'}"
            )

    def defaults(run: Run) -> dict[str, set[str]]:
        chosen: dict[str, set[str]] = {}
        for load in run.loads():
            subject = load.subject
            if (
                subject.system
                and subject.system.chosen_at_launch
                and subject.choice
                and not subject.choice.variable
            ):
                chosen.setdefault(subject.title, set()).add(subject.path)
        return chosen

    was, now = defaults(old), defaults(new)
    for title in sorted(was.keys() | now.keys()):
        if was.get(title) != now.get(title):
            impact.risks.append(
                f"changes the default {title} to {listing(sorted(now.get(title, ()))) or 'none'}"
            )


def _dropped_providers(before: Analysis, after: Analysis) -> Iterator[str]:
    """Even a provider that no settings file enables counts: a variable can name it at launch."""
    for family in (family for family in before.policy.families if family.provider):
        if dropped := sorted(_providers(before, family) - _providers(after, family)):
            yield f"drops the {family.name} provider for {listing(dropped)}"


def _providers(analysis: Analysis, family: Family) -> set[str]:
    return {
        name
        for load in analysis.main.loads()
        if load.subject.system and load.subject.live and not load.failure
        if (name := family.provider_of(split(load.subject.path)[1]))
    }
