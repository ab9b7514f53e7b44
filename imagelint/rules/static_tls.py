"""Libraries opened at run time may need more static thread-local storage than is left.

A library that uses the initial-exec TLS model takes its block from a small reserve, about 1,664 bytes
under glibc. When the reserve runs out, the load fails with "cannot allocate memory in static TLS block".
The outcome depends on the order of imports and on the glibc build, so an estimate is only a warning.
Under musl, such a library can never be opened at run time, which is an error.

To fix it, name the library in `LD_PRELOAD`, or raise `glibc.rtld.optional_static_tls` in `GLIBC_TUNABLES`.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis, is_in_use
from imagelint.analysis.loads import Host, Load
from imagelint.loader.model import Failure, Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import SetVariable
from imagelint.rules.wording import subject_name


def cause(case: Diagnosis) -> Problem | None:
    if case.failure.fault is not Fault.STATIC_TLS:
        return None
    return _problem(case.analysis, case.failure, f"{case.fails}: {case.failure.message}")


def check(analysis: Analysis) -> Iterator[Problem]:
    for host in analysis.main.hosts:
        if found := _first_overflow(host):
            load, failure, crowded = found
            when = " once other modules have loaded" if crowded else ""
            problem = _problem(
                analysis, failure, f"{subject_name(load.subject)} may run out of static TLS{when}"
            )
            problem.effect = f"the load may fail with: {failure.message}"
            yield problem


def _first_overflow(host: Host) -> tuple[Load, Failure, bool] | None:
    """Load everything that takes static TLS into one process, until it runs out."""
    together = host.start
    for load in host.loads:
        if load.failure or not is_in_use(load):
            continue
        mapped = (item for state in load.state.history()[1:] for item in state.step.mapped)
        takers = [
            item for item in mapped if item.elf and (item.elf.static_tls or item.elf.static_tls_imports)
        ]
        if all(together.object_at(item.path) for item in takers):
            continue
        state = together.replay(load.state.opens)
        for crowded, last in ((False, load.state), (True, state)):
            risks = (
                item
                for step in (last.history() if last else ())
                for item in (step.failure, *step.step.deferred)
            )
            if failure := next((item for item in risks if item and item.fault is Fault.STATIC_TLS), None):
                return load, failure, crowded
        if state and not state.failure:
            together = state
    return None


def _problem(analysis: Analysis, failure: Failure, message: str) -> Problem:
    taker = failure.provider or failure.requester
    path = failure.candidate or (taker.path if taker else failure.name)
    preloads = ":".join(filter(None, (analysis.launch.env.get("LD_PRELOAD"), path)))
    return Problem(
        (("tls", path),),
        message,
        {path: "takes static TLS"},
        advice=f"add {path} to LD_PRELOAD",
        remedies=(SetVariable("LD_PRELOAD", preloads, "preloads a library into every process"),),
    )
