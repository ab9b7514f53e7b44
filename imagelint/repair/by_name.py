"""What a change does to libraries that nothing is seen to load, but that any code can open by name."""

from __future__ import annotations

from itertools import islice

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.inventory import is_library
from imagelint.analysis.state import Open
from imagelint.loader.model import Request
from imagelint.repair.edits import Change
from imagelint.repair.takeover import family_names
from imagelint.rootfs.tree import Node, join, split

_MOST_NAMED = 3


def lost_names(before: Analysis, after: Analysis, change: Change) -> list[str]:
    """Return some names that `dlopen` could open before, and that now give less."""
    if change.withdraws:
        return []
    moved = family_names(before, change.takeover, connected=True) if change.takeover else set()
    edited = {split(path)[1] for path in change.files}
    was, now = _places(before), _places(after)
    suspects = (
        (name, node)
        for name, place in sorted(was.items())
        if place != now.get(name) or name in edited
        if (node := before.tree.file(place)) and is_library(node)
        if (elf := node.entry.elf) and (elf.soname in (name, None) or name.endswith(".so"))
        if not before.is_driver_library(name)
        and not any(family.provider_of(name) for family in before.policy.families if family.provider)
    )
    lost = (
        name
        for name, node in suspects
        if _gives_less(
            before, after, name, node, is_meant=bool(node.entry.elf and node.entry.elf.soname in moved)
        )
    )
    return list(islice(lost, _MOST_NAMED))


def _places(analysis: Analysis) -> dict[str, str]:
    """Map each name on LD_LIBRARY_PATH or in the cache to its first place. This only picks what to try."""
    scenario = analysis.scenario
    places = {entry.name: entry.path for entry in reversed(scenario.loader.cache.entries)}
    for directory, entry in reversed(analysis.searched_directories(scenario).items()):
        if entry is not None:
            places |= {name: join(directory, name) for name in analysis.tree.children(directory)}
    return places


def _gives_less(before: Analysis, after: Analysis, name: str, node: Node, *, is_meant: bool) -> bool:
    """With `is_meant`, the fix is there to exchange this library, so another copy will do."""
    host = before.main.programs.stand_in(node.entry.elf)
    if host is None or after.tree.file(host.start.program) is None:
        return False
    call = Open(Request(name, lazy=True))
    old, new = host.start.then(call), after.scenario.start(host.start.program).then(call)
    if old.failure or new.failure:
        return not old.failure
    one, two = old.process.find(name), new.process.find(name)
    if is_meant or not (one and one.elf and two and two.elf):
        return False
    return not one.elf.exports.default <= two.elf.exports.default
