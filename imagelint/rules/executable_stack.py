"""A library asks for an executable stack, which glibc 2.41 and later refuse to `dlopen`.

The request is nearly always an accident: one assembly file without a `.note.GNU-stack` section. The
same library worked on older base images, and still works when a program links it directly.

To fix it, get a newer build, or clear the flag with `imagelint fix --unsafe`.
"""

from __future__ import annotations

from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import ClearExecutableStack


def cause(case: Diagnosis) -> Problem | None:
    if case.failure.fault is not Fault.EXECUTABLE_STACK:
        return None
    path = case.failure.candidate or case.failure.name
    return Problem(
        (("stack", path),),
        f"{case.fails}: {path} asks for an executable stack, which this glibc does not grant at run time",
        {path: "asks for it"},
        remedies=(ClearExecutableStack(path),),
        advice="rebuild it with -Wl,-z,noexecstack, or install a newer build",
    )
