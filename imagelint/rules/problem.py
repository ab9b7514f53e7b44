"""What a rule says."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from imagelint.analysis.scenario import Scenario
from imagelint.findings import Setting, Severity, Witness
from imagelint.loader.model import Loaded, Via
from imagelint.rootfs.tree import split
from imagelint.rules.remedies import Remedy

if TYPE_CHECKING:
    from imagelint.rules.diagnosis import Diagnosis

Key = tuple[str, ...]


@dataclass(eq=False)
class Problem:
    """A finding before it is dressed for a report."""

    # Problems that share any key have one cause. The first key makes the fingerprint.
    keys: tuple[Key, ...]
    message: str
    files: dict[str, str] = field(default_factory=dict)  # each path with its part in the cause
    why: str = ""
    effect: str = ""
    advice: str = ""
    settings: tuple[Setting, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    layer: int | None = None  # by default the latest among `files`
    severity: Severity = Severity.WARNING  # of a failed load, the severity table decides
    witness: Witness | None = None  # of a failed load, it is made from `failures`
    scenario: Scenario | None = None  # where it shows, if that may not be the chosen one
    rule: str = ""
    folded: set[str] = field(default_factory=set)  # identities of other problems with this cause
    failures: list[Diagnosis] = field(default_factory=list)  # the most telling first

    @property
    def identity(self) -> str:
        """Name the cause in a way that outlives a rebuild with newer patch releases."""
        text = "\0".join((self.rule, *self.keys[0]))
        return re.sub(r"(\.so\.\d+)(?:\.\d+)+", r"\1", text)


def two_installs(one: str, other: str) -> Key:
    """Key a conflict between two copies by their directories: their whole families share the cause."""
    return ("installs", *sorted((split(one)[0], split(other)[0])))


def settings_behind(loaded: Loaded, env: Mapping[str, str]) -> tuple[Setting, ...]:
    """Return the part of the environment that led the loader to an object."""
    if loaded.preloaded and loaded.request in env.get("LD_PRELOAD", ""):
        return (Setting("LD_PRELOAD", loaded.request),)
    return (
        (Setting("LD_LIBRARY_PATH", split(loaded.opened_as)[0]),) if loaded.via is Via.LD_LIBRARY_PATH else ()
    )


def name_of(path: str) -> str:
    return split(path)[1]


def listing(items: list[str], most: int = 3) -> str:
    if len(items) > most + 1:
        return f"{', '.join(items[:most])} and {len(items) - most} more"
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
