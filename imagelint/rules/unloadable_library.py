"""The loader finds a file of the right name, and cannot use it.

The file is empty, cut short, a linker script, a Git LFS pointer, a directory or an executable. The loader
stops there, even if a good copy comes later in the search.

To fix it, remove the file if it hides a good copy, or else install it again.
"""

from __future__ import annotations

from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, name_of
from imagelint.rules.remedies import Discard, Relink
from imagelint.rules.wording import where_to_get


def cause(case: Diagnosis) -> Problem | None:
    failure = case.failure
    if failure.fault not in (Fault.UNLOADABLE, Fault.WRONG_ARCHITECTURE):
        return None
    path = failure.candidate or failure.name
    node = case.run.scenario.tree.resolve(path)
    reason = (
        "the file is empty"
        if node and not node.entry.size
        else failure.message.rpartition(f"{name_of(failure.name)}: ")[2]
    )
    hidden = [copy.path for copy in case.searched_copies(failure.name, case.asker) if copy.path != path]
    good = hidden or [copy.path for copy in case.copies(failure.name) if copy.path != path]
    # A file that is opened by path is not served by a namesake elsewhere, such as another package's module.
    good = [] if "/" in failure.name else good
    source = where_to_get(case, name_of(path))
    return Problem(
        (("unloadable", path),),
        f"{case.fails}: {path} is not a usable library: {reason}",
        {path: "unusable"},
        why=f"the loader stops at this file, and never reaches {hidden[0]}" if hidden else "",
        remedies=(Discard((path,)), *(Relink(path, copy) for copy in good[:3])) if good else (),
        advice=f"install it again{f' from {source}' if source else ''}",
    )
