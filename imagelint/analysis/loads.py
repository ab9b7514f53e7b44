"""What should load in an image, and what happened when it was tried."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from imagelint.analysis.selection import Choice
from imagelint.analysis.state import State
from imagelint.elf.facts import Elf
from imagelint.loader.model import Failure
from imagelint.policy.model import PluginSystem


class Role(StrEnum):
    """Why something is expected to load, from the most to the least pressing."""

    ENTRYPOINT = "entrypoint"
    PROGRAM = "program"  # on PATH
    MODULE = "module"  # importable
    PLUGIN = "plugin"
    OPENED = "opened"  # a library that a package's own code seems to open
    TOOL = "tool"  # a program off PATH
    ORPHAN = "orphan"  # nothing is known to load it


@dataclass(frozen=True)
class Subject:
    role: Role
    path: str
    title: str  # such as "Python module torch._C"
    live: bool = True  # False if only something off PATH, or in a cache, would load it
    system: PluginSystem | None = None
    selected: bool = False
    package: str = ""  # subjects of one package are siblings
    variant_of: str = ""  # subjects that share this are alternatives, of which a process loads one
    demanded_by: str = ""  # the target policy that needs it
    choice: Choice | None = None  # the setting or default that names this plugin


@dataclass(eq=False)
class Load:
    subject: Subject
    host: Host
    state: State
    after: Load | None = None  # it loads alone, and fails after this one

    @property
    def failure(self) -> Failure | None:
        return self.state.failure


class Host:
    """A program, with everything that it may open in one process, in any order."""

    def __init__(self, start: State, live: bool) -> None:
        self.start = start
        self.live = live
        self.loads: list[Load] = []
        self.conflicts: list[Load] = []  # loads that fail only after another

    @property
    def elf(self) -> Elf | None:
        mapped = self.start.step.mapped
        return mapped[0].elf if mapped else None

    def add(self, subject: Subject, state: State) -> Load:
        load = Load(subject, self, state)
        self.loads.append(load)
        return load

    def comes_first(self, load: Load, other: Load) -> bool:
        """Tell whether `load` has always happened by the time `other` does."""
        return False

    def is_essential(self, load: Load) -> bool:
        """Tell whether a module that fails takes its whole package with it."""
        return False
