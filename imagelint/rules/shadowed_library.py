"""The wrong copy of a library wins, and the one that would serve is never reached.

The loader takes the first file that it finds: RPATH, then `LD_LIBRARY_PATH`, RUNPATH, `ld.so.cache` and
the default directories. A copy that is already loaded beats them all. Typical cases are a CUDA toolkit or
conda on `LD_LIBRARY_PATH`, and a system package whose `ld.so.conf.d` file sorts before a vendor's.

To fix it, change the order or remove the intruder. Either can break the programs that want the other
copy, so `imagelint fix` tries them against every process.
"""

from __future__ import annotations

from imagelint.loader.model import Fault, Via
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem, two_installs
from imagelint.rules.remedies import Prefer
from imagelint.rules.wording import lack


def cause(case: Diagnosis) -> Problem | None:
    if case.rivals is None:
        return None
    name, winner, loser = case.rivals
    files = {winner.path: "chosen", loser.path: "would serve"}
    if winner.path_owner:
        files.setdefault(winner.path_owner.path, f"its {winner.via} leads to the chosen copy")
    elif winner.via is Via.CACHE and (conf := case.analysis.conf_file_of(winner.path)):
        files[conf] = "lists the chosen copy's directory"
    first = next((stage.found for stage in case.search(name, case.failure.requester) if stage.found), None)
    if first == winner.path:
        why = f"the search finds {winner.path} {case.how_found(winner)}, before it comes to {loser.path}"
    else:
        why = f"{winner.path} was already loaded {case.how_found(winner)}, and a process has only one {name}"
    # If the intruder fails for want of something that others lack too, that is one cause.
    unmet = [("library", case.failure.name)] if case.failure.fault is Fault.MISSING_LIBRARY else []
    return Problem(
        (two_installs(winner.path, loser.path), ("provider", winner.path), *unmet),
        f"{case.fails}: it gets {winner.path} in place of {loser.path}, and {lack(case)}",
        files,
        why=why,
        settings=case.settings_behind(winner),
        remedies=(Prefer(loser.path, winner.path),),
        advice=f"remove one copy of {name}, or rebuild against the one that wins",
    )
