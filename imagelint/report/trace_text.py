"""A trace for a person at a terminal."""

from __future__ import annotations

from imagelint.report.page import Page
from imagelint.trace import Trace, TracedObject


def render_trace(trace: Trace, *, color: bool = False) -> str:
    page = Page(color=color)
    for number, step in enumerate(trace.steps):
        page.add(step.request, label="dlopen" if number else "start")
        shown: set[str] = set()
        for item in (*step.loaded, *step.rolled_back):
            page.add(f"{item.path} [{_reason(item)}]", indent=2, hang=4)
            for name in [name for name in item.reuses if name not in shown]:
                shown.add(name)
                page.add(f"{name} is already loaded: {item.reuses[name]}", indent=6)
        if not (step.loaded or step.error):
            page.add("already loaded", indent=2)
        for warning in step.warnings:
            page.add(warning, label="warning:", indent=2, color="yellow")
        if step.error:
            page.add(step.error, label="error:", indent=2, color="red")
            for stage in step.search:
                page.add(
                    f"searched {stage.stage}: {stage.found or ', '.join(stage.directories) or 'nothing'}",
                    indent=4,
                )
            if number and step.rolled_back:
                page.add("all that this step loaded is unloaded again", indent=2)
        page.gap()
    return str(page)


def _reason(item: TracedObject) -> str:
    via = f"{item.via} of {item.path_owner.rpartition('/')[2]}" if item.path_owner else item.via
    return f"{via}, for {item.needed_by.rpartition('/')[2]}" if item.needed_by else via
