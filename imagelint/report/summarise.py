"""Makes the report of one image."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from imagelint.analysis.analyze import Analysis
from imagelint.findings import FabricReport, Finding, ImageReport, LayerInfo, Severity, Unchecked
from imagelint.inspection import Inspection
from imagelint.report.describe import describe, fingerprint
from imagelint.report.masking import masked
from imagelint.rules.problem import Problem, listing
from imagelint.text import from_system


def summarise(
    inspection: Inspection,
    *,
    notes: bool = False,
    fixes: bool = True,
    severities: Mapping[str, Severity] | None = None,
) -> ImageReport:
    """`severities` replaces the severity of all findings of a rule."""
    analysis, image = inspection.analysis, inspection.image
    levels = {
        problem: (severities or {}).get(problem.rule, problem.severity) for problem in inspection.problems
    }
    shown = [problem for problem, level in levels.items() if notes or level is not Severity.NOTE]
    shown.sort(key=lambda problem: -levels[problem].weight)
    findings = [replace(describe(problem, inspection), severity=levels[problem]) for problem in shown]
    if fixes:
        add_fixes(inspection, findings)
    return ImageReport(
        source=image.source,
        objects=len({node.entry for node in analysis.inventory.objects}),
        findings=findings,
        unchecked=[*(Unchecked(*item) for item in image.unchecked), *_unchecked(analysis)],
        hidden_notes=len(inspection.problems) - len(shown),
        assumptions=list(_assumptions(inspection)),
        fabrics=fabric_reports(analysis),
        layers=[LayerInfo(layer.digest, layer.diff_id, masked(layer.created_by)) for layer in image.layers],
    )


def add_fixes(inspection: Inspection, findings: list[Finding]) -> None:
    """Give each finding its best fix. Proving one takes a second analysis."""
    fixable = {fingerprint(problem): problem for problem in inspection.problems if _is_worth_fixing(problem)}
    if wanted := [finding for finding in findings if finding.fingerprint in fixable]:
        from imagelint.repair.planner import Planner

        planner = Planner(inspection)
        for finding in wanted:
            finding.fix = planner.best_fix(fixable[finding.fingerprint])


def _is_worth_fixing(problem: Problem) -> bool:
    return bool(problem.remedies) and problem.severity is not Severity.NOTE


def _unchecked(analysis: Analysis) -> Iterator[Unchecked]:
    for node in analysis.inventory.unreadable:
        yield Unchecked(node.path, node.entry.unreadable or "")
    if analysis.main.programs.stand_in() is None:
        reason = "the image has no dynamic program that starts, so there is no process to load it in"
        plugins = (system.files for system in analysis.policy.plugins if system.chosen_at_launch)
        yield from (Unchecked(path, reason) for files in plugins for path in analysis.inventory.find(files))
        yield from (Unchecked(f"the policy {target.name}", reason) for target in analysis.policy.targets)
    scripts: dict[str, dict[str, None]] = {}
    for path, reason in (item for scenario in analysis.scenarios for item in scenario.startup.unfollowed):
        scripts.setdefault(path, {})[reason] = None
    for path, reasons in scripts.items():
        yield Unchecked(path, f"start-up script not followed: {'; '.join(reasons)}")


def _assumptions(inspection: Inspection) -> Iterator[str]:
    analysis = inspection.analysis
    chosen = analysis.scenario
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
    startup = chosen.startup
    for variable, value in startup.possible_env.items():
        if variable.startswith("LD_") and value != startup.env.get(variable):
            yield f"start-up scripts set {variable} under a condition that the image alone does not decide"
    if analysis.launch.overrides:
        yield f"set at run time: {listing(sorted(analysis.launch.overrides), 9)}"
    for host, place in inspection.mounts:
        yield from_system(f"{host} is mounted at {place}")
    if targets := [target.name for target in analysis.policy.targets]:
        yield f"target policies: {listing(targets, 9)}"
    if disputed := [path for path, _ in inspection.shipped.runtime_dependent()]:
        yield f"layers stack as in overlayfs; other storage drivers treat {listing(disputed)} differently"
    yield from inspection.image.assumptions


def fabric_reports(analysis: Analysis) -> list[FabricReport]:
    return [
        FabricReport(route.fabric.title, route.origin, route.reached, route.reason or None)
        for route in analysis.main.routes
    ]
