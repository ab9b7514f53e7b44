"""Starts every dynamic executable."""

from __future__ import annotations

from functools import cached_property

from imagelint.analysis.inventory import Inventory, can_share_process, is_dynamic_program
from imagelint.analysis.loads import Host, Role, Subject
from imagelint.analysis.scenario import Scenario
from imagelint.elf.facts import Elf
from imagelint.index.model import Entry
from imagelint.rootfs.tree import Node, join
from imagelint.startup.programs import DEFAULT_PATH


def commands_on_path(scenario: Scenario) -> dict[str, Node]:
    """Return each executable file in a PATH directory, by the path that a shell would run."""
    tree = scenario.tree
    commands: dict[str, Node] = {}
    seen: set[str] = set()
    for written in filter(None, scenario.env.get("PATH", DEFAULT_PATH).split(":")):
        directory = tree.directory(scenario.absolute(written))
        if directory is None or directory in seen:
            continue
        seen.add(directory)
        for name in sorted(tree.directories[directory]):
            node = tree.file(path := join(directory, name))
            if node and node.entry.mode & 0o111:
                commands[path] = node
    return commands


class Programs:
    """One host for each dynamic executable."""

    def __init__(self, scenario: Scenario, inventory: Inventory) -> None:
        self.commands = commands_on_path(scenario)
        self.hosts: dict[Entry, Host] = {}
        self._scenario = scenario
        for path in scenario.startup.programs:
            self._add(path, scenario.tree.file(path), Role.ENTRYPOINT)
        # A program's own name says more than that of a link to it.
        for path, node in sorted(self.commands.items(), key=lambda item: item[0] != item[1].path):
            self._add(path, node, Role.PROGRAM)
        for node in self.commands.values():
            for interpreter in (node.entry.shebang or "").split()[:1]:
                if interpreter.startswith("/"):
                    self._add(interpreter, scenario.tree.file(interpreter), Role.PROGRAM)
        for path in scenario.startup.helpers:
            self._add(path, scenario.tree.file(path), Role.PROGRAM)
        for node in inventory.objects:
            self._add(node.path, node, Role.TOOL)

    def _add(self, path: str, node: Node | None, role: Role) -> None:
        if node and node.entry not in self.hosts and is_dynamic_program(node):
            state = self._scenario.start(path)
            host = self.hosts[node.entry] = Host(state, live=role is not Role.TOOL)
            host.add(Subject(role, path, "entrypoint" if role is Role.ENTRYPOINT else "program"), state)

    def stand_in(self, like: Elf | None = None) -> Host | None:
        """Choose a plain program to open a library in, when nothing better is known."""
        return next(
            (
                host
                for host in self._plainest
                if like is None or (host.elf and can_share_process(host.elf, like))
            ),
            None,
        )

    @cached_property
    def _plainest(self) -> list[Host]:
        def bias(host: Host) -> tuple[bool, bool, bool, int]:
            # Python comes first because anyone can replay a witness in it.
            is_python = "/python3" in host.start.program
            return (
                bool(host.elf and host.elf.rpath),
                not host.live,
                not is_python,
                len(host.start.step.mapped),
            )

        return sorted((host for host in self.hosts.values() if not host.start.failure), key=bias)
