"""Turns what target policies demand into loads."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.fabrics import Route
from imagelint.analysis.loads import Host, Role, Subject
from imagelint.analysis.programs import Programs
from imagelint.analysis.state import Open, State
from imagelint.loader.model import Request
from imagelint.policy.model import Policy


def load_demands(policy: Policy, routes: list[Route], programs: Programs) -> Iterator[Host]:
    plain = programs.stand_in() if policy.targets else None
    if plain is None:
        return
    found = {route.fabric.name: route for route in routes}
    for target in policy.targets:
        demands: list[tuple[str, State]] = []
        for fabric in (fabric for fabric in policy.fabrics if fabric.name in target.fabrics):
            if route := found.get(fabric.name):
                demands.append(
                    (f"{fabric.title} {route.stopped_at.title if route.stopped_at else 'route'}", route.state)
                )
            else:
                demands.append(
                    (f"way to {fabric.title}", plain.start.then(Open(Request(fabric.first_library))))
                )
        demands += (("library", plain.start.then(Open(Request(name)))) for name in target.loads)
        for title, state in demands:
            host = Host(state.history()[0], live=True)
            path = state.step.root.path if state.step.root else state.step.request.name
            host.add(Subject(Role.PLUGIN, path, title, selected=True, demanded_by=target.name), state)
            yield host
