"""SARIF 2.1.0, as GitHub code scanning reads it."""

from __future__ import annotations

import hashlib
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from imagelint.findings import Finding, ImageReport, Report
from imagelint.report.ci import anchor, headline, named_images
from imagelint.report.formats import to_json
from imagelint.rules.registry import page, summary
from imagelint.text import printable
from imagelint.version import __version__

_MOST_RUNS = 20
_MOST_RESULTS = 25_000
_LONGEST_DESCRIPTION = 1024


def render(report: Report) -> str:
    named = list(named_images(report))
    if len(named) > _MOST_RUNS:
        runs = [_run(report.category or "images", named, report)]
    elif report.category and len(named) == 1:
        runs = [_run(report.category, named, report)]
    else:
        runs = [_run("/".join(filter(None, (report.category, item[0]))), [item], report) for item in named]
    return to_json(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": runs}
    )


def _run(category: str, images: list[tuple[str, ImageReport]], report: Report) -> dict[str, Any]:
    # GitHub would open an alert for an inherited or ignored finding, however marked, so none is listed.
    found = [(name, image, finding) for name, image in images for finding in image.findings]
    found = sorted(found, key=lambda item: -item[2].severity.weight)[:_MOST_RESULTS]
    rules = sorted({finding.rule for _, _, finding in found})
    notices = [*report.remarks]
    for _, image in images:
        notices += (*image.remarks, *(f"unchecked: {item.path}: {item.reason}" for item in image.unchecked))
    notifications = [{"level": "warning", "message": _message(text)} for text in notices]
    failures = [{"level": "error", "message": _message(image.error)} for _, image in images if image.error]
    return {
        "tool": {"driver": {"name": "imagelint", "version": __version__, "rules": list(map(_rule, rules))}},
        "automationDetails": {"id": f"imagelint/{printable(category).strip('/')}/"},
        "invocations": [
            {
                "executionSuccessful": not failures,
                "toolExecutionNotifications": [*failures, *notifications],
            }
        ],
        "results": [
            _result(finding, image, report, name if len(images) > 1 else "")
            | {"ruleIndex": rules.index(finding.rule)}
            for name, image, finding in found
        ],
    }


def _rule(rule: str) -> dict[str, Any]:
    paragraphs = [" ".join(paragraph.split()) for paragraph in page(rule).split("\n\n")]
    return {
        "id": rule,
        "name": rule.title().replace("-", ""),
        "shortDescription": {"text": summary(rule)},
        "fullDescription": {"text": " ".join(paragraphs[:2])[:_LONGEST_DESCRIPTION]},
        "help": {"text": page(rule), "markdown": page(rule)},
        "properties": {"tags": ["reliability", "containers"]},
    }


def _result(finding: Finding, image: ImageReport, report: Report, among_others: str) -> dict[str, Any]:
    place = anchor(finding, image)
    path = PurePath(place.file)
    mark = finding.fingerprint
    if among_others:
        mark = hashlib.sha256(ascii((among_others, mark)).encode()).hexdigest()[:16]
    return {
        "ruleId": finding.rule,
        "level": finding.severity.value,
        "message": _message(headline(finding, image, report)),
        "locations": [
            {
                "physicalLocation": {
                    "artifactLocation": {"uri": path.as_uri() if path.is_absolute() else quote(place.file)},
                    "region": {
                        "startLine": place.line,
                        "startColumn": 1,
                        "endLine": place.end_line,
                        "endColumn": place.end_column,
                    },
                }
            }
        ],
        "partialFingerprints": {"primaryLocationLineHash": f"{mark}:1"},
        "properties": {"image": image.source, "paths": finding.paths},
    }


def _message(text: str) -> dict[str, str]:
    """In a message, brackets make a link and braces a placeholder."""
    return {"text": re.sub(r"[\\\[\]<]", r"\\\g<0>", printable(text)).replace("{", "{{").replace("}", "}}")}
