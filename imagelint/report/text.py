"""The report for a person at a terminal."""

from __future__ import annotations

from collections import Counter

from imagelint.findings import (
    FabricReport,
    FileRef,
    Finding,
    FixSummary,
    Ignored,
    ImageReport,
    LayerRef,
    Report,
    Severity,
    Verdict,
    Verification,
    Witness,
)
from imagelint.report.page import BRANCH, Page, counted
from imagelint.report.sweep_text import add_summary
from imagelint.rules.problem import listing

COLORS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "blue"}
_MOST_LISTED = 5
_LONGEST_HEADLINE = 160


def render_text(report: Report, *, color: bool = False) -> str:
    page = Page(color=color)
    for image in report.images:
        if len(report.images) > 1:
            page.add(label=f"== {image.source}")
        add_image(page, image)
        page.gap()
    if len(report.images) > 1:
        add_summary(page, report.images)
    add_remarks(page, report.remarks)
    return str(page)


def add_image(page: Page, image: ImageReport) -> None:
    if image.error:
        page.add(image.error, label="not scanned:", color="red")
        return
    for finding in image.findings:
        add_finding(page, finding)
        page.gap()
    add_briefly(page, f"inherited from {image.baseline}:", image.inherited)
    add_ignored(page, image.ignored)
    add_remarks(page, image.remarks)
    for item in image.unchecked[:_MOST_LISTED]:
        page.add(f"{item.path}: {item.reason}", label="unchecked:", color="yellow")
    if (rest := len(image.unchecked) - _MOST_LISTED) > 0:
        page.add(f"{rest:,} more; --format json lists them all", label="unchecked:", color="yellow")
    page.gap()
    if image.fabrics:
        page.add(image.fabrics[0].origin, label="fabrics from")
        for fabric in image.fabrics:
            add_fabric(page, fabric)
    page.add("; ".join(image.assumptions), label="assumed:")
    page.gap()
    worst = next(
        (COLORS[severity] for severity in (Severity.ERROR, Severity.WARNING) if image.count(severity)), None
    )
    page.add(tally(image), color=worst or ("yellow" if image.unchecked else "green"))


def add_briefly(page: Page, title: str, findings: list[Finding]) -> None:
    """Name every error, and the first few of the rest."""
    if findings:
        page.add(label=title)
    shown = findings[: sum(finding.severity is Severity.ERROR for finding in findings) + _MOST_LISTED]
    for finding in shown:
        page.add(finding.message, label=f"{finding.severity}[{finding.rule}]:", indent=2)
    if rest := len(findings) - len(shown):
        page.add(f"and {rest:,} more; --format json lists them all", indent=2)
    page.gap()


def add_ignored(page: Page, ignored: list[Ignored]) -> None:
    groups = Counter((item.finding.rule, item.reason, item.expires) for item in ignored)
    for (rule, reason, expires), number in groups.items():
        until = f" until {expires}" if expires else ""
        page.add(f"{number:,} {rule}{until}: {reason}", label="ignored:")


def add_remarks(page: Page, remarks: list[str]) -> None:
    for remark in remarks:
        page.add(remark, label="notice:", color="yellow")


def tally(image: ImageReport) -> str:
    if image.error:
        return "Not scanned"
    counts = [counted(image.count(severity), severity) for severity in Severity if image.count(severity)]
    nothing = "No new errors or warnings" if image.baseline else "No errors or warnings"
    parts = [f"{', '.join(counts) or nothing} in {counted(image.objects, 'ELF file')}"]
    if image.inherited:
        levels = Counter(finding.severity for finding in image.inherited)
        parts.append(", ".join(counted(number, level) for level, number in levels.items()) + " inherited")
    if image.ignored:
        parts.append(f"{len(image.ignored):,} ignored")
    if image.unchecked:
        parts.append(f"{counted(len(image.unchecked), 'file')} could not be checked")
    if image.hidden_notes:
        parts.append(f"{counted(image.hidden_notes, 'note')} hidden (--notes)")
    verdicts = [finding.verification.verdict for finding in image.findings if finding.verification]
    if verdicts:
        parts.append(
            "real loader: " + ", ".join(f"{verdicts.count(v)} {v}" for v in Verdict if v in verdicts)
        )
    fixes = [finding.fix.safe for finding in image.findings if finding.fix]
    if fixes:
        safe = counted(sum(fixes), "safe fix", "safe fixes")
        parts.append(f"{safe}, {len(fixes) - sum(fixes)} unsafe (imagelint fix)")
    return "; ".join(parts)


