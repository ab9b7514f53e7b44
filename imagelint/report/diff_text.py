"""The result of `diff`, for a person at a terminal."""

from __future__ import annotations

from imagelint.findings import FileRef
from imagelint.gate.compare import Change, DiffReport
from imagelint.report.page import Page, counted
from imagelint.report.text import add_briefly, add_finding, add_ignored, add_remarks, layer_text
from imagelint.rules.problem import listing

_MOST_CHANGES = 30


def render_diff(report: DiffReport, *, color: bool = False) -> str:
    page = Page(color=color)
    if report.gained:
        page.add(label=f"gained in {report.new}:")
    for finding in report.gained:
        add_finding(page, finding)
        page.gap()
    add_briefly(page, f"lost since {report.old}:", report.lost)
    add_briefly(page, "in both:", report.unchanged)
    add_ignored(page, report.ignored)
    if report.libraries:
        page.add(label="libraries that now resolve to another file or version:")
    for change in report.libraries[:_MOST_CHANGES]:
        _add_change(page, change)
    if (rest := len(report.libraries) - _MOST_CHANGES) > 0:
        page.add(f"and {rest:,} more; --format json lists them all", indent=2)
    page.gap()
    add_remarks(page, report.remarks)
    parts = [
        f"{counted(len(report.gained), 'finding')} gained, {len(report.lost):,} lost",
        f"{len(report.unchanged):,} in both",
        report.ignored and f"{len(report.ignored):,} ignored",
        f"{counted(len(report.libraries), 'library', 'libraries')} changed",
        report.unchecked and f"{counted(len(report.unchecked), 'file')} could not be checked",
    ]
    is_clean = not (report.gained or report.unchecked)
    page.add(
        "; ".join(part for part in parts if isinstance(part, str)),
        color="red" if report.failed else "green" if is_clean else "yellow",
    )
    return str(page)


def _add_change(page: Page, change: Change) -> None:
    page.add(f"for {listing(change.users, 1)}", label=change.name, indent=2)
    page.add(f"- {_file(change.old)}", indent=4, color="red")
    page.add(f"+ {_file(change.new)} [{change.via}]", indent=4, color="green")
    if cause := layer_text(change.layer) if change.layer else change.setting:
        page.add(cause, indent=4)


def _file(file: FileRef) -> str:
    facts = "; ".join(filter(None, (file.version, *file.packages)))
    return f"{file.path} ({facts})" if facts else file.path
