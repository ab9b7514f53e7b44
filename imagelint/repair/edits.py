"""The edits that a fix is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from msgspec.structs import replace

from imagelint.elf.facts import Elf
from imagelint.index.model import FILE, SYMLINK, Entry
from imagelint.policy.model import Family


@dataclass(frozen=True)
class Remove:
    remark: str = ""


@dataclass(frozen=True)
class Link:
    target: str
    remark: str = ""


@dataclass(frozen=True)
class Write:
    data: bytes
    remark: str = ""


@dataclass(frozen=True)
class Patch:
    """Changes to a binary's dynamic section and program headers."""

    search_path: tuple[str, str] | None = None  # "RPATH" or "RUNPATH", and its value; the other tag goes
    clears_stack: bool = False
    remark: str = ""

    def after(self, earlier: Patch) -> Patch:
        return Patch(self.search_path or earlier.search_path, self.clears_stack or earlier.clears_stack)

    def applied_to(self, elf: Elf) -> Elf:
        if self.search_path:
            tag, value = self.search_path
            elf = replace(
                elf, rpath=value if tag == "RPATH" else None, runpath=value if tag == "RUNPATH" else None
            )
        return replace(elf, exec_stack=False) if self.clears_stack else elf


FileEdit = Remove | Link | Write | Patch


def entry_after(edit: FileEdit, before: Entry | None) -> Entry | None:
    """Return what a path holds after an edit. A file that is written again keeps its mode and owner."""
    file = before if before and before.kind == FILE else Entry(FILE, 0o644)
    match edit:
        case Link(target):
            return Entry(SYMLINK, 0o777, link=target)
        case Write(data):
            return Entry(
                FILE, file.mode, len(data), text=data, uid=file.uid, gid=file.gid, xattrs=file.xattrs
            )
        case Patch() if file.elf:
            return replace(file, elf=edit.applied_to(file.elf))
    return None


class Reach(IntEnum):
    """How far an edit reaches beyond what the analysis can see. Among equals, the nearest wins."""

    LOCAL = 0
    SHARED_FILES = 1  # files in a directory that every program searches
    CACHE = 2
    ENVIRONMENT = 3  # a launch script may set the variable again
    BINARY = 4
    PRELOAD = 5


@dataclass(frozen=True)
class Takeover:
    """One install of a family gives way to another."""

    losing: str  # a library of each
    surviving: str
    family: Family | None


@dataclass
class Change:
    """One candidate fix."""

    summary: str
    reach: Reach
    files: dict[str, FileEdit] = field(default_factory=dict)
    env: dict[str, str | None] = field(default_factory=dict)
    rebuilds_cache: bool = False
    withdraws: bool = False  # its very purpose is that some libraries are no longer found
    unsafe_because: list[str] = field(default_factory=list)
    takeover: Takeover | None = None
    moved_tools: list[str] = field(default_factory=list)  # the losing install's, which work on with the other
    remarks: list[str] = field(default_factory=list)