def add_fabric(page: Page, fabric: FabricReport, label: str = "") -> None:
    parts = [
        f"{name.partition('.so')[0]} {path}" for name, path in fabric.libraries.items() if name != "provider"
    ]
    parts = list({part.partition(" ")[2]: part for part in parts}.values())
    if fabric.problem:
        parts.append(f"not reachable: {fabric.problem}")
    page.add(", ".join(parts), label=f"{fabric.fabric}{label}:", indent=2)


def add_finding(page: Page, finding: Finding) -> None:
    # A long message reads better as what fails, and then why.
    headline, _, cause = finding.message.partition(": ")
    if len(finding.message) <= _LONGEST_HEADLINE:
        headline, cause = finding.message, ""
    page.add(headline, label=f"{finding.severity}[{finding.rule}]:", color=COLORS[finding.severity])
    if cause:
        page.add(cause, label="cause:", indent=2)
    if place := finding.location:
        page.add(_shortened(place.instruction), label=f"--> {place.file}:{place.line}:", indent=2)
    if finding.counts_because:
        page.add(finding.counts_because, label="counts because", indent=2)
    if finding.witness:
        page.add(finding.witness.error, label="loader:", indent=2)
    add_verification(page, finding.verification, "real loader", finding.witness)
    for chain in finding.chains:
        if chain.title:
            page.add(label=f"{chain.title}:", indent=2)
        for depth, link in enumerate(chain.links if len(chain.links) > 1 else ()):
            text = f"{link.path} [{link.via}]" + (f", {link.remark}" if link.remark else "")
            page.add(f"{BRANCH} {text}" if depth else text, indent=4 + 2 * max(depth - 1, 0), hang=3)
    search = finding.search if len(finding.chains) < 2 else []  # two chains already tell the story
    if search:
        page.add(label="searched in order:", indent=2)
    for number, stage in enumerate(search, 1):
        where = f"{stage.found}, {stage.outcome}" if stage.found else listing(stage.directories) or "none"
        page.add(f"{number}. {stage.stage}: {where}", indent=4, hang=3)
    for file in finding.files[:_MOST_LISTED]:
        _add_file(page, file)
    if finding.layer and all(file.layer != finding.layer for file in finding.files):
        page.add(layer_text(finding.layer), indent=2)
    others = finding.affected[1:]
    facts = {"why:": finding.why, "effect:": finding.effect, "also fails:": listing(others)}
    for label, text in facts.items():
        if text:
            page.add(text, label=label, indent=2)
    if finding.fix:
        _add_fix(page, finding.fix)
    elif finding.advice:
        page.add(finding.advice, label="fix:", indent=2)
    page.add(f"imagelint explain {finding.rule}; fingerprint {finding.fingerprint}", label="more:", indent=2)


def add_verification(
    page: Page, result: Verification | None, label: str, witness: Witness | None = None
) -> None:
    if result:
        text = "the same message" if witness and result.message == witness.error else result.message
        color = "green" if result.verdict is Verdict.CONFIRMED else "yellow"
        page.add(text, label=f"{label}, {result.verdict}:", indent=2, color=color)


def layer_text(layer: LayerRef) -> str:
    command = _shortened(layer.created_by)
    return f"layer {layer.number}" + (f": {command}" if command else "")


def _shortened(instruction: str) -> str:
    text = " ".join(instruction.split())
    return text[:150] + "..." * (len(text) > 150)


def _add_file(page: Page, file: FileRef) -> None:
    page.add(file.path, label=f"{file.part}:", indent=2)
    facts = [file.version, *file.packages, layer_text(file.layer) if file.layer else None]
    if any(facts):
        page.add("; ".join(filter(None, facts)), indent=4)


def _add_fix(page: Page, fix: FixSummary) -> None:
    safety = "safe" if fix.safe else f"unsafe: {'; '.join(fix.unsafe_because)}"
    page.add(fix.summary, label=f"fix ({safety}):", indent=2, color="green" if fix.safe else "yellow")
    most = _MOST_LISTED if len(fix.edits) <= _MOST_LISTED else 3
    add_edits(page, fix.edits[:most])
    if len(fix.edits) > most:
        page.add(f"and {len(fix.edits) - most} more; imagelint fix shows them all", indent=4)


def add_edits(page: Page, lines: list[str]) -> None:
    for line in lines:
        page.add(line, indent=4, color={"+": "green", "-": "red"}.get(line[:1]))
