"""The formats that a scan can be written in."""

from __future__ import annotations

import msgspec

from imagelint.findings import Report


def to_json(record: object) -> str:
    return msgspec.json.format(msgspec.json.encode(record)).decode() + "\n"


def render(name: str, report: Report, *, color: bool = False) -> str:
    if name == "json":
        return to_json(report)
    if name == "html":
        from imagelint.report.html.document import render_html

        return render_html(report)
    from imagelint.report.text import render_text

    return render_text(report, color=color)
