"""Checks the causes in a log against the image that the job ran."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.findings import Severity
from imagelint.inspection import Inspection
from imagelint.repair.planner import Planner
from imagelint.report.describe import describe
from imagelint.report.page import counted
from imagelint.rootfs.tree import split
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, listing
from imagelint.text import decode
from imagelint.triage.causes import Triage
from imagelint.triage.search import Sighting
from imagelint.triage.signatures import match

_PATHS = ("library", "file", "program")


def check_image(triage: Triage, sightings: list[Sighting], inspection: Inspection) -> None:
    """Give each cause, with the sighting at its position, its finding or the reason why it has none."""
    analysis, planner = inspection.analysis, Planner(inspection)
    tied = {}
    for cause, sighting in zip(triage.causes, sightings, strict=True):
        if problem := _problem_for(sighting, inspection):
            if problem not in tied:
                tied[problem] = describe(problem, inspection)
                tied[problem].fix = planner.best_fix(problem) if problem.remedies else None
            finding = cause.finding = tied[problem]
            cause.image = f"The image explains it: {finding.rule}, fingerprint {finding.fingerprint}."
            if finding.fix:
                cause.advice = (
                    f"imagelint fix{'' if finding.fix.safe else ' --unsafe'} can {finding.fix.summary}."
                )
            elif finding.advice:
                cause.advice = f"{finding.advice[0].upper()}{finding.advice[1:]}."
        else:
            cause.image = " ".join(_unexplained(sighting, analysis))
    others = [item for item in inspection.problems if item.severity is Severity.ERROR and item not in tied]
    if others:
        errors = counted(len(others), "error")
        triage.image = f"The image has {errors} that this log does not show; see imagelint scan."
    elif not triage.causes:
        triage.image = "A scan finds no error in the image, so its libraries are not the likely cause."


def _problem_for(sighting: Sighting, inspection: Inspection) -> Problem | None:
    def likeness(problem: Problem) -> int:
        scores = [_likeness(sighting, case) for case in problem.failures]
        if problem.witness and (found := match(sighting.signature, problem.witness.error)):
            scores.append(_agreement(sighting.groups, found.groups, inspection.analysis))
        return max(scores, default=0)

    best = max(inspection.problems, key=likeness, default=None)
    return best if best and likeness(best) else None


def _likeness(sighting: Sighting, case: Diagnosis) -> int:
    """Read the message that the analysis predicts with the signature that matched the log, and compare."""
    signature, system = sighting.signature, case.load.subject.system
    if signature.plugins:
        wanted = sighting.groups.get("name", "").lower()
        return int(
            bool(system and system.name == signature.plugins and wanted in case.load.subject.path.lower())
        )
    predicted = match(signature, case.failure.message)
    if predicted is None:
        return 0
    groups = predicted.groups
    # The loader names one symbol, and under lazy binding it is the first that was called.
    if (symbol := sighting.groups.get("symbol", "")) in map(decode, case.failure.symbols):
        groups = groups | {"symbol": symbol, "version": sighting.groups.get("version", "")}
    return _agreement(sighting.groups, groups, case.analysis)


def _agreement(logged: dict[str, str], predicted: dict[str, str], analysis: Analysis) -> int:
    """Return 0 if they differ, and otherwise more the more they share."""

    def agrees(key: str) -> bool:
        one, other = logged[key], predicted.get(key, "")
        if key not in _PATHS or one == other:
            return one == other
        if not (one.startswith("/") and other.startswith("/")):
            return split(one)[1] == split(other)[1]
        node = analysis.tree.file(one)
        return node is not None and node == analysis.tree.file(other)

    shared = set(filter(agrees, logged))
    # Several files can stumble over one library, and the analysis stops at the first.
    spared = {"file"} if "library" in shared else set()
    return len(shared) if shared >= logged.keys() - spared else 0


def _unexplained(sighting: Sighting, analysis: Analysis) -> Iterator[str]:
    signature, groups = sighting.signature, sighting.groups
    stated = (part.blames_image for part in (sighting.context, signature) if part)
    is_suspect = next((item for item in stated if item is not None), signature.category == "library-conflict")
    if not is_suspect:
        yield "The image is not the likely cause."
    else:
        yield "The image alone does not explain it."
        paths = [groups[key] for key in _PATHS if groups.get(key, "").startswith("/")]
        if foreign := [path for path in paths if not analysis.tree.file(path)]:
            yield f"It has no {' and no '.join(foreign)}."
            yield "The job mounted or installed that, or ran another image."
        elif "library" in groups:
            yield _copies(split(groups["library"])[1], analysis)
        yield "Give the job's own settings with --env, --mount and --runtime."
    if signature.copies_of:
        yield _copies(signature.copies_of, analysis)


def _copies(name: str, analysis: Analysis) -> str:
    nodes = (node for node in analysis.inventory.copies(name) if not analysis.inventory.in_cache(node.path))
    builds = {node.entry.elf.identity or node.path: node for node in nodes if node.entry.elf}
    places = [
        f"{node.path} ({version})" if (version := analysis.families.describe(node)) else node.path
        for node in builds.values()
    ]
    if len(places) < 2:
        return f"It has only one {name}: {places[0]}." if places else f"It has no {name}."
    return f"It has {len(places)} builds of {name}: {listing(places)}. imagelint why shows who gets which."
