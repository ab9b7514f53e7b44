"""Shows one process being loaded, step by step."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from imagelint.analysis.scenario import Scenario, Scenarios
from imagelint.analysis.state import Open, State
from imagelint.errors import SourceError
from imagelint.findings import SearchStage
from imagelint.inspection import Inspection
from imagelint.loader.model import Loaded, Request
from imagelint.rules.missing_interpreter import script_error
from imagelint.startup.follow import Missing, script_interpreter, which

# With no runtime named, a program is traced as it runs by itself: the image's environment and cache.
_BARE_RUNTIME = "exec"


class TracedObject(msgspec.Struct):
    path: str
    via: str
    name: str  # as it was asked for
    needed_by: str | None
    path_owner: str | None  # whose RPATH or RUNPATH led to it
    reuses: dict[str, str]  # needs that were met by objects from earlier steps


class TracedStep(msgspec.Struct):
    request: str
    error: str | None
    loaded: list[TracedObject]
    rolled_back: list[TracedObject] = []
    search: list[SearchStage] = []  # for the name that was not found
    warnings: list[str] = []


class Trace(msgspec.Struct):
    steps: list[TracedStep]


def trace_program(
    inspection: Inspection, program: str, dlopen: Iterable[str], *, runtime: str | None, host_driver: bool
) -> Trace:
    analysis = inspection.analysis
    scenarios = Scenarios(analysis.tree, analysis.launch, analysis.policy, host_driver=host_driver)
    scenario = scenarios.named(runtime or _BARE_RUNTIME)
    path = _locate(program, scenario)
    interpreter = script_interpreter(scenario.tree, path, scenario.env, scenario.cwd)
    if isinstance(interpreter, Missing):
        return Trace([TracedStep(program, script_error(path, interpreter), [])])
    state = scenario.start(interpreter or path)
    steps = [_step(program, state)]
    for text in dlopen if not state.failure else ():
        result = state.then(Open(Request.parse(text)))
        steps.append(_step(result.step.request.name, result))
        # A failed call loads nothing, and the process goes on.
        state = result if not result.failure else State(state.program, result.process, state.step)
    return Trace(steps)


def _locate(program: str, scenario: Scenario) -> str:
    path = program if "/" in program else which(scenario.tree, program, scenario.env, scenario.cwd)
    if path is None:
        raise SourceError(f"{program}: no such program on the image's PATH")
    return path


def _step(request: str, state: State) -> TracedStep:
    step, failure = state.step, state.failure
    new = set(step.mapped)

    def describe(loaded: Loaded) -> TracedObject:
        reuses = {name: item.path for name, item in loaded.dependencies.items() if item not in new}
        parent, owner = (item.path if item else None for item in (loaded.parent, loaded.path_owner))
        return TracedObject(loaded.path, loaded.via.value, loaded.request, parent, owner, reuses)

    objects = list(map(describe, step.mapped))
    warnings = [item.message for item in (*step.ignored_preloads, *step.deferred)]
    if failure is None:
        return TracedStep(request, None, objects, warnings=warnings)
    stages = (
        state.process.search(failure.name, failure.requester) if failure.name and not failure.provider else []
    )
    search = [SearchStage(stage.via.value, list(stage.directories), stage.found, "") for stage in stages]
    return TracedStep(request, failure.message, [], objects, search, warnings)
