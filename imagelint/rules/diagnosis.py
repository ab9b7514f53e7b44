"""One failed load, and the facts about it that several rules ask for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from imagelint.analysis.analyze import Analysis, Run
from imagelint.analysis.loads import Load
from imagelint.analysis.state import Open, State
from imagelint.elf.facts import Elf
from imagelint.findings import Setting, Severity
from imagelint.globs import globs
from imagelint.loader.model import Failure, Fault, Loaded, Request, Stage, Via
from imagelint.rootfs.tree import Node, join, split
from imagelint.rules.problem import settings_behind
from imagelint.rules.wording import subject_name


class Rivals(NamedTuple):
    """Two files for one name."""

    name: str
    winner: Loaded
    loser: Node  # the one that would have served


@dataclass(eq=False)
class Diagnosis:
    analysis: Analysis
    run: Run
    load: Load
    failure: Failure
    deferred: bool = False  # it loads, and fails when the symbol is first called
    severity: Severity = Severity.NOTE
    leniency: str = ""  # why the severity is lower than one might expect

    @property
    def fails(self) -> str:
        what = subject_name(self.load.subject)
        if self.deferred:
            return f"{what} will fail at a call"
        return f"{what} cannot {'load' if self.load.state.opens else 'start'}"

    @property
    def needer(self) -> str:
        """Name the object with the unmet need."""
        requester = self.failure.requester
        return "it" if requester is None or requester is self.load.state.step.root else requester.path

    @property
    def like(self) -> Elf | None:
        return self.load.host.elf

    @cached_property
    def asker(self) -> Loaded | None:
        """Return the object whose search path applies."""
        state = self.load.state
        caller = state.opens[-1].caller if state.opens else None
        return self.failure.requester or (state.object_at(caller) if caller else None)

    def search(self, name: str, requester: Loaded | None) -> list[Stage]:
        return self.load.state.process.search(name, requester) if name and "/" not in name else []

    def copies(self, name: str) -> list[Node]:
        """Return the libraries of a name that are meant to be run."""
        inventory = self.analysis.inventory
        stubs = globs(
            tuple(glob for driver in self.analysis.policy.drivers for glob in driver.stub_directories)
        )
        return [
            copy
            for copy in (inventory.copies(name, self.like) if name else ())
            if not inventory.in_cache(copy.path) and not stubs.matches(split(copy.path)[0])
        ]

    def searched_copies(self, name: str, requester: Loaded | None) -> list[Node]:
        """Return the copies that a search would come to if it went on past each one."""
        directories = [directory for stage in self.search(name, requester) for directory in stage.directories]
        directories += self.analysis.configured_directories
        found = (self.run.scenario.tree.file(join(directory, name)) for directory in directories)
        usable = {copy.entry for copy in self.copies(name)}
        return list({node.entry: node for node in found if node and node.entry in usable}.values())

    def serves(self, copy: Node, name: str) -> bool:
        """Tell whether a copy has what the failure lacks."""
        elf, requester = copy.entry.elf, self.failure.requester
        if elf is None or requester is None or requester.elf is None:
            return False
        needs = {need.name for need in requester.elf.needed_versions if need.file == name and not need.weak}
        if not self.load.state.process.is_musl and not needs <= set(elf.defined_versions):
            return False
        return all(map(elf.defines, self.failure.symbols[:1]))

    @cached_property
    def provider(self) -> tuple[str, Loaded] | None:
        """Return the library that should have had the version or symbol, and the name it was asked for by."""
        failure = self.failure
        if failure.provider:
            return failure.name, failure.provider
        if not (failure.symbols and failure.requester):
            return None
        # A symbol without a version names no library, so look for one that evidently should have it.
        candidates = list(failure.requester.dependencies.items())
        indirect = [
            (item.request, item) for item in self.load.state.step.mapped if item is not failure.requester
        ]
        for name, loaded in (*candidates, *indirect):
            if any(copy.path != loaded.path and self.serves(copy, name) for copy in self.copies(name)):
                return name, loaded
        symbol = failure.symbols[0]
        program = self.load.state.process.program
        candidates += [(program.path, program)] if program is not failure.requester else []
        likeness = {pair: _likeness(symbol, pair[1].elf) for pair in candidates if self.load.subject.live}
        best = max(likeness, key=likeness.__getitem__, default=None)
        return best if best and likeness[best] >= (8 if symbol.startswith(b"_Z") else 4) else None

    @cached_property
    def rivals(self) -> Rivals | None:
        """Return the copy that won and a copy that would have served, if the search leads to both."""
        if self.load.after:
            return self._order_rivals()
        if self.provider and self.failure.fault in (Fault.MISSING_VERSION, Fault.MISSING_SYMBOL):
            name, winner = self.provider
            for copy in self.searched_copies(name, self.failure.requester):
                if copy.path != winner.path and self.serves(copy, name):
                    return Rivals(name, winner, copy)
        # Or the object with the unmet need is itself an intruder, in front of a copy that loads.
        for winner in reversed(self.failure.requester.chain()) if self.failure.requester else ():
            if winner.path_owner:  # a copy that someone brought along is no intruder
                continue
            for copy in self.searched_copies(winner.request, winner.parent or self._caller_of(winner)):
                if copy.path != winner.path and self._loads_alone(copy):
                    return Rivals(winner.request, winner, copy)
        return None

    def _caller_of(self, root: Loaded) -> Loaded | None:
        state = self.load.state
        caller = state.opens[-1].caller if state.opens and root is state.step.root else None
        return state.object_at(caller) if caller else None

    def _loads_alone(self, copy: Node) -> bool:
        host = self.run.programs.stand_in(copy.entry.elf)
        return host is not None and not host.start.then(Open(Request(copy.path))).failure

    @cached_property
    def alone(self) -> State:
        """Return how the subject loads when nothing else comes first."""
        return next(load for load in self.load.host.loads if load.subject is self.load.subject).state

    def _order_rivals(self) -> Rivals | None:
        alone = self.alone
        names = [self.provider[0]] if self.provider else []
        names += (name for loaded in alone.process.objects for name in (loaded.request, *loaded.dependencies))
        for name in names:
            winner, wanted = self.load.state.process.find(name), alone.process.find(name)
            loser = self.run.scenario.tree.file(wanted.path) if wanted else None
            if winner and loser and winner.path != loser.path:
                return Rivals(name, winner, loser)
        return None

    def settings_behind(self, loaded: Loaded) -> tuple[Setting, ...]:
        return settings_behind(loaded, self.run.scenario.env)

    def how_found(self, loaded: Loaded) -> str:
        """Finish the sentence "It was loaded ..."."""
        if loaded.preloaded:
            return "as a preload"
        if loaded.path_owner:
            return f"through the {loaded.via} of {loaded.path_owner.path}"
        if loaded.via is Via.CACHE and (conf := self.analysis.conf_file_of(loaded.path)):
            return f"through ld.so.cache, from {conf}"
        return {Via.PATH: "by its path", Via.DEFAULT: "from a default directory"}.get(
            loaded.via, f"through {loaded.via}"
        )


def _likeness(symbol: bytes, elf: Elf | None) -> int:
    """Return how much of a symbol's name the most similar export shares."""
    near = [name for name in elf.exports.default if name.startswith(symbol[:4])] if elf else ()
    length = 3
    while near:
        length += 1
        near = [name for name in near if name[length : length + 1] == symbol[length : length + 1] != b""]
    return length
