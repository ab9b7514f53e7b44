"""Makes the report of one image."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.findings import FabricReport, ImageReport, LayerInfo, Severity, Unchecked
from imagelint.inspection import Inspection
from imagelint.report.describe import describe
from imagelint.rules.problem import Problem, listing


def summarise(inspection: Inspection, *, notes: bool = False, fixes: bool = True) -> ImageReport:
    analysis, image = inspection.analysis, inspection.image
    shown = [problem for problem in inspection.problems if notes or problem.severity is not Severity.NOTE]
    findings = [describe(problem, inspection) for problem in shown]
    if fixes and any(map(_is_worth_fixing, shown)):
        from imagelint.repair.planner import Planner

        planner = Planner(inspection)
        for problem, finding in zip(shown, findings, strict=True):
            finding.fix = planner.best_fix(problem) if _is_worth_fixing(problem) else None
    return ImageReport(
        source=image.source,
        objects=len({node.entry for node in analysis.inventory.objects}),
        findings=findings,
        unchecked=list(_unchecked(analysis)),
        hidden_notes=len(inspection.problems) - len(shown),
        assumptions=list(_assumptions(inspection)),
        fabrics=fabric_reports(analysis),
        layers=[LayerInfo(layer.digest, layer.diff_id, layer.created_by) for layer in image.layers],
    )


def _is_worth_fixing(problem: Problem) -> bool:
    return bool(problem.remedies) and problem.severity is not Severity.NOTE


def _unchecked(analysis: Analysis) -> Iterator[Unchecked]:
    for node in analysis.inventory.unreadable:
        yield Unchecked(node.path, node.entry.unreadable or "")
    scripts = dict.fromkeys(item for scenario in analysis.scenarios for item in scenario.startup.unfollowed)
    for path, reason in scripts:
        yield Unchecked(path, f"start-up script not followed: {reason}")


def _assumptions(inspection: Inspection) -> Iterator[str]:
    analysis = inspection.analysis
    chosen = analysis.scenarios[0]
    others = [
        name for scenario in analysis.scenarios for name in scenario.covers if name != chosen.runtime.name
    ]
    yield f"started by {chosen.runtime.title}" + (f"; also checked as {listing(others, 9)}" if others else "")
    if chosen.host_libraries:
        vendors = listing([driver.name for driver in analysis.policy.drivers])
        yield f"the host supplies the {vendors} driver's libraries"
    for variable, (script, line) in chosen.startup.origins.items():
        if variable.startswith("LD_"):
            yield f"{script} sets {variable} (line {line})"
    if analysis.launch.overrides:
        yield f"set at run time: {listing(sorted(analysis.launch.overrides), 9)}"
    for host, place in inspection.mounts:
        yield f"{host} is mounted at {place}"
    if targets := [target.name for target in analysis.policy.targets]:
        yield f"target policies: {listing(targets, 9)}"
    yield from inspection.image.assumptions


def fabric_reports(analysis: Analysis) -> list[FabricReport]:
    return [
        FabricReport(route.fabric.title, route.origin, route.reached, route.reason or None)
        for route in analysis.main.routes
    ]
