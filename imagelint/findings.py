"""The results of a scan. These records are the JSON report, field for field."""

from __future__ import annotations

from datetime import date
from enum import StrEnum

import msgspec


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def weight(self) -> int:
        return ("note", "warning", "error").index(self)

    def at_most(self, limit: Severity) -> Severity:
        return self if self.weight <= limit.weight else limit


class Witness(msgspec.Struct, frozen=True):
    """A short load sequence that the real loader fails on."""

    program: str
    scenario: str
    env: dict[str, str]  # the loader's variables, to set on top of the image's own
    dlopen: list[str]  # each NAME[:global][:lazy]
    error: str


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    COULD_NOT_RUN = "could not run"


class Verification(msgspec.Struct, frozen=True):
    """What the image's real loader made of a prediction."""

    verdict: Verdict
    message: str  # the loader's own, or else what happened


class LayerRef(msgspec.Struct, frozen=True):
    number: int  # from 1, the base first
    diff_id: str | None  # unlike the digest, the same from every kind of source
    created_by: str


class FileRef(msgspec.Struct, frozen=True):
    """A file that has a part in a finding."""

    path: str
    part: str
    version: str | None
    packages: list[str]
    layer: LayerRef | None


class Link(msgspec.Struct, frozen=True):
    path: str
    via: str  # how the loader found it
    remark: str = ""


class Chain(msgspec.Struct, frozen=True):
    """Objects that each load the next."""

    title: str
    links: list[Link]


class SearchStage(msgspec.Struct, frozen=True):
    stage: str
    directories: list[str]
    found: str | None
    outcome: str


class Setting(msgspec.Struct, frozen=True):
    """An environment variable, or one entry of it, that has a part in a finding."""

    variable: str
    entry: str


class FixSummary(msgspec.Struct, frozen=True):
    summary: str
    safe: bool
    edits: list[str]
    unsafe_because: list[str] = []


class Location(msgspec.Struct, frozen=True):
    """A Dockerfile instruction."""

    file: str
    line: int
    end_line: int
    end_column: int  # one past the last character
    instruction: str


class Finding(msgspec.Struct, kw_only=True):
    rule: str
    severity: Severity
    message: str
    paths: list[str]
    layer: LayerRef | None  # the one that completed the cause
    witness: Witness | None
    fingerprint: str
    why: str = ""
    effect: str = ""
    advice: str = ""
    chains: list[Chain] = []
    search: list[SearchStage] = []
    files: list[FileRef] = []
    settings: list[Setting] = []
    affected: list[str] = []  # everything that fails from this cause
    demanded_by: str | None = None  # a target policy that needs what fails
    fix: FixSummary | None = None
    verification: Verification | None = None  # of the witness, under --verify
    location: Location | None = None  # the instruction that completed the cause
    inherited: bool = False  # the baseline has it, and it got no worse
    counts_because: str = ""  # why it is reported although the baseline has it
    newly_affected: list[str] = []  # the part of `affected` that did not fail in the baseline


class Ignored(msgspec.Struct):
    finding: Finding
    reason: str
    expires: date | None = None


class Unchecked(msgspec.Struct, frozen=True):
    path: str
    reason: str


class FabricReport(msgspec.Struct, frozen=True):
    """What NCCL gets on the way to one fabric, when nothing else has loaded first."""

    fabric: str
    origin: str
    libraries: dict[str, str]
    problem: str | None


class LayerInfo(msgspec.Struct, frozen=True):
    digest: str | None
    diff_id: str | None
    created_by: str


class ImageReport(msgspec.Struct, kw_only=True):
    source: str
    objects: int  # ELF files read
    findings: list[Finding]
    unchecked: list[Unchecked]
    hidden_notes: int = 0
    assumptions: list[str] = []
    fabrics: list[FabricReport] = []
    layers: list[LayerInfo] = []
    baseline: str | None = None  # what the image was compared with
    inherited: list[Finding] = []  # the baseline has these too, so they are not among `findings`
    ignored: list[Ignored] = []  # nor are those that the configuration ignores
    dockerfile: str | None = None
    remarks: list[str] = []  # such as a history that does not match the Dockerfile
    error: str | None = None  # why the image could not be scanned, in a run of several

    def count(self, severity: Severity) -> int:
        return sum(finding.severity is severity for finding in self.findings)


class Report(msgspec.Struct, kw_only=True):
    schema: int = 1
    images: list[ImageReport]
    remarks: list[str] = []  # unused and expired ignores
    fail_on: str = "error"
    category: str | None = None  # tells this run from others of the same pipeline

    def fails(self, finding: Finding) -> bool:
        return self.fail_on != "never" and finding.severity.weight >= Severity(self.fail_on).weight

    @property
    def failed(self) -> bool:
        return any(self.fails(finding) for image in self.images for finding in image.findings)
