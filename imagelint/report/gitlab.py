"""GitLab's Code Quality report."""

from __future__ import annotations

import hashlib

from imagelint.findings import Finding, Report, Severity
from imagelint.report.ci import anchor, headline, named_images
from imagelint.report.formats import to_json

_SEVERITIES = {Severity.ERROR: "critical", Severity.WARNING: "minor", Severity.NOTE: "info"}


def _not_scanned(error: str) -> Finding:
    """The format has no other way to keep such an image from looking clean."""
    return Finding(
        rule="not-scanned",
        severity=Severity.ERROR,
        message=error,
        paths=[],
        layer=None,
        witness=None,
        fingerprint="",
    )


def render(report: Report) -> str:
    issues = []
    for name, image in named_images(report):
        for finding in [_not_scanned(image.error)] if image.error else image.findings:
            place = anchor(finding, image)
            # GitLab shows one entry for each fingerprint, even if two images or jobs report it.
            identity = (report.category, name if len(report.images) > 1 else "", finding.fingerprint)
            issues.append(
                {
                    "type": "issue",
                    "check_name": finding.rule,
                    "description": headline(finding, image, report),
                    "categories": ["Bug Risk"],
                    "fingerprint": hashlib.sha256(ascii(identity).encode()).hexdigest()[:32],
                    "severity": _SEVERITIES[finding.severity],
                    "location": {"path": place.file, "lines": {"begin": place.line, "end": place.end_line}},
                }
            )
    return to_json(issues)
