"""Runs every process of an image, in each way that the image gets started."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from imagelint.analysis.demands import load_demands
from imagelint.analysis.fabrics import Route, find_routes
from imagelint.analysis.families import Families
from imagelint.analysis.inventory import Inventory, is_library, is_musl
from imagelint.analysis.loads import Host, Load, Role, Subject
from imagelint.analysis.orders import find_conflicts
from imagelint.analysis.plugins import Plugins
from imagelint.analysis.programs import Programs
from imagelint.analysis.python.clues import PYTHON_FILES, PYTHON_PROBES
from imagelint.analysis.python.importer import PythonHost
from imagelint.analysis.python.interpreters import find_interpreters
from imagelint.analysis.scenario import PASSWORD_FILE, Launch, Scenario, Scenarios, split_library_path
from imagelint.analysis.state import Open, State
from imagelint.globs import globs
from imagelint.index.model import CaptureRules
from imagelint.loader.ldconfig import LdconfigResult, ldconfig
from imagelint.loader.loader import LOADER_FILES, Loader
from imagelint.loader.model import Loaded, Request
from imagelint.policy.capture import policy_files, policy_probes
from imagelint.policy.model import Policy
from imagelint.rootfs.packages import PACKAGE_FILES, Packages
from imagelint.rootfs.tree import Tree, is_under, split


def capture_rules(policy: Policy) -> CaptureRules:
    """Say what an analysis under this policy will want to read."""
    files = {PASSWORD_FILE, *LOADER_FILES, *PACKAGE_FILES, *PYTHON_FILES, *policy_files(policy)}
    return CaptureRules(tuple(sorted(files)), (*PYTHON_PROBES, *policy_probes(policy)))


class Run:
    """Everything that loads, or fails to, in one scenario."""

    def __init__(self, scenario: Scenario, inventory: Inventory, policy: Policy) -> None:
        self.scenario = scenario
        self.programs = Programs(scenario, inventory)
        self.pythons = [
            PythonHost(scenario.start(interpreter.path), interpreter, inventory, policy)
            for interpreter in find_interpreters(scenario, inventory, self.programs.commands)
        ]
        stand_ins = Plugins(scenario, inventory, policy, self.programs).load(self.pythons)
        self.hosts: list[Host] = [*self.pythons, *self.programs.hosts.values(), *stand_ins]
        for host in self.hosts:
            if len(host.loads) > 1:
                host.conflicts = find_conflicts(host)
        self.routes: list[Route] = list(find_routes(scenario, inventory, policy, self.programs, self.hosts))
        self.hosts += load_demands(policy, self.routes, self.programs)

    def loads(self) -> Iterator[Load]:
        for host in self.hosts:
            yield from host.loads
            yield from host.conflicts

    @cached_property
    def possible(self) -> Scenario:
        """Return the scenario as it is if every condition in its start-up scripts holds."""
        return self.scenario.with_env({**self.scenario.env, **self.scenario.startup.possible_env})

    @cached_property
    def bound_now(self) -> Scenario:
        """Return the scenario in which a symbol that would fail on its first call fails at once."""
        return self.scenario.with_env({**self.scenario.env, "LD_BIND_NOW": "1"})

    @cached_property
    def uses(self) -> dict[Loaded, Load]:
        """Map each mapped object to the first load, among those in use, that brought it in."""
        uses: dict[Loaded, Load] = {}
        seen = set()
        for load in sorted(self.loads(), key=lambda load: not is_in_use(load)):
            if not load.failure:
                for state in load.state.history():
                    if state not in seen:
                        seen.add(state)
                        uses.update(dict.fromkeys(state.step.mapped, load))
        return uses

    @cached_property
    def in_use(self) -> dict[Loaded, Load]:
        """Return the part of `uses` that matters, with one of each set of objects that are bound alike."""
        distinct = {
            (loaded.path, loaded.via, *(item.path for item in loaded.dependencies.values())): (loaded, load)
            for loaded, load in reversed(self.uses.items())
            if is_in_use(load)
        }
        return dict(reversed(distinct.values()))

    @cached_property
    def users(self) -> dict[str, list[Load]]:
        """Map each name to the working programs and modules that map or link it.

        A beginning that many share, such as a framework's import, counts for the first of them.
        """
        users: dict[str, list[Load]] = {}
        seen: set[State] = set()
        for load in (load for host in self.hosts for load in host.loads):
            if not load.failure and load.subject.role not in (Role.PLUGIN, Role.ORPHAN):
                steps = [state for state in load.state.history()[1:-1] if state not in seen]
                seen.update(steps)
                mapped = [item for state in (*steps, load.state) for item in state.step.mapped]
                for name in {name for item in mapped for name in (split(item.path)[1], *item.dependencies)}:
                    users.setdefault(name, []).append(load)
        return users

    def load_orphans(self, inventory: Inventory) -> None:
        """Open each library that nothing else has tried to load."""
        tried = {item.elf for item in self.uses}
        for load in self.loads():
            if load.failure:
                tried.update(item.elf for item in load.state.step.mapped)
        hosts: dict[object, Host | None] = {}
        for node in inventory.objects:
            elf = node.entry.elf
            if elf is None or elf in tried or not is_library(node):
                continue
            tried.add(elf)
            if (kind := (elf.machine, elf.bits, is_musl(elf))) not in hosts:
                program = self.programs.stand_in(elf)
                hosts[kind] = program and Host(program.start, live=False)
            if host := hosts[kind]:
                state = host.start.then(Open(Request(node.path, lazy=True)))
                host.add(Subject(Role.ORPHAN, node.path, "library that nothing loads", live=False), state)
        self.hosts += filter(None, hosts.values())


def is_in_use(load: Load) -> bool:
    return load.subject.live and load.subject.role not in (Role.TOOL, Role.ORPHAN)


@dataclass(eq=False)
class Analysis:
    tree: Tree
    launch: Launch
    policy: Policy
    base: Loader | None = None  # a loader of a like image, whose symbol checks can be reused

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.tree)

    @cached_property
    def packages(self) -> Packages:
        return Packages(self.tree)

    @cached_property
    def families(self) -> Families:
        return Families(self.policy, self.inventory)

    @cached_property
    def ldconfig(self) -> LdconfigResult:
        return ldconfig(self.tree)

    @cached_property
    def configured_directories(self) -> dict[str, str | None]:
        """Map each real directory that ldconfig scans, in order, to the conf file that names it."""
        named = ((self.tree.directory(item.path), item.source) for item in self.ldconfig.directories)
        return {directory: conf for directory, conf in named if directory}

    def is_driver_library(self, name: str) -> bool:
        return any(
            globs(group.names).matches(name) for driver in self.policy.drivers for group in driver.libraries
        )

    def is_driver_program(self, name: str) -> bool:
        return any(globs(driver.programs).matches(name) for driver in self.policy.drivers)

    def is_mounted(self, real_path: str) -> bool:
        return any(is_under(real_path, mount) for mount in self.launch.mounts)

    def conf_file_of(self, library: str) -> str | None:
        return self.configured_directories.get(split(library)[0])

    def searched_directories(self, scenario: Scenario) -> dict[str, str | None]:
        """Map each real directory that every program searches to its entry in LD_LIBRARY_PATH, if any."""
        searched: dict[str, str | None] = {}
        for entry in split_library_path(scenario.env.get("LD_LIBRARY_PATH", "")):
            if directory := self.tree.directory(scenario.absolute(entry)):
                searched.setdefault(directory, entry)
        return searched | {path: None for path in self.configured_directories if path not in searched}

    @cached_property
    def _maker(self) -> Scenarios:
        return Scenarios(self.tree, self.launch, self.policy)

    @cached_property
    def scenario(self) -> Scenario:
        """The one in which a failure counts in full."""
        return self._maker.chosen(self.base)

    @cached_property
    def scenarios(self) -> list[Scenario]:
        return self._maker.beside(self.scenario)

    @cached_property
    def runs(self) -> list[Run]:
        """The chosen scenario's run comes first."""
        runs = [Run(scenario, self.inventory, self.policy) for scenario in self.scenarios]
        runs[0].load_orphans(self.inventory)
        return runs

    @property
    def main(self) -> Run:
        return self.runs[0]
