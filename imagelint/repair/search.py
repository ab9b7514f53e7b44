"""Chooses among the candidate fixes for one problem, and keeps one only if a second analysis proves it.

Each candidate is first tried on the few loads that it plainly concerns, which rejects most and ranks the
rest. The best is then laid over the image, and every process is analysed again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imagelint.analysis.analyze import is_in_use
from imagelint.analysis.loads import Load, Role
from imagelint.findings import FixSummary, Severity
from imagelint.repair.by_name import lost_names
from imagelint.repair.diff import edit_lines
from imagelint.repair.draft import Draft, ImpossibleError
from imagelint.repair.edits import Change, Patch, Remove
from imagelint.repair.impact import Impact, estimate, load_key, measure, replay, scenario_for
from imagelint.repair.proposals import propose
from imagelint.repair.takeover import own_tools
from imagelint.rootfs.tree import split
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, listing

_MOST_PROOFS = 6  # full analyses for one problem
_MOST_PROOFS_IN_ALL = 30  # with those for the faults that it uncovers
_MOST_UNCOVERED = 8  # faults that each show only once the one before is repaired
_MOST_REPLAYED = 50  # of a problem's own failures, when ranking


class Verdict(NamedTuple):
    summary: str
    reason: str


@dataclass(eq=False)
class Step:
    """One change, for one problem."""

    problem: Problem
    change: Change
    before: Draft
    after: Draft
    impact: Impact
    still_failing: int = 0

    @property
    def bystanders(self) -> list[Load]:
        """Return what had no part in the problem, and now loads other files."""
        cases = self.problem.failures
        involved = {load.subject.path for case in cases for load in (case.load, case.load.after) if load}
        involved.update(self.change.files, self.change.moved_tools)
        hosts = {case.load.state.program for case in cases if case.load.after}
        return [
            load
            for load, files in self.impact.changed.items()
            if load.subject.path not in involved
            and load.subject.role is not Role.ORPHAN
            and (is_in_use(load) or load.subject.role is Role.TOOL)
            # Whatever shares the process, or loads the very file that a warning is about, has a part in it.
            and not (load.state.opens and load.state.program in hosts and self._is_private(files))
            and not (not cases and any(old in self.problem.files for old, _ in files))
        ]

    def _is_private(self, files: list[tuple[str, str]]) -> bool:
        analysis = self.before.analysis
        shared = analysis.searched_directories(analysis.scenario)
        return not any(split(old)[0] in shared for old, _ in files)

    @property
    def unsafe_because(self) -> list[str]:
        names = list(dict.fromkeys(split(load.subject.path)[1] for load in self.bystanders))
        affects = [f"changes what {listing(names)} load{'s' * (len(names) == 1)}"] if names else []
        return list(dict.fromkeys((*self.change.unsafe_because, *self.impact.risks, *affects)))

    @property
    def rank(self) -> tuple[int, ...]:
        bindings = sum(len(self.impact.changed[load]) for load in self.bystanders)
        return (
            bool(self.unsafe_because),
            self.still_failing,
            bindings,
            self.change.reach,
            sum(isinstance(edit, Patch) for edit in self.change.files.values()),
            len(self.impact.changed),
        )


@dataclass
class Solution:
    """All that was found out about repairing one problem."""

    problem: Problem
    draft: Draft  # in which the problem was seen
    steps: list[Step] = field(
        default_factory=list
    )  # the proven fix, with those of the faults that it uncovers
    alternatives: list[Verdict] = field(default_factory=list)
    rejected: list[Verdict] = field(default_factory=list)

    @property
    def unsafe_because(self) -> list[str]:
        return list(dict.fromkeys(reason for step in self.steps for reason in step.unsafe_because))

    def summary(self) -> FixSummary | None:
        if not self.steps:
            return None
        lines = [line for step in self.steps for line in edit_lines(step.change, step.before)]
        summary = "; then ".join(step.change.summary for step in self.steps)
        return FixSummary(summary, not self.unsafe_because, lines, self.unsafe_because)


def visible(draft: Draft) -> list[Problem]:
    return [problem for problem in draft.problems if problem.severity is not Severity.NOTE]


def _case_key(case: Diagnosis) -> tuple[str, ...]:
    return (*load_key(case.load), "after" if case.load.after else "alone")


@dataclass
class Search:
    env_only: bool
    _proofs: int = 0  # for the problem at hand, with all that it uncovers

    def solve(self, draft: Draft, problem: Problem, depth: int = 0) -> Solution:
        solution = Solution(problem, draft)
        candidates = sorted(self._candidates(draft, solution), key=lambda step: step.rank)
        proofs = 0
        if depth == 0:
            self._proofs = 0
        for step in candidates:
            # A proof can show a fix to be unsafe, or to need others after it. Then a later one may be better.
            is_settled = solution.steps and _cost(solution.steps) <= _cost([step], step.still_failing > 0)
            if is_settled and step.still_failing > solution.steps[0].still_failing:
                solution.rejected.append(Verdict(step.change.summary, "it repairs only a part"))
                continue
            if is_settled or proofs == _MOST_PROOFS or self._proofs >= _MOST_PROOFS_IN_ALL:
                standing = (
                    "ranked lower: it changes more, or holds less firmly" if is_settled else "not proven"
                )
                reason = "; ".join(step.unsafe_because) or standing
                solution.alternatives.append(Verdict(step.change.summary, reason))
                continue
            proofs += 1
            self._proofs += 1
            steps = self._prove(step, depth)
            if isinstance(steps, str):
                solution.rejected.append(Verdict(step.change.summary, steps))
            elif not solution.steps or _cost(steps) < _cost(solution.steps):
                solution.steps = steps
        return solution

    def _candidates(self, draft: Draft, solution: Solution) -> Iterator[Step]:
        for change in propose(draft.analysis, solution.problem):
            if self.env_only and (change.files or change.rebuilds_cache):
                continue
            try:
                step = self._try(draft, solution.problem, change)
            except ImpossibleError as error:
                step = str(error)
            if isinstance(step, Step):
                yield step
            else:
                solution.rejected.append(Verdict(change.summary, step))

    def _try(self, draft: Draft, problem: Problem, change: Change) -> Step | str:
        after = draft.with_change(change)
        if (after.files, after.env) == (draft.files, draft.env):
            return "it changes nothing"
        impact = estimate(draft.analysis, after.analysis, change.files)
        if takeover := change.takeover:
            retired = own_tools(draft.analysis, takeover, impact.broken) if not self.env_only else {}
            if retired:
                change.files |= {load.subject.path: edit for load, edit in retired.items()}
                after = draft.with_change(change)
                impact = estimate(draft.analysis, after.analysis, change.files)
            kept = own_tools(draft.analysis, takeover, impact.changed)
            change.moved_tools = [load.subject.path for load in kept if load.subject.path not in change.files]
        if objection := impact.objection:
            return objection
        if lost := lost_names(draft.analysis, after.analysis, change):
            reason = (
                f"code that opens {listing(lost)} by name would get nothing, or a copy with fewer symbols"
            )
            change.unsafe_because = [*change.unsafe_because, reason]
        cases = [case for case in problem.failures if case.severity is problem.severity][:_MOST_REPLAYED]
        states = [_replayed(case, after) for case in cases]
        # A variable other than the loader's changes which calls are made, and a replay cannot show that.
        if all(name.startswith("LD_") for name in change.env) and cases:
            if all(message == case.failure.message for message, case in zip(states, cases, strict=True)):
                return f"it does not help: {states[0]}"
            return Step(problem, change, draft, after, impact, sum(map(bool, states)))
        return Step(problem, change, draft, after, impact)

    def _prove(self, step: Step, depth: int) -> list[Step] | str:
        """Return the step with those that must follow it, or why it is rejected."""
        before, problem = step.before, step.problem
        step.impact = measure(before.analysis, step.after.analysis, step.after.files)
        if objection := step.impact.objection:
            return objection
        if survivor := next((other for other in visible(step.after) if _is_same(other, problem)), None):
            return f"it does not help everywhere: {survivor.message}"
        subjects = (
            case.load.subject for case in problem.failures if case.load.subject.role is not Role.PLUGIN
        )
        if gone := next(
            (item for item in subjects if item.live and not step.after.analysis.tree.file(item.path)), None
        ):
            return f"it only removes {gone.path}"
        step.after.solved |= {problem.identity}
        steps = [step]
        while blocker := _blocker(before, problem, steps[-1].after):
            if blocker.identity in steps[-1].after.solved:
                return f"it brings back a fault: {blocker.message}"
            is_too_deep = depth + len(steps) > _MOST_UNCOVERED
            solution = None if is_too_deep else self.solve(steps[-1].after, blocker, depth + len(steps))
            if solution is None or not solution.steps:
                return f"it leads to the next fault: {blocker.message}"
            steps += solution.steps
        if survivor := next((other for other in visible(steps[-1].after) if _is_same(other, problem)), None):
            return f"the fixes that must follow undo it: {survivor.message}"
        return steps


def _cost(steps: list[Step], more_to_come: bool = False) -> tuple[bool, bool]:
    return any(step.unsafe_because for step in steps), more_to_come or len(steps) > 1


def _replayed(case: Diagnosis, draft: Draft) -> str | None:
    """Return how a failure ends in a draft, if it still fails."""
    scenario = scenario_for(draft.analysis, case.run.scenario.runtime.name)
    is_retired = any(isinstance(draft.files.get(call.request.name), Remove) for call in case.load.state.opens)
    state = replay(case.load, scenario) if scenario and not is_retired else None
    failures = [state.failure, *(state.step.deferred if case.deferred else ())] if state else []
    return next((failure.message for failure in failures if failure), None)


def _is_same(other: Problem, problem: Problem) -> bool:
    if not (other.failures and problem.failures):
        return other.identity == problem.identity
    was = {(_case_key(case), case.failure.message) for case in problem.failures}
    return other.identity == problem.identity or any(
        (_case_key(case), case.failure.message) in was for case in other.failures
    )


def _blocker(before: Draft, problem: Problem, after: Draft) -> Problem | None:
    """Return a problem that must go too: one that a fix brought, or one that makes the fix useless."""
    known = {identity for old in visible(before) for identity in (old.identity, *old.folded)}
    failed = {_case_key(case) for old in before.problems for case in old.failures}
    wanted = {case.load.subject.path for case in problem.failures if case.severity is problem.severity}
    in_the_way = []
    for new in visible(after):
        cases = [case for case in new.failures if case.severity is not Severity.NOTE]
        # Putting one copy ahead of another leaves both, as intended.
        is_intended = new.rule in ("duplicate-provider", "outranked-library") and new.keys[0] in problem.keys
        if not cases and new.identity not in known and not is_intended:
            return new
        if any(
            _case_key(case) not in failed and (case.load.after or case.severity is Severity.ERROR)
            for case in cases
        ):
            return new
        if wanted & (failing := {case.load.subject.path for case in cases}):
            in_the_way.append((new, failing))
    helps_nobody = wanted and wanted <= {path for _, failing in in_the_way for path in failing}
    return in_the_way[0][0] if helps_nobody else None
