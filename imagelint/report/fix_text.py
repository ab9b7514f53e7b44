"""A plan for a person at a terminal."""

from __future__ import annotations

import shlex

from imagelint.findings import Severity, Verdict
from imagelint.repair.outcome import FixReport, Option, Repair
from imagelint.report.page import Page, counted
from imagelint.report.text import COLORS, add_edits, add_fabric, add_verification
from imagelint.rules.problem import listing, name_of

_MOST_ALTERNATIVES = 3
_MOST_REBINDINGS = 8


def render_fix(report: FixReport, *, color: bool = False) -> str:
    page = Page(color=color)
    status = "planned" if report.withheld else "repaired"
    for repair in report.repaired:
        page.add(
            repair.finding.message,
            label=f"{status} {repair.finding.severity}[{repair.finding.rule}]:",
            color="yellow" if report.withheld else "green",
        )
        _add_repair(page, repair, "fix")
    for repair in report.remaining:
        finding = repair.finding
        page.add(
            finding.message,
            label=f"remaining {finding.severity}[{finding.rule}]:",
            color=COLORS[finding.severity],
        )
        if repair.fix is None:
            page.add(finding.advice, label="nothing in the image repairs this:", indent=2)
        _add_repair(page, repair, "with --unsafe")
    if report.withheld:
        outcome = "refuted" if report.withheld is Verdict.REFUTED else "could not confirm"
        page.add(f"The real loader {outcome} the repair, so nothing was written.", color="red")
        return str(page)
    if report.repaired and report.fabrics_before:
        _add_fabrics(page, report)
    if report.dockerfile:
        page.add(label="To repair it in your own Dockerfile, add at the end:")
        for line in report.dockerfile:
            page.add_verbatim(line)
        page.gap()
    if report.cluster and report.repaired and not report.written:
        recipe = "script" if report.cluster == "enroot" else "definition file"
        page.add(f"--context DIR writes a {recipe} that makes the repaired image without root.")
        page.gap()
    if report.run_time_env:
        _add_run_time_settings(page, report)
    for line in report.written:
        page.add(line, wrap=False)
    page.add(_tally(report), color="red" if report.errors_remain else "green")
    return str(page)


def _add_repair(page: Page, repair: Repair, label: str) -> None:
    if fix := repair.fix:
        safety = "safe" if fix.safe else f"unsafe: {'; '.join(fix.unsafe_because)}"
        page.add(fix.summary, label=f"{label} ({safety}):", indent=2)
        add_edits(page, fix.edits)
    add_verification(page, repair.finding.verification, "real loader on the fault")
    add_verification(page, repair.verification, "real loader on the repair")
    for remark in repair.remarks:
        page.add(remark, indent=4)
    if repair.rebindings:
        page.add(label="what changes for whom:", indent=2)
    for item in repair.rebindings[:_MOST_REBINDINGS]:
        page.add(f"{listing(list(map(name_of, item.users)))}: {item.new} in place of {item.old}", indent=4)
    if (rest := len(repair.rebindings) - _MOST_REBINDINGS) > 0:
        page.add(
            f"and {counted(rest, 'more library', 'more libraries')}; --format json lists them all", indent=4
        )
    _add_options(page, "alternatives:", repair.alternatives[:_MOST_ALTERNATIVES])
    _add_options(page, "rejected:", repair.rejected)
    page.gap()


def _add_options(page: Page, label: str, options: list[Option]) -> None:
    """List options, with those that share a reason together."""
    by_reason: dict[str, list[str]] = {}
    for option in options:
        by_reason.setdefault(option.reason, []).append(option.summary)
    if by_reason:
        page.add(label=label, indent=2)
    for reason, summaries in by_reason.items():
        for summary in summaries:
            page.add(f"* {summary}", indent=4)
        page.add(reason, indent=8)


def _add_fabrics(page: Page, report: FixReport) -> None:
    page.add(label="fabrics, when nothing else has loaded first:")
    after = {fabric.fabric: fabric for fabric in report.fabrics_after}
    for fabric in report.fabrics_before:
        is_same = after.get(fabric.fabric) == fabric
        add_fabric(page, fabric, ", before and after" if is_same else ", before")
        if not is_same and fabric.fabric in after:
            add_fabric(page, after[fabric.fabric], ", after")
    page.gap()


def _add_run_time_settings(page: Page, report: FixReport) -> None:
    env = {name: value or "" for name, value in sorted(report.run_time_env.items())}
    options = [shlex.quote(f"{name}={value}") for name, value in env.items()]
    assignments = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
    page.add(label="Or, without rebuilding, set at run time:")
    if report.run_time_unsafe_because:
        page.add("; ".join(report.run_time_unsafe_because), label="unsafe:", indent=2)
    if report.cluster is None:
        page.add_verbatim(f"docker run -e {' -e '.join(options)} IMAGE")
    elif report.cluster == "enroot":
        page.add_verbatim(f"enroot start --env {' --env '.join(options)} IMAGE")
    elif any(set(value) & set('=$`"\\') for value in env.values()):  # --env would split or evaluate these
        variables = " ".join(f"APPTAINERENV_{item}" for item in assignments)
        page.add_verbatim(f"{variables} apptainer run --nv --no-eval IMAGE")
    else:
        page.add_verbatim(f"apptainer run --nv --env {' --env '.join(options)} IMAGE")
    if report.cluster != "apptainer":
        # Under pyxis the image's value wins unless the variable is named. With --export=ALL,NAME=VALUE
        # the value in the user's shell would win.
        page.add_verbatim(
            f"{' '.join(assignments)} srun --container-env={','.join(env)} --container-image=IMAGE"
        )
    page.gap()


def _tally(report: FixReport) -> str:
    if not (report.repaired or report.remaining):
        return "Nothing to repair."
    errors = sum(repair.finding.severity is Severity.ERROR for repair in report.remaining)
    parts = [
        f"{counted(len(report.repaired), 'finding')} {'repaired' if report.written else 'can be repaired'}"
    ]
    parts.append(
        f"{counted(errors, 'error')} and {counted(len(report.remaining) - errors, 'warning')} remain"
    )
    if held := sum(repair.fix is not None for repair in report.remaining):
        parts.append(f"--unsafe repairs {held} more")
    if not report.written:
        how = " (--context)" if report.cluster else " (--to, --context)"
        parts.append("nothing was written" + how * bool(report.repaired))
    return "; ".join(parts) + "."
