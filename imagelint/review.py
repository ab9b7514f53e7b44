"""Takes one source all the way to its finished report."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from imagelint.config import Config
from imagelint.findings import Finding, ImageReport, Report, Severity
from imagelint.inspection import Inspection, inspect_source
from imagelint.options import Options
from imagelint.report.summarise import add_fixes, summarise

if TYPE_CHECKING:
    from imagelint.blame.dockerfile import Dockerfile
    from imagelint.gate.baseline import Baseline
    from imagelint.verify.verifier import Verifier


@dataclass(frozen=True)
class Review:
    """What decides how an image's findings are reported. One review serves every source of a run."""

    config: Config = field(default_factory=Config)
    notes: bool = False
    baseline: Baseline | None = None
    dockerfile: Dockerfile | None = None
    verifier: Verifier | None = None

    def of_source(self, source: str | os.PathLike[str], options: Options) -> ImageReport:
        with inspect_source(source, options) as inspection:
            report = self.of_inspection(inspection)
            if self.verifier:
                self.verifier.check_findings(inspection, report.findings)
            return report

    def of_inspection(self, inspection: Inspection) -> ImageReport:
        """Afterwards `findings` holds only what counts: nothing ignored, and nothing inherited."""
        severities = self.config.rule_severities
        report = summarise(inspection, notes=self.notes, fixes=False, severities=severities)
        self.config.set_aside_ignored(report)
        if self.baseline:
            self.baseline.set_aside_inherited(report, severities)
        add_fixes(inspection, report.findings)
        if self.dockerfile:
            from imagelint.blame.locate import blame

            blame(report, inspection, self.dockerfile, on_base=bool(self.baseline and self.baseline.is_base))
        return report

    @property
    def needs_earlier_notes(self) -> bool:
        """Tell whether a baseline's notes could have a counterpart among the findings."""
        return self.notes or bool(self.config.severities)

    def shown(self, findings: list[Finding]) -> list[Finding]:
        """Return those of an earlier image's findings that this review would show."""
        levels = self.config.rule_severities
        return [
            item
            for item in findings
            if self.notes or levels.get(item.rule, item.severity) is not Severity.NOTE
        ]

    def gather(self, images: list[ImageReport], fail_on: str) -> Report:
        return Report(images=images, remarks=list(self.config.stale_ignores(images)), fail_on=fail_on)


def prepare_review(
    config: Config,
    options: Options,
    *,
    notes: bool = False,
    baseline: str | os.PathLike[str] | None = None,
    dockerfile: str | os.PathLike[str] | None = None,
    verify: Sequence[str | os.PathLike[str]] = (),
) -> Review:
    """`verify` names the sources whose witnesses are to be replayed."""
    review = Review(config, notes)
    if dockerfile is not None:
        from imagelint.blame.dockerfile import read_dockerfile

        review = replace(review, dockerfile=read_dockerfile(dockerfile))
    if verify:
        from imagelint.verify.verifier import Verifier

        review = replace(review, verifier=Verifier(verify))
    if baseline is not None:
        from imagelint.gate.baseline import load_baseline

        review = replace(review, baseline=load_baseline(baseline, options, notes=review.needs_earlier_notes))
    return review
