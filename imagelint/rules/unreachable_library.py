"""A library is in the image, but the loader does not find it.

There are three ways to get there:

- The link that carries its soname is gone, as after `COPY` of the real file alone.
- Its directory is in `ld.so.conf`, but `ldconfig` did not run after the library was added. The loader
  reads only `ld.so.cache`.
- Its directory is on no search path.

To fix it, restore the link, run `ldconfig`, or add the directory. `imagelint fix` does each of these.
"""

from __future__ import annotations

from imagelint.analysis.inventory import nearness
from imagelint.findings import Setting
from imagelint.loader.model import Fault
from imagelint.rootfs.tree import Node, join, split
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Key, Problem, name_of
from imagelint.rules.remedies import Reach


def candidates(case: Diagnosis) -> list[Node]:
    """Return the copies of a missing library, the likeliest first."""
    name, tree = name_of(case.failure.name), case.analysis.tree
    searched = {tree.directory(path) for stage in case.search(name, case.asker) for path in stage.directories}
    searched |= case.analysis.configured_directories.keys()
    near = case.asker.path if case.asker else case.load.subject.path
    copies = case.copies(name)
    if not copies and name.endswith(".so") and case.failure.requester is None:
        found = case.analysis.inventory.find_objects((f"{name}.*",))
        copies = [copy for node in found for copy in case.copies(name_of(node.path))]
    return sorted(copies, key=lambda copy: (split(copy.path)[0] not in searched, -nearness(copy.path, near)))


def cause(case: Diagnosis) -> Problem | None:
    copies = candidates(case) if case.failure.fault is Fault.MISSING_LIBRARY else []
    if not copies:
        return None
    analysis, name, copy = case.analysis, name_of(case.failure.name), copies[0]
    directory = split(copy.path)[0]
    layer = None
    settings: tuple[Setting, ...] = ()
    key: Key
    if "/" in case.failure.name:
        key, why, advice = (
            ("path", case.failure.name),
            f"it is asked for as {case.failure.name}",
            "correct that path",
        )
    elif analysis.tree.file(join(directory, name)) is None:
        key, why = ("link", join(directory, name)), f"{directory} has no link named {name}"
        advice = f"ln -s {name_of(copy.path)} {join(directory, name)}"
        layer = next((at for path, at in analysis.tree.removed(name) if path == join(directory, name)), None)
    elif directory in analysis.configured_directories and not case.load.state.process.is_musl:
        key, why, advice = (
            ("stale cache",),
            "ld.so.cache is older than the library",
            "run ldconfig after adding it",
        )
    else:
        key, why = ("directory", directory), f"{directory} is on no search path"
        advice = f"list {directory} in /etc/ld.so.conf.d and run ldconfig, or add it to LD_LIBRARY_PATH"
        settings = (Setting("LD_LIBRARY_PATH", directory),)
    files = {copy.path: "not reached"}
    if case.failure.requester:
        files.setdefault(case.failure.requester.path, "needs it")
    need = f"{case.needer} needs {name}, which" if case.failure.requester else "it"
    return Problem(
        (key, ("library", name)),
        f"{case.fails}: {need} is at {copy.path}, but {why}",
        files,
        remedies=tuple(Reach(case.failure.name, node.path) for node in copies[:3]),
        advice=advice,
        layer=layer,
        settings=settings,
    )
