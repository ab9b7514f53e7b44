"""Follows the way from a collective library to each network fabric."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imagelint.analysis.inventory import Inventory
from imagelint.analysis.loads import Host
from imagelint.analysis.plugins import is_not_found, open_first, with_library
from imagelint.analysis.programs import Programs
from imagelint.analysis.scenario import Scenario
from imagelint.analysis.selection import choices
from imagelint.analysis.state import Open, State
from imagelint.loader.model import Request
from imagelint.policy.model import Fabric, Hop, Policy
from imagelint.rootfs.tree import Node, split


@dataclass(frozen=True)
class Route:
    fabric: Fabric
    origin: str  # the library that it starts in
    state: State  # as far as it got
    reached: dict[str, str]  # real paths, by the hop's title or the library's name
    stopped_at: Hop | None = None
    reason: str = ""


def find_routes(
    scenario: Scenario, inventory: Inventory, policy: Policy, programs: Programs, hosts: Sequence[Host]
) -> Iterator[Route]:
    for fabric in policy.fabrics:
        origins = [
            node for node in inventory.find_objects(fabric.starts_in) if not inventory.in_cache(node.path)
        ]
        routes = [
            _follow(fabric, *start, scenario, policy) for start in _starting_points(origins, programs, hosts)
        ]
        if routes:
            yield next((route for route in routes if not route.stopped_at), routes[0])


def _starting_points(
    origins: list[Node], programs: Programs, hosts: Sequence[Host]
) -> list[tuple[str, State]]:
    """Choose the plainest process in use that has one of these libraries, and the one that loads most."""
    paths = {origin.path for origin in origins}
    for host in hosts if paths else ():
        found = [
            (item.path, load.state)
            for load in host.loads
            if host.live and not load.failure and not load.subject.system
            for item in load.state.process.objects
            if item.path in paths
        ]
        if found:
            found.sort(key=lambda pair: len(pair[1].process.objects))
            return list(dict.fromkeys((found[0], found[-1])))
    for origin in origins:
        if origin.entry.elf and (plain := programs.stand_in(origin.entry.elf)):
            return [(origin.path, with_library(plain.start, origin))]
    return []


def _follow(fabric: Fabric, origin: str, state: State, scenario: Scenario, policy: Policy) -> Route:
    reached: dict[str, str] = {}

    def route(last: State, hop: Hop | None = None, reason: str = "") -> Route:
        shown = {name: found.path for name in fabric.shows if (found := state.process.find(name))}
        return Route(fabric, origin, last, reached | shown, hop, reason)

    for hop in fabric.hops:
        if state.failure:
            return route(state, hop, state.failure.message)
        result, reason = _take(hop, _names(hop, scenario, policy), state, origin)
        if not reason and result.step.root:
            state = result
            reached[hop.title] = result.step.root.path
        elif not hop.optional:
            return route(result, hop, reason)
    return route(state)


def _names(hop: Hop, scenario: Scenario, policy: Policy) -> list[str]:
    """Return what to try: first what the image selects, then what a launch script for this fabric would."""
    selection = next((system.selection for system in policy.plugins if system.name == hop.plugins), None)
    chosen = [choice for choice in choices(selection, scenario) if choice.variable] if selection else []
    return [*(name for choice in chosen for name in choice.names), *hop.names]


def _take(hop: Hop, names: list[str], state: State, origin: str) -> tuple[State, str]:
    calls = [Open(Request(name), origin) for name in names]
    if hop.must_load:
        # A plugin for another fabric loads just as well, and does not count.
        calls = [call for call in calls if not _leads_elsewhere(state.then(call), hop.must_load)]
    result = open_first(state, calls)
    if result is state or is_not_found(result):
        first = state.then(calls[0]) if calls else state
        return first, f"no {hop.title} on the search path ({', '.join(split(name)[1] for name in hop.names)})"
    return result, result.failure.message if result.failure else ""


def _leads_elsewhere(state: State, library: str) -> bool:
    root = state.step.root
    if root is None or root.elf is None:
        return False
    return library not in root.elf.needed and not any(
        library in item.dependencies for item in state.step.mapped
    )
