"""The result of `fix`. These records are its JSON output, field for field."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from imagelint.errors import DestinationError
from imagelint.findings import FabricReport, Finding, FixSummary, Severity, Verdict, Verification
from imagelint.inspection import Inspection
from imagelint.repair.dockerfile import lines_to_paste
from imagelint.repair.edits import Change
from imagelint.repair.impact import NOTHING
from imagelint.repair.planner import Plan
from imagelint.repair.search import Solution
from imagelint.report.describe import describe
from imagelint.report.summarise import fabric_reports
from imagelint.rules.problem import listing


class Rebinding(msgspec.Struct):
    """A library that a fix exchanges for another."""

    old: str
    new: str
    users: list[str]


class Option(msgspec.Struct):
    summary: str
    reason: str


class Repair(msgspec.Struct, kw_only=True):
    finding: Finding
    fix: FixSummary | None
    remarks: list[str] = []
    rebindings: list[Rebinding] = []
    alternatives: list[Option] = []  # passed a first test, but ranked lower
    rejected: list[Option] = []
    verification: Verification | None = None  # that the witness passes in the repaired image


class FixReport(msgspec.Struct, kw_only=True):
    schema: int = 1
    source: str
    repaired: list[Repair]
    remaining: list[Repair]  # one that has a fix waits for --unsafe
    fabrics_before: list[FabricReport]
    fabrics_after: list[FabricReport]
    dockerfile: list[str]  # lines for the end of the image's own Dockerfile
    run_time_env: dict[str, str | None]  # variables that by themselves cure every error
    run_time_unsafe_because: list[str] = []
    written: list[str] = []
    cluster: str | None = None  # "enroot" or "apptainer", whose files have no Dockerfile

    @property
    def withheld(self) -> Verdict | None:
        """Tell why verification keeps the repairs from being written, if it does."""
        verdicts = {repair.verification.verdict for repair in self.repaired if repair.verification}
        return next((item for item in (Verdict.REFUTED, Verdict.COULD_NOT_RUN) if item in verdicts), None)

    @property
    def errors_remain(self) -> bool:
        return any(repair.finding.severity is Severity.ERROR for repair in self.remaining)


def describe_plan(inspection: Inspection, plan: Plan, run_time: Plan | None) -> FixReport:
    try:
        dockerfile = [] if inspection.image.cluster else lines_to_paste(inspection.image, plan.draft)
    except DestinationError as error:
        dockerfile = [f"# {error}"]
    return FixReport(
        source=inspection.image.source,
        repaired=[_repair(solution, inspection) for solution in plan.taken],
        remaining=[_repair(solution, inspection) for solution in plan.remaining],
        fabrics_before=fabric_reports(inspection.analysis),
        fabrics_after=fabric_reports(plan.draft.analysis),
        dockerfile=dockerfile,
        run_time_env=run_time.draft.env if run_time else {},
        run_time_unsafe_because=run_time.unsafe_because if run_time else [],
        cluster=inspection.image.cluster,
    )


def _repair(solution: Solution, inspection: Inspection) -> Repair:
    return Repair(
        finding=describe(solution.problem, replace(inspection, analysis=solution.draft.analysis)),
        fix=solution.summary(),
        remarks=[remark for step in solution.steps for remark in _remarks(step.change)],
        rebindings=list(_rebindings(solution)),
        alternatives=[Option(*verdict) for verdict in solution.alternatives],
        rejected=[Option(*verdict) for verdict in solution.rejected],
    )


def _remarks(change: Change) -> list[str]:
    tools = [f"these tools go on working with the surviving libraries: {listing(change.moved_tools, 50)}"]
    return [*change.remarks, *(tools if change.moved_tools else ())]


def _rebindings(solution: Solution) -> Iterator[Rebinding]:
    users: dict[tuple[str, str], dict[str, None]] = {}
    for step in solution.steps:
        for load, files in step.impact.changed.items():
            for old, new in files if load.subject.path not in step.change.files else ():
                if new != NOTHING:
                    users.setdefault((old, new), {})[load.subject.path] = None
    for (old, new), paths in sorted(users.items()):
        yield Rebinding(old, new, list(paths))
