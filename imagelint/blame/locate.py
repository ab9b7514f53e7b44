"""Decides which step of a build completed the cause of each finding."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from imagelint.analysis.scenario import watched_variables
from imagelint.blame.dockerfile import Dockerfile
from imagelint.blame.history import Alignment, Mismatch, Step, align
from imagelint.blame.settings import changer
from imagelint.findings import Finding, ImageReport, Location, Setting
from imagelint.image import documents
from imagelint.image.model import Image
from imagelint.inspection import Inspection
from imagelint.loader.ldcache import CACHE_PATH
from imagelint.loader.model import Via
from imagelint.rootfs.tree import split


def blame(report: ImageReport, inspection: Inspection, dockerfile: Dockerfile, *, on_base: bool) -> None:
    """Give the findings their locations. `on_base` says that the baseline is the image in FROM."""
    report.dockerfile = dockerfile.path
    image = inspection.image
    try:
        alignment = align(dockerfile, _history(image, exact=bool(report.findings)), len(image.layers))
    except Mismatch as why:
        report.remarks.append(
            f"the image's history does not match {dockerfile.path}, so no line is blamed: {why}"
        )
        return
    finder = _Finder(inspection, alignment)
    base = dockerfile.location(alignment.root.start)

    def locate(step: Step | None) -> Location | None:
        return dockerfile.location(alignment.own[step]) if step in alignment.own else None

    for finding in (*report.findings, *report.inherited, *(item.finding for item in report.ignored)):
        if on_base and finding.inherited:
            finding.location = base
        elif location := locate(finder.culprit(finding)):
            finding.location = location
        elif on_base and finding in report.findings:  # the base alone was fine, so FROM is not to blame
            finding.location = locate(finder.only_suspect(finding))
        elif not any(map(inspection.analysis.is_mounted, finding.paths)):
            finding.location = base


def _history(image: Image, *, exact: bool) -> list[dict[str, Any]]:
    history: list[dict[str, Any]] = image.config.get("history") or []
    if exact and image.read_config and any(step.get("guessed") for step in history):
        return documents.parse(image.read_config(), "the configuration").get("history") or []
    return history


def _latest(steps: Iterable[Step | None]) -> Step | None:
    return max(steps, key=_position, default=None)


def _position(step: Step | None) -> int:
    return step.position if step else -1


class _Finder:
    def __init__(self, inspection: Inspection, alignment: Alignment) -> None:
        self._analysis = inspection.analysis
        self._steps = alignment.steps
        self._own = sorted(alignment.own, key=_position)
        self._by_layer = {step.layer: step for step in alignment.steps if step.layer}

    def culprit(self, finding: Finding) -> Step | None:
        """Return the first step after which both the cause and something that it breaks were there."""
        victims = [self._arrival(path, finding) for path in finding.newly_affected or finding.affected]
        return _latest([*self._causes(finding), min(victims, key=_position, default=None)])

    def only_suspect(self, finding: Finding) -> Step | None:
        """Return the one step that can have changed how the base's own files load, if there is just one."""
        is_watched = watched_variables(self._analysis.policy)
        named = {setting.variable for setting in finding.settings}
        assigned = {
            step: re.findall(r"(?:^| )(\w+)=", step.text) for step in self._own if step.keyword == "ENV"
        }
        groups = (
            [step for step, names in assigned.items() if named.intersection(names)],
            [
                step
                for step in self._own
                if any(map(is_watched, assigned.get(step, ())))
                or step is self._maker(CACHE_PATH)
                or step.keyword == "ENTRYPOINT"
            ],
            self._own,
        )
        suspects = next(filter(None, groups), [])
        return suspects[0] if len(suspects) == 1 else None

    def _causes(self, finding: Finding) -> Iterator[Step | None]:
        if finding.layer:
            yield self._by_layer.get(finding.layer.number)
        if len(finding.chains) > 1:  # it takes both sides to make a conflict
            yield from (self._arrival(path, finding) for path in finding.paths)
        for link in (link for chain in finding.chains for link in chain.links):
            if link.via == Via.CACHE and link.path in finding.paths:
                yield self._maker(self._analysis.conf_file_of(link.path))
        for setting in finding.settings:
            yield self._changer(setting, finding)
        if finding.rule == "missing-command":
            yield _latest(step for step in self._steps if step.keyword in ("ENTRYPOINT", "CMD"))

    def _maker(self, path: str | None) -> Step | None:
        node = self._analysis.tree.lstat(path) if path and path.startswith("/") else None
        position = self._analysis.tree.layer_of(node.path) if node else None
        return None if position is None else self._by_layer.get(position + 1)

    def _arrival(self, path: str, finding: Finding) -> Step | None:
        """A file starts to matter when it is both in the image and within reach."""
        reach = (self._changer(Setting(name, split(path)[0]), finding) for name in ("PATH", "PYTHONPATH"))
        return _latest([self._maker(path), *reach])

    def _changer(self, setting: Setting, finding: Finding) -> Step | None:
        return changer(self._steps, setting, finding.paths, self._analysis.tree)
