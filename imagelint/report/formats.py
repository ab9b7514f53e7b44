"""The formats that a scan can be written in."""

from __future__ import annotations

import re
from importlib import import_module

import msgspec

from imagelint.findings import Report

# JSON allows these in a string, but a terminal or a CI runner that is shown them would act on them.
_ACTIVE = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]|#(?=#(?:vso)?\[)")


def to_json(record: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(record)).decode() + "\n"
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def render(name: str, report: Report, *, color: bool = False) -> str:
    if name == "json":
        return to_json(report)
    if name == "html":
        from imagelint.report.html.document import render_html

        return render_html(report)
    if name != "text":
        return str(import_module(f"{__package__}.{name}").render(report))
    from imagelint.report.text import render_text

    return render_text(report, color=color)
