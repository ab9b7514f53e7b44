"""What the reports for CI systems share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath

from imagelint.findings import Finding, ImageReport, Location, Report
from imagelint.image.reference import parse_if_valid
from imagelint.image.sources import PATH_KINDS, split_prefix
from imagelint.report.page import Page
from imagelint.report.text import add_finding
from imagelint.text import printable


def untagged(image: ImageReport) -> str:
    """Name an image in a way that outlives its tag and its kind of source."""
    kind, place = split_prefix(image.source)
    reference = None if kind in PATH_KINDS else parse_if_valid(place)
    return re.sub(r"(:[^/@]*)?(@.*)?$", "", reference.familiar, count=1) if reference else place


def named_images(report: Report) -> Iterator[tuple[str, ImageReport]]:
    """Give each image a name that no other in the report has, and that is the same in the next run."""
    plain = [untagged(image) for image in report.images]
    sources = [image.source for image in report.images]
    for position, (name, image) in enumerate(zip(plain, report.images, strict=True)):
        repeats = sources[:position].count(image.source)
        yield (name if plain.count(name) == 1 else image.source + f" ({repeats + 1})" * bool(repeats)), image


def anchor(finding: Finding, image: ImageReport) -> Location:
    """Return a place for formats that cannot do without one. It is a line only if one was blamed."""
    file = image.dockerfile or PurePath(untagged(image)).name or "image"
    return finding.location or Location(file, 1, 1, 2, "")


def headline(finding: Finding, image: ImageReport, report: Report) -> str:
    parts = [
        f"{image.source}: {finding.message}" if len(report.images) > 1 else finding.message,
        f"Loader: {finding.witness.error}" if finding.witness else "",
        finding.counts_because and f"It counts because {finding.counts_because}",
        f"Fix: {finding.fix.summary}" if finding.fix else finding.advice and f"Fix: {finding.advice}",
        "No instruction could be blamed" if image.dockerfile and not finding.location else "",
    ]
    return printable(". ".join(filter(None, parts)))


def details(finding: Finding) -> str:
    page = Page(width=110)
    add_finding(page, finding)
    return str(page)
