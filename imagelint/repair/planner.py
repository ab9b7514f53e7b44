"""Combines the proven fixes of all problems into one plan."""

from __future__ import annotations

from dataclasses import dataclass, field

from imagelint.findings import FixSummary, Severity
from imagelint.inspection import Inspection
from imagelint.repair.draft import Draft
from imagelint.repair.search import Search, Solution, visible
from imagelint.rules.problem import Problem

_MOST_STEPS = 200


@dataclass
class Plan:
    draft: Draft
    taken: list[Solution] = field(default_factory=list)
    remaining: list[Solution] = field(default_factory=list)  # with steps, if only --unsafe stood in the way

    @property
    def has_errors(self) -> bool:
        return any(solution.problem.severity is Severity.ERROR for solution in self.remaining)

    @property
    def unsafe_because(self) -> list[str]:
        return list(dict.fromkeys(reason for solution in self.taken for reason in solution.unsafe_because))


class Planner:
    def __init__(self, inspection: Inspection) -> None:
        self._progress = inspection.progress
        self._start = Draft(inspection.analysis)
        self._start.problems = inspection.problems

    def best_fix(self, problem: Problem) -> FixSummary | None:
        self._progress.begin("Trying fixes")
        return Search(env_only=False).solve(self._start, problem).summary()

    def plan(self, *, unsafe: bool, env_only: bool = False) -> Plan:
        self._progress.begin("Trying fixes")
        plan, search = Plan(self._start), Search(env_only)
        for _ in range(_MOST_STEPS):
            plan.remaining = []
            for problem in visible(plan.draft):
                if env_only and problem.severity is not Severity.ERROR:
                    continue
                solution = search.solve(plan.draft, problem)
                if solution.steps and (unsafe or not solution.unsafe_because):
                    plan.taken.append(solution)
                    plan.draft = solution.steps[-1].after
                    # Go on as a second run would, so that it finds nothing more to do.
                    plan.draft.solved = frozenset()
                    break
                plan.remaining.append(solution)
            else:
                return plan
        plan.remaining = [Solution(problem, plan.draft) for problem in visible(plan.draft)]
        return plan

    def run_time_settings(self, plan: Plan) -> Plan | None:
        """Return a plan whose variables by themselves cure every error, for those who cannot rebuild."""
        if not any(problem.severity is Severity.ERROR for problem in self._start.problems):
            return None
        if any(item.problem.severity is Severity.ERROR and not item.steps for item in plan.remaining):
            return None  # nothing repairs it, so variables do not either
        if plan.draft.files or plan.has_errors:
            plan = self.plan(unsafe=True, env_only=True)
        return None if plan.has_errors else plan
