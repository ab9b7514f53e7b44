"""Finds files in the image that compete with the host's driver."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from imagelint.analysis.analyze import Analysis
from imagelint.findings import Setting
from imagelint.globs import globs
from imagelint.policy.model import Driver
from imagelint.rootfs.tree import Node, join, split


class Competitor(NamedTuple):
    """The files of one kind that one searched directory offers."""

    kind: Literal["stub", "compat", "baked"]
    driver: Driver
    directory: str
    files: dict[str, Node]  # by the path that is searched
    settings: tuple[Setting, ...]
    how: str  # finishes the sentence "The directory is ..."
    conf: str | None

    @property
    def are_all_stubs(self) -> bool:
        """Tell a directory of stubs from one that only has links to some."""
        return globs(self.driver.stub_directories).matches(self.directory)


def competitors(analysis: Analysis, kind: str) -> Iterator[Competitor]:
    searched: dict[str, tuple[str | None, str]] = {}
    for run in analysis.runs:
        for directory, entry in analysis.searched_directories(run.scenario).items():
            conf = analysis.configured_directories.get(directory)
            how = (
                "on LD_LIBRARY_PATH"
                if entry is not None
                else f"listed in {conf}"
                if conf
                else "a default directory"
            )
            searched.setdefault(directory, (entry, how))
    for loaded in analysis.main.in_use:
        if loaded.path_owner:
            directory = analysis.tree.directory(split(loaded.opened_as)[0]) or "/"
            searched.setdefault(directory, (None, f"in the {loaded.via} of {loaded.path_owner.path}"))
    for driver in analysis.policy.drivers:
        for (found, directory), files in _offered(analysis, driver, searched).items():
            entry, how = searched[directory]
            settings = () if entry is None else (Setting("LD_LIBRARY_PATH", entry),)
            conf = analysis.configured_directories.get(directory) if entry is None else None
            if found == kind:
                yield Competitor(found, driver, directory, files, settings, how, conf)


def _offered(
    analysis: Analysis, driver: Driver, searched: dict[str, tuple[str | None, str]]
) -> dict[tuple[Literal["stub", "compat", "baked"], str], dict[str, Node]]:
    tree = analysis.tree
    stubs, compat = globs(driver.stub_directories), globs(driver.compat_directories)
    paths = analysis.inventory.find(tuple(name for group in driver.libraries for name in group.names))
    paths += (
        join(path, name) for path in searched if stubs.matches(path) for name in sorted(tree.children(path))
    )
    offered: dict[tuple[Literal["stub", "compat", "baked"], str], dict[str, Node]] = {}
    for path in paths:
        directory, name = split(path)
        node = tree.file(path)
        if directory not in searched or node is None or ".so" not in name or analysis.is_mounted(node.path):
            continue
        if stubs.matches(split(node.path)[0]):
            offered.setdefault(("stub", directory), {})[path] = node
        else:
            offered.setdefault(("compat" if compat.matches(split(node.path)[0]) else "baked", directory), {})[
                path
            ] = node
    return offered
