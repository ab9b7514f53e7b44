"""A program's dynamic loader, or a script's interpreter, is not in the image.

The kernel then refuses to start it with "no such file or directory", though the program itself is
there. It happens when a binary is copied into a base with another C library or none, when a virtual
environment is copied without its Python, and when a `#!` line ends in a carriage return.

A script is an error if it is the entrypoint or command, and a warning if it is only on `PATH`.

To fix it, use the base image that the program was built on, or install the interpreter.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.findings import Severity, Witness
from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import Relink
from imagelint.startup.follow import Missing, script_interpreter


def cause(case: Diagnosis) -> Problem | None:
    if case.failure.fault is not Fault.MISSING_INTERPRETER:
        return None
    name, candidate = case.failure.name, case.failure.candidate
    state = "cannot be used" if candidate else "is not in the image"
    libc = "musl" if "musl" in name else "glibc"
    return Problem(
        (("interpreter", name),),
        f"{case.fails}: its dynamic loader {name} {state}",
        {candidate: "unusable"} if candidate else {case.load.state.program: "needs it"},
        remedies=tuple(Relink(name, copy.path) for copy in case.copies(name)[:3] if copy.path != candidate),
        advice=f"use a base image that has {libc} at that path, or link the program statically",
    )


def check(analysis: Analysis) -> Iterator[Problem]:
    scenario = analysis.main.scenario
    for missing in scenario.startup.missing:
        if (script := missing.wanted_by) and script_interpreter(
            scenario.tree, script, scenario.env, scenario.cwd
        ) == missing:
            problem = _of_script(script, missing, Severity.ERROR, "the container does not start")
            problem.witness = Witness(script, scenario.runtime.name, {}, [], script_error(script, missing))
            yield problem
    answers: dict[str, object] = {}
    for path, node in analysis.main.programs.commands.items():
        if (line := node.entry.shebang) is None:
            continue
        if line not in answers:
            answers[line] = script_interpreter(scenario.tree, path, scenario.env, scenario.cwd)
        if isinstance(answer := answers[line], Missing):
            # Packages often carry helper scripts in languages that they do not depend on, and an
            # image without a shell has not kept them to be run.
            is_extra = bool(analysis.packages.owners(node.path)) and not answer.name.startswith("/")
            is_extra |= scenario.tree.file("/bin/sh") is None and "python" not in answer.name
            is_extra |= any(owner.manager != "pip" for owner in analysis.packages.owners(node.path))
            yield _of_script(
                path, answer, Severity.NOTE if is_extra else Severity.WARNING, "the script does not start"
            )


def script_error(script: str, missing: Missing) -> str:
    return f"{script}: {missing.name}: bad interpreter: {missing.reason}"


def _of_script(script: str, missing: Missing, severity: Severity, effect: str) -> Problem:
    from_windows = missing.name.endswith("\r")
    return Problem(
        (("interpreter", missing.name),),
        f"{script} cannot start: its interpreter {missing.name}: {missing.reason}",
        {script: "needs it"},
        why="the script has Windows line ends, so the carriage return is part of the name"
        if from_windows
        else "",
        effect=effect,
        advice="save the script with Unix line ends"
        if from_windows
        else "install the interpreter, or correct the #! line",
        severity=severity,
    )
