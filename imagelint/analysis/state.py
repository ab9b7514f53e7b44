"""Processes as a tree of states, so that a shared beginning is loaded once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from imagelint.loader.loader import Process
from imagelint.loader.model import Failure, Loaded, Request, Step


class Open(NamedTuple):
    """One dlopen call."""

    request: Request
    caller: str | None = None  # real path of the object that makes it; None for the program
    # Set when a library is opened by path only to stand for "someone linked it". A process
    # that has another file under this soname would never load this one.
    stands_for: str | None = None


class State:
    """A process after its start and some dlopen calls. Only the last step can have failed."""

    __slots__ = ("_next", "opens", "parent", "process", "program", "step")

    def __init__(
        self,
        program: str,
        process: Process,
        step: Step,
        parent: State | None = None,
        call: Open | None = None,
    ) -> None:
        self.program = program
        self.process = process
        self.step = step
        self.parent = parent
        self.opens: tuple[Open, ...] = (*parent.opens, call) if parent and call else ()
        self._next: dict[Open, State] = {}

    @property
    def failure(self) -> Failure | None:
        return self.step.failure

    def then(self, call: Open, *, keep: bool = True) -> State:
        """Make one more call. A state that has failed stays as it is."""
        if self.step.failure:
            return self
        state = self._next.get(call)
        if state is None:
            process = self.process.fork()
            step = process.dlopen(call.request, self.object_at(call.caller) if call.caller else None)
            state = State(self.program, process, step, self, call)
            if keep:
                self._next[call] = state
        return state

    def replay(self, calls: Iterable[Open], *, keep_last: bool = True) -> State | None:
        """Make another load's calls here. None means that this process would never make them."""
        calls = tuple(calls)
        state = self
        for call in calls:
            if state.failure:
                break
            if call.stands_for:
                present = state.process.find(call.stands_for)
                if present and present.path != call.request.name:
                    return None
            if call.caller and state.object_at(call.caller) is None:
                return None
            state = state.then(call, keep=keep_last or call is not calls[-1])
        return state

    def object_at(self, real_path: str) -> Loaded | None:
        return next((loaded for loaded in self.process.objects if loaded.path == real_path), None)

    def history(self) -> list[State]:
        """Return the states from the program's start to this one."""
        states = [self]
        while parent := states[-1].parent:
            states.append(parent)
        return states[::-1]
