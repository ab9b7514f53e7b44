"""Dresses a problem as a finding: chains, search order, versions, packages and layers."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from imagelint.analysis.loads import Load
from imagelint.analysis.witness import make_witness
from imagelint.findings import Chain, FileRef, Finding, LayerRef, Link, SearchStage, Severity, Witness
from imagelint.inspection import Inspection
from imagelint.loader.model import Fault, Loaded, Via
from imagelint.report.masking import masked
from imagelint.rootfs.tree import split
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, listing
from imagelint.rules.wording import effect, subject_name, wanted


def fingerprint(problem: Problem) -> str:
    return hashlib.sha256(problem.identity.encode(errors="backslashreplace")).hexdigest()[:16]


def describe(problem: Problem, inspection: Inspection) -> Finding:
    lead = problem.failures[0] if problem.failures else None
    files = [file_ref(path, part, inspection) for path, part in problem.files.items()]
    finding = Finding(
        rule=problem.rule,
        severity=problem.severity,
        message=problem.message + _also_missing(problem) + _where(problem, inspection),
        paths=list(dict.fromkeys([*problem.files, *_subjects(lead)])),
        layer=layer_ref(problem.layer, inspection) or _latest(files),
        witness=problem.witness or witness_of(problem),
        fingerprint=fingerprint(problem),
        why=problem.why,
        effect=problem.effect,
        advice=problem.advice,
        files=files,
        settings=list(dict.fromkeys(problem.settings)),
    )
    if lead:
        finding.effect = "; ".join(filter(None, (problem.effect or effect(lead), lead.leniency)))
        finding.chains = list(_chains(lead))
        finding.search = list(_search(lead))
        finding.demanded_by = _demanded_by(problem)
        shown = (case for case in problem.failures if case.severity is not Severity.NOTE or case is lead)
        finding.affected = list(dict.fromkeys(case.load.subject.path for case in shown))
        finding.layer = finding.layer or _latest([file_ref(path, "", inspection) for path in _subjects(lead)])
    return finding


def witness_of(problem: Problem) -> Witness | None:
    for case in problem.failures:
        scenario = case.run.bound_now if case.deferred else case.run.scenario
        if witness := make_witness(case.load.state, scenario, case.analysis.launch.env):
            return witness
    return None


def _subjects(lead: Diagnosis | None) -> list[str]:
    loads = filter(None, (lead.load, lead.load.after)) if lead else ()
    return [load.subject.path for load in loads if load.subject.path.startswith("/")]


def _also_missing(problem: Problem) -> str:
    missing = (case.failure for case in problem.failures if case.severity is problem.severity)
    names = dict.fromkeys(split(item.name)[1] for item in missing if item.fault is Fault.MISSING_LIBRARY)
    others = [name for name in names if name not in problem.message]
    return f"; likewise {listing(others, 6)}" if others else ""


def _where(problem: Problem, inspection: Inspection) -> str:
    scenario = problem.scenario
    is_chosen = scenario is None or scenario is inspection.analysis.main.scenario
    return "" if scenario is None or is_chosen else f" (only under {scenario.runtime.title})"


def _demanded_by(problem: Problem) -> str | None:
    """Return a target policy that needs something that fails, alone or after a module."""
    failing = {case.load.subject.path for case in problem.failures if case.severity is Severity.ERROR}
    lead = problem.failures[0]
    for target in lead.analysis.policy.targets:
        routes = (route for route in lead.run.routes if route.fabric.name in target.fabrics)
        on_route = {path for route in routes for path in (route.origin, *route.reached.values())}
        if failing & on_route or any(
            case.load.subject.demanded_by == target.name for case in problem.failures
        ):
            return target.name
    return None


def layer_ref(position: int | None, inspection: Inspection) -> LayerRef | None:
    layers = inspection.image.layers
    if position is None or position >= len(layers):  # a mount lies above the image's layers
        return None
    return LayerRef(position + 1, layers[position].diff_id, masked(layers[position].created_by))


def _latest(files: list[FileRef]) -> LayerRef | None:
    return max((file.layer for file in files if file.layer), key=lambda layer: layer.number, default=None)


def file_ref(path: str, part: str, inspection: Inspection) -> FileRef:
    analysis = inspection.analysis
    place, node = analysis.tree.lstat(path), analysis.tree.file(path)
    owners = analysis.packages.owners(node.path) if node else []
    return FileRef(
        path,
        f"{part}; mounted from the host" if place and analysis.is_mounted(place.path) else part,
        analysis.families.describe(node) if node else None,
        [f"{owner.name} {owner.version} ({owner.manager})" for owner in owners],
        layer_ref(analysis.tree.layer_of(place.path if place else path), inspection),
    )


def _links(load: Load, last: Loaded | None, remark: str) -> list[Link]:
    """Return the way from a load's program or opener down to one of its objects."""
    chain = last.chain() if last else []
    state = next(
        (state for state in load.state.history() if chain and state.step.root is chain[0]), load.state
    )
    caller = state.opens[-1].caller if state.opens else None
    links = (
        [Link(load.state.program, Via.PROGRAM.value)] if not chain or chain[0].via is not Via.PROGRAM else []
    )
    links += [Link(caller, "opener")] if caller else []
    for loaded in chain:
        is_opened = loaded.parent is None and loaded.via is not Via.PROGRAM
        via = "preload" if loaded.preloaded else "dlopen" if is_opened else loaded.via.value
        links.append(Link(loaded.path, via))
    return [*links[:-1], Link(links[-1].path, links[-1].via, remark)]


def _chains(case: Diagnosis) -> Iterator[Chain]:
    load, failure = case.load, case.failure
    if load.after and case.rivals:
        links = _links(load.after, case.rivals.winner, f"takes the name {case.rivals.name}")
        yield Chain(f"first, {subject_name(load.after.subject)} loads", links)
    if failure.version or failure.symbols:
        links = _links(load, failure.requester, f"needs {wanted(case)}")
        if case.provider:
            provider = case.provider[1]
            links.append(
                Link(
                    provider.path,
                    (provider.via if provider.parent is failure.requester else Via.LOADED).value,
                    "lacks it",
                )
            )
    else:
        links = _links(load, failure.requester, f"needs {failure.name}" if failure.name else "")
    yield Chain(f"then {subject_name(load.subject)} fails" if load.after else "", links)


def _search(case: Diagnosis) -> Iterator[SearchStage]:
    failure, rivals = case.failure, case.rivals
    if rivals and not case.load.after:
        name, asker, chosen = rivals.name, rivals.winner.parent or case.asker, rivals.winner.path
    elif rivals:
        name, asker, chosen = rivals.name, case.asker, rivals.winner.path
    elif failure.fault in (Fault.MISSING_LIBRARY, Fault.UNLOADABLE, Fault.WRONG_ARCHITECTURE):
        name, asker, chosen = failure.name, case.asker, failure.candidate or ""
    else:
        return
    reached = True
    for stage in case.search(name, asker):
        outcome = "" if not stage.found or (not reached and stage.found == chosen) else "never reached"
        if reached and stage.found:
            outcome, reached = (
                ("chosen" if stage.found == chosen else "passed over for the loaded copy"),
                False,
            )
        directories = list(stage.directories) or ([split(stage.found)[0]] if stage.found else [])
        yield SearchStage(stage.via.value, directories, stage.found if outcome else None, outcome)
