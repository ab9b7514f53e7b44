"""Has the real loader judge the findings of a scan, and the repairs of a plan."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.state import State
from imagelint.errors import DestinationError
from imagelint.findings import Finding, Verdict, Verification, Witness
from imagelint.image.engine import Engine
from imagelint.image.model import Filesystem
from imagelint.inspection import Inspection
from imagelint.loader.model import Request
from imagelint.repair import impact
from imagelint.repair.archive import edits_tar, repaired_image
from imagelint.repair.draft import Draft
from imagelint.repair.outcome import FixReport
from imagelint.repair.planner import Plan
from imagelint.repair.search import Solution
from imagelint.verify import verdict
from imagelint.verify.images import find_engine, held
from imagelint.verify.replay import Stage, scenario_of, simulate

_REPLAYING = "Replaying with the real loader"


class Verifier:
    def __init__(self, sources: Iterable[str | os.PathLike[str]]) -> None:
        """Raises EngineError, before any long work, if a source would have no engine to run in."""
        self._engine_for = cache(find_engine)
        for source in sources:
            self._engine_for(os.fspath(source))

    def check_findings(self, inspection: Inspection, findings: Sequence[Finding]) -> None:
        """Give each finding that has a witness its `verification`."""
        if witnessed := [finding for finding in findings if finding.witness]:
            with ExitStack() as cleanup:
                try:
                    stage = cleanup.enter_context(
                        _source(self._engine_for(inspection.image.source), inspection)
                    )
                except DestinationError as error:  # the scan's results are still worth having
                    for finding in witnessed:
                        finding.verification = verdict.verification(Verdict.COULD_NOT_RUN, str(error))
                else:
                    for finding in witnessed:
                        _check_fault(stage, finding)

    def check_plan(self, inspection: Inspection, plan: Plan, report: FixReport) -> None:
        """Replay each witness where it was seen, and that of each repair in the repaired image too."""
        pairs = zip((*plan.taken, *plan.remaining), (*report.repaired, *report.remaining), strict=True)
        witnessed = [(solution, repair) for solution, repair in pairs if repair.finding.witness]
        if not witnessed:
            return
        with _source(self._engine_for(inspection.image.source), inspection) as source, ExitStack() as cleanup:
            stages: dict[Draft, Stage] = {}

            def stage_of(draft: Draft) -> Stage:
                if draft not in stages:
                    stages[draft] = cleanup.enter_context(_edited(source, draft))
                return stages[draft]

            for solution, repair in witnessed:
                witness = repair.finding.witness
                assert witness
                # Most faults show in the source too, which spares the engine another image.
                _check_fault(
                    source if _shows_in(source.analysis, witness) else stage_of(solution.draft),
                    repair.finding,
                )
                if any(solution is taken for taken in plan.taken):
                    repair.verification = _check_repair(stage_of(plan.draft), solution, witness)


@contextmanager
def _source(engine: Engine, inspection: Inspection) -> Iterator[Stage]:
    with held(engine, inspection.image, inspection.progress) as name:
        inspection.progress.begin(_REPLAYING)
        yield Stage(engine, name, inspection, inspection.analysis)


@contextmanager
def _edited(source: Stage, draft: Draft) -> Iterator[Stage]:
    inspection, stage = source.inspection, replace(source, analysis=draft.analysis)
    if not draft.files:
        yield stage
    elif any(isinstance(layer.content, Filesystem) for layer in inspection.image.layers):
        yield replace(stage, edits=edits_tar(draft, inspection.shipped, whiteouts=False))
    else:
        # Under the source's name in the engine, the layers that it has there need not be sent again.
        image = replace(repaired_image(inspection.image, inspection.shipped, draft, ""), name=source.name)
        with held(source.engine, image, inspection.progress) as name:
            inspection.progress.begin(_REPLAYING)
            yield replace(stage, name=name)


def _requests(witness: Witness) -> list[Request]:
    return list(map(Request.parse, witness.dlopen))


def _as_found(state: State) -> list[Request]:
    """Return a load's calls with the paths that they led to, since it is the program that replays them."""
    steps = (item.step for item in state.history()[1:])
    return [
        step.request._replace(name=step.root.opened_as) if step.root and not step.root.host else step.request
        for step in steps
    ]


def _shows_in(analysis: Analysis, witness: Witness) -> bool:
    state = simulate(
        scenario_of(analysis, witness.scenario, witness.env), witness.program, _requests(witness)
    )
    return bool(state and state.failure and state.failure.message == witness.error)


def _check_fault(stage: Stage, finding: Finding) -> None:
    witness = finding.witness
    assert witness
    scenario = scenario_of(stage.analysis, witness.scenario, witness.env)
    seen = stage.replay(scenario, witness.program, _requests(witness))
    finding.verification = verdict.of_failure(seen, witness.error, len(witness.dlopen))


def _check_repair(stage: Stage, solution: Solution, witness: Witness) -> Verification | None:
    """Return None where the repair is that the calls are no longer made."""
    # The repaired image has variables of its own. Only what the witness added, such as LD_BIND_NOW, stays.
    before = scenario_of(solution.draft.analysis, witness.scenario, {}).env
    added = {key: value for key, value in witness.env.items() if value != before.get(key, "")}
    scenario = scenario_of(stage.analysis, witness.scenario, added)
    if scenario.tree.file(scenario.absolute(witness.program)) is None:
        return None

    # A witness names files by path. The same load may find other files now.
    cases = (case for case in solution.problem.failures[:1] if case.load.state.program == witness.program)
    loads = (impact.replay(case.load, scenario) for case in cases)
    choices = [_requests(witness), *(_as_found(state) for state in loads if state)]
    for requests in choices:
        state = simulate(scenario, witness.program, requests)
        if not (state and state.failure):
            return verdict.of_success(stage.replay(scenario, witness.program, requests))

    requests = choices[0]
    state = simulate(scenario, witness.program, requests)
    assert state and state.failure
    failing = (load.failure for run in stage.analysis.runs for load in run.loads())
    if all(failure.message != state.failure.message for failure in failing if failure):
        return None
    # This fault is gone if the load gets as far as another one that the report lists.
    seen = stage.replay(scenario, witness.program, requests)
    if state.failure.message == witness.error:
        return verdict.of_success(seen)
    checked = verdict.of_failure(seen, state.failure.message, len(state.opens))
    return checked if checked.verdict is Verdict.CONFIRMED else verdict.of_success(seen)
