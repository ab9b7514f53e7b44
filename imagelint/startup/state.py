"""Variables, and what becomes of them where a script can go more than one way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from imagelint.rootfs.tree import Tree

MAX_STEPS = 100_000
MAX_VALUE = 128 * 1024  # Linux's limit for one variable or argument

# How well a value is known. DOUBTFUL: right unless an undecided branch ran. STALE: built on the variable's
# own last known value.
KNOWN, DOUBTFUL, STALE, UNKNOWN = range(4)
ARGUMENTS, OUTPUT = "@", ">"  # kept among the variables, so that branches merge them too

Status = bool | None  # success, failure or undecided


class Word(NamedTuple):
    text: str
    doubt: int = KNOWN


OPAQUE = Word("", UNKNOWN)


class Variable(NamedTuple):
    items: tuple[Word, ...] = ()  # none when unset, several in an array
    doubt: int = KNOWN
    exported: bool = False
    origin: tuple[str, int] | None = None

    @property
    def text(self) -> str:
        return self.items[0].text if self.items else ""


UNSET = Variable()
Variables = dict[str, Variable]


class Stop(Exception):
    """This way through the script goes no further here."""


class TooLong(Exception):
    """A limit was reached."""


@dataclass
class Jump:
    """A way that left by `return`, `break`, `continue`, `exit` or `exec`."""

    kind: str
    before: Variables  # at the point where it parted from the other ways
    after: Variables
    status: Status
    argv: Sequence[Word] = ()
    place: tuple[str, int] = ("", 0)


@dataclass
class State:
    tree: Tree
    variables: Variables
    every_branch: bool  # whether assignments under undecided conditions take effect
    place: tuple[str, int] = ("", 0)
    jumps: list[Jump] = field(default_factory=list)
    notes: dict[tuple[str, str], int] = field(default_factory=dict)  # the line, by script and reason
    tested: set[str] = field(default_factory=set)  # absent paths that a script knows may be absent
    steps: int = 0
    forked: bool = False
    blind: bool = False  # code that could not be read has run
    excused: bool = False  # a program that is missing now might not be, or might not be needed
    runs_ldconfig: bool = False
    helpers: dict[str, dict[str, str]] = field(default_factory=dict)  # run on the way, and their variables

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TooLong

    def note(self, reason: str) -> None:
        self.notes.setdefault((self.place[0], reason), self.place[1])

    def lose_track(self, reason: str) -> None:
        self.note(reason)
        self.blind = self.excused = True

    def get(self, name: str) -> Variable:
        return self.variables.get(name, Variable(doubt=DOUBTFUL) if self.blind else UNSET)

    def set(self, name: str, word: Word, export: bool = False) -> None:
        old = self.variables.get(name, UNSET)
        if len(word.text) > MAX_VALUE:
            word = OPAQUE
        items = old.items if word.doubt == UNKNOWN else (Word(word.text),)
        doubt = UNKNOWN if word.doubt == STALE else word.doubt
        self.variables[name] = Variable(items, doubt, export or old.exported, self.place)

    def items(self, name: str) -> list[Word]:
        variable = self.get(name)
        self.spend(len(variable.items) // 8)
        words = [Word(text, max(doubt, variable.doubt)) for text, doubt in variable.items]
        return words or ([OPAQUE] if variable.doubt else [])

    def environment(self) -> dict[str, str]:
        return {name: value.text for name, value in self.variables.items() if value.exported and value.items}

    @property
    def cwd(self) -> str:
        return self.get("PWD").text or "/"

    def copy(self) -> Variables:
        self.spend(len(self.variables) // 32)
        return dict(self.variables)

    def jump(self, kind: str, status: Status, argv: Sequence[Word] = ()) -> Stop:
        now = self.copy()
        self.jumps.append(Jump(kind, now, now, status, argv, self.place))
        return Stop()

    def choose(self, condition: Status, then: Callable[[], Status], other: Callable[[], Status]) -> Status:
        """Take the branch that a condition selects, or both."""
        if condition is not None:
            return then() if condition else other()
        self.forked = True
        before, first = self.copy(), len(self.jumps)
        ends: list[Jump] = []
        for branch in (then, other):
            earlier = [end.after for end in ends if self.every_branch]
            self.variables = self.merge(before, [before, *earlier])
            try:
                status = branch()
            except Stop:
                continue
            ends.append(Jump("", before, self.variables, status))
        self.spend(len(self.jumps) - first)
        for jump in self.jumps[first:]:
            jump.before = before
        return self.join(ends)

    def collect(self, kind: str, body: Callable[[], Status]) -> list[Jump]:
        """Run something, and return the ways that reach its end or jump there."""
        first = len(self.jumps)
        with suppress(Stop):
            self.jump(kind, body())
        inner = self.jumps[first:]
        self.jumps[first:] = [jump for jump in inner if jump.kind != kind]
        return [jump for jump in inner if jump.kind == kind]

    def catch(self, kind: str, body: Callable[[], Status]) -> Status:
        return self.join(self.collect(kind, body))

    def join(self, ends: Sequence[Jump]) -> Status:
        if not ends:
            raise Stop
        self.variables = self.merge(ends[0].before, [end.after for end in ends])
        statuses = {end.status for end in ends}
        return statuses.pop() if len(statuses) == 1 else None

    def merge(self, before: Variables, ends: Sequence[Variables]) -> Variables:
        merged = dict(ends[0])
        for name in _differing(ends):
            old = before.get(name, UNSET)
            values = [end.get(name, UNSET) for end in ends]
            changed = [value for value in values if value != old] or [old]
            doubt = max(value.doubt for value in values)
            if len({(value.items, value.exported) for value in values}) == 1:
                merged[name] = changed[-1]._replace(doubt=doubt)
            elif self.every_branch and name != ARGUMENTS:
                merged[name] = changed[-1]._replace(doubt=max(doubt, DOUBTFUL))
            elif doubt == UNKNOWN or all(value.items != old.items for value in values):
                merged[name] = changed[-1]._replace(items=old.items, doubt=UNKNOWN)
            else:
                merged[name] = old._replace(doubt=max(doubt, DOUBTFUL))
        self.spend(len(ends) * len(merged) // 32)
        return merged


def _differing(ends: Sequence[Variables]) -> Iterable[str]:
    names = {name for end in ends[1:] for name, value in end.items() if ends[0].get(name) is not value}
    return sorted(names.union(*(ends[0].keys() - end.keys() for end in ends[1:])))


def negate(status: Status) -> Status:
    return None if status is None else not status
