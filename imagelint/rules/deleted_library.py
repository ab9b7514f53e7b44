"""A later layer deleted a library that something still needs.

Clean-up steps cause this: removing a directory to save space, or purging build packages together with
the run-time libraries that they brought. The finding points at the layer that deleted it.

To fix it, keep the library. Its bytes are in the image anyway, in the layer that added it.
"""

from __future__ import annotations

from imagelint.index.model import SYMLINK
from imagelint.loader.model import Fault
from imagelint.rootfs.tree import Tree, split
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, name_of
from imagelint.rules.remedies import Reach


def cause(case: Diagnosis) -> Problem | None:
    if case.failure.fault is not Fault.MISSING_LIBRARY:
        return None
    tree, name = case.analysis.tree, name_of(case.failure.name)
    # If only a link went, the library is still there to be reached.
    remaining = {split(copy.path)[0] for copy in case.copies(name)}
    links = filter(None, map(tree.lstat, case.analysis.inventory.named(name)))
    targets = [name_of(link.entry.link) for link in links if link.entry.kind == SYMLINK]
    removals = [
        item for each in (name, *targets) for item in tree.removed(each) if split(item[0])[0] not in remaining
    ]
    searched = {
        tree.directory(path) or path for stage in case.search(name, case.asker) for path in stage.directories
    }
    searched |= case.analysis.configured_directories.keys()
    if remaining:  # a build tree that was cleaned up is not why an installed copy cannot be found
        removals = [item for item in removals if split(item[0])[0] in searched]
    if not removals or remaining & searched:  # moved, not lost
        return None
    path, layer = max(removals, key=lambda item: (split(item[0])[0] in searched, item[1]))
    is_hidden = case.analysis.is_mounted(path)
    culprit = "a mount hides" if is_hidden else f"layer {layer + 1} deleted"
    return Problem(
        (("deleted", _topmost_absent(tree, path)), ("library", name)),
        f"{case.fails}: {case.needer} needs {name}, and {culprit} {path}",
        {path: "deleted"},
        remedies=tuple(Reach(case.failure.name, copy.path) for copy in case.copies(name)[:3]),
        layer=layer,
        advice="mount a directory that has it"
        if is_hidden
        else f"keep {path} in that step, or install it again afterwards",
    )


def _topmost_absent(tree: Tree, path: str) -> str:
    while not tree.directory(parent := split(path)[0]):
        path = parent
    return path
