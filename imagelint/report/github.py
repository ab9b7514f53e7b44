"""Workflow commands that GitHub Actions shows as annotations."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.findings import ImageReport, Report, Severity
from imagelint.report.ci import headline
from imagelint.report.page import counted
from imagelint.rules.problem import listing
from imagelint.text import printable


def render(report: Report) -> str:
    lines = [line for image in report.images for line in _annotations(image, report)]
    lines += (_command("warning", remark, title="imagelint") for remark in report.remarks)
    return "".join(lines)


def _annotations(image: ImageReport, report: Report) -> Iterator[str]:
    if image.error:
        yield _command("error", f"Not scanned: {image.error}", title="imagelint")
    for finding in image.findings:
        where: dict[str, object] = {}
        if place := finding.location:
            where = {"file": place.file, "line": place.line, "endLine": place.end_line}
        level = "notice" if finding.severity is Severity.NOTE else finding.severity.value
        yield _command(level, headline(finding, image, report), **where, title=f"imagelint {finding.rule}")
    if image.inherited:
        names = listing([f"{item.severity}[{item.rule}] {item.message}" for item in image.inherited])
        yield _command("notice", f"Inherited from {image.baseline}: {names}", title="imagelint")
    if image.unchecked:
        names = listing([item.path for item in image.unchecked])
        text = f"{counted(len(image.unchecked), 'file')} could not be checked: {names}"
        yield _command("warning", text, title="imagelint")
    yield from (_command("warning", remark, title="imagelint") for remark in image.remarks)


def _command(level: str, message: str, **properties: object) -> str:
    def escaped(value: object) -> str:
        return printable(str(value)).replace("%", "%25")

    pairs = (
        f"{key}={escaped(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{level} {','.join(pairs)}::{escaped(message)}\n"
