"""Decides from its path what to keep of a file."""

from __future__ import annotations

import re
from collections.abc import Callable
from fnmatch import translate
from typing import NamedTuple

from imagelint.index.model import CaptureRules


class Selection(NamedTuple):
    whole: bool = False
    probes: frozenset[int] = frozenset()  # positions in CaptureRules.probes

    def union(self, other: Selection) -> Selection:
        return Selection(self.whole or other.whole, self.probes | other.probes)


NOTHING = Selection()


class _Glob(NamedTuple):
    parents: list[re.Pattern[str]]  # innermost first
    anchored: bool
    name: str  # a regular expression
    selection: Selection

    def admits(self, parents: list[str]) -> bool:
        if len(parents) < len(self.parents) or (self.anchored and len(parents) > len(self.parents)):
            return False
        return all(map(re.Pattern.match, self.parents, parents))


class _Patterns:
    """Tells in one match which of several patterns fit a name."""

    def __init__(self, patterns: list[str]) -> None:
        self._match = re.compile("".join(f"(?:(?={pattern})()|)" for pattern in patterns)).match

    def fitting(self, name: str) -> tuple[str | None, ...]:
        """Return one item for each pattern, which is None where it does not fit."""
        match = self._match(name)
        assert match
        return match.groups()


class Selector:
    """Directories are matched once each, which leaves one regular expression to try on a file's name."""

    def __init__(self, rules: CaptureRules) -> None:
        wanted = [(glob, Selection(whole=True)) for glob in rules.files]
        for position, probe in enumerate(rules.probes):
            wanted += [(glob, Selection(probes=frozenset([position]))) for glob in probe.files]
        self._everywhere: list[_Glob] = []
        self._placed: list[_Glob] = []
        for glob, selection in wanted:
            *parents, name = glob.strip("/").split("/")
            patterns = [re.compile(translate(parent)) for parent in reversed(parents)]
            anchored = glob.startswith("/")
            group = self._placed if parents or anchored else self._everywhere
            group.append(_Glob(patterns, anchored, translate(name), selection))
        self._innermost = _Patterns(
            [glob.parents[0].pattern if glob.parents else r"\Z" for glob in self._placed]
        )
        self._by_globs: dict[tuple[int, ...], Callable[[str], Selection]] = {}
        self._by_directory: dict[str, Callable[[str], Selection]] = {}

    def select(self, directory: str, name: str) -> Selection:
        return (self._by_directory.get(directory) or self._enter(directory))(name)

    def _enter(self, directory: str) -> Callable[[str], Selection]:
        parents = [] if directory == "/" else directory.split("/")[:0:-1]
        fitting = self._innermost.fitting(parents[0] if parents else "")
        active = tuple(
            n for n, fit in enumerate(fitting) if fit is not None and self._placed[n].admits(parents)
        )
        if active not in self._by_globs:
            self._by_globs[active] = _by_name(self._everywhere + [self._placed[n] for n in active])
        select = self._by_directory[directory] = self._by_globs[active]
        return select


def _by_name(globs: list[_Glob]) -> Callable[[str], Selection]:
    fitting = _Patterns([glob.name for glob in globs]).fitting
    known: dict[tuple[str | None, ...], Selection] = {(None,) * len(globs): NOTHING}

    def select(name: str) -> Selection:
        fits = fitting(name)
        selection = known.get(fits)
        if selection is None:
            selection = NOTHING
            for glob, fit in zip(globs, fits, strict=True):
                if fit is not None:
                    selection = selection.union(glob.selection)
            known[fits] = selection
        return selection

    return select
