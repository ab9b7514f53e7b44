"""Applies the rules, and makes one problem of each cause."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.loads import Role
from imagelint.loader.model import Fault, Via
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Key, Problem
from imagelint.rules.registry import RULES, module_of
from imagelint.rules.severity import judge


def find_problems(analysis: Analysis) -> list[Problem]:
    """Return the problems of an image, the worst first, and the GPU and network stack first among equals."""
    problems = [_explain(case) for case in sorted(_failures(analysis), key=_most_telling)]
    for rule in RULES:
        for problem in getattr(module_of(rule), "check", lambda _: ())(analysis):
            problem.rule = rule
            problems.append(problem)
    problems.sort(key=lambda problem: -problem.severity.weight)
    merged = _merge(problems)
    return sorted(merged, key=lambda problem: (-problem.severity.weight, not _in_stack(analysis, problem)))


def _failures(analysis: Analysis) -> Iterator[Diagnosis]:
    for run in analysis.runs:
        for load in run.loads():
            cases = [Diagnosis(analysis, run, load, load.failure)] if load.failure else []
            if load.subject.role is Role.ORPHAN:
                # Its symbols may come from a host that we know nothing about.
                cases = [case for case in cases if case.failure.fault is not Fault.MISSING_SYMBOL]
            elif not load.failure:
                lazy = (item for item in load.state.step.deferred if item.fault is Fault.MISSING_SYMBOL)
                cases = [Diagnosis(analysis, run, load, failure, deferred=True) for failure in lazy]
            for case in cases:
                case.severity, case.leniency = judge(case)
                yield case


def _most_telling(case: Diagnosis) -> tuple[object, ...]:
    subject, after = case.load.subject, case.load.after
    system = subject.system
    return (
        -case.severity.weight,
        case.run is not case.analysis.main,
        case.deferred,
        not (system and system.chosen_at_launch),
        # A witness that needs no driver can be replayed on any machine.
        any(
            item.via is Via.HOST for item in (*case.load.state.process.objects, *case.load.state.step.mapped)
        ),
        bool(after and after.subject.system),
        list(Role).index(subject.role),
        not case.load.host.is_essential(case.load),
        len(case.load.state.opens),
        len(case.load.state.step.mapped),
        subject.path,
    )


@cache
def _causes() -> list[tuple[str, Callable[[Diagnosis], Problem | None]]]:
    return [(rule, module_of(rule).cause) for rule in RULES if hasattr(module_of(rule), "cause")]


def _explain(case: Diagnosis) -> Problem:
    for rule, cause in _causes():
        if problem := cause(case):
            problem.rule, problem.severity, problem.failures = rule, case.severity, [case]
            problem.scenario = case.run.scenario
            return problem
    raise AssertionError(f"no rule explains {case.failure.fault}")


def _merge(problems: list[Problem]) -> list[Problem]:
    """Fold each problem into the first one that shares a key with it."""
    owners: dict[Key, Problem] = {}
    merged = []
    for problem in problems:
        owner = next((owners[key] for key in problem.keys if key in owners), problem)
        if owner is problem:
            merged.append(problem)
        else:
            owner.folded.add(problem.identity)
            owner.failures += problem.failures if owner.failures else ()
        for key in problem.keys:
            owners.setdefault(key, owner)
    return merged


def _in_stack(analysis: Analysis, problem: Problem) -> bool:
    systems = (case.load.subject.system for case in problem.failures)
    names = (*problem.files, *(case.failure.name for case in problem.failures[:1]))
    return any(item and item.stack for item in (*systems, *map(analysis.families.of, names)))
