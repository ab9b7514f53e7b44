"""A file was built for another processor or another C library.

The loader passes over a library for another machine, and then reports "No such file or directory"
although the file is there. A glibc binary on musl, or the reverse, fails on the C library's own name
or symbols. Typical causes are a download for the wrong platform, and a build stage with another base.

Static programs and whole Python packages for another machine are warnings, since the host may emulate it.

To fix it, install the build for the image's platform, or change the base image.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.inventory import is_musl, is_program, same_machine
from imagelint.elf.facts import Elf
from imagelint.loader.model import Fault
from imagelint.rootfs.tree import Node, split
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import Discard, Reach

_MACHINES = {3: "i386", 21: "ppc64", 22: "s390", 40: "arm", 62: "x86-64", 183: "aarch64", 243: "riscv"}
_RUNS_NATIVELY = {(62, 3), (183, 40)}  # 32-bit programs on their 64-bit machine
_ADVICE = "install the build for the image's platform"


def cause(case: Diagnosis) -> Problem | None:
    native = _native(case.analysis) if case.failure.fault is Fault.MISSING_INTERPRETER else case.like
    stranger = _stranger(case, native) if native else None
    if not (native and stranger and stranger.entry.elf):
        return None
    name = (
        (stranger.entry.elf.soname or split(stranger.path)[1])
        if case.load.state.program != stranger.path
        else ""
    )
    copies = case.copies(name) if stranger.path != case.load.subject.path else []
    return Problem(
        (("platform", split(stranger.path)[0], _platform(stranger.entry.elf)),),
        f"{case.fails}: {stranger.path} was built for {_platform(stranger.entry.elf)}, "
        f"not {_platform(native)}",
        {stranger.path: "wrong platform"},
        advice=_ADVICE,
        remedies=(Discard((stranger.path,)), *(Reach(name, copy.path) for copy in copies[:3]))
        if copies
        else (),
    )


def _stranger(case: Diagnosis, native: Elf) -> Node | None:
    failure, tree = case.failure, case.run.scenario.tree
    if failure.fault is Fault.MISSING_INTERPRETER:
        program = tree.file(case.load.state.program)
        return (
            program if program and program.entry.elf and not same_machine(program.entry.elf, native) else None
        )
    paths = [failure.candidate, failure.requester and failure.requester.path]
    if failure.fault in (Fault.MISSING_LIBRARY, Fault.WRONG_ARCHITECTURE):
        paths += [failure.name] if "/" in failure.name else []
        paths += (
            f"{path}/{failure.name}"
            for stage in case.search(failure.name, case.asker)
            for path in stage.directories
        )
    for node in filter(None, (tree.file(path) for path in paths if path)):
        elf = node.entry.elf
        if elf and (not same_machine(elf, native) or {is_musl(elf), is_musl(native)} == {True, False}):
            return node
    return None


def check(analysis: Analysis) -> Iterator[Problem]:
    native = _native(analysis)
    if native is None:
        return
    run = analysis.main
    started = filter(None, map(analysis.tree.file, run.scenario.startup.programs))
    for node in (*started, *run.programs.commands.values()):
        elf = node.entry.elf
        if not (elf and is_program(node)) or elf.interpreter or elf.machine == native.machine:
            continue
        if (native.machine, elf.machine) not in _RUNS_NATIVELY:
            yield _foreign(
                node.path, elf, native, 'it fails with "exec format error", unless the host emulates it'
            )
    for host in run.pythons:
        for package in host.packages.by_name.values():
            stranger = (
                analysis.tree.file(package.foreign[0]) if package.foreign and not package.modules else None
            )
            if host.live and host.elf and stranger and stranger.entry.elf:
                yield _foreign(
                    stranger.path,
                    stranger.entry.elf,
                    host.elf,
                    f"Python finds no compiled module of {package.name}",
                )


def _foreign(path: str, elf: Elf, native: Elf, effect: str) -> Problem:
    message = f"{path} was built for {_platform(elf)}, not {_platform(native)}"
    key = ("platform", split(path)[0], _platform(elf))
    return Problem((key,), message, {path: "wrong platform"}, effect=effect, advice=_ADVICE)


def _native(analysis: Analysis) -> Elf | None:
    host = analysis.main.programs.stand_in()
    return host.elf if host else None


def _platform(elf: Elf) -> str:
    libc = {True: " with musl", False: " with glibc", None: ""}[is_musl(elf)]
    return f"{_MACHINES.get(elf.machine, f'machine {elf.machine}')}{libc}"
