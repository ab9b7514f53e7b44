"""How much a failed load matters. docs/findings.md has the same table in words."""

from __future__ import annotations

from imagelint.analysis.analyze import is_in_use
from imagelint.analysis.inventory import nearness
from imagelint.analysis.loads import Load, Role
from imagelint.findings import Severity
from imagelint.loader.model import Fault
from imagelint.rootfs.tree import Node, split
from imagelint.rules.diagnosis import Diagnosis

ERROR, WARNING, NOTE = Severity.ERROR, Severity.WARNING, Severity.NOTE


def judge(case: Diagnosis) -> tuple[Severity, str]:
    """Return the severity, and the reason if it is lower than a reader would expect."""
    if not is_in_use(case.load) or (case.load.after and not is_in_use(case.load.after)):
        return NOTE, ""
    severity, reason = _of_lazy_symbol(case) if case.deferred else _of_subject(case)
    if severity is not ERROR:
        return severity, reason
    scenario = case.run.scenario
    if not scenario.selected:
        return WARNING, ""
    if reason := _start_up_may_help(case):
        return WARNING, reason
    return ERROR, ""


def _of_lazy_symbol(case: Diagnosis) -> tuple[Severity, str]:
    # Libraries often leave functions to a host that may never call for them. A symbol that was
    # there at link time, as its version or another copy shows, is different.
    is_program = case.load.subject.role in (Role.ENTRYPOINT, Role.PROGRAM)
    was_linked = case.failure.version or case.rivals or (is_program and case.needer == "it")
    if is_program:
        return (ERROR if was_linked else WARNING), ""
    return (WARNING if was_linked else NOTE), ""


def _of_subject(case: Diagnosis) -> tuple[Severity, str]:
    load, subject = case.load, case.load.subject
    if subject.role is Role.OPENED:
        return (NOTE if _siblings(load) else WARNING), ""
    if subject.role is Role.PLUGIN:
        return _of_plugin(case), ""
    if load.after or subject.role is Role.ENTRYPOINT:
        return ERROR, ""
    if subject.variant_of and any(
        other.subject.variant_of == subject.variant_of for other in _siblings(load)
    ):
        return NOTE, ""
    if subject.role is Role.MODULE and not load.host.is_essential(load):
        siblings = _siblings(load)
        if (siblings or _siblings_fail_otherwise(case)) and _is_absent(case):
            return WARNING, "other modules of its package load, so this may be an optional part"
        if siblings and _expects_a_host(case):
            return (
                WARNING,
                "other modules of its package load, and this one relies on a library that it does not link",
            )
        name = case.failure.name
        if case.failure.fault is Fault.MISSING_LIBRARY and any(
            other.state.process.find(name) for other in siblings
        ):
            return WARNING, "it loads if another module of its package is imported first"
    is_packaged = subject.role is Role.PROGRAM or subject.system is not None
    if is_packaged and _is_absent(case) and _dependencies_met(case):
        return WARNING, "its package does not declare this dependency, so this may be an optional part"
    return ERROR, ""


def _of_plugin(case: Diagnosis) -> Severity:
    subject, after = case.load.subject, case.load.after
    if subject.selected or (after and after.subject.role in (Role.MODULE, Role.OPENED)):
        return ERROR
    if after or subject.choice or (subject.system and subject.system.chosen_at_launch):
        return WARNING
    return NOTE if case.failure.fault is Fault.MISSING_LIBRARY else WARNING


def _siblings(load: Load) -> list[Load]:
    """Return the other modules of the same package that do load."""
    return [
        other
        for other in load.host.loads
        if other.subject.package == load.subject.package
        and other.subject.role is load.subject.role
        and not other.failure
    ]


def _siblings_fail_otherwise(case: Diagnosis) -> bool:
    """Tell whether a sibling fails from another fault, which says nothing about this one."""
    subject = case.load.subject
    failures = (other.failure for other in case.load.host.loads if other.subject.package == subject.package)
    return any(
        failure and failure.name != case.failure.name and (failure.candidate or case.copies(failure.name))
        for failure in failures
    )


def _expects_a_host(case: Diagnosis) -> bool:
    """Tell whether a missing symbol can only have been meant to come from something opened globally."""
    requester = case.failure.requester
    if not (case.failure.symbols and requester) or case.provider or case.failure.version:
        return False
    # A whole interface is missing, and a library with versions would have given it one at link time.
    return len(case.failure.symbols) > 2 and all(
        item.elf and item.elf.defined_versions for item in requester.dependencies.values()
    )


def _is_absent(case: Diagnosis) -> bool:
    """Tell whether the image has no copy of the library that was meant for this importer."""
    if case.failure.fault is not Fault.MISSING_LIBRARY or case.rivals:
        return False
    return all(_is_private_to_another(case, copy) for copy in case.copies(case.failure.name))


def _is_private_to_another(case: Diagnosis, copy: Node) -> bool:
    """Tell whether a copy lies inside another wheel, environment or bundled tool."""
    subject = case.load.subject.path
    tree = case.analysis.tree
    directory = split(copy.path)[0]
    while directory != "/":
        parent = split(directory)[0]
        if parent.endswith(("/site-packages", "/dist-packages")) or "conda-meta" in tree.children(directory):
            return not subject.startswith(directory.removesuffix(".libs"))
        directory = parent
    users = (load for loaded, load in case.run.uses.items() if loaded.path == copy.path and loaded.path_owner)
    return nearness(subject, copy.path) < 2 and any(not is_in_use(load) for load in users)


def _dependencies_met(case: Diagnosis) -> bool:
    packages = case.analysis.packages
    node = case.analysis.tree.file(case.load.subject.path)
    owners = packages.owners(node.path) if node else []
    # The package database does not know about a file that was deleted behind its back.
    return any(map(packages.dependencies_met, owners)) and not packages.listing(split(case.failure.name)[1])


def _start_up_may_help(case: Diagnosis) -> str:
    """Say how a start-up script may cure the failure, in a way that the image alone does not decide."""
    scenario, state = case.run.scenario, case.load.state
    startup = scenario.startup
    possible = {key: value for key, value in startup.possible_env.items() if startup.env.get(key) != value}
    if any(key.startswith("LD_") for key in possible):
        replayed = case.run.possible.start(state.program).replay(state.opens)
        if replayed is not None and not replayed.failure and not case.deferred:
            return "it loads if a condition in the start-up scripts holds"
    launch = case.analysis.launch
    unknown = startup.unknown | (launch.doubtful - launch.overrides.keys())
    if "LD_LIBRARY_PATH" in unknown and (case.rivals or case.copies(case.failure.name)):
        return "a start-up script sets LD_LIBRARY_PATH in a way that could not be followed"
    return ""
