"""Loads each plugin inside whatever opens it, as the policies describe."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from imagelint.analysis.families import Families
from imagelint.analysis.inventory import Inventory, can_share_process, install_prefix, is_program
from imagelint.analysis.loads import Host, Load, Role, Subject
from imagelint.analysis.programs import Programs
from imagelint.analysis.scenario import Scenario, split_library_path
from imagelint.analysis.selection import Choice, beside, choices, substitute
from imagelint.analysis.state import Open, State
from imagelint.globs import globs
from imagelint.loader.model import Fault, Request
from imagelint.policy.capture import OPENER_TEXT
from imagelint.policy.model import PluginSystem, Policy
from imagelint.rootfs.tree import Node, is_under, join, split

_MOST_CONTEXTS = 200  # of the loads that bring an opener, in which to try a plugin that fails alone


class Shipped(NamedTuple):
    """One plugin file."""

    path: str  # as it is opened
    node: Node
    names: tuple[str, ...]  # its own and those of links to it
    reachable: bool  # it lies where the opener looks


def is_not_found(state: State) -> bool:
    """Tell whether the last call found no file at all, as opposed to one that does not load."""
    failure = state.failure
    return failure is not None and failure.fault is Fault.MISSING_LIBRARY and failure.requester is None


def open_first(state: State, calls: Iterable[Open]) -> State:
    """Try names in turn, as openers do, and return the first that loads, or else the most telling failure."""
    failed = state
    for call in calls:
        result = state.then(call)
        if not result.failure:
            return result
        if failed is state or is_not_found(failed):
            failed = result
    return failed


def with_library(state: State, library: Node, *, is_global: bool = False) -> State:
    """Return a state in which a library is loaded, as if the program had linked it."""
    soname = library.entry.elf.soname if library.entry.elf else None
    present = state.object_at(library.path)
    if present and (not is_global or present in state.process.global_scope):
        return state
    return state.then(Open(Request(library.path, is_global), stands_for=soname))


class Plugins:
    def __init__(self, scenario: Scenario, inventory: Inventory, policy: Policy, programs: Programs) -> None:
        self._scenario = scenario
        self._inventory = inventory
        self._programs = programs
        self._families = Families(policy, inventory)
        self._demanded = globs(tuple(glob for target in policy.targets for glob in target.selects))
        self._openers: dict[str, tuple[Node, list[PluginSystem]]] = {}
        self._shipped: dict[tuple[str, str], list[Shipped]] = {}  # by system and opener
        self._seen: set[object] = set()
        self._reached: dict[str, list[Host]] = {}  # the hosts that load each opener
        self._idle: set[Host] = set()  # programs and interpreters that nothing is known to run
        self._systems = policy.plugins
        for system in policy.plugins:
            openers = inventory.find_objects(system.opened_by)
            for opener in openers:
                self._openers.setdefault(opener.path, (opener, []))[1].append(system)
            if openers or system.chosen_at_launch:
                self._assign(system, openers)

    def load(self, interpreters: Sequence[Host]) -> list[Host]:
        """Add plugins to the hosts that reach their openers. Return stand-in hosts for the other openers."""
        # What is in use comes first: the same plugins in a like process are not loaded again.
        for host in sorted((*interpreters, *self._programs.hosts.values()), key=lambda host: not host.live):
            if not host.live:
                self._idle.add(host)
            self._grow(host, 0, shared=host not in interpreters)
        stand_ins = []
        for opener, systems in self._openers.values():
            reached = any(host.live for host in self._reached.get(opener.path, ()))
            systems = [system for system in systems if system.isolated or not reached]
            if systems and not is_program(opener) and (stand_in := self._stand_in(opener)):
                for system in systems:
                    self._load_system(stand_in, system, opener, [])
                self._grow(stand_in, 0, shared=True)
                stand_ins.append(stand_in)
        for system in self._systems:
            if system.chosen_at_launch:
                stand_ins += self._load_at_launch(system, [host for host in interpreters if host.live])
        return stand_ins

    def _load_at_launch(self, system: PluginSystem, interpreters: list[Host]) -> list[Host]:
        """Let plugins meet modules even if none links the opener, as it may be built in or opened later."""
        openers = [opener for opener, systems in self._openers.values() if system in systems]
        if any(host in interpreters for opener in openers for host in self._reached.get(opener.path, ())):
            return []
        openers = [opener for opener in openers if not self._inventory.in_cache(opener.path)]
        shipped = self._shipped.get((system.name, ""), ())
        if not (openers or shipped):
            return []
        stand_ins = []
        if shipped and not (interpreters or openers) and (elf := shipped[0].node.entry.elf):
            stand_ins = [Host(host.start, True) for host in filter(None, [self._programs.stand_in(elf)])]
        for host in (*interpreters, *stand_ins):
            done = len(host.loads)
            for opener in (*openers,) or (None,):
                self._load_system(host, system, opener, [])
            self._grow(host, done, shared=False)
        return stand_ins

    def _stand_in(self, opener: Node) -> Host | None:
        elf = opener.entry.elf
        program = self._programs.stand_in(elf) if elf else None
        if elf is None or program is None:
            return None
        # A library that anyone can link by name is in use, as far as we can tell.
        found = program.start.then(Open(Request(elf.soname))).step.root if elf.soname else None
        return Host(program.start, live=found is not None and found.path == opener.path)

    def _grow(self, host: Host, done: int, *, shared: bool) -> None:
        """Load the plugins of each opener in a host, then those of the openers that they bring in."""
        handled: set[str] = set()
        while done < len(host.loads):
            contexts: dict[str, list[State]] = {}
            fresh, done = host.loads[done:], len(host.loads)
            for load in fresh:
                if not load.failure:
                    for path in self._openers.keys() & (item.path for item in load.state.process.objects):
                        contexts.setdefault(path, []).append(load.state)
            for path in sorted(contexts.keys() - handled):
                handled.add(path)
                self._reached.setdefault(path, []).append(host)
                opener, systems = self._openers[path]
                if shared and not self._is_new(opener, contexts[path][0]):
                    continue
                for system in systems:
                    if not system.isolated:
                        self._load_system(host, system, opener, contexts[path])

    def _is_new(self, opener: Node, state: State) -> bool:
        """Tell whether plugins could load differently here than in the programs tried before."""
        objects = state.process.objects
        duplicated = self._inventory.duplicated
        chosen = frozenset(item.path for item in objects if item.elf and item.elf.soname in duplicated)
        inherited = objects[0].elf and objects[0].elf.rpath and split(objects[0].path)[0]
        key = (opener.path, chosen, inherited)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _load_system(
        self, host: Host, system: PluginSystem, opener: Node | None, contexts: list[State]
    ) -> None:
        if opener and opener.entry.elf and host.elf and not can_share_process(opener.entry.elf, host.elf):
            return
        place = opener.path if opener else ""
        caller = _caller(opener)
        states = [host.start, *contexts]
        if opener:
            # A host is linked in. And the first plugin that is opened globally makes its opener global too.
            is_global = system.kind == "module" or "global" in system.flags
            states = [with_library(state, opener, is_global=is_global) for state in states[:_MOST_CONTEXTS]]
        for request in map(Request.parse, system.opens_first):
            for path in self._inventory.expand(beside(request.name, place or "/")):
                states = [state.then(Open(request._replace(name=path))) for state in states]
        states = [state for state in dict.fromkeys(states) if not state.failure]
        if not states:
            return
        role = Role.MODULE if system.kind == "module" else Role.PLUGIN
        selection = system.selection
        release = self._families.release(opener) if opener and selection and selection.names_in else None
        wanted = list(choices(selection, self._scenario, place or "/", release)) if selection else []
        # An opener that offers no choice and cannot do without its plugins needs them all.
        needs_all = (
            role is Role.PLUGIN
            and system.failure == "fatal"
            and selection is not None
            and not selection.variables
        )
        loaded = self._load_chosen(host, system, opener, wanted, states)
        named = globs(tuple(name for choice in wanted for name in choice.names if not _is_searched(system)))
        loads = []
        for plugin in self._shipped.get((system.name, place), ()):
            elf = plugin.node.entry.elf
            if plugin.node.path in loaded or (elf and host.elf and self._is_foreign(system, plugin, host)):
                continue
            selected = needs_all or any(
                named.matches(name) or self._demanded.matches(name) for name in plugin.names
            )
            live = (host.live or (system.chosen_at_launch and host not in self._idle)) and plugin.reachable
            directory = split(plugin.path)[0]
            variant_of = directory if globs(system.alternatives).matches(plugin.path) else ""
            subject = Subject(role, plugin.path, system.title, live, system, selected, directory, variant_of)
            call = Open(_request(system, plugin.path), caller)
            loads.append(host.add(subject, _in_any(states, [call])))
        _let_siblings_help(loads)

    def _is_foreign(self, system: PluginSystem, plugin: Shipped, host: Host) -> bool:
        """Tell whether a file is there for another platform, which the opener never asks for."""
        elf = plugin.node.entry.elf
        return bool(elf and host.elf and not can_share_process(elf, host.elf)) and not system.chosen_at_launch

    def _load_chosen(
        self, host: Host, system: PluginSystem, opener: Node | None, wanted: list[Choice], states: list[State]
    ) -> set[str]:
        """Open what the opener would search for by name. Return the files that this found."""
        selection = system.selection
        if selection is None or not selection.searched:
            return set()
        marks = (opener and opener.entry.marks) or {}
        if selection.if_opener_has and OPENER_TEXT.format(system.name) not in marks:
            wanted = [choice for choice in wanted if choice.variable]
        caller = _caller(opener)
        results = [
            (choice, _in_any(states, [Open(_request(system, name), caller) for name in choice.names]))
            for choice in wanted
        ]
        found = [(choice, state) for choice, state in results if not is_not_found(state)]
        # With a list, the opener takes whichever is there. With no opener, nothing asks for it.
        missing = [
            item
            for item in results[:1]
            if not found and opener and self._is_expected(system, item[0]) and not _has_fallback(host, system)
        ]
        paths = set()
        for choice, state in found or missing:
            root, failure = state.step.root, state.failure
            path = root.path if root else (failure and failure.candidate) or state.step.request.name
            # A setting that names a plugin shows that its opener is in use.
            is_wanted = (system.chosen_at_launch or choice.variable is not None) and host not in self._idle
            live = host.live or (is_wanted and not self._inventory.in_cache(caller or "/"))
            selected = bool(found or choice.variable) or system.failure == "fatal"
            host.add(Subject(Role.PLUGIN, path, system.title, live, system, selected, choice=choice), state)
            paths.add(path)
        return paths

    def _is_expected(self, system: PluginSystem, choice: Choice) -> bool:
        if choice.variable or (system.chosen_at_launch and self._is_nearly_searched(choice)):
            return True
        near_misses = tuple(f"{name}*" for name in choice.names)
        expected = system.selection is not None and system.selection.expected
        return expected and (system.failure == "fatal" or bool(self._inventory.find_objects(near_misses)))

    def _is_nearly_searched(self, choice: Choice) -> bool:
        """Tell whether a library directory of the install that has a plugin is on the search path."""
        paths = [path for name in choice.names for path in self._inventory.named(name)]
        if not paths:
            return False
        tree = self._scenario.tree
        entries = split_library_path(self._scenario.env.get("LD_LIBRARY_PATH", ""))
        for conf in self._inventory.expand("/etc/ld.so.conf.d/*.conf"):
            entries += (tree.text(conf) or "").split()
        prefixes = {
            tree.directory(install_prefix(join(entry.rstrip("/"), "_")) or "/")
            for entry in entries
            if entry.startswith("/")
        }
        return any(install_prefix(path) in prefixes for path in paths)

    def _assign(self, system: PluginSystem, openers: list[Node]) -> None:
        """Give each shipped plugin to the openers that look where it lies, or else to the nearest."""
        tree = self._inventory.tree
        places = {opener.path: list(self._directories(system, opener)) for opener in openers}
        aliases: dict[Node, list[str]] = {}
        for path in self._inventory.find(system.files):
            node = tree.file(path)
            # Another file that is named like a plugin, such as a linker script, is nobody's plugin.
            if (
                node
                and (node.entry.elf or not node.entry.size or system.chosen_at_launch)
                and node not in openers
            ):
                aliases.setdefault(node, []).append(path)
        for node, paths in aliases.items():
            elf = node.entry.elf
            if elf and not elf.dynamic and not elf.truncated:  # separate debug information
                continue
            path = next((path for path in paths if elf and split(path)[1] == elf.soname), paths[0])
            names = tuple(split(path)[1] for path in paths)
            cached = self._inventory.in_cache(path)
            takers = [key for key in places if any(is_under(path, place) for place in places[key])]
            if not system.directories:
                takers = [] if cached else [*places, ""]
            for key in takers:
                self._shipped.setdefault((system.name, key), []).append(
                    Shipped(path, node, names, not cached)
                )

    def _directories(self, system: PluginSystem, opener: Node) -> Iterator[str]:
        for template in system.directories:
            for pattern in substitute(beside(template, opener.path), self._scenario.env):
                yield from self._inventory.directories(pattern)


def _caller(opener: Node | None) -> str | None:
    return opener.path if opener and not is_program(opener) else None


def _has_fallback(host: Host, system: PluginSystem) -> bool:
    """Tell whether the opener finds this kind of plugin inside one of another kind."""
    other = system.selection and system.selection.falls_back_to
    entry = (system.entry or "").partition("{n}")[0].encode()
    roots = (
        load.state.step.root
        for load in (host.loads if other else ())
        if load.subject.choice and load.subject.system and load.subject.system.name == other
    )
    return any(
        name.startswith(entry) for root in roots if root and root.elf for name in root.elf.exports.default
    )


def _is_searched(system: PluginSystem) -> bool:
    return system.selection is not None and system.selection.searched


def _request(system: PluginSystem, name: str) -> Request:
    return Request(name, "global" in system.flags, "lazy" in system.flags)


def _in_any(states: list[State], calls: list[Open]) -> State:
    """Open a plugin alone. If that fails, see whether something that loads its opener supplies the need."""
    first = open_first(states[0], calls)
    failure = first.failure
    if failure is None or is_not_found(first):
        return first
    for state in states[1:]:
        if not failure.name or state.process.find(failure.name):
            result = open_first(state, calls)
            if not result.failure:
                return result
    return first


def _let_siblings_help(loads: list[Load]) -> None:
    """Where plugins are opened globally, one may build on another that is opened before it."""
    for load in loads:
        for _ in loads:
            failure = load.failure
            call = load.state.opens[-1] if load.state.opens else None
            if not (failure and failure.symbols and call and call.request.is_global and load.state.parent):
                break
            suppliers = (
                other
                for other in loads
                if not other.failure
                and any(item.elf and item.elf.defines(failure.symbols[0]) for item in other.state.step.mapped)
            )
            supplier = next(suppliers, None)
            helped = load.state.parent.replay((*supplier.state.opens, call)) if supplier else None
            if (
                helped is None
                or helped.failure == failure
                or (helped.failure and helped.failure.message == failure.message)
            ):
                break
            load.state = helped
