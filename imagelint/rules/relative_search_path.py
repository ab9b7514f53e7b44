"""A search path has an empty or relative entry.

Such an entry means the working directory, so what loads depends on where a job starts and on the files
that lie there. `ENV LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH` leaves one when the variable was unset.

In `LD_LIBRARY_PATH` it is a warning. In a file's RPATH or RUNPATH it is a warning for your own files, and
a note for those of an installed package.

To fix it, drop the entry: write `/x${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}`, and use `$ORIGIN` in binaries.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from posixpath import join, normpath

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.scenario import split_library_path
from imagelint.findings import Setting, Severity
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import SetVariable

_EFFECT = "a library in the working directory can be loaded in place of the intended one"


def relative_entries(entries: Iterable[str]) -> list[str]:
    return [entry for entry in entries if not entry.startswith(("/", "$ORIGIN", "${ORIGIN}"))]


def _describe(entry: str) -> str:
    return f"the relative entry {entry!r}" if entry else "an empty entry"


def _made_absolute(analysis: Analysis) -> str | None:
    """Return the image's path without empty entries, and with relative ones as they are under WORKDIR."""
    launch = analysis.launch
    entries = filter(None, split_library_path(launch.env.get("LD_LIBRARY_PATH", "")))
    absolute = (
        normpath(join(launch.workdir, entry)) if relative_entries([entry]) else entry for entry in entries
    )
    return ":".join(absolute) or None


def check(analysis: Analysis) -> Iterator[Problem]:
    for run in analysis.runs:
        value = run.scenario.env.get("LD_LIBRARY_PATH", "")
        for entry in relative_entries(split_library_path(value))[:1]:
            yield Problem(
                (("relative", "LD_LIBRARY_PATH"),),
                f"LD_LIBRARY_PATH={value} has {_describe(entry)}",
                effect=_EFFECT,
                advice="drop the entry, or make it absolute",
                settings=(Setting("LD_LIBRARY_PATH", entry),),
                remedies=(SetVariable("LD_LIBRARY_PATH", _made_absolute(analysis)),),
                scenario=run.scenario,
            )
    for loaded in analysis.main.in_use:
        elf = loaded.elf
        value = (elf.rpath if elf.runpath is None else elf.runpath) or "" if elf else ""
        for entry in relative_entries(value.split(":") if value else ())[:1]:
            owners = analysis.packages.owners(loaded.path)
            yield Problem(
                (("relative", owners[0].name if owners else loaded.path.rpartition("/")[0]),),
                f"the search path of {loaded.path} has {_describe(entry)}",
                {loaded.path: f"searches {value}"},
                effect=_EFFECT,
                advice="link it again with $ORIGIN or an absolute directory",
                severity=Severity.NOTE if owners else Severity.WARNING,
            )
