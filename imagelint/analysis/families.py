"""Which family a library belongs to, and which release it is."""

from __future__ import annotations

import re
from functools import cached_property

from imagelint.analysis.inventory import Inventory
from imagelint.globs import globs
from imagelint.policy.capture import VERSION_TEXT
from imagelint.policy.model import Family, Policy, release_key
from imagelint.rootfs.tree import Node, split


class Families:
    def __init__(self, policy: Policy, inventory: Inventory) -> None:
        self._policy = policy
        self._inventory = inventory

    @cached_property
    def members(self) -> dict[str, Family]:
        """Map the real path of each member in the image to its family."""
        return {
            node.path: family
            for family in self._policy.families
            for node in self._inventory.find_objects(family.members)
        }

    def of(self, path: str) -> Family | None:
        """Return the family of a file, or of a name that no file has."""
        by_name = (family for family in self._policy.families if globs(family.members).matches(path))
        return self.members.get(path) or next(by_name, None)

    def release(self, node: Node, family: Family | None = None) -> str | None:
        """Return the release of the software, where the policy says how to read it."""
        family = family or self.members.get(node.path)
        if family is None:
            return None
        if texts := (node.entry.marks or {}).get(VERSION_TEXT.format(family.name)):
            return texts[0]
        match = re.search(family.file_version, node.path) if family.file_version else None
        return match[match.lastindex or 0] if match else None

    def describe(self, node: Node) -> str | None:
        """Return a version to show: the release, or else the numbers in the file's name."""
        if release := self.release(node):
            return f"{self.members[node.path].name} {release}"
        return _file_numbers(node)

    def is_older(self, node: Node, other: Node) -> bool:
        mine, theirs = self.release(node), self.release(other)
        if not (mine and theirs):
            mine, theirs = _file_numbers(node), _file_numbers(other)
        if mine and theirs and release_key(mine) != release_key(theirs):
            return release_key(mine) < release_key(theirs)
        one, two = node.entry.elf, other.entry.elf
        if one is None or two is None:
            return False
        return (
            set(one.defined_versions) < set(two.defined_versions) or one.exports.default < two.exports.default
        )


def _file_numbers(node: Node) -> str | None:
    match = re.search(r"\.so\.(\d+(?:\.\d+)+)$", split(node.path)[1])
    return match[1] if match else None
