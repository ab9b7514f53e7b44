"""What was already wrong, and which findings are therefore not new."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import msgspec

from imagelint.errors import ConfigError, SourceError
from imagelint.findings import Finding, ImageReport, Report, Severity
from imagelint.inspection import inspect_source
from imagelint.options import Options
from imagelint.report.ci import untagged
from imagelint.report.summarise import summarise
from imagelint.rules.problem import listing

MAX_REPORT_BYTES = 256 << 20
# What a rebuild changes in a path: release numbers, and the hash that auditwheel puts in a name.
_VOLATILE = re.compile(r"\d+(?:\.\d+)+|(?<=-)[0-9a-f]{8}(?=[.-])|(?<=cpython-)\d+")


@dataclass(frozen=True)
class Baseline:
    name: str
    images: Sequence[ImageReport]
    is_base: bool = False  # it is the image that the Dockerfile starts from

    def counterpart(self, report: ImageReport) -> ImageReport | None:
        """Return the earlier form of an image. Among several, another image's findings excuse nothing."""
        if len(self.images) == 1:
            return self.images[0]
        layers = {layer.diff_id for layer in report.layers} - {None}

        def likeness(earlier: ImageReport) -> tuple[bool, bool, int, float]:
            shared = len(layers.intersection(layer.diff_id for layer in earlier.layers))
            spelling = SequenceMatcher(None, earlier.source, report.source).ratio()
            return spelling == 1, untagged(earlier) == untagged(report), shared, spelling

        best = max(self.images, key=likeness)
        return best if any(likeness(best)[:3]) else None

    def set_aside_inherited(self, report: ImageReport, severities: Mapping[str, Severity]) -> None:
        earlier = self.counterpart(report)
        if earlier is None:
            report.remarks.append(
                f"the baseline {self.name} has no image like this one, so every finding is new"
            )
            return
        report.baseline = self.name if len(self.images) == 1 else f"{earlier.source} in {self.name}"
        known: dict[str, list[Finding]] = {}
        for finding in (*earlier.findings, *earlier.inherited):
            known.setdefault(finding.fingerprint, []).append(finding)
        is_rebuilt = not _starts_with(report, earlier)
        kept: list[Finding] = []
        for finding in report.findings:
            if before := known.get(finding.fingerprint):
                finding.counts_because = _how_it_worsened(finding, before, severities, is_rebuilt)
                finding.inherited = not finding.counts_because
            if finding.inherited and finding.demanded_by and finding.severity is Severity.ERROR:
                finding.counts_because = (
                    f"the policy {finding.demanded_by} demands what it breaks, inherited or not"
                )
            (report.inherited if before and not finding.counts_because else kept).append(finding)
        report.findings = kept


def steady(path: str) -> str:
    """Return a path without the parts that a rebuild may change."""
    return _VOLATILE.sub("#", path)


def _starts_with(report: ImageReport, base: ImageReport) -> bool:
    """Tell whether an image has all the layers of another at its bottom."""
    mine, theirs = ([layer.diff_id for layer in image.layers] for image in (report, base))
    return None not in theirs and mine[: len(theirs)] == theirs


def _how_it_worsened(
    finding: Finding, before: list[Finding], severities: Mapping[str, Severity], is_rebuilt: bool
) -> str:
    key = steady if is_rebuilt else str
    was = severities.get(finding.rule) or max(
        (item.severity for item in before), key=lambda level: level.weight
    )
    if finding.severity.weight > was.weight:
        return f"it was only a {was} in the baseline"
    failed = {key(path) for item in before for path in item.affected}
    if victims := [path for path in finding.affected if key(path) not in failed]:
        finding.newly_affected = victims
        return f"the baseline has this cause, but now it also breaks {listing(victims)}"
    return ""


def load_baseline(source: str | os.PathLike[str], options: Options, *, notes: bool = False) -> Baseline:
    """Read an earlier JSON report, or scan another image with the same options."""
    name = os.fspath(source)
    try:
        if _is_report(name):
            return Baseline(name, _read_report(name).images)
        with inspect_source(name, options) as inspection:
            return Baseline(inspection.image.source, [summarise(inspection, notes=notes, fixes=False)])
    except OSError as error:
        raise ConfigError(f"baseline {name}: {error.strerror or error}") from None
    except SourceError as error:
        raise type(error)(f"baseline {error}") from None


def _is_report(name: str) -> bool:
    if not os.path.isfile(name):  # a pipe, as in <(git show main:report.json), cannot hold an image
        return not os.path.isdir(name) and (os.path.exists(name) or name.lower().endswith(".json"))
    with open(name, "rb") as file:
        head = file.read(512)
    return name.lower().endswith(".json") or (b"ustar" not in head and b"{" in head[:8]) or not head.strip()


def _read_report(name: str) -> Report:
    with open(name, "rb") as file:
        data = file.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise ConfigError(f"baseline {name}: larger than {MAX_REPORT_BYTES >> 20} MB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"baseline {name}: {f'not valid JSON: {error}' if data.strip() else 'empty'}"
        ) from None
    try:
        report = msgspec.convert(document, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(
            f"baseline {name}: not a report of `imagelint scan --format json`: {error}"
        ) from None
    if report.schema != 1:
        raise ConfigError(f"baseline {name}: its schema is {report.schema}, and this release reads schema 1")
    if all(image.error for image in report.images):
        raise ConfigError(f"baseline {name}: it describes no image that could be scanned")
    return report
