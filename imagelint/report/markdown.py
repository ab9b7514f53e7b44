"""Markdown for a job summary or a comment.

Foreign text is always set as code. Escaping would not stop a forge from making links and mentions of it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagelint.findings import Finding, ImageReport, Report
from imagelint.report.ci import details
from imagelint.report.text import tally
from imagelint.text import printable

_ROOM = 60_000  # GitHub takes 65,536 characters in a comment
_MOST_LISTED = 20


def render(report: Report) -> str:
    failed = report.failed or any(image.error for image in report.images)
    blocks = [f"## imagelint {'failed' if failed else 'passed'}"]
    blocks += (f"> {_code(remark)}" for remark in report.remarks[:_MOST_LISTED])
    room = (_ROOM - sum(map(len, blocks))) // max(len(report.images), 1)
    for image in report.images:
        blocks += [f"### {_code(image.source)}", f"{tally(image)}."]
        left = room - len(blocks[-1]) - len(blocks[-2]) - 100
        for block in _blocks(image):
            if (left := left - len(block) - 2) < 0:
                blocks.append("The rest does not fit here. The JSON report has it all.")
                break
            blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def _blocks(image: ImageReport) -> Iterator[str]:
    yield from (f"> {_code(remark)}" for remark in (image.error, *image.remarks) if remark)
    for finding in image.findings:
        text = details(finding)
        fence = _ticks(text, 3)
        yield _title(finding)
        yield f"<details><summary>Details</summary>\n\n{fence}text\n{text}{fence}\n\n</details>"
    lists = {
        f"Inherited from {_code(image.baseline or '')}": list(map(_title, image.inherited)),
        "Ignored": [f"{_title(item.finding)}, because {_code(item.reason)}" for item in image.ignored],
        "Could not be checked": [_code(f"{item.path}: {item.reason}") for item in image.unchecked],
    }
    for title, items in lists.items():
        if items:
            rest = [f"and {len(items) - _MOST_LISTED:,} more"] * (len(items) > _MOST_LISTED)
            yield f"{title}:\n\n" + "\n".join(f"- {item}" for item in (*items[:_MOST_LISTED], *rest))


def _title(finding: Finding) -> str:
    place = finding.location
    where = f" at {_code(f'{place.file}:{place.line}')}" if place else ""
    return f"**{finding.severity}** {_code(finding.rule)}{where}: {_code(finding.message)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = printable(text)
    ticks, space = _ticks(text, 1), " " * ("`" in text or not text)
    return f"{ticks}{space}{text}{space}{ticks}"
