"""An image with some edits laid over it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from imagelint.analysis.analyze import Analysis
from imagelint.index.model import LayerIndex
from imagelint.loader.ldcache import CACHE_PATH, LdCache, name_order
from imagelint.loader.ldconfig import ldconfig
from imagelint.repair.edits import Change, FileEdit, Link, Patch, Write, entry_after
from imagelint.rootfs.edit import change_layer, real_place
from imagelint.rootfs.tree import Tree, is_under, split
from imagelint.rules.engine import find_problems
from imagelint.rules.problem import Problem


class ImpossibleError(Exception):
    """The edits cannot be put in a layer."""


@dataclass(eq=False)
class Draft:
    original: Analysis
    files: dict[str, FileEdit] = field(default_factory=dict)  # by real path
    env: dict[str, str | None] = field(default_factory=dict)
    solved: frozenset[str] = frozenset()  # identities of the problems that these edits are for

    def layer(self, below: Tree) -> LayerIndex:
        entries = {}
        for path, edit in self.files.items():
            before = below.lstat(path)
            entries[path] = entry_after(edit, before.entry if before else None)
        return change_layer(below, entries)

    @cached_property
    def analysis(self) -> Analysis:
        original = self.original
        if not (self.files or self.env):
            return original
        env = {key: value for key, value in {**original.launch.env, **self.env}.items() if value is not None}
        tree = original.tree.with_layer(self.layer(original.tree)) if self.files else original.tree
        return Analysis(tree, replace(original.launch, env=env), original.policy, original.scenario.loader)

    @cached_property
    def problems(self) -> list[Problem]:
        return find_problems(self.analysis)

    def with_change(self, change: Change) -> Draft:
        """Return the draft with a change on top. The cache that this needs is added to the change."""
        draft = self._with(change.files, change.env)
        if change.rebuilds_cache:
            cache_edits = draft._ldconfig_edits()
            change.files |= cache_edits
            draft = draft._with(cache_edits, {})
        return draft

    def _with(self, edits: dict[str, FileEdit], env: dict[str, str | None]) -> Draft:
        files = dict(self.files)
        for written, edit in edits.items():
            path = real_place(self.analysis.tree, written)
            if self.original.is_mounted(path):
                raise ImpossibleError(f"{path} is mounted from the host")
            if "\\x" in path or "/.wh." in path:  # bytes that are not UTF-8, or a whiteout's name
                raise ImpossibleError(f"{path} cannot be named in a layer")
            if any(other != path and is_under(path, other) for other in files):
                raise ImpossibleError(f"{path} lies in a directory that the plan removes")
            if isinstance(earlier := files.get(path), Patch) and isinstance(edit, Patch):
                edit = edit.after(earlier)
            files = {other: kept for other, kept in files.items() if not is_under(other, path)} | {path: edit}
        merged = {
            key: value
            for key, value in (self.env | env).items()
            if value != self.original.launch.env.get(key)
        }
        return Draft(self.original, files, merged, self.solved)

    def _ldconfig_edits(self) -> dict[str, FileEdit]:
        """Return what running ldconfig would change."""
        tree = self.analysis.tree
        result, shipped = ldconfig(tree), LdCache.of(tree)
        # An entry for a driver library that is absent is meant to come true when the container starts.
        awaited = [
            entry
            for entry in shipped.entries
            if self.original.is_driver_library(entry.name) and not self.original.tree.lstat(entry.path)
        ]
        cache = result.cache
        # `ldconfig DIRECTORY` leaves entries that no conf file explains, and code may depend on them.
        explained = self.original.configured_directories.keys() | self.analysis.configured_directories.keys()
        unexplained = [
            entry
            for entry in shipped.entries
            if not (entry.hwcaps or entry.hwcap)
            and tree.directory(split(entry.path)[0]) not in explained
            and tree.file(entry.path)
            and not self.original.is_driver_library(entry.name)
        ]
        if awaited or unexplained:
            entries = sorted(
                (*awaited, *cache.entries, *unexplained),
                key=lambda entry: name_order(entry.name),
                reverse=True,
            )
            cache = LdCache(entries, cache.little_endian)
        edits: dict[str, FileEdit] = {
            path: Link(target, "as ldconfig would") for path, target in result.links.items()
        }
        if cache.entries != shipped.entries:
            edits[CACHE_PATH] = Write(cache.to_bytes(), "as ldconfig would")
        return edits
