"""What a rule thinks would help. The planner turns each into edits, and tests them."""

from __future__ import annotations

from typing import NamedTuple


class Prefer(NamedTuple):
    """Let one copy of a library, with its family, serve in place of another."""

    keep: str
    lose: str


class Reach(NamedTuple):
    """Let a name lead to a file."""

    name: str
    file: str


class Relink(NamedTuple):
    path: str
    target: str


class Discard(NamedTuple):
    paths: tuple[str, ...]


class Unlist(NamedTuple):
    """Take a directory off the search path."""

    directory: str


class SetVariable(NamedTuple):
    name: str
    value: str | None  # None unsets it
    unsafe_because: str = ""


class Rewrite(NamedTuple):
    path: str
    text: str


class ClearExecutableStack(NamedTuple):
    path: str


Remedy = Prefer | Reach | Relink | Discard | Unlist | SetVariable | Rewrite | ClearExecutableStack
