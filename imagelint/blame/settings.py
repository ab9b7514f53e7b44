"""Follows one entry of a variable through an image's history."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from imagelint.blame.history import Step
from imagelint.findings import Setting
from imagelint.rootfs.tree import Tree, split


def changer(steps: Sequence[Step], setting: Setting, rival_files: Iterable[str], tree: Tree) -> Step | None:
    """Return the last ENV that added an entry, dropped it, or let it overtake the directory of a rival."""

    def real(entry: str) -> str:
        return (entry.startswith("/") and tree.directory(entry)) or entry.rstrip("/")

    entry = real(setting.entry)
    rivals = {real(split(path)[0]) for path in rival_files}
    found = None
    before: list[str] = []
    for step in steps:
        if (value := step.value_of(setting.variable)) is None:
            continue
        after = [real(item) for item in (*re.split("[:; ]", value), value)] if value else []
        if entry in before and entry in after:
            overtaken = set(before[: before.index(entry)]) - set(after[: after.index(entry)])
            found = step if overtaken & rivals else found
        elif entry in before or entry in after:
            found = step
        before = after
    return found
