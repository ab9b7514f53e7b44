"""What would happen to an image's processes without one file."""

from __future__ import annotations

import msgspec

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.loads import Load, Role
from imagelint.analysis.state import Open
from imagelint.loader.ldcache import LdCache
from imagelint.repair.draft import Draft, ImpossibleError
from imagelint.repair.edits import Change, Reach, Remove
from imagelint.repair.impact import Impact
from imagelint.rootfs.tree import split
from imagelint.rules.wording import subject_name


class Broken(msgspec.Struct):
    path: str
    title: str
    role: str
    error: str


class Removal(msgspec.Struct):
    breaks: list[Broken]  # the most visible first
    successors: dict[str, int]  # each file that takes its place, with the number of loads that get it


def simulate_removal(analysis: Analysis, path: str, loads: list[Load]) -> Removal | None:
    """Delete a file, run ldconfig if the cache leads there, and repeat the loads that now work with it."""
    tree = analysis.tree
    directory = split(path)[0]
    is_cached = any(tree.directory(split(entry.path)[0]) == directory for entry in LdCache.of(tree).entries)
    change = Change("", Reach.LOCAL, {path: Remove()}, rebuilds_cache=is_cached)
    try:
        scenario = Draft(analysis).with_change(change).analysis.scenario
    except ImpossibleError:
        return None

    def stays(call: Open) -> bool:
        """A library that is opened ahead of its users, by path, is skipped once it is gone."""
        return call.request.name != path

    impact = Impact()
    for load in loads:
        state = load.state
        if state.process.program.path == path or state.step.request.name == path:
            impact.broken[load] = f"{path} is gone"
        elif after := scenario.start(state.program).replay(
            (*filter(stays, state.opens[:-1]), *state.opens[-1:])
        ):
            # What is never tried, because its program or its opener fails first, is not listed as well.
            is_tried = after.opens[-1:] == state.opens[-1:] or (after.opens and not load.subject.system)
            if is_tried:
                impact.compare(load, after)

    successors: dict[str, set[str]] = {}
    for load, changes in impact.changed.items():
        for old, new in changes:
            if old == path and new != "nothing":
                successors.setdefault(new, set()).add(load.subject.path)
    ordered = sorted(impact.broken, key=lambda load: (list(Role).index(load.subject.role), load.subject.path))
    breaks: dict[str, Broken] = {}
    for load in ordered:
        subject = load.subject
        breaks.setdefault(
            subject.path, Broken(subject.path, subject_name(subject), subject.role.value, impact.broken[load])
        )
    return Removal(list(breaks.values()), {new: len(users) for new, users in successors.items()})
