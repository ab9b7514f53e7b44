"""Reduces a failed load to what anyone can replay with the real loader."""

from __future__ import annotations

from collections.abc import Mapping

from imagelint.analysis.scenario import LOADER_VARIABLES, Scenario
from imagelint.analysis.state import Open, State
from imagelint.findings import Witness
from imagelint.globs import globs
from imagelint.loader.model import Request, Via


def make_witness(state: State, scenario: Scenario, image_env: Mapping[str, str]) -> Witness | None:
    """Return a sequence that fails when the program itself makes each call, if there is one."""
    steps = state.history()[1:]
    # A library's own search path does not apply to the program, so name the files that it found.
    for requests in ([_by_path(step) for step in steps], [step.step.request for step in steps]):
        replayed = scenario.start(state.program)
        for request in requests:
            replayed = replayed.then(Open(request))
        if replayed.failure:
            is_loader_variable = globs(LOADER_VARIABLES).matches
            env = {key: "" for key in image_env if key not in scenario.env and is_loader_variable(key)}
            # Other variables may hold secrets, and no loader reads them.
            env |= {key: value for key, value in scenario.env.items() if is_loader_variable(key)}
            calls = [str(call.request) for call in replayed.opens]
            return Witness(state.program, scenario.runtime.name, env, calls, replayed.failure.message)
    return None


def _by_path(state: State) -> Request:
    request, root, failure = state.step.request, state.step.root, state.failure
    if "/" in request.name or state.opens[-1].caller is None:
        return request
    if root and root.via is not Via.HOST:
        return request._replace(name=root.opened_as)
    return request._replace(name=failure.candidate) if failure and failure.candidate else request
