"""Something loads alone, but not after another part of the same process.

The loader keeps one file for each soname. Whoever loads first decides which, and later requests get
that file whatever their own search paths say. So two copies of a library can each pass `ldd`, and
still fail together.

The classic case is a Python module whose RUNPATH leads to a private build of rdma-core. Once it is
imported, NCCL's EFA plugin gets that libibverbs too, lacks a version, and is dropped without a word.

To fix it, make everyone use one copy that serves them all. `imagelint fix` tries each copy in turn.
"""

from __future__ import annotations

from imagelint.loader.model import Loaded
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, two_installs
from imagelint.rules.remedies import Prefer
from imagelint.rules.wording import lack, subject_name


def cause(case: Diagnosis) -> Problem | None:
    after = case.load.after
    if after is None:
        return None
    start = f"{case.fails} after {subject_name(after.subject)}"
    if case.rivals is None:
        return Problem(
            (("order", after.subject.path),),
            f"{start}: {case.failure.message}",
            {after.subject.path: "loads first"},
        )
    name, winner, loser = case.rivals
    wanted = case.alone.process.find(name)
    files = {winner.path: "loaded first", loser.path: "would serve"}
    for loaded in (winner, wanted):
        if loaded and loaded.path_owner:
            files.setdefault(loaded.path_owner.path, f"its {loaded.via} leads to {_directory(loaded)}")
    return Problem(
        (two_installs(winner.path, loser.path),),
        f"{start}: that loads {winner.path} {case.how_found(winner)}, in place of {loser.path}, "
        f"and {lack(case)}",
        files,
        why=f"a process has only one {name}: whoever asks first decides, whatever later search paths say",
        settings=(*case.settings_behind(winner), *(case.settings_behind(wanted) if wanted else ())),
        remedies=(Prefer(loser.path, winner.path), Prefer(winner.path, loser.path)),
        advice=f"rebuild one side against the other's {name}",
    )


def _directory(loaded: Loaded) -> str:
    return loaded.path.rpartition("/")[0]
