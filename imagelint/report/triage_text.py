"""A triage for a person at a terminal."""

from __future__ import annotations

from imagelint.report.page import Page, counted
from imagelint.report.text import add_finding
from imagelint.triage.causes import Cause, Triage
from imagelint.triage.search import MOST_COUNTED

_MOST_SHOWN = 5
_KINDS = {"aftermath": "followed:", "unexplained": "unexplained:", "remark": "seen:"}


def render_triage(triage: Triage, *, color: bool = False) -> str:
    page = Page(color=color)
    if not triage.causes:
        page.add(label=f"No known cause in {counted(triage.lines, 'line')}.")
    shown: set[str] = set()
    for number, cause in enumerate(triage.causes[:_MOST_SHOWN]):
        _add_cause(page, cause, is_root=not number)
        if cause.finding and cause.finding.fingerprint not in shown:
            shown.add(cause.finding.fingerprint)
            page.gap()
            add_finding(page, cause.finding)
        page.gap()
    if (rest := len(triage.causes) - _MOST_SHOWN) > 0:
        page.add(f"and {rest} more; --format json lists them")
        page.gap()
    for item in triage.observations:
        page.add(f"{item.message} ({_place(item.line, item.count)})", label=_KINDS[item.kind])
    if any(item.kind == "unexplained" for item in triage.observations):
        page.add(
            "Such errors usually follow another. Read the lines before the first, and the other nodes' logs.",
            hang=0,
        )
    page.gap()
    if triage.image:
        page.add(triage.image, hang=0)
    elif any(cause.category == "library-conflict" and not cause.image for cause in triage.causes):
        page.add("Add --image SOURCE to find the file at fault, and a fix.", hang=0)
    return str(page)


def _add_cause(page: Page, cause: Cause, *, is_root: bool) -> None:
    title = "second matter" if not is_root else "minor cause" if cause.weight == "minor" else "root cause"
    page.add(cause.message, label=f"{title}[{cause.category}]:", color="red" if is_root else "yellow")
    page.add(cause.text, label=f"{_place(cause.line, cause.count)}:", indent=2)
    page.add(cause.advice, label="advice:", indent=2)
    if cause.image:
        page.add(cause.image, label="image:", indent=2)


def _place(line: int, count: int) -> str:
    if count >= MOST_COUNTED:
        return f"line {line} and many more"
    return f"line {line}" + f" and {count - 1} more" * (count > 1)
