"""The orders in which loaded objects are searched and relocated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from imagelint.loader.model import Loaded

_MAX_MOVED = 200  # the older sort takes cubic time, and it decides only which failure is named


def breadth_first(queue: list[Loaded], visit: Callable[[Loaded], None], with_filters: bool) -> None:
    """Visit each object of a queue that the visits extend. A filter moves ahead of what names it."""
    position = 0
    visited_ahead: set[Loaded] = set()
    while position < len(queue):
        loaded = queue[position]
        if loaded in visited_ahead:
            position += 1
            continue
        visit(loaded)
        elf = loaded.elf
        if with_filters and elf and (elf.filters or elf.auxiliaries):
            visited_ahead.add(loaded)
            for name in elf.filters + elf.auxiliaries:
                target, index = loaded.dependencies.get(name), queue.index(loaded)
                if target in queue[index + 1 :] and target and target not in visited_ahead:
                    queue.remove(target)
                    queue.insert(index, target)
        else:
            position += 1


def closure(root: Loaded, with_filters: bool = True) -> list[Loaded]:
    """Return an object and all that it depends on, in the order that symbols are looked up."""
    queue, seen = [root], {root}

    def visit(loaded: Loaded) -> None:
        for dependency in loaded.dependencies.values():
            if dependency not in seen:
                seen.add(dependency)
                queue.append(dependency)

    breadth_first(queue, visit, with_filters)
    return queue


def dependencies_first(objects: Sequence[Loaded], root: Loaded) -> list[Loaded]:
    """Return the order in which glibc relocates a search list, and so meets missing symbols."""
    order: list[Loaded] = []
    seen = {root}  # a cycle is not followed through it
    stack: list[tuple[Loaded | None, Iterator[Loaded]]] = [(None, reversed(objects))]
    while stack:
        loaded, pending = stack[-1]
        following = next((candidate for candidate in pending if candidate not in seen), None)
        if following:
            seen.add(following)
            stack.append((following, iter(following.dependencies.values())))
        else:
            stack.pop()
            if loaded:
                order.append(loaded)
    return [*order, root]


def dependencies_first_by_moves(objects: Sequence[Loaded], root: Loaded) -> list[Loaded]:
    """The same before 2.35, which moves each object behind the last one that needs it."""
    order = [loaded for loaded in objects if loaded is not root]
    if len(order) > _MAX_MOVED:
        return dependencies_first(objects, root)
    needs = {loaded: set(loaded.dependencies.values()) for loaded in order}
    position, visits = 0, Counter[Loaded]()
    while position < len(order):
        loaded = order[position]
        visits[loaded] += 1
        later = range(len(order) - 1, position, -1)
        last = next((index for index in later if loaded in needs[order[index]]), None)
        if last is not None:
            order.insert(last, order.pop(position))
        if last is None or visits[order[position]] > len(order) - position:  # a cycle
            position += 1
            visits.clear()
    return [*reversed(order), root]


class Scope:
    """Where the objects of one step look for symbols: the global objects, then the opened one's closure."""

    def __init__(self, shared: tuple[Loaded, ...], inodes: frozenset[object], root: Loaded | None) -> None:
        self.shared = shared
        self.root = root
        self._shared_inodes = inodes

    @cached_property
    def local(self) -> list[Loaded]:
        return closure(self.root) if self.root else []

    @cached_property
    def objects(self) -> list[Loaded]:
        return list(dict.fromkeys((*self.shared, *self.local)))

    @cached_property
    def _inodes(self) -> frozenset[object]:
        return self._shared_inodes.union([loaded.inode for loaded in self.local])

    def contains(self, inodes: frozenset[object]) -> bool:
        return inodes <= self._shared_inodes or inodes <= self._inodes
