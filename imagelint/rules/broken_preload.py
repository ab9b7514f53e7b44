"""A library in `LD_PRELOAD` or `/etc/ld.so.preload` cannot load.

If glibc cannot open the preload, it prints an error in every process and goes on without it, which is
a warning. If the preload opens but its own needs are not met, no dynamic program starts at all.

To fix it, correct the path, install what it needs, or drop it from the list.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis, Run
from imagelint.findings import Setting
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import Remedy, Rewrite, SetVariable

PRELOAD_FILE = "/etc/ld.so.preload"


def cause(case: Diagnosis) -> Problem | None:
    failure = case.failure
    first = failure.requester.chain()[0] if failure.requester else None
    if first and first.preloaded:
        name, files = first.request, {first.path: "preloaded"}
    elif first is None and not case.load.state.opens and failure.name in _preloads(case.run):
        name, files = failure.name, {}
    else:
        return None
    problem = _problem(
        case.analysis, case.run, name, f"{case.fails}: the preload {name} fails with {failure.message}"
    )
    problem.files |= files
    return problem


def check(analysis: Analysis) -> Iterator[Problem]:
    for run in analysis.runs:
        host = run.programs.stand_in()
        for failure in host.start.step.ignored_preloads if host else ():
            problem = _problem(analysis, run, failure.name, f"a preload cannot be opened: {failure.message}")
            problem.effect = "every process prints this error and runs without the library"
            yield problem


def _preloads(run: Run) -> list[str]:
    return run.scenario.env.get("LD_PRELOAD", "").replace(":", " ").split()


def _problem(analysis: Analysis, run: Run, name: str, message: str) -> Problem:
    from_variable = name in _preloads(run)
    return Problem(
        (("preload", name),),
        message,
        {} if from_variable else {PRELOAD_FILE: "lists it"},
        settings=(Setting("LD_PRELOAD", name),) if from_variable else (),
        advice="correct the preload's path, install what it needs, or drop it",
        remedies=tuple(_remedies(analysis, name, from_variable)),
    )


def _remedies(analysis: Analysis, name: str, from_variable: bool) -> Iterator[Remedy]:
    if not from_variable:
        lines = (analysis.tree.text(PRELOAD_FILE) or "").splitlines()
        words = [word for line in lines for word in line.partition("#")[0].replace(":", " ").split()]
        yield Rewrite(PRELOAD_FILE, "".join(f"{word}\n" for word in words if word != name))
        return
    words = analysis.launch.env.get("LD_PRELOAD", "").replace(":", " ").split()
    for copy in analysis.inventory.copies(name)[:3]:
        corrected = ":".join(copy.path if word == name else word for word in words)
        yield SetVariable("LD_PRELOAD", corrected, "preloads a library into every process")
    yield SetVariable("LD_PRELOAD", ":".join(word for word in words if word != name) or None)
